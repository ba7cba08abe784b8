"""Git history as axes: first parents, and inside a step the merged branches or dependencies."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from bisector.axes.base import Attribution, Axis, route_note
from bisector.errors import Untestable, UsageError
from bisector.model import Change, Commit, Hold, Note, Point
from bisector.recipe.schema import Pin
from bisector.search.terms import Answer, Hint
from bisector.sources.project import Sources
from bisector.sources.repository import HASH, Repository, Revision

_MOST_HINT_FILES = 20


@dataclass(frozen=True)
class Scope:
    """The flags of `bisector commits` that shape its axes."""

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
    is_under_test: bool = True  # False: it is the driver's, whose own dependencies cannot be held

    def axis(self, good: str, bad: str, kind: "type[CommitAxis] | None" = None) -> Axis:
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
        return (kind or CommitAxis)(self, self.point(repository.revision(good)), good, base, chain)

    def moves(self, before: str, after: str) -> Iterator[_Move]:
        """The submodules and pins that differ between two commits."""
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


class CommitAxis(Axis):
    """From `start` along `chain`, whose first commit is a child of `base`.

    Where `base` is not the start, the first step is a jump there, and no single commit.
    """

    kind = "commits"
    noun = "commit"

    def __init__(self, history: History, start: Point, name: str, base: str, chain: list[Revision]):
        self._history, self._repository, self.via = history, history.repository, history.via
        self._base_at = int(base != name)
        self.first = [base] * self._base_at
        revisions = [*map(history.repository.revision, self.first), *chain]
        names = [name, *(revision.commit for revision in revisions)]
        super().__init__([start, *map(history.point, revisions)], names, history.scope.skipped)
        self._between = cache(history.repository.between)  # many tests ask the same
        self._describe = cache(history.repository.describe)

    def label(self, index: int) -> str:
        return self.names[index][:12]

    def candidates(self, before: int, after: int) -> Sequence[str]:
        before = max(before, min(self._base_at, after - 1))
        if self._history.scope.first_parent or before < self._base_at:
            return super().candidates(before, after)
        return self._between(self.names[before], self.names[after])

    def describe(self, index: int) -> Commit:
        return self._describe(self.names[index])

    def hints(self, failure_files: Collection[str]) -> tuple[Hint, ...]:
        scope, hints = self._history.scope, []
        touching = partial(self._repository.touching, self.names[self._base_at], self.names[-1])
        if scope.suspects:
            hints.append(Hint(self.indices(list(map(self._entry_of, scope.suspects)))))
        if scope.paths:
            hints.append(Hint(self.indices(touching(scope.paths)), binding=True))
        if files := sorted(failure_files)[:_MOST_HINT_FILES]:
            hints.append(Hint(self.indices(touching([f":(glob)**/{file}" for file in files]))))
        return tuple(hints)

    def finer(self, after: int) -> Iterator[Axis | Note]:
        if after <= self._base_at:
            yield self._history.axis(self.names[1], self.names[0], _WayBackAxis)
        else:  # where a merge is to blame although its parents are not, no dependency is either
            branches: list[Axis | Note] = [*self._branches(after)]
            yield from branches or [*self._squashed(after)] or self._dependencies(after)

    def _squashed(self, after: int) -> Iterator[Axis | Note]:
        """A nightly branch has one commit a day, whose subject names the commit that it copies."""
        repository, history, nightly = self._repository, self._history, self.names[after]
        subjects = [self.describe(index).subject for index in (after - 1, after)]
        hashes = [found[-1] for found in map(HASH.findall, subjects) if found]
        if len(hashes) < 2 or history.scope.first_parent:
            return
        says_so = "nightly" in subjects[1].lower()
        old, new = (history.sources.clones.obtain(repository, each) for each in hashes)
        if not (old and new):
            missing = f"To search the commits that it copies, fetch {' and '.join(hashes)}."
            yield from [route_note(missing)] * says_so
            return
        # A revert and a backport name a commit too, but have other files than that one.
        copies = says_so or repository.revision(new).tree == repository.revision(nightly).tree
        is_later = old != new and repository.merge_base(old, new) == old
        if copies and is_later and repository.merge_base(new, nightly) != new:
            yield replace(history, via=(*self.via, nightly)).axis(old, new, _SquashedAxis)

    def _branches(self, after: int) -> Iterator[Axis]:
        repository, previous, merge = self._repository, self.names[after - 1], self.names[after]
        for parent in [] if self._history.scope.first_parent else repository.parents(merge):
            if (base := repository.merge_base(previous, parent)) == parent:
                continue
            kind = _BranchAxis if base else _ImportedAxis
            if base:
                chain = repository.path(base, parent)
            else:
                (base, _), *chain = repository.first_parents(previous, parent)[1]
            chain.append(repository.revision(merge))
            branch = kind(self._history, self.points[after - 1], previous, base, chain)
            # A base that lies on this axis is known to be on the old side already.
            known = base in self.names[self._base_at : after]
            branch.first = [parent] if known else [parent, *branch.first]
            yield branch

    def _dependencies(self, after: int) -> Iterator[Axis | Note]:
        history, previous = self._history, self.names[after - 1]
        moves = history.moves(previous, self.names[after]) if history.is_under_test else ()
        for path, old, new, opener in moves:
            if path in dict(history.sources.holds):
                continue
            try:
                repository = opener()
            except (Untestable, UsageError, LookupError) as error:
                yield route_note(f"It also moves {path}, which cannot be searched: {error}")
                continue
            if repository.merge_base(old, new) != old:
                yield route_note(
                    f"It moves {path} from {old[:12]} to {new[:12]}, no descendant of it."
                )
                continue
            inner = History(
                history.sources,
                repository,
                partial(_held, self.points[after], path, new),
                replace(history.scope, paths=(), suspects=()),
                prefix=f"{path}/",
                via=(*self.via, self.names[after]),
            )
            chain = repository.path(old, new)
            yield _DependencyAxis(inner, self.points[after - 1], previous, old, chain)

    def _entry_of(self, commit: str) -> str:
        """The commit by which one on a merged branch reached this axis."""
        descendants = self._repository.descendants(commit, self.names[-1])
        return next((name for name in self.names if name in descendants), "")


class _WayBackAxis(CommitAxis):
    """From where the two ends part to the older end, which lies on another branch."""

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        why = (
            f"Where the two ends part, at {self.label(0)}, the test behaves as at the newer end. "
            f"So the change lies on the way from there to {self.label(-1)}."
        )
        return Attribution(True, route_note(why))


class _SquashedAxis(CommitAxis):
    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        day = f"the commits that {self.via[-1][:12]} copies"
        if super().attribute(answer, outer).replaces_outer and not answer.behaviour:
            return Attribution(True, route_note(f"Among {day}."))
        return Attribution(False, route_note(f"The change does not show among {day}."))


class _BranchAxis(CommitAxis):
    """From a merge's previous commit, back to the fork, along the branch, and on to the merge."""

    def candidates(self, before: int, after: int) -> Sequence[str]:
        fork_unseen = before < self._base_at and after < len(self.names) - 1
        return [*super().candidates(before, after), *self.names[-1:] * fork_unseen]

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        if answer.verdict == "found" and answer.after == len(self.names) - 1:
            why = "Neither parent behaves so: it takes the merge of the two."
            if len(self._repository.parents(self.names[-1])) > 2:
                why = f"Its parent {self.label(-2)} does not behave so."
        elif answer.verdict == "found" and answer.after <= self._base_at:
            why = (
                f"The merged branch behaves so from its start at {self.label(1)}, which is "
                "older than the behaviour it replaces. This test cannot tell its commits apart."
            )
        elif super().attribute(answer, outer).replaces_outer:
            return Attribution(True, route_note(f"On the branch that {self.label(-1)} merges."))
        else:
            return Attribution(False)
        return Attribution(False, route_note(why))


class _ImportedAxis(_BranchAxis):
    """A merged history that shares nothing with ours. Its root is new here, so can be to blame."""

    def finer(self, after: int) -> Iterator[Axis | Note]:
        return super().finer(after) if after > self._base_at else iter(())

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        if answer.verdict == "found" and answer.after == self._base_at and answer.change == outer:
            why = f"It is the root of an unrelated history, which {self.label(-1)} merges."
            return Attribution(True, route_note(why))
        return super().attribute(answer, outer)


class _DependencyAxis(CommitAxis):
    """Its first step is the outer commit with the old dependency; the others advance that."""

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        path = self._history.prefix.removesuffix("/")
        if answer.verdict == "undecided" or (answer.before > 0 and answer.change == outer):
            return Attribution(True, route_note(f"Inside {path}, which {self.via[-1][:12]} moves."))
        why = "cannot be tested without that move"
        if answer.verdict == "found":
            why = "that alone does not carry the change"
        return Attribution(False, route_note(f"It moves {path}, but {why}."))


def _held(outer: Point, path: str, recorded: str, revision: Revision) -> Point:
    if revision.commit == recorded:
        return outer
    return replace(outer, holds=(*outer.holds, Hold(path, revision.commit)))
