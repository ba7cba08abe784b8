"""Reverts a commit in a checkout of our own."""

from pathlib import Path
from typing import NamedTuple

from bisector.sources.checkout import Checkouts
from bisector.sources.diffs import is_prose
from bisector.sources.project import Sources
from bisector.sources.repository import GitError, git, git_bytes


class Revert(NamedTuple):
    diff: bytes = b""  # with paths from the root, also for a submodule's commit
    conflicts: tuple[str, ...] = ()  # with a diff: documentation, which it leaves as it is


def revert(sources: Sources, culprit: str, onto: str, submodule: str, scratch: Path) -> Revert:
    """A merge is reverted to its first parent. `submodule`: the path of the culprit's, if any."""
    owner = sources.submodule_at(submodule, onto, culprit) if submodule else sources.history
    owner.patch(culprit)  # a partial clone fetches the files of both sides
    Checkouts(sources.clones, scratch, None).add(sources.history, onto, scratch / "src", {})
    folder, prefix = scratch / "src" / submodule, f"{submodule}/" * bool(submodule)
    mainline = ["-m1"] * (len(owner.parents(culprit)) > 1)
    unmerged: list[str] = []
    try:
        git(folder, "revert", "--no-commit", *mainline, culprit, config={"rerere.enabled": "false"})
    except GitError:
        listing = git(folder, "diff-files", "-z", "--name-only", "--diff-filter=U")
        if not (unmerged := list(dict.fromkeys(filter(None, listing.split("\0"))))):
            raise
        if conflicts := tuple(prefix + path for path in unmerged if not is_prose(path)):
            return Revert(conflicts=conflicts)
        # A changelog nearly always conflicts, and stays as it is.
        git(folder, "reset", "-q", "HEAD", "--", *(f":(literal){path}" for path in unmerged))
    prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
    diff = git_bytes(folder, "diff-index", "--cached", "-p", "--binary", *prefixes, "HEAD")
    return Revert(diff, tuple(prefix + path for path in unmerged))
