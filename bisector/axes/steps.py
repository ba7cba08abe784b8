"""The commits that each step along a line brings in: one, or a whole branch for a merge.

They decide how likely a step is to be the culprit, and how much it takes to rebuild.
"""

from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from bisector.axes.inputs import Inputs
from bisector.axes.suspicion import Clues, Suspicion, mixture
from bisector.progress import waiting
from bisector.sources.diffs import Diff, read_diffs
from bisector.sources.graph import Graph
from bisector.sources.repository import Repository

# Reading the diffs of this many commits takes up to a few minutes. More commits are only counted.
_MOST_DIFFS = 20_000
_SUSPECT_ODDS = 2  # the odds that the culprit is among the user's --suspect commits
_PATH_ODDS = 50  # the odds that it changes a file under the user's --path
_READ_FILE_ODDS = 30  # the odds that it changes a file that the build or test read; a guess
_EMPTY_STEP_WEIGHT = 0.01  # of a step that brings no commit, as a share of a mean commit's weight


class Steps:
    """The steps along a line of commits. Step i leads to `line[i]`, and `line[0]` is the start."""

    def __init__(self, repository: Repository, graph: Graph, line: Sequence[str]) -> None:
        self._repository = repository
        self._graph = graph
        self._commits: list[str] = []
        self._bounds = array("L", [0])  # step i brings _commits[_bounds[i] : _bounds[i + 1]]
        for step in graph.brought(line):
            self._commits += step
            self._bounds.append(len(self._commits))

    @property
    def commits(self) -> Sequence[str]:
        """All the commits that the steps bring."""
        return self._commits

    def count(self, before: int, after: int) -> int:
        """Returns how many commits the steps from `line[before]` to `line[after]` bring."""
        return self._bounds[after + 1] - self._bounds[before + 1]

    def bringing(self, commits: frozenset[str]) -> list[int]:
        """Returns the steps that bring any of these commits."""
        if not commits:
            return []
        return [index for index, step in enumerate(self._steps()) if not commits.isdisjoint(step)]

    def weights(
        self,
        clues: Clues,
        suspects: Collection[str],
        in_paths: Collection[str],
        inputs: Inputs | None,
    ) -> list[float]:
        """Returns how likely each step is to be the culprit: the sum of its commits' weights."""
        if not (self._diffs or suspects or in_paths):
            return [len(step) or _EMPTY_STEP_WEIGHT for step in self._steps()]
        guessed = self._guessed_weights(clues, inputs)
        under_paths = {commit: guessed[commit] for commit in in_paths if commit in guessed}
        suspected = {commit: 1 for commit in suspects if commit in guessed}
        weights = mixture((1, guessed), (_PATH_ODDS, under_paths))
        weights = mixture((1, weights), (_SUSPECT_ODDS, suspected))
        least = _EMPTY_STEP_WEIGHT / max(1, len(guessed))
        return [sum(map(weights.__getitem__, step)) or least for step in self._steps()]

    def rebuild_shares(self, inputs: Inputs) -> list[float] | None:
        """Returns the share of a clean build that each step redoes, if the diffs have been read."""
        if not self._diffs:
            return None
        shares = []
        for step in self._steps():
            changed = {path for commit in step for path in self._diffs[commit].paths}
            shares.append(inputs.share_to_rebuild(changed))
        return shares

    def possibly_fixed_later(self, branch: range) -> list[int]:
        """Returns the steps of a branch that change a file which a later step of it changes again.

        A step whose files are unknown counts too.
        """
        changed_later: set[str] = set()
        found = []
        for index in reversed(branch):
            non_merges = [c for c in self._step(index) if len(self._graph.parents[c]) < 2]
            paths = {path for c in non_merges for path in self._diffs.get(c, Diff()).paths}
            if index != branch[-1] and (not paths or paths & changed_later):
                found.append(index)
            changed_later |= paths
        return found

    def _guessed_weights(self, clues: Clues, inputs: Inputs | None) -> dict[str, float]:
        """Weighs each commit by its diff alone, without the user's hints."""
        if not self._diffs:
            return dict.fromkeys(self._commits, 1.0)
        weights = self._suspicion.weights(clues)
        if not inputs:
            return weights
        changing_inputs = {
            commit: weights[commit]
            for commit, diff in self._diffs.items()
            if inputs.can_matter(diff.paths)
        }
        return mixture((1, weights), (_READ_FILE_ODDS, changing_inputs))

    def _step(self, index: int) -> list[str]:
        return self._commits[self._bounds[index] : self._bounds[index + 1]]

    def _steps(self) -> Iterator[list[str]]:
        return map(self._step, range(len(self._bounds) - 1))

    @cached_property
    def _diffs(self) -> dict[str, Diff]:
        if len(self._commits) > _MOST_DIFFS:
            return {}
        with waiting("the changes of the commits to be read"):
            return read_diffs(self._repository, self._commits)

    @cached_property
    def _suspicion(self) -> Suspicion:
        return Suspicion(self._diffs)
