"""Finds the lines of commits inside one step of a `CommitAxis`, so that the search can go on there.

    the step is ...                               the finer axis runs along
    a jump to the base of the two ends            the way from that base to the older end
    a merge                                       each branch that it merges
    a nightly commit that copies a day's work     that day's commits
    a commit that moves a submodule or a pin      the dependency's commits

Each kind has a subclass, which decides whether its answer replaces the outer step as the culprit,
and words the note that says why.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bisector.axes.base import Attribution, Axis, route_note
from bisector.axes.commit_axis import CommitAxis
from bisector.conclusions import Note
from bisector.errors import Untestable, UsageError
from bisector.model import Change
from bisector.search.terms import Answer
from bisector.sources.repository import HASH, Repository


class _DependencyMove(NamedTuple):
    """A submodule or pin that a step moves from one commit to another."""

    path: str
    old: str
    new: str
    open_repository: Callable[[], Repository]


def axes_inside(axis: CommitAxis, after: int) -> Iterator[Axis | Note]:
    """Yields the axes inside the step to `after`, or a note on why one cannot be searched."""
    if after <= axis.base_index:
        yield axis.history.axis(axis.names[1], axis.names[0], _WayBackAxis)
    elif branches := list(_merged_branches(axis, after)):
        # If the merge is to blame although its parents are not, then no dependency is either.
        yield from branches
    elif copied := list(_copied_commits(axis, after)):
        yield from copied
    else:
        yield from _moved_dependencies(axis, after)


def _merged_branches(axis: CommitAxis, after: int) -> Iterator[Axis]:
    """Yields an axis for each branch that the commit at `after` merges."""
    history, repository = axis.history, axis.history.repository
    if history.scope.first_parent:
        return
    previous, merge = axis.names[after - 1], axis.names[after]
    for parent in repository.parents(merge):
        base = repository.merge_base(previous, parent)
        if base == parent:  # this parent brings nothing new
            continue
        if base:
            axis_type = _BranchAxis
            chain = repository.path(base, parent)
        else:
            axis_type = _UnrelatedHistoryAxis
            _, (root, *chain) = repository.first_parents(previous, parent)
            base = root.commit
        chain.append(repository.revision(merge))
        yield axis_type(history, axis.points[after - 1], previous, base, chain)


def _copied_commits(axis: CommitAxis, after: int) -> Iterator[Axis | Note]:
    """Yields the axis of the commits that a nightly commit copies, if the step is such a commit.

    A nightly branch has one commit a day, whose subject names the commit that it is a copy of.
    """
    history, repository = axis.history, axis.history.repository
    nightly = axis.names[after]
    subjects = [axis.describe(index).subject for index in (after - 1, after)]
    hashes = [found[-1] for found in map(HASH.findall, subjects) if found]
    if len(hashes) < 2 or history.scope.first_parent:
        return
    says_nightly = "nightly" in subjects[1].lower()
    old, new = (history.sources.clones.obtain(repository, each) for each in hashes)
    if not (old and new):
        if says_nightly:
            yield route_note(f"To search the commits that it copies, fetch {' and '.join(hashes)}.")
        return
    # A revert and a backport name a commit too, but their files differ from that commit's.
    is_copy = says_nightly or repository.revision(new).tree == repository.revision(nightly).tree
    moves_forward = old != new and repository.merge_base(old, new) == old
    if is_copy and moves_forward and repository.merge_base(new, nightly) != new:
        yield replace(history, via=(*axis.via, nightly)).axis(old, new, _CopiedCommitsAxis)


def _moved_dependencies(axis: CommitAxis, after: int) -> Iterator[Axis | Note]:
    """Yields an axis for each submodule or pin that the commit at `after` moves."""
    history = axis.history
    if not history.is_under_test:
        return
    previous, commit = axis.names[after - 1], axis.names[after]
    for path, old, new, open_repository in _dependency_moves(axis, previous, commit):
        if path in dict(history.sources.holds) or history.artifacts.cannot_build:
            continue
        try:
            repository = open_repository()
        except (Untestable, UsageError, LookupError) as error:
            yield route_note(f"It also moves {path}, which cannot be searched: {error}")
            continue
        if repository.merge_base(old, new) != old:
            yield route_note(
                f"It moves {path} from {old[:12]} to {new[:12]}, which does not descend from it."
            )
            continue
        inner = history.of_dependency(repository, path, new, axis.points[after], commit)
        chain = repository.path(old, new)
        yield _DependencyAxis(inner, axis.points[after - 1], previous, old, chain)


def _dependency_moves(axis: CommitAxis, before: str, after: str) -> Iterator[_DependencyMove]:
    """Yields the submodules and pins that differ between two commits."""
    history = axis.history
    sources, repository = history.sources, history.repository
    for path, (old, new) in repository.moved_submodules(before, after).items():
        open_submodule = partial(sources.clones.submodule, repository, after, path, old, new)
        yield _DependencyMove(history.prefix + path, old, new, open_submodule)
    for pin in history.pins:
        if all(repository.read(before, file) == repository.read(after, file) for file in pin.files):
            continue
        pinned_before = set(sources.pinned(pin, before).values())
        pinned_after = set(sources.pinned(pin, after).values())
        removed, added = pinned_before - pinned_after, pinned_after - pinned_before
        if len(removed) == len(added) == 1:
            open_pinned = partial(sources.dependency, pin)
            yield _DependencyMove(pin.files[0], removed.pop(), added.pop(), open_pinned)


class _WayBackAxis(CommitAxis):
    """The commits from where the two ends part to the older end, which lies on another branch."""

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        why = (
            f"The ends are on different branches. At their merge base, {self.label(0)}, the test "
            f"behaves as at the newer end. So the change is on the branch of {self.label(-1)}."
        )
        return Attribution(True, route_note(why))


class _CopiedCommitsAxis(CommitAxis):
    """The day's commits that one commit of a nightly branch copies."""

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        commits = f"the commits that the nightly {self.via[-1][:12]} copies"
        if super().attribution(answer, outer).replaces_outer and not answer.behaviour:
            return Attribution(True, route_note(f"Among {commits}."))
        return Attribution(False, route_note(f"The change does not show among {commits}."))


