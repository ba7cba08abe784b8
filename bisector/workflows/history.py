"""Lays git history out as lines: first parents, then merged branches, then dependencies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from bisector.axes.repository import Repository, Revision
from bisector.errors import Untestable, UsageError
from bisector.model import Hold, Point
from bisector.probe.sources import Sources
from bisector.recipe.schema import Pin
from bisector.workflows.line import Line


@dataclass(frozen=True)
class Scope:
    """The flags of `bisector commits` that shape its lines."""

    first_parent: bool = False
    paths: tuple[str, ...] = ()
    skipped: frozenset[str] = frozenset()
    suspects: tuple[str, ...] = ()


class _Move(NamedTuple):
    path: str
    old: str
    new: str
    open: Callable[[], Repository]


@dataclass(frozen=True)
class History:
    """Commits as points: the user's own, or a dependency's under a fixed outer commit."""

    sources: Sources
    repository: Repository
    point: Callable[[Revision], Point]
    scope: Scope = Scope()
    pins: Sequence[Pin] = ()
    prefix: str = ""  # the path of the submodule that this is the history of
    via: tuple[str, ...] = ()

    def line(self, good: str, bad: str) -> Line:
        """Where the way to `bad` does not start at `good`, its start is probed first."""
        repository = self.repository
        if good == bad:
            raise UsageError(f"both ends are the same commit, {good[:12]}")
        base, chain = repository.first_parents(good, bad)
        if not chain:
            raise UsageError(
                f"{bad[:12]} is an ancestor of {good[:12]}: give the older commit first. "
                "Whether it is the one that passes is detected."
            )
        if base != good and not self.scope.first_parent:
            base = repository.merge_base(good, bad)
            chain = repository.path(base, bad) if base else []
        if base is None:
            raise UsageError(f"{good[:12]} and {bad[:12]} share no history")
        start = self.point(repository.revision(good))
        return self._line(start, good, base if base != good else None, chain)

    def branches(self, line: Line, after: int) -> Iterator[Line]:
        """A line through each other branch that the commit at `after` merges."""
        repository, previous, merge = self.repository, line.names[after - 1], line.names[after]
        for parent in [] if self.scope.first_parent else repository.parents(merge):
            base = repository.merge_base(previous, parent)
            if base == parent:
                continue
            chain = (
                repository.path(base, parent)
                if base
                else repository.first_parents(previous, parent)[1]
            )
            if base is None:  # an imported project: its root stands in
                base, chain = chain[0].commit, chain[1:]
            branch = self._line(
                line.points[after - 1],
                previous,
                base if base != previous else None,
                [*chain, repository.revision(merge)],
            )
            # A base that lies on the outer line is known to be on the old side already.
            branch.first = (
                [parent] if base in line.names[line.lead : after] else [parent, *branch.first]
            )
            yield branch

    def dependencies(self, line: Line, after: int) -> Iterator[tuple[str, "History", Line] | str]:
        """A line inside each dependency that the commit at `after` moves, or why there is none."""
        outer, held = line.points[after], dict(self.sources.holds)
        for path, old, new, opener in self._moves(line.names[after - 1], line.names[after]):
            if path in held:
                continue
            try:
                repository = opener()
            except (Untestable, UsageError, LookupError) as error:
                yield f"It also moves {path}, which cannot be searched: {error}"
                continue
            if repository.merge_base(old, new) != old:
                yield f"It moves {path} from {old[:12]} to {new[:12]}, which is no descendant."
                continue
            inner = History(
                self.sources,
                repository,
                partial(_held, outer, path, new),
                replace(self.scope, paths=(), suspects=()),
                prefix=f"{path}/",
                via=(*self.via, line.names[after]),
            )
            # The first step undoes only the move, and so shows whether that carries the change.
            start, name = line.points[after - 1], line.names[after - 1]
            yield path, inner, inner._line(start, name, old, repository.path(old, new))

    def _moves(self, before: str, after: str) -> Iterator[_Move]:
        sources, repository = self.sources, self.repository
        for path, (old, new) in repository.moved_submodules(before, after).items():
            opener = partial(sources.clones.submodule, repository, after, path, old, new)
            yield _Move(self.prefix + path, old, new, opener)
        for pin in self.pins:
            if all(repository.read(before, f) == repository.read(after, f) for f in pin.files):
                continue
            was, now = (set(sources.pinned(pin, commit).values()) for commit in (before, after))
            if len(was - now) == len(now - was) == 1:
                opener = partial(sources.dependency, pin)
                yield _Move(pin.files[0], (was - now).pop(), (now - was).pop(), opener)

    def _line(self, start: Point, name: str, base: str | None, chain: list[Revision]) -> Line:
        """From `start`, by a jump to `base` if there is one, along `chain`."""
        repository, scope = self.repository, self.scope
        revisions = [repository.revision(base), *chain] if base else chain
        names = [name, *(revision.commit for revision in revisions)]
        touching = partial(repository.touching, base or name, names[-1])
        line = Line(
            "commits",
            [start, *map(self.point, revisions)],
            names,
            skipped=scope.skipped,
            repository=repository,
            via=self.via,
            lead=1 if base else 0,
            first=[base] if base else [],
            touching=lambda files: touching([f":(glob)**/{file}" for file in files]),
            first_parent=scope.first_parent,
        )
        if scope.suspects:
            line.hints.append(
                ({self._entry_of(suspect, names) for suspect in scope.suspects}, False)
            )
        if scope.paths:
            line.hints.append((touching(scope.paths), True))
        return line

    def _entry_of(self, commit: str, names: list[str]) -> str:
        """The commit by which one on a merged branch reached the line."""
        if commit in names:
            return commit
        descendants = self.repository.descendants(commit, names[-1])
        return next((name for name in names if name in descendants), "")


def _held(outer: Point, path: str, recorded: str, revision: Revision) -> Point:
    if revision.commit == recorded:
        return outer
    return outer._replace(holds=(*outer.holds, Hold(path, revision.commit)))
