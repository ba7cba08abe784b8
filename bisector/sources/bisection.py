"""Reads the `git bisect` that is under way in the user's working tree."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from bisector.sources.repository import Repository

# A line of BISECT_LOG, such as "# bad: [<hash>] The subject".
_LOGGED_MARK = re.compile(r"(?m)^# (\S+): \[([0-9a-f]{40,64})\]")


class BisectMark(NamedTuple):
    """A commit that the user has marked with `git bisect good`, `git bisect bad` or the like."""

    commit: str
    term: str  # as the user typed it: good, bad, old, new or one of their own
    is_new: bool  # the commit is marked as having the new behaviour


@dataclass(frozen=True)
class Bisection:
    """The state of a `git bisect` that the user has begun."""

    start: str  # the branch or commit that `git bisect reset` returns to
    marks: tuple[BisectMark, ...]  # in the order in which they were made
    skipped: frozenset[str]
    paths: tuple[str, ...]  # as given to `git bisect start -- PATH...`
    first_parent: bool
    midpoint: str | None  # HEAD, if git has moved it there

    @property
    def goods(self) -> list[str]:
        return [mark.commit for mark in self.marks if not mark.is_new]

    @property
    def bads(self) -> list[str]:
        return [mark.commit for mark in self.marks if mark.is_new]


def bisection_in(repository: Repository) -> Bisection | None:
    """Returns the `git bisect` that is under way in the repository, or None if there is none."""
    clone = repository.clone

    def read(name: str) -> str:
        file = clone.git_dir / name  # each linked worktree has its own
        return os.fsdecode(file.read_bytes()).strip() if file.exists() else ""

    if not (start := read("BISECT_START")):
        return None
    new, old = read("BISECT_TERMS").split() or ("bad", "good")

    def refs(pattern: str) -> list[str]:
        return clone.git("for-each-ref", "--format=%(objectname)", f"refs/bisect/{pattern}").split()

    bad = refs(new)
    goods = refs(f"{old}-*")
    # Git keeps a ref for the latest bad commit only, so the earlier ones come from its log.
    logged = {commit: term for term, commit in _LOGGED_MARK.findall(read("BISECT_LOG"))}
    terms = {commit: term for commit, term in logged.items() if term == new and commit not in bad}
    terms |= dict.fromkeys(goods, old) | dict.fromkeys(bad, new)
    order = {commit: place for place, commit in enumerate(logged)}
    marks = (BisectMark(commit, term, term == new) for commit, term in terms.items())
    head = clone.find("HEAD")
    is_on_branch = clone.ask("symbolic-ref", "-q", "HEAD")
    return Bisection(
        start=start,
        marks=tuple(sorted(marks, key=lambda mark: order.get(mark.commit, len(order)))),
        skipped=frozenset(refs("skip-*")),
        paths=tuple(path for path in shlex.split(read("BISECT_NAMES")) if path != "--"),
        first_parent=(clone.git_dir / "BISECT_FIRST_PARENT").exists(),
        midpoint=None if is_on_branch or head == clone.find(start) else head,
    )
