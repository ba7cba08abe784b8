"""The commits of a range with their parents, to tell what each merge brings in."""

from collections.abc import Iterator, Sequence

from bisector.sources.repository import Repository, Revision

# A branch this large is the trunk in all but name. On smaller ones, commits too often do not work.
_TRUNK_COMMITS, _TRUNK_SHARE = 16, 1 / 8


class Graph:
    """The commits that `new` has and `old` lacks."""

    def __init__(self, repository: Repository, old: str, new: str) -> None:
        self.parents: dict[str, tuple[str, ...]] = {}
        self._trees: dict[str, str] = {}
        for commit, tree, *parents in repository.rows(f"{old}..{new}"):
            self.parents[commit], self._trees[commit] = tuple(parents), tree

    def brought(self, line: Sequence[str]) -> Iterator[list[str]]:
        """For each commit of a line, oldest first: itself, and those that it is first to merge."""
        unseen = set(self.parents)
        for commit in line:
            step = [commit] if commit in unseen else []
            unseen.discard(commit)
            for each in step:  # it grows
                new = [parent for parent in self.parents[each] if parent in unseen]
                unseen.difference_update(new)
                step += new
            yield step

    def heavy_path(self, start: str, chain: Sequence[Revision]) -> Sequence[Revision]:
        """`chain`, rerouted along each large branch that outweighs the stretch beside it.

        To single a merge out takes a probe on each side, which tells nothing if it holds nearly
        all the commits anyway.
        """
        if len(self.parents) - len(chain) < _TRUNK_COMMITS:
            return chain
        line = [start, *(revision.commit for revision in chain)]
        while rerouted := next(self._reroutings(line), None):
            line = rerouted
        return [Revision(commit, self._trees[commit]) for commit in line[1:]]

    def _reroutings(self, line: list[str]) -> Iterator[list[str]]:
        sizes = list(map(len, self.brought(line)))
        places = {commit: at for at, commit in enumerate(line)}
        large = max(_TRUNK_COMMITS, _TRUNK_SHARE * len(self.parents))
        for at in (at for at, size in enumerate(sizes) if size > large):
            for parent in self.parents[line[at]]:
                branch = [parent]
                while branch[-1] not in places and self.parents.get(branch[-1]):
                    branch.append(self.parents[branch[-1]][0])
                fork = places.get(branch.pop())
                if fork is None or not branch:
                    continue
                rerouted = [*line[: fork + 1], *reversed(branch), *line[at:]]
                if list(map(len, self.brought(rerouted)))[fork + len(branch) + 1] < sizes[at]:
                    yield rerouted
