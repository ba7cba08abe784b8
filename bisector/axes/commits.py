"""Git history as axes: first parents, and inside a step the merged branches or dependencies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import NamedTuple

from bisector.axes.base import Attribution, Axis, Cure, route_note
from bisector.axes.inputs import Inputs
from bisector.axes.points import LazyPoints
from bisector.axes.steps import Steps
from bisector.axes.suspicion import Clues
from bisector.catalogues.artifacts import Artifacts
from bisector.errors import Untestable, UsageError
from bisector.model import Change, Commit, Culprit, Hold, Note, Point
from bisector.progress import waiting
from bisector.recipe.schema import Pin
from bisector.search.terms import Answer
from bisector.sources.diffs import is_source
from bisector.sources.graph import Graph
from bisector.sources.project import Sources
from bisector.sources.repository import GITLINK, HASH, GitError, Repository, Revision
from bisector.sources.shown_diff import shown_diff
from bisector.sources.test_text import TestText


@dataclass(frozen=True)
class Scope:
    """The flags of `bisector commits` that shape its axes."""

    first_parent: bool = False
    paths: tuple[str, ...] = ()
    skipped: frozenset[str] = frozenset()
    suspects: tuple[str, ...] = ()
    likely: frozenset[str] = frozenset()  # those that a `git bisect` has left
    marked: tuple[str, ...] = ()  # by that bisection, latest first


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
    read_test: Callable[[str], TestText] = lambda _: TestText([], "")
    artifacts: Artifacts = Artifacts()  # noqa: RUF009 (it is frozen)

    def without(self, culprit: Culprit, tip: str) -> "History":
        """With a revert in place at each commit that has the culprit."""
        having = self.repository.descendants(culprit.commit, tip)

        def point(revision: Revision) -> Point:
            plain = self.point(revision)
            reverts = (culprit, *plain.reverts) if revision.commit in having else plain.reverts
            return replace(plain, reverts=reverts)

        return replace(self, point=point)

    def axis(self, good: str, bad: str, kind: "type[CommitAxis] | None" = None) -> "CommitAxis":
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

    def inputs_at(self, commit: str, reads: frozenset[str]) -> Inputs | None:
        """None where the reads say nothing about this history."""
        if not (reads and self.is_under_test) or self.prefix:
            return None
        files = {entry.path for entry in self.repository.entries(commit) if entry.mode != GITLINK}
        return Inputs(reads, files - reads)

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
    older_end_can_wait = True
    _doubts_base = True  # or else it is presumed to behave as the start does

    def __init__(
        self,
        history: History,
        start: Point,
        name: str,
        base: str,
        chain: Sequence[Revision],
        *,
        plain: bool = False,
    ) -> None:
        self._history, self._repository, self.via = history, history.repository, history.via
        self._base_at, scope, artifacts = int(base != name), history.scope, history.artifacts
        self.first = [base] * (self._base_at and self._doubts_base)
        self.weights_bind = bool(scope.paths)
        graph = Graph(history.repository, self._older(name, base), chain[-1].commit)
        main_line = chain
        self._plain = cache(partial(type(self), history, start, name, base, chain, plain=True))
        # Only the main line has artifacts, and a branch may well be what the user skips.
        if not (plain or scope.first_parent or scope.skipped or artifacts.commits):
            chain = graph.heavy_path(base, chain)
        self._on_branches = set() if chain is main_line else _commits(chain) - _commits(main_line)
        revisions = [*map(history.repository.revision, [base] * self._base_at), *chain]
        names = [name, *(revision.commit for revision in revisions)]
        own = LazyPoints(len(names), lambda i: history.point(revisions[i - 1]) if i else start)
        super().__init__(own, names, scope.skipped)
        self._steps = Steps(history.repository, graph, names)
        if steps := self._steps.bringing(scope.likely):
            self.first = [*self.first, names[steps[-1]], names[steps[0] - 1]]
        self.first = [*self.first, *scope.marked]
        points = list(enumerate(self.points)) if artifacts != Artifacts() else []
        self.prebuilt = frozenset(i for i, point in points if artifacts.cover(point)) - self.skipped
        self.unbuildable = frozenset(i for i, point in points if artifacts.rule_out(point))
        self.skipped |= self.unbuildable
        self._between = cache(history.repository.between)  # many tests ask the same
        self._changed_files = cache(history.repository.changed_files)
        self._describe = cache(history.repository.describe)
        self._inputs = cache(partial(history.inputs_at, names[-1]))
        self._parents = cache(history.repository.parents)

    @property
    def length(self) -> int:
        """With the commits of merged branches, which the search may enter."""
        history, line = self._history, set(self.names)
        if history.scope.first_parent:
            return super().length
        merged = set(self._steps.commits) - line - history.scope.skipped
        if history.artifacts.are_all_there_is:
            merged &= history.artifacts.commits
        return super().length + len(merged)

    def label(self, index: int) -> str:
        return self.names[index][:12]

    def label_as_tested(self, index: int) -> str:
        reverts = self.points[index].reverted
        return f"{self.label(index)} with {reverts} reverted" if reverts else self.label(index)

    def candidates(self, before: int, after: int) -> Sequence[str]:
        before = max(before, min(self._base_at, after - 1))
        if self._history.scope.first_parent or before < self._base_at:
            return super().candidates(before, after)
        return self._between(self.names[before], self.names[after])

    def count_candidates(self, before: int, after: int) -> int:
        if self._history.scope.first_parent or before < self._base_at:
            return super().count_candidates(before, after)
        return self._steps.count(before, after)  # git would walk all of them again

    def describe(self, index: int) -> Commit:
        return self._describe(self.names[index])

    def changed_files(self, index: int) -> Sequence[str]:
        """Sources first."""
        return sorted(self._changed_files(self.names[index]), key=is_source, reverse=True)

    def diff(self, index: int) -> str:
        return shown_diff(self._repository, self.names[index], self.changed_files(index))

    def weights(self, test: str, failure: str, reads: frozenset[str]) -> Sequence[float]:
        clues, scope = Clues(test, self._history.read_test(test), failure), self._history.scope
        return self._steps.weights(clues, scope.suspects, self._in_paths, self._inputs(reads))

    def rebuilding(self, reads: frozenset[str]) -> Sequence[float] | None:
        inputs = self._inputs(reads)
        return self._steps.rebuilding(inputs) if inputs else None

    def checkpoints(self, *, tips: bool) -> Mapping[int, Sequence[int]]:
        found = {index: [detour.stop] for detour in self._detours for index in detour}
        for branch in self._branches_within if tips else ():
            for index in self._steps.open_to_mending(branch):
                found[index] = sorted([branch[-1], *found.get(index, ())])
        return found

    def instead(self, answer: Answer) -> Axis | None:
        """A branch that cannot be tested hides the commits beside it, which its merge brings."""
        touched = (
            answer.before < each.stop and each.start <= answer.after for each in self._detours
        )
        hidden = answer.verdict in ("range", "untestable") and not answer.gradual
        return self._plain() if hidden and any(touched) else None

    def route_to(self, index: int) -> Note | None:
        merge = next((detour.stop for detour in self._detours if index in detour), None)
        return route_note(f"On the branch that {self.label(merge)} merges.") if merge else None

    def culprit_at(self, index: int) -> Culprit | None:
        history = self._history
        if not history.is_under_test or not self._parents(self.names[index]):
            return None
        submodule = history.prefix.removesuffix("/")
        return Culprit(self.names[index], submodule, brought_by=self.via[0] if submodule else "")

    def cure(self, culprit: Culprit) -> Cure | None:
        history, good, bad = self._history, self.names[0], self.names[-1]
        if not _can_be_reverted(history, culprit, self.points[-1]):
            return None
        point = replace(self.points[-1], reverts=(culprit, *self.points[-1].reverts))
        try:
            with waiting(f"the revert of {culprit.commit[:12]}"):
                made = history.sources.revert(point)
        except (Untestable, UsageError, GitError):  # as when the submodule has gone since
            return None
        if made.moves_submodule:
            return None
        since = cache(lambda commit: history.axis(commit, bad))
        again = self._later_moves(culprit) if culprit.submodule else made.maybe_mended
        later = [c for c in again if c != bad and c not in history.scope.skipped]
        points = list(map(history.point, self._repository.revisions(later)))
        with_revert = cache(lambda: history.without(culprit, bad).axis(good, bad))
        if culprit.submodule:
            return Cure(point, made, None, points, None, since)
        return Cure(point, made, with_revert, points, self._before_last(culprit, again), since)

    def _before_last(self, culprit: Culprit, commits: Sequence[str]) -> Point | None:
        history, repository = self._history, self._repository
        for parent in self._parents(commits[-1]) if len(commits) > 1 else ():
            has_culprit = repository.merge_base(culprit.commit, parent) == culprit.commit
            if has_culprit and parent not in history.scope.skipped:
                return history.point(repository.revision(parent))
        return None

    def _later_moves(self, culprit: Culprit) -> list[str]:
        """The commits that move the culprit's submodule after the one that brought it."""
        moving = self._repository.touching(culprit.brought_by, self.names[-1], [culprit.submodule])
        return [name for name in self.names if name in moving]

    @property
    def _branches_within(self) -> list[range]:
        return self._detours

    def _older(self, name: str, base: str) -> str:
        """The commit whose ancestors cannot be to blame."""
        return base

    @cached_property
    def _detours(self) -> list[range]:
        """The stretches of this axis that follow a large branch in place of the main line."""
        sides = groupby(range(len(self.names)), lambda i: self.names[i] in self._on_branches)
        stretches = [list(indices) for on_branch, indices in sides if on_branch]
        return [range(indices[0], indices[-1] + 1) for indices in stretches]

    @cached_property
    def _in_paths(self) -> set[str]:
        paths, ends = self._history.scope.paths, (self.names[self._base_at], self.names[-1])
        if not paths:
            return set()
        on_first_parents = self._repository.touching(*ends, paths)
        own = "rev-list", "--no-merges", "--full-history", "..".join(ends), "--", *paths
        return {*(self._repository.ask(*own) or "").split()} or on_first_parents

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
            yield kind(self._history, self.points[after - 1], previous, base, chain)

    def _dependencies(self, after: int) -> Iterator[Axis | Note]:
        history, previous = self._history, self.names[after - 1]
        moves = history.moves(previous, self.names[after]) if history.is_under_test else ()
        for path, old, new, opener in moves:
            if path in dict(history.sources.holds) or history.artifacts.are_all_there_is:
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
                read_test=history.read_test,
            )
            chain = repository.path(old, new)
            yield _DependencyAxis(inner, self.points[after - 1], previous, old, chain)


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

    _doubts_base = False

    def _older(self, name: str, base: str) -> str:
        return name

    @property
    def _branches_within(self) -> list[range]:
        return [*self._detours, range(1, len(self.names) - 1)]

    def candidates(self, before: int, after: int) -> Sequence[str]:
        fork_unseen = before < self._base_at and after < len(self.names) - 1
        return [*super().candidates(before, after), *(self.names[-1:] if fork_unseen else ())]

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        if answer.verdict == "found" and answer.after == len(self.names) - 1:
            why = "Neither parent behaves so: it takes the merge of the two."
            if len(self._repository.parents(self.names[-1])) > 2:
                why = f"Its parent {self.label(-2)} does not behave so."
        elif answer.verdict == "found" and answer.after <= self._base_at:
            why = (
                f"The merged branch behaves so already at {self.label(1)}, which it shares with "
                "the main line. So this test cannot tell the branch's commits apart."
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


def _commits(chain: Sequence[Revision]) -> set[str]:
    return {revision.commit for revision in chain}


def _can_be_reverted(history: History, culprit: Culprit, newest: Point) -> bool:
    if history.artifacts.are_all_there_is or newest.holds:
        return False
    if culprit.submodule:
        is_pinned = any(pin.files[0] == culprit.submodule for pin in history.pins)
        return not (is_pinned or newest.reverts)
    return history.repository.merge_base(culprit.commit, newest.commit or "") == culprit.commit


def _held(outer: Point, path: str, recorded: str, revision: Revision) -> Point:
    if revision.commit == recorded:
        return outer
    return replace(outer, holds=(*outer.holds, Hold(path, revision.commit)))
