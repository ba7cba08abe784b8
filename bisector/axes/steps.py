"""What each step along a line of commits brings in, and what follows from that for the search."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from bisector.axes.inputs import Inputs
from bisector.axes.suspicion import Clues, Suspicion, mixture
from bisector.progress import waiting
from bisector.sources.diffs import Diff, read_diffs
from bisector.sources.graph import Graph
from bisector.sources.repository import Repository

MOST_READ = 20_000  # commits, which take from seconds to a few minutes; more are only counted
_SUSPECTED, _IN_PATHS = 2, 50  # the odds that the user is right
_READ = 30  # the odds that the culprit changes a file that was seen to be read; a guess
_LEAST = 0.01  # of a mean commit's weight, for a step that brings none


class Steps:
    """Step i leads to `line[i]`. The first entry of the line is its start."""

    def __init__(self, repository: Repository, graph: Graph, line: Sequence[str]) -> None:
        self._repository, self._graph = repository, graph
        self._commits: list[str] = []
        self._bounds = array("L", [0])  # of each step's part of those
        for step in graph.brought(line):
            self._commits += step
            self._bounds.append(len(self._commits))

    @property
    def commits(self) -> Sequence[str]:
        return self._commits

    def count(self, before: int, after: int) -> int:
        """The commits that the steps after one entry bring, up to another."""
        return self._bounds[after + 1] - self._bounds[before + 1]

    def bringing(self, commits: frozenset[str]) -> list[int]:
        """The steps that bring any of these."""
        steps = enumerate(self._brought()) if commits else ()
        return [index for index, step in steps if not commits.isdisjoint(step)]

    def weights(
        self,
        clues: Clues,
        suspects: Collection[str],
        in_paths: Collection[str],
        inputs: Inputs | None,
    ) -> list[float]:
        """A merge weighs as much as the commits that it brings."""
        if not (self._diffs or suspects or in_paths):
            return [len(step) or _LEAST for step in self._brought()]
        own = self._suspicion.weights(clues) if self._diffs else dict.fromkeys(self._commits, 1.0)
        if inputs and self._diffs:
            mattering = {
                c: own[c] for c, diff in self._diffs.items() if inputs.can_matter(diff.paths)
            }
            own = mixture((1, own), (_READ, mattering))
        weights = mixture(
            (1, own),
            (_IN_PATHS, {commit: own[commit] for commit in in_paths if commit in own}),
        )
        weights = mixture((1, weights), (_SUSPECTED, {c: 1 for c in suspects if c in own}))
        least = _LEAST / max(1, len(own))
        return [sum(map(weights.__getitem__, step)) or least for step in self._brought()]

    def rebuilding(self, inputs: Inputs) -> list[float] | None:
        if not self._diffs:
            return None
        changed = (
            {path for c in step for path in self._diffs[c].paths} for step in self._brought()
        )
        return list(map(inputs.share_to_rebuild, changed))

    def open_to_mending(self, branch: range) -> list[int]:
        """The steps of a branch that change a file which a later step of it changes again."""
        later: set[str] = set()
        found = []
        for index in reversed(branch):
            own = [c for c in self._step(index) if len(self._graph.parents[c]) < 2]
            paths = {path for commit in own for path in self._diffs.get(commit, Diff()).paths}
            if index != branch[-1] and (not paths or paths & later):
                found.append(index)
            later |= paths
        return found

    def _step(self, index: int) -> list[str]:
        return self._commits[self._bounds[index] : self._bounds[index + 1]]

    def _brought(self) -> Iterator[list[str]]:
        return map(self._step, range(len(self._bounds) - 1))

    @cached_property
    def _diffs(self) -> dict[str, Diff]:
        if len(self._commits) > MOST_READ:
            return {}
        with waiting("the changes of the commits to be read"):
            return read_diffs(self._repository, self._commits)

    @cached_property
    def _suspicion(self) -> Suspicion:
        return Suspicion(self._diffs)
