"""Reads the `git bisect` that is under way in the user's working tree."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from bisector.sources.repository import Repository

# Git keeps a ref for the latest bad commit only, so the earlier ones come from its log.
_LOGGED = re.compile(r"(?m)^# (\S+): \[([0-9a-f]{40,64})\]")


class BisectMark(NamedTuple):
    commit: str
    term: str  # as the user typed it: good, bad, old, new or one of their own
    is_new: bool  # it says that the commit has the culprit


@dataclass(frozen=True)
class Bisection:
    start: str  # the branch or commit that `git bisect reset` returns to
    marks: tuple[BisectMark, ...]  # in the order in which they were made
    skipped: frozenset[str]
    paths: tuple[str, ...]
    first_parent: bool
    midpoint: str | None  # HEAD, if git has moved it there

    @property
    def goods(self) -> list[str]:
        return [mark.commit for mark in self.marks if not mark.is_new]

    @property
    def bads(self) -> list[str]:
        return [mark.commit for mark in self.marks if mark.is_new]


def bisection_in(repository: Repository) -> Bisection | None:
    clone = repository.clone

    def read(name: str) -> str:
        file = clone.git_dir / name  # each linked worktree has its own
        return os.fsdecode(file.read_bytes()).strip() if file.exists() else ""

    if not (start := read("BISECT_START")):
        return None
    new, old = read("BISECT_TERMS").split() or ("bad", "good")

    def refs(pattern: str) -> list[str]:
        return clone.git("for-each-ref", "--format=%(objectname)", f"refs/bisect/{pattern}").split()

    bad, goods = refs(new), refs(f"{old}-*")
    logged = {commit: term for term, commit in _LOGGED.findall(read("BISECT_LOG"))}
    terms = {c: term for c, term in logged.items() if term == new and c not in bad}
    terms |= dict.fromkeys(goods, old) | dict.fromkeys(bad, new)
    order = {commit: place for place, commit in enumerate(logged)}
    marks = (BisectMark(commit, term, term == new) for commit, term in terms.items())
    head, is_on_branch = clone.find("HEAD"), clone.ask("symbolic-ref", "-q", "HEAD")
    return Bisection(
        start,
        tuple(sorted(marks, key=lambda mark: order.get(mark.commit, len(order)))),
        frozenset(refs("skip-*")),
        tuple(path for path in shlex.split(read("BISECT_NAMES")) if path != "--"),
        (clone.git_dir / "BISECT_FIRST_PARENT").exists(),
        None if is_on_branch or head == clone.find(start) else head,
    )
