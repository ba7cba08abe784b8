r"""Holds the commit graph of a range, and chooses the line through it that a search follows.

A search normally follows first parents, and looks inside a merge only once that merge is the
culprit. This wastes probes if most of the work was done on a branch:

    old --- a ----------------- M --- new
       \                       /
        b1 --- b2 --- ... --- b99

Along first parents the line is a, M, new. Singling M out takes a probe on each side of it, and
tells almost nothing, because M brings in nearly every commit. So the line is rerouted through the
branch: b1, ..., b99, M, new. Now M brings in only `a`.
"""

from collections.abc import Iterator, Sequence

from bisector.sources.repository import Repository, Revision

# The line is rerouted only through a branch that has more than this many commits, and more than
# this share of the range. Such a branch is really the trunk. On smaller branches, too many commits
# do not work.
_TRUNK_COMMITS = 16
_TRUNK_SHARE = 1 / 8


class Graph:
    """The commits that `new` has and `old` lacks, with their parents."""

    def __init__(self, repository: Repository, old: str, new: str) -> None:
        self.parents: dict[str, tuple[str, ...]] = {}
        self._trees: dict[str, str] = {}
        for commit, tree, *parents in repository.rows(f"{old}..{new}"):
            self.parents[commit] = tuple(parents)
            self._trees[commit] = tree

    def brought(self, line: Sequence[str]) -> Iterator[list[str]]:
        """Yields, for each commit of `line`, the commits that it brings in.

        These are the commit itself and any that it is the first to merge. `line` is oldest first.
        """
        unseen = set(self.parents)
        for commit in line:
            step = [commit] if commit in unseen else []
            unseen.discard(commit)
            for each in step:  # a breadth-first walk: the list grows during the loop
                new = [parent for parent in self.parents[each] if parent in unseen]
                unseen.difference_update(new)
                step += new
            yield step

    def heavy_path(self, start: str, chain: Sequence[Revision]) -> Sequence[Revision]:
        """Returns `chain`, rerouted through each large branch that outweighs the stretch beside it.

        `chain` is the first-parent line after `start`, oldest first.
        """
        if len(self.parents) - len(chain) < _TRUNK_COMMITS:
            return chain
        line = [start, *(revision.commit for revision in chain)]
        while rerouted := next(self._reroutings(line), None):
            line = rerouted
        return [Revision(commit, self._trees[commit]) for commit in line[1:]]

    def _reroutings(self, line: list[str]) -> Iterator[list[str]]:
        """Yields each variant of `line` in which a large merge brings in fewer commits."""
        sizes = self._step_sizes(line)
        positions = {commit: position for position, commit in enumerate(line)}
        large = max(_TRUNK_COMMITS, _TRUNK_SHARE * len(self.parents))
        for merge, size in enumerate(sizes):
            if size <= large:
                continue
            for parent in self.parents[line[merge]]:
                # Follow the branch's first parents back to where it forked from the line.
                branch = [parent]
                while branch[-1] not in positions and self.parents.get(branch[-1]):
                    branch.append(self.parents[branch[-1]][0])
                fork = positions.get(branch.pop())
                if fork is None or not branch:
                    continue
                rerouted = [*line[: fork + 1], *reversed(branch), *line[merge:]]
                moved_merge = fork + len(branch) + 1
                if self._step_sizes(rerouted)[moved_merge] < size:
                    yield rerouted

    def _step_sizes(self, line: list[str]) -> list[int]:
        return [len(step) for step in self.brought(line)]
