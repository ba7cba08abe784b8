"""Reverts culprits in a private checkout, and finds the later commits that may have fixed them.

The proof reverts the culprit on the newer end, to see whether the failure goes away. That alone can
mislead. Suppose that commit A breaks a line, B fixes it, and C breaks it again in the same way.
Reverting A then cures the failure, although C is to blame. So each revert also lists the later
commits that touched the same lines, here B and C, for the proof to test.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bisector.model import Culprit
from bisector.sources.diffs import is_prose
from bisector.sources.repository import GitError, git, git_bytes

_REVERT_CONFIG = {"rerere.enabled": "false", "merge.conflictStyle": "merge"}
# These limits keep git's command lines short enough.
_MOST_FILES = 100
_MOST_HUNKS = 200
_LONGEST_LINE = 1000

# Captures the first line and the number of lines from "@@ -10,2 +10,3 @@".
_HUNK_HEADER = re.compile(r"(?m)^@@ -(\d+)(?:,(\d+))? ")
# An added or removed line of a diff, but not a "+++" or "---" header.
_CHANGED_LINE = re.compile(rf"(?m)^[-+](?!--|\+\+)([^\0\n]{{1,{_LONGEST_LINE}}})$")
# The line of a diff that shows a submodule, such as "index 1a2b3c4..5d6e7f8 160000".
_SUBMODULE_MODE = re.compile(rb"(?m)^(index \S+|(new|deleted) file mode) 160000$")
# Such as GNUmakefile, src/CMakeLists.txt, configure.ac or pyproject.toml.
_BUILD_SCRIPT = re.compile(
    r"(?i)(^|/)(\w*makefile[^/]*|cmakelists\.txt|meson[^/]+|configure[^/]*|setup\.py)$"
    r"|\.(mk|cmake|toml|sh)$"
)


class Revert(NamedTuple):
    """The result of reverting one or more commits."""

    diff: bytes = b""  # its paths start at the checkout's root, even for a submodule's commit
    # The files that conflict. If there is a diff too, they are documentation that it leaves out.
    conflicts: tuple[str, ...] = ()
    # The later commits that changed the same lines, or undid or redid the change, oldest first.
    possible_fixes: tuple[str, ...] = ()
    # The changed files that an incremental build may miss: deleted files, whose outputs stay
    # behind, and build scripts, whose new flags do not cause a rebuild.
    missed_by_incremental_build: tuple[str, ...] = ()

    @property
    def is_refused(self) -> bool:
        """Whether conflicts left nothing to apply."""
        return bool(self.conflicts) and not self.diff

    @property
    def moves_submodule(self) -> bool:
        """Whether the diff adds, removes or updates a submodule, which a patch cannot do."""
        return bool(_SUBMODULE_MODE.search(self.diff))


def revert(checkout: Path, culprits: Sequence[Culprit]) -> Revert:
    """Reverts the culprits in turn. They must all belong to the same repository.

    A merge is reverted to its first parent.
    """
    submodule = culprits[0].submodule
    folder = checkout / submodule
    prefix = f"{submodule}/" if submodule else ""

    def from_root(paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(prefix + path for path in paths)

    left_out: list[str] = []
    for culprit in culprits:
        commit = culprit.commit
        unmerged = _git_revert(folder, commit, culprit.by_force)
        # A forced revert accepts that later commits have deleted some of the files.
        gone = [path for path in unmerged if culprit.by_force and not _is_at_head(folder, path)]
        if conflicts := [path for path in unmerged if not is_prose(path) and path not in gone]:
            later: set[str] = set()
            for path in conflicts:
                later.update(_commits_causing_conflict(folder, commit, path))
            # The history of the lines misses any commit whose change a merge has discarded.
            later.update(_commits_undoing_or_redoing(folder, commit))
            possible_fixes = _oldest_first(folder, commit, later)
            return Revert(conflicts=from_root(conflicts), possible_fixes=possible_fixes)
        if unmerged:  # a changelog nearly always conflicts, so such files stay as they are
            pathspecs = (f":(literal){path}" for path in unmerged)
            git(folder, "reset", "-q", "HEAD", "--", *pathspecs)
            git(folder, "checkout-index", "--force", "--all")
            left_out += (path for path in unmerged if path not in gone)

    prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
    diff = git_bytes(folder, "diff-index", "--cached", "-p", "--binary", *prefixes, "HEAD")
    first = culprits[0].commit
    later = {*_commits_undoing_or_redoing(folder, first), *_commits_rewriting(folder, first)}
    possible_fixes = _oldest_first(folder, first, later)
    deleted = _differing_files(folder, "diff-index", "--cached", "--diff-filter=D", "HEAD")
    changed = _differing_files(folder, "diff-index", "--cached", "HEAD")
    build_scripts = filter(_BUILD_SCRIPT.search, changed)
    return Revert(diff, from_root(left_out), possible_fixes, from_root([*deleted, *build_scripts]))


def _oldest_first(folder: Path, since: str, commits: Collection[str]) -> tuple[str, ...]:
    if not commits:
        return ()
    later = git(folder, "rev-list", "--reverse", "--topo-order", f"{since}..HEAD").split()
    return tuple(commit for commit in later if commit in commits)


def _differing_files(folder: Path, command: str, *args: str) -> list[str]:
    """Returns the paths that a git command such as `diff-index` reports as different."""
    listing = git(folder, command, "-z", "--name-only", *args)
    return list(dict.fromkeys(filter(None, listing.split("\0"))))


def _is_at_head(folder: Path, path: str) -> bool:
    return bool(git(folder, "ls-tree", "HEAD", "--", f":(literal){path}"))


def _commits_undoing_or_redoing(folder: Path, commit: str) -> list[str]:
    """Returns the later commits that removed or restored the longest line that `commit` changed."""
    changed = _differing_files(folder, "diff-tree", "-r", f"{commit}^", commit)
    changed = [path for path in changed if not is_prose(path)][:_MOST_FILES]
    # If the revert finds nothing to do in a file, a later commit has already undone the change.
    reverted = _differing_files(folder, "diff-index", "--cached", "HEAD")
    undone = [path for path in changed if path not in reverted and _is_at_head(folder, path)]
    renamed = [path for path in reverted if path not in changed][:_MOST_FILES]
    paths = [f":(literal){path}" for path in undone or changed + renamed]
    diff = git(folder, "diff-tree", "-p", "-U0", f"{commit}^", commit, "--", *paths)
    lines = _CHANGED_LINE.findall(diff)
    if not (paths and lines):
        return []
    search = "--reverse", "--format=%H", "--find-renames", f"-S{max(lines, key=len)}"
    # Without --ancestry-path, git skips the side of a merge whose version of a file was discarded.
    later = "--ancestry-path", f"{commit}..HEAD"
    try:
        return git(folder, "log", *search, *later, "--", *paths).split()
    except GitError:  # as in a partial clone, which lacks the older files
        return []


def _commits_rewriting(folder: Path, commit: str) -> list[str]:
    """Returns the later commits that changed the lines which the revert removes.

    A revert also applies cleanly if those lines were fixed, and later changed back.
    """
    reverted = _differing_files(folder, "diff-index", "--cached", "--diff-filter=MD", "HEAD")
    lines = []
    for path in [path for path in reverted if not is_prose(path)][:_MOST_FILES]:
        diff = git(folder, "diff-index", "--cached", "-U0", "HEAD", "--", f":(literal){path}")
        hunks = _HUNK_HEADER.findall(diff)
        lines += [f"-L{first},+{count or 1}:{path}" for first, count in hunks if count != "0"]
    return _commits_changing_lines(folder, commit, lines[:_MOST_HUNKS]) or []


def _commits_changing_lines(folder: Path, since: str, lines: Sequence[str]) -> list[str] | None:
    """Returns the commits after `since` that changed these lines, or None if git cannot tell.

    `lines` are `-L` options of `git log`.
    """
    if not lines:
        return None
    try:
        return git(folder, "log", "--no-patch", "--format=%H", *lines, f"{since}..HEAD").split()
    except GitError:  # as in a partial clone, which lacks the older files
        return None


def _git_revert(folder: Path, commit: str, by_force: bool) -> list[str]:
    """Reverts the commit in the index and the working tree. Returns the files that conflict."""
    is_merge = len(git(folder, "rev-parse", f"{commit}^@").split()) > 1
    options = ["--mainline=1"] if is_merge else []
    options += ["--strategy-option=theirs"] if by_force else []
    try:
        git(folder, "revert", "--no-commit", *options, commit, config=_REVERT_CONFIG)
    except GitError:
        if not (unmerged := _differing_files(folder, "diff-files", "--diff-filter=U")):
            raise
        return unmerged
    return []


def _commits_causing_conflict(folder: Path, commit: str, path: str) -> list[str]:
    """Returns the later commits that changed the conflicting lines of a file.

    If git cannot tell which they are, returns all later commits that changed the file.
    """
    lines = [f"-L{first},{last}:{path}" for first, last in _conflicting_lines(folder / path)]
    if (commits := _commits_changing_lines(folder, commit, lines)) is not None:
        return commits
    since = f"{commit}..HEAD"
    return git(folder, "rev-list", "--no-merges", since, "--", f":(literal){path}").split()


def _conflicting_lines(file: Path) -> Iterator[tuple[int, int]]:
    """Yields the first and last line of each conflict in the file, numbered as at HEAD.

    If HEAD's side of a conflict is empty, the line before it is used instead.
    """
    if not file.is_file():
        return
    number = 0  # of the last line that HEAD has
    first = 0  # where HEAD's side of the current conflict starts, or 0 outside that side
    is_theirs = False
    for line in file.read_bytes().splitlines():
        if line.startswith(b"<<<<<<< "):
            first = number + 1
        elif line == b"=======" and first:
            yield max(1, min(first, number)), max(1, number)
            first = 0
            is_theirs = True
        elif line.startswith(b">>>>>>> ") and is_theirs:
            is_theirs = False
        elif not is_theirs:
            number += 1
