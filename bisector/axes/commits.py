r"""Turns a git history into axes. `History.axis` is where a search of commits begins.

History is a graph, but bisector searches it as a series of lines. The first line follows the first
parents, where a merge is a single step:

    A---B-------M---C        first A B M C; then, if M is to blame, B A x y M
     \         /
      x-------y

`commit_axis.py` lays out such a line, `finer_commits.py` finds the lines inside one of its steps,
and `reverts.py` takes a culprit out of its newer end.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bisector.axes.base import Axis
from bisector.axes.commit_axis import CommitAxis
from bisector.axes.finer_commits import axes_inside
from bisector.axes.inputs import Inputs
from bisector.catalogues.artifacts import Artifacts
from bisector.conclusions import Note
from bisector.errors import UsageError
from bisector.model import Culprit, Hold, Point
from bisector.recipe.schema import Pin
from bisector.sources.project import Sources
from bisector.sources.repository import GITLINK, Repository, Revision
from bisector.sources.test_text import TestText


@dataclass(frozen=True)
class Scope:
    """What the user has said about where to search, by flags or by an earlier `git bisect`."""

    first_parent: bool = False  # never enter a merged branch
    paths: tuple[str, ...] = ()  # the culprit most likely changes one of these
    skipped: frozenset[str] = frozenset()  # commits that are never probed
    suspects: tuple[str, ...] = ()  # commits that the user thinks likely
    likely: frozenset[str] = frozenset()  # the commits that a `git bisect` has not ruled out
    marked: tuple[str, ...] = ()  # the commits that it has marked, latest first


@dataclass(frozen=True)
class History:
    """A repository's commits, and how each becomes a point.

    The repository is the user's own, a dependency's under a fixed outer commit, or the driver's.
    """

    sources: Sources
    repository: Repository
    point: Callable[[Revision], Point]
    scope: Scope = Scope()
    pins: Sequence[Pin] = ()
    prefix: str = ""  # for a dependency, its path with a slash at the end
    via: tuple[str, ...] = ()  # the outer commits or versions that led the search here
    is_under_test: bool = True  # False for the driver, whose own dependencies cannot be held
    read_test: Callable[[str], TestText] = lambda _: TestText([], "")  # from a test's ID
    artifacts: Artifacts = Artifacts()  # noqa: RUF009 (it is frozen)

    def axis(self, good: str, bad: str, axis_type: type[CommitAxis] = CommitAxis) -> CommitAxis:
        """Returns the line of commits from `good`, the older end, to `bad`, the newer end."""
        repository = self.repository
        if good == bad:
            raise UsageError(f"both ends are the same commit, {good[:12]}")
        base, chain = repository.first_parents(good, bad)
        if not chain:
            raise UsageError(
                f"{bad[:12]} is an ancestor of {good[:12]}: give the older commit first. "
                "bisector finds out by itself which of the two passes."
            )
        if base != good and not self.scope.first_parent:
            base = repository.merge_base(good, bad)
            chain = repository.path(base, bad) if base else []
        if base is None:
            raise UsageError(f"{good[:12]} and {bad[:12]} share no history")
        return axis_type(self, self.point(repository.revision(good)), good, base, chain)

    def axes_inside(self, axis: CommitAxis, after: int) -> Iterator[Axis | Note]:
        """Yields the finer axes inside a step of one of this history's axes."""
        return axes_inside(axis, after)

    def with_reverted(self, culprit: Culprit, tip: str) -> "History":
        """Returns this history with the culprit reverted at each commit up to `tip` that has it."""
        descendants = self.repository.descendants(culprit.commit, tip)

        def point(revision: Revision) -> Point:
            plain = self.point(revision)
            if revision.commit not in descendants:
                return plain
            return replace(plain, reverts=(culprit, *plain.reverts))

        return replace(self, point=point)

    def of_dependency(
        self, repository: Repository, path: str, recorded: str, outer: Point, outer_commit: str
    ) -> "History":
        """Returns the history of the dependency at `path`, with all else as it is at `outer`.

        `recorded` is the dependency's commit that the outer commit itself names.
        """
        return History(
            self.sources,
            repository,
            partial(_holding, outer, path, recorded),
            replace(self.scope, paths=(), suspects=()),
            prefix=f"{path}/",
            via=(*self.via, outer_commit),
            read_test=self.read_test,
        )

    def inputs_at(self, commit: str, reads: frozenset[str]) -> Inputs | None:
        """Sorts a commit's files into those that the build and tests read, and the rest.

        Returns None if no reads are known, or if this is a dependency's or the driver's history.
        """
        if not reads or not self.is_under_test or self.prefix:
            return None
        files = {entry.path for entry in self.repository.entries(commit) if entry.mode != GITLINK}
        return Inputs(reads, files - reads)


def _holding(outer: Point, path: str, recorded: str, revision: Revision) -> Point:
    """Returns the outer point with the dependency at `path` held at `revision`."""
    if revision.commit == recorded:
        return outer
    return replace(outer, holds=(*outer.holds, Hold(path, revision.commit)))
