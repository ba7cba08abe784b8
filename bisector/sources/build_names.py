"""Finds a commit from the version that a build reports, or from a date."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from bisector.errors import UsageError
from bisector.sources.version_names import matching_versions

if TYPE_CHECKING:
    from bisector.sources.repository import Repository

# Captures 51e0961 from 2.3.0a0+git51e0961, 1.2.dev3+g51e0961.d20240102 or v1.2-3-g51e0961-dirty.
_HASH_IN_VERSION = re.compile(r"(?:\+(?:\w+\.)*?(?:git\.?|g)?|-g)([0-9a-f]{7,64})\b")
# A nightly build, such as 2.4.0.dev20240615+cu121.
_NIGHTLY = re.compile(r"\d[\d.]*dev(\d{4})(\d\d)(\d\d)(\+.*)?")
# 2024-06-15, with or without a time.
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")
# "yesterday", "3 weeks ago" or "3.weeks".
_RELATIVE_DATE = re.compile(r"yesterday|\d+[ .](hour|day|week|month|year)s?([ .]ago)?")


def commit_named(repository: "Repository", name: str) -> str | None:
    """Returns the commit for a name that git cannot resolve, or None if there is no such commit.

    The name may be a version that contains a hash, a nightly's version, a date or a release.
    """
    if found := _HASH_IN_VERSION.search(name):
        return repository.find(found[1])
    if nightly := _NIGHTLY.fullmatch(name):
        branch = repository.find("nightly") or repository.find("origin/nightly")
        if not branch:
            return None
        # On PyTorch's nightly branch, the subject of each commit starts with its date.
        day = "-".join(nightly.groups()[:3])
        return repository.git("rev-list", "-1", f"--grep=^{day}", branch) or None
    if _DATE.fullmatch(name):
        return last_before(repository, "HEAD", name, end_of_day=True)
    if name.removeprefix("v")[:1].isdigit():
        return tagged(repository, name)
    return None


def tagged(repository: "Repository", version: str, prefixes: Sequence[str] = ()) -> str | None:
    """Returns the commit that is tagged with this version, or None if there is none.

    The tag may spell the version differently, and may start with `v` or one of `prefixes`.
    """
    tags = repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/tags").split()
    tag_by_version: dict[str, str] = {}
    for prefix in ("", "v", *prefixes):
        with_prefix = {tag.removeprefix(prefix): tag for tag in tags if tag.startswith(prefix)}
        tag_by_version = with_prefix | tag_by_version  # an earlier prefix wins
    matching = [tag_by_version[each] for each in matching_versions(version, tag_by_version)]
    commits = {repository.find(f"refs/tags/{tag}") for tag in matching}
    if len(commits) > 1:
        names = " and ".join(sorted(set(matching)))
        raise UsageError(f"the tags {names} all stand for {version}, but name different commits")
    return commits.pop() if commits else None


def last_before(repository: "Repository", tip: str, date: str, *, end_of_day: bool) -> str | None:
    """Returns the commit that the branch `tip` was at on `date`, or None if the branch is younger.

    With `end_of_day`, a date without a time means the last second of that day.
    """
    # The date is checked here, because git would accept any text at all.
    if not _RELATIVE_DATE.fullmatch(date):
        try:
            moment = datetime.fromisoformat(date)
        except ValueError:
            raise UsageError(f"{date!r} is no date; write 2024-06-15, or '3 weeks ago'") from None
        if end_of_day and len(date) == len("2024-06-15"):
            moment = moment.replace(hour=23, minute=59, second=59)
        date = moment.isoformat()
    return repository.git("rev-list", "-1", "--first-parent", f"--before={date}", tip, "--") or None
