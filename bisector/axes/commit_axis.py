"""One line of commits as an axis.

The line usually follows first parents. Where a merged branch holds much of the range, the line
takes a *detour* along that branch instead, since singling out its merge would tell little.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING

from bisector.axes.base import Axis, Cure, route_note
from bisector.axes.points import LazyPoints
from bisector.axes.reverts import prepare_cure
from bisector.axes.steps import Steps
from bisector.axes.suspicion import Clues
from bisector.catalogues.artifacts import Artifacts
from bisector.conclusions import Commit, Note
from bisector.model import Culprit, Point
from bisector.search.terms import Answer
from bisector.sources.diffs import is_source
from bisector.sources.graph import Graph
from bisector.sources.repository import Revision
from bisector.sources.shown_diff import shown_diff

if TYPE_CHECKING:
    from bisector.axes.commits import History


class CommitAxis(Axis):
    """The point `start`, followed by the commits of `chain`, which begins with a child of `base`.

    Usually `start` is the commit `base`. If not, as when the older end is on another branch, `base`
    becomes the second point, and the first step is a jump to it and not a single commit.
    """

    kind = "commits"
    noun = "commit"
    older_end_can_wait = True
    _probes_base_first = True  # if False, the base is presumed to behave as the start does

    def __init__(
        self,
        history: "History",
        start: Point,
        start_name: str,
        base: str,
        chain: Sequence[Revision],
        *,
        detours: bool = True,
    ) -> None:
        repository, scope = history.repository, history.scope
        self.history = history
        self.via = history.via
        self.base_index = 0 if base == start_name else 1
        self.weights_are_binding = bool(scope.paths)
        self._without_detours = cache(
            partial(type(self), history, start, start_name, base, chain, detours=False)
        )

        graph = Graph(repository, self._last_innocent(start_name, base), chain[-1].commit)
        line = chain
        # Only the main line has artifacts, and a branch may well be what the user skips.
        if detours and not (scope.first_parent or scope.skipped or history.artifacts.commits):
            line = graph.heavy_path(base, chain)
        self._detour_commits = set() if line is chain else _commits(line) - _commits(chain)

        revisions = [repository.revision(base), *line] if self.base_index else list(line)
        names = [start_name, *(revision.commit for revision in revisions)]

        def point_at(index: int) -> Point:
            return history.point(revisions[index - 1]) if index else start

        super().__init__(LazyPoints(len(names), point_at), names, scope.skipped)
        self._steps = Steps(repository, graph, names)
        self.probe_first = self._first_to_probe(base)
        if history.artifacts != Artifacts():
            self._apply_artifacts(history.artifacts)

        # Many tests ask git the same questions.
        self._between = cache(repository.between)
        self._changed_files = cache(repository.changed_files)
        self._describe = cache(repository.describe)
        self._inputs = cache(partial(history.inputs_at, names[-1]))
        self._parents = cache(repository.parents)

    def _first_to_probe(self, base: str) -> list[str]:
        """Returns the base, the bounds of what a `git bisect` has left, and its marked commits."""
        scope = self.history.scope
        first = [base] if self.base_index and self._probes_base_first else []
        if likely_steps := self._steps.bringing(scope.likely):
            first += [self.names[likely_steps[-1]], self.names[likely_steps[0] - 1]]
        return [*first, *scope.marked]

    def _apply_artifacts(self, artifacts: Artifacts) -> None:
        """Records which points have an artifact, and skips those that cannot do without one."""
        points = list(enumerate(self.points))
        self.prebuilt = frozenset(i for i, point in points if artifacts.cover(point)) - self.skipped
        self.unbuildable = frozenset(i for i, point in points if artifacts.rule_out(point))
        self.skipped |= self.unbuildable

    @property
    def length(self) -> int:
        """The number of commits that may be probed, including those of merged branches."""
        history = self.history
        if history.scope.first_parent:
            return super().length
        merged = set(self._steps.commits) - set(self.names) - history.scope.skipped
        if history.artifacts.cannot_build:
            merged &= history.artifacts.commits
        return super().length + len(merged)

    def label(self, index: int) -> str:
        return self.names[index][:12]

    def label_as_tested(self, index: int) -> str:
        reverted = self.points[index].reverted
        return f"{self.label(index)} with {reverted} reverted" if reverted else self.label(index)

    def candidates(self, before: int, after: int) -> Sequence[str]:
        # The jump to the base is no commit, so it is left out unless it is the only step.
        before = max(before, min(self.base_index, after - 1))
        if self.history.scope.first_parent or before < self.base_index:
            return super().candidates(before, after)
        return self._between(self.names[before], self.names[after])

    def count_candidates(self, before: int, after: int) -> int:
        if self.history.scope.first_parent or before < self.base_index:
            return super().count_candidates(before, after)
        return self._steps.count(before, after)  # quicker than having git walk them again

    def describe(self, index: int) -> Commit:
        return self._describe(self.names[index])

    def changed_files(self, index: int) -> Sequence[str]:
        """Returns the files that a commit changes, source files first."""
        return sorted(self._changed_files(self.names[index]), key=is_source, reverse=True)

    def diff(self, index: int) -> str:
        return shown_diff(self.history.repository, self.names[index], self.changed_files(index))

    def weights(self, test: str, failure: str, reads: frozenset[str]) -> Sequence[float]:
        clues = Clues(test, self.history.read_test(test), failure)
        suspects = self.history.scope.suspects
        return self._steps.weights(clues, suspects, self._commits_in_paths, self._inputs(reads))

    def rebuild_shares(self, reads: frozenset[str]) -> Sequence[float] | None:
        inputs = self._inputs(reads)
        return self._steps.rebuild_shares(inputs) if inputs else None

    def checkpoints(self, *, tips: bool) -> Mapping[int, Sequence[int]]:
        checkpoints = {index: [detour.stop] for detour in self._detours for index in detour}
        if tips:
            for branch in self._branches:
                for index in self._steps.possibly_fixed_later(branch):
                    checkpoints[index] = sorted([branch[-1], *checkpoints.get(index, ())])
        return checkpoints

    def alternative_for(self, answer: Answer) -> Axis | None:
        """Returns the line without detours, if untestable points on a detour hide the culprit.

        Along a detour, the main line's commits beside the branch all arrive with the merge, so
        only the line without detours can tell them apart.
        """
        is_hidden = answer.verdict in ("range", "untestable") and not answer.gradual
        if is_hidden and any(
            answer.before < detour.stop and detour.start <= answer.after for detour in self._detours
        ):
            return self._without_detours()
        return None

    def route_to(self, index: int) -> Note | None:
        for detour in self._detours:
            if index in detour:
                return route_note(f"On the branch that {self.label(detour.stop)} merges.")
        return None

    def culprit_at(self, index: int) -> Culprit | None:
        if not self.history.is_under_test or not self._parents(self.names[index]):
            return None
        submodule = self.history.prefix.removesuffix("/")
        return Culprit(self.names[index], submodule, brought_by=self.via[0] if submodule else "")

    def cure(self, culprit: Culprit) -> Cure | None:
        return prepare_cure(self.history, self, culprit)

    def finer(self, after: int) -> Iterator[Axis | Note]:
        return self.history.axes_inside(self, after)

    def _last_innocent(self, start_name: str, base: str) -> str:
        """Returns the commit that, with all its ancestors, cannot be to blame."""
        return base

    @property
    def _branches(self) -> list[range]:
        """The stretches of this axis that lie on a merged branch."""
        return self._detours

    @cached_property
    def _detours(self) -> list[range]:
        """The stretches that follow a large branch. The merge is the point just after each."""
        groups = groupby(range(len(self.names)), lambda i: self.names[i] in self._detour_commits)
        stretches = [list(indices) for is_detour, indices in groups if is_detour]
        return [range(indices[0], indices[-1] + 1) for indices in stretches]

    @cached_property
    def _commits_in_paths(self) -> set[str]:
        """The commits that change a file under --path. Merges count only if no other does."""
        repository, paths = self.history.repository, self.history.scope.paths
        if not paths:
            return set()
        old, new = self.names[self.base_index], self.names[-1]
        on_first_parents = repository.touching(old, new, paths)
        non_merges = repository.ask(
            "rev-list", "--no-merges", "--full-history", f"{old}..{new}", "--", *paths
        )
        return set((non_merges or "").split()) or on_first_parents


def _commits(chain: Sequence[Revision]) -> set[str]:
    return {revision.commit for revision in chain}
