"""Finds a commit by what a build calls itself, or by a date."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from bisector.errors import UsageError
from bisector.sources.version_names import meant_by

if TYPE_CHECKING:
    from bisector.sources.repository import Repository

# 2.3.0a0+git51e0961, 1.2.dev3+g51e0961.d20240102 and v1.2-3-g51e0961-dirty
_HASH = re.compile(r"(?:\+(?:\w+\.)*?(?:git\.?|g)?|-g)([0-9a-f]{7,64})\b")
_NIGHTLY = re.compile(r"\d[\d.]*dev(\d{4})(\d\d)(\d\d)(\+.*)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")
_AGO = re.compile(r"yesterday|\d+[ .](hour|day|week|month|year)s?([ .]ago)?")


def commit_named(repository: "Repository", name: str) -> str | None:
    """For what git itself does not know."""
    if found := _HASH.search(name):
        return repository.find(found[1])
    if nightly := _NIGHTLY.fullmatch(name):  # PyTorch starts each subject there with the date
        branch = repository.find("nightly") or repository.find("origin/nightly")
        day = "-".join(nightly.groups()[:3])
        return (branch and repository.git("rev-list", "-1", f"--grep=^{day}", branch)) or None
    if _DATE.fullmatch(name):
        return last_before(repository, "HEAD", name, end_of_day=True)
    return tagged(repository, name) if name.removeprefix("v")[:1].isdigit() else None


def tagged(repository: "Repository", version: str, prefixes: Sequence[str] = ()) -> str | None:
    """The commit whose tag is this version in any spelling, also after `v` or one of `prefixes`."""
    tags = repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/tags").split()
    spelled: dict[str, str] = {}  # the tag of each version; the first prefix decides
    for prefix in ("", "v", *prefixes):
        spelled = {t.removeprefix(prefix): t for t in tags if t.startswith(prefix)} | spelled
    meant = [spelled[each] for each in meant_by(version, spelled)]
    commits = {repository.find(f"refs/tags/{tag}") for tag in meant}
    if len(commits) > 1:
        raise UsageError(f"the tags {' and '.join(sorted(set(meant)))} all stand for {version}")
    return commits.pop() if commits else None


def last_before(repository: "Repository", tip: str, date: str, *, end_of_day: bool) -> str | None:
    """What the branch was at then. Git would take any text at all for a date."""
    if not _AGO.fullmatch(date):
        try:
            moment = datetime.fromisoformat(date)
        except ValueError:
            raise UsageError(f"{date!r} is no date; write 2024-06-15, or '3 weeks ago'") from None
        if end_of_day and len(date) == len("2024-06-15"):
            moment = moment.replace(hour=23, minute=59, second=59)
        date = moment.isoformat()
    return repository.git("rev-list", "-1", "--first-parent", f"--before={date}", tip, "--") or None