class _BranchAxis(CommitAxis):
    """A merged branch: the commit before the merge, the fork, the branch's commits, the merge."""

    _probes_base_first = False

    def _last_innocent(self, start_name: str, base: str) -> str:
        return start_name

    @property
    def _branches(self) -> list[range]:
        return [*self._detours, range(1, len(self.names) - 1)]

    def candidates(self, before: int, after: int) -> Sequence[str]:
        candidates = list(super().candidates(before, after))
        # If the change may be there already at the fork, the merge remains a candidate.
        if before < self.base_index and after < len(self.names) - 1:
            candidates.append(self.names[-1])
        return candidates

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        is_found = answer.verdict == "found"
        if is_found and answer.after == len(self.names) - 1:
            why = "Neither parent shows the change: it appears only when the two are merged."
            if len(self.history.repository.parents(self.names[-1])) > 2:
                why = f"Its parent {self.label(-2)} does not show the change."
            return Attribution(False, route_note(why))
        if is_found and answer.after <= self.base_index:
            why = (
                f"The merged branch shows the change already at {self.label(1)}, which it shares "
                "with the main line. So this test cannot tell the branch's commits apart."
            )
            return Attribution(False, route_note(why))
        if super().attribution(answer, outer).replaces_outer:
            return Attribution(True, route_note(f"On the branch that {self.label(-1)} merges."))
        return Attribution(False)


class _UnrelatedHistoryAxis(_BranchAxis):
    """A merged history that shares no commit with ours. Unlike a fork, its root can be to blame."""

    def finer(self, after: int) -> Iterator[Axis | Note]:
        return super().finer(after) if after > self.base_index else iter(())

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        if answer.verdict == "found" and answer.after == self.base_index and answer.change == outer:
            why = f"It is the root of an unrelated history, which {self.label(-1)} merges."
            return Attribution(True, route_note(why))
        return super().attribution(answer, outer)


class _DependencyAxis(CommitAxis):
    """The commits of a dependency that an outer commit moves.

    The first step applies the outer commit, but keeps the old dependency. Each later step advances
    the dependency by one commit.
    """

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        path = self.history.prefix.removesuffix("/")
        if answer.verdict == "undecided" or (answer.before > 0 and answer.change == outer):
            where = f"In the dependency at {path}. The commit {self.via[-1][:12]} brought it in."
            return Attribution(True, route_note(where))
        why = "cannot be tested without that move"
        if answer.verdict == "found":
            why = "that alone does not carry the change"
        return Attribution(False, route_note(f"It moves {path}, but {why}."))
