"""Reverts commits in a checkout of our own."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bisector.model import Culprit
from bisector.sources.diffs import is_prose
from bisector.sources.repository import GitError, git, git_bytes

_SETTINGS = {"rerere.enabled": "false", "merge.conflictStyle": "merge"}
_MOST_FILES, _MOST_HUNKS, _LONGEST_LINE = 100, 200, 1000  # to put on a command line
_HUNK = re.compile(r"(?m)^@@ -(\d+)(?:,(\d+))? ")

_BUILD_SCRIPT = re.compile(
    r"(?i)(^|/)(\w*makefile[^/]*|cmakelists\.txt|meson[^/]+|configure[^/]*|setup\.py)$"
    r"|\.(mk|cmake|toml|sh)$"
)


class Revert(NamedTuple):
    diff: bytes = b""  # with paths from the root, also for a submodule's commit
    conflicts: tuple[str, ...] = ()  # with a diff: documentation, which it leaves as it is
    # Oldest first: the later commits that changed the same lines, or undid or redid the change.
    maybe_mended: tuple[str, ...] = ()
    # The files that it deletes, whose outputs stay, and build scripts, whose flags rebuild nothing.
    beyond_make: tuple[str, ...] = ()

    @property
    def is_refused(self) -> bool:
        return bool(self.conflicts) and not self.diff

    @property
    def moves_submodule(self) -> bool:
        """No patch can do that."""
        return bool(re.search(rb"(?m)^(index \S+|(new|deleted) file mode) 160000$", self.diff))


def revert(checkout: Path, culprits: Sequence[Culprit]) -> Revert:
    """In turn. They are of one repository. A merge is reverted to its first parent."""
    submodule = culprits[0].submodule
    folder, prefix = checkout / submodule, f"{submodule}/" if submodule else ""
    left_out: list[str] = []
    for commit, by_force in ((each.commit, each.by_force) for each in culprits):
        unmerged = _revert(folder, commit, by_force)
        gone = [path for path in unmerged if by_force and not _is_at_head(folder, path)]
        if conflicts := [path for path in unmerged if not is_prose(path) and path not in gone]:
            again = {each for path in conflicts for each in _changing(folder, commit, path)}
            again.update(_undoing_or_redoing(folder, commit))  # a merge may have overruled those
            paths = tuple(prefix + path for path in conflicts)
            return Revert(conflicts=paths, maybe_mended=_oldest_first(folder, commit, again))
        if unmerged:  # a changelog nearly always conflicts, and stays as it is
            paths = tuple(f":(literal){path}" for path in unmerged)
            git(folder, "reset", "-q", "HEAD", "--", *paths)
            git(folder, "checkout-index", "--force", "--all")
            left_out += (path for path in unmerged if path not in gone)
    prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
    diff = git_bytes(folder, "diff-index", "--cached", "-p", "--binary", *prefixes, "HEAD")
    first = culprits[0].commit
    again = {*_undoing_or_redoing(folder, first), *_rewriting(folder, first)}
    maybe_mended = _oldest_first(folder, first, again)
    deleted = _names(folder, "diff-index", "--cached", "--diff-filter=D", "HEAD")
    scripts = filter(_BUILD_SCRIPT.search, _names(folder, "diff-index", "--cached", "HEAD"))
    beyond_make = tuple(prefix + path for path in (*deleted, *scripts))
    return Revert(diff, tuple(prefix + path for path in left_out), maybe_mended, beyond_make)


def _oldest_first(folder: Path, since: str, commits: Collection[str]) -> tuple[str, ...]:
    if not commits:
        return ()
    later = git(folder, "rev-list", "--reverse", "--topo-order", f"{since}..HEAD").split()
    return tuple(commit for commit in later if commit in commits)


def _names(folder: Path, diff: str, *args: str) -> list[str]:
    """Of the files in which one of git's diff commands finds a difference."""
    listing = git(folder, diff, "-z", "--name-only", *args)
    return list(dict.fromkeys(filter(None, listing.split("\0"))))


