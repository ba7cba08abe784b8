"""A commit's diff for people to read in a report. It may be cut short, so it is no patch."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from bisector import redaction, text
from bisector.errors import Fault
from bisector.sources.partial import MissingFiles
from bisector.sources.repository import Repository

_MOST_FILES = 20
_MOST_CHARACTERS = 100_000


def shown_diff(repository: Repository, commit: str, files: Sequence[str]) -> str:
    """Returns what a commit changes in the first of these files, with secrets hidden.

    The diff is against the first parent. It is "" if a partial clone cannot fetch the files.
    """
    shown = files[:_MOST_FILES]
    if not shown:
        return ""
    try:
        diff = _start_of_diff(repository, commit, shown)
    except (Fault, MissingFiles):
        return ""
    is_cut = len(diff) > _MOST_CHARACTERS or len(files) > len(shown)
    if len(diff) > _MOST_CHARACTERS:
        diff = diff.rpartition("\n")[0]  # half a secret would not be recognised
    diff = text.plain(diff).rstrip("\n")
    # A secret of several lines, such as a private key, only shows without the + or - before each.
    contents = "\n".join(line[1:] for line in diff.splitlines())
    diff = redaction.redact(diff, known=redaction.secrets_in(contents))
    return (
        f"{diff}\n\nThe diff is cut short here. `git show {commit}` has all of it."
        if is_cut
        else diff
    )


def _start_of_diff(repository: Repository, commit: str, files: Sequence[str]) -> str:
    sides = [*repository.parents(commit)[:1], commit]
    for side in sides:
        repository.fetch_entries(repository.entries(side, *files))
    paths = [f":(literal){file}" for file in files]
    # It goes through a file, since a generated source can make it larger than our memory.
    with tempfile.NamedTemporaryFile() as output:
        repository.git(
            "diff-tree",
            "-p",
            "-M",
            "--root",
            "--no-commit-id",
            f"--output={output.name}",
            *sides,
            "--",
            *paths,
        )
        with Path(output.name).open(errors="replace") as diff:
            return diff.read(_MOST_CHARACTERS + 1)