def _is_at_head(folder: Path, path: str) -> bool:
    return bool(git(folder, "ls-tree", "HEAD", "--", f":(literal){path}"))


def _undoing_or_redoing(folder: Path, commit: str) -> list[str]:
    """The later commits that removed or brought back the longest line that this one changed."""
    changed = _names(folder, "diff-tree", "-r", f"{commit}^", commit)
    changed = [path for path in changed if not is_prose(path)][:_MOST_FILES]
    # Where the revert finds nothing left to do in a file, a later commit has done it.
    reverted = _names(folder, "diff-index", "--cached", "HEAD")
    undone = [path for path in changed if path not in reverted and _is_at_head(folder, path)]
    renamed = [path for path in reverted if path not in changed][:_MOST_FILES]
    paths = [f":(literal){path}" for path in undone or changed + renamed]
    diff = git(folder, "diff-tree", "-p", "-U0", f"{commit}^", commit, "--", *paths)
    lines = re.findall(rf"(?m)^[-+](?!--|\+\+)([^\0\n]{{1,{_LONGEST_LINE}}})$", diff)
    if not (paths and lines):
        return []
    search = "--reverse", "--format=%H", "--find-renames", f"-S{max(lines, key=len)}"
    # Without this, git leaves out the side of a merge whose version of the file was not kept.
    later = "--ancestry-path", f"{commit}..HEAD"
    try:
        return git(folder, "log", *search, *later, "--", *paths).split()
    except GitError:  # as in a partial clone, which lacks the older files
        return []


def _rewriting(folder: Path, commit: str) -> list[str]:
    """The later commits that changed the lines which the revert takes out.

    A revert applies cleanly also where those were mended, and then written as before.
    """
    reverted = _names(folder, "diff-index", "--cached", "--diff-filter=MD", "HEAD")
    lines = []
    for path in [path for path in reverted if not is_prose(path)][:_MOST_FILES]:
        diff = git(folder, "diff-index", "--cached", "-U0", "HEAD", "--", f":(literal){path}")
        hunks = _HUNK.findall(diff)
        lines += [f"-L{first},+{count or 1}:{path}" for first, count in hunks if count != "0"]
    return _history_of(folder, commit, lines[:_MOST_HUNKS]) or []


def _history_of(folder: Path, since: str, lines: Sequence[str]) -> list[str] | None:
    """The later commits that changed these lines, which are `-L` options. None if unknown."""
    if not lines:
        return None
    try:
        return git(folder, "log", "--no-patch", "--format=%H", *lines, f"{since}..HEAD").split()
    except GitError:  # as in a partial clone, which lacks the older files
        return None


def _revert(folder: Path, commit: str, by_force: bool) -> list[str]:
    """Returns the files that conflict."""
    is_merge = len(git(folder, "rev-parse", f"{commit}^@").split()) > 1
    options = ["--mainline=1"] if is_merge else []
    options += ["--strategy-option=theirs"] if by_force else []
    try:
        git(folder, "revert", "--no-commit", *options, commit, config=_SETTINGS)
    except GitError:
        if not (unmerged := _names(folder, "diff-files", "--diff-filter=U")):
            raise
        return unmerged
    return []


def _changing(folder: Path, commit: str, path: str) -> list[str]:
    """The later commits that changed a file's conflicting lines, or else any of it."""
    lines = [f"-L{first},{last}:{path}" for first, last in _conflicting_lines(folder / path)]
    if (commits := _history_of(folder, commit, lines)) is not None:
        return commits
    since = f"{commit}..HEAD"
    return git(folder, "rev-list", "--no-merges", since, "--", f":(literal){path}").split()


def _conflicting_lines(file: Path) -> Iterator[tuple[int, int]]:
    """As HEAD has them. Where it has none, the line before stands for them."""
    number, first, is_theirs = 0, 0, False
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        if line.startswith(b"<<<<<<< "):
            first = number + 1
        elif line == b"=======" and first:
            yield max(1, min(first, number)), max(1, number)
            first, is_theirs = 0, True
        elif line.startswith(b">>>>>>> ") and is_theirs:
            is_theirs = False
        elif not is_theirs:
            number += 1
