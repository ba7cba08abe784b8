"""What every axis offers the engine and the findings.

To add one, subclass `Axis` with its points, and have a command pass it to `engine.trace.trace`.
A new `kind` goes into `model.AxisKind`. To vary something that a `Point` lacks, add a field there,
and apply it in `probe/environment.py` (variables) or `sources/project.py` (files).
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress, count, pairwise, repeat, starmap
from operator import eq
from typing import NamedTuple

from bisector.axes.points import LazyPoints
from bisector.model import AxisKind, Change, Commit, Culprit, Note, NoteKind, Point
from bisector.search.terms import Answer
from bisector.sources.revert import Revert


def route_note(message: str) -> Note:
    return Note(NoteKind.ROUTE, message)


class Attribution(NamedTuple):
    replaces_outer: bool  # the answer on the finer axis stands for the step that it lies in
    note: Note | None = None


class Cure(NamedTuple):
    """A revert on the newer end, and the ways to go on if that does not cure the test."""

    point: Point
    revert: Revert
    with_revert: "Callable[[], Axis] | None"  # the same axis, with the revert in place
    maybe_mended: Sequence[Point]  # as in Revert
    before_last: Point | None  # the parent of the last of several such commits
    since: "Callable[[str], Axis]"  # the axis from such a commit on


class Axis:
    """Points in order, oldest first. A step is the move from one point to the next."""

    kind: AxisKind
    noun = "point"  # what one is called in a report
    via: tuple[str, ...] = ()  # the outer commits, where the axis lies in a dependency
    first: Sequence[str] = ()  # to probe before any other point between the ends
    no_change_notes: Sequence[Note] = ()
    further_back = "If it ever passed, give an older end to look further back."
    needs_its_ends = False  # if one gives no result, the points between are not worth builds
    older_end_can_wait = False  # a pass at a later point says as much
    weights_bind = False  # the user has said where to look
    prebuilt: frozenset[int] = frozenset()  # the points that have an artifact
    unbuildable: frozenset[int] = frozenset()  # those of `skipped` that lack one, and must have it
    has_a_past = True  # its points follow one another in time, so a failure can change its form
    shares_one_build = False  # though each point has an install of its own
    most_candidates: int | None = None  # a report gives only the bounds of more than these
    has_one_build = False  # its points differ only in how the tests are run

    def __init__(
        self, points: Sequence[Point], names: Sequence[str], skipped: Collection[str] = ()
    ):
        self.points = points
        self.names = names  # for each point, the hash or version that moves along the axis
        self.skipped = frozenset(self.indices(skipped))
        self._alike: dict[Point, Sequence[int]] = {}

    def indices(self, names: Collection[str]) -> tuple[int, ...]:
        wanted = set(names)
        return tuple(i for i, name in enumerate(self.names) if name in wanted) if wanted else ()

    def indices_like(self, point: Point) -> Sequence[int]:
        """The points that have this one's content, and may be probed."""
        if (content := point.content) not in self._alike:
            wanted = repeat(self._fingerprint(point))
            likely = compress(count(), map(eq, self._fingerprints, wanted))
            self._alike[content] = [
                i for i in likely if i not in self.skipped and self.points[i].content == content
            ]
        return self._alike[content]

    def twins(self) -> set[int]:
        """The points that have the content of the one before them."""
        prints, points = self._fingerprints, self.points
        likely = compress(count(1), starmap(eq, pairwise(prints)))
        return {index for index in likely if points[index].content == points[index - 1].content}

    @property
    def length(self) -> int:
        """The ends, and the points between them that may be probed."""
        return len(self.points) - len(self.skipped - {0, len(self.points) - 1})

    def label(self, index: int) -> str:
        return self.names[index]

    def place(self, index: int) -> str:
        """Where a change lies, to follow "broke"."""
        return f"at {self.kind.removesuffix('s')} {self.label(index)}"

    def span(self, before: int, after: int) -> str:
        """Says where a change between these two points lies, in words that can follow "broke"."""
        return f"after {self.label(before)}, up to {self.label(after)}"

    def candidates(self, before: int, after: int) -> Sequence[str]:
        """All that may be the culprit, if the change lies between these two points."""
        return self.names[before + 1 : after + 1]

    def count_candidates(self, before: int, after: int) -> int:
        return len(self.candidates(before, after))

    def describe(self, index: int) -> Commit | None:
        return None

    def changed_files(self, index: int) -> Sequence[str]:
        return ()

    def diff(self, index: int) -> str:
        """Returns what the step to this point changes, if it is a commit, for people to read."""
        return ""

    def weights(self, test: str, failure: str, reads: frozenset[str]) -> Sequence[float] | None:
        """How likely the step to each point is to be the culprit. None: all alike.

        `reads` are the files that the build and the tests have been seen to read, if any.
        """
        return None

    def rebuilding(self, reads: frozenset[str]) -> Sequence[float] | None:
        """The share of a clean build that the step to each point redoes. None: it is not known."""
        return None

    def checkpoints(self, *, tips: bool) -> Mapping[int, Sequence[int]]:
        """For each step on a branch, where its change must still show. `tips`: on it, too."""
        return {}

    def instead(self, answer: Answer) -> "Axis | None":
        """Another line between the same ends, if that may narrow this answer down."""
        return None

    def label_as_tested(self, index: int) -> str:
        return self.label(index)

    def culprit_at(self, index: int) -> Culprit | None:
        """The commit that a revert of this step would undo, if there is one."""
        return None

    def cure(self, culprit: Culprit) -> "Cure | None":
        """The newer end without this commit. None where that cannot be built."""
        return None

    def apart(self, trees: frozenset[str]) -> "Axis":
        """With a content of its own for each commit that has one of these trees."""
        if not trees or trees.isdisjoint(point.tree for point in self.points):
            return self

        def point_at(index: int) -> Point:
            point = self.points[index]
            return replace(point, tree=point.commit or "") if point.tree in trees else point

        copied = copy(self)
        copied.points, copied._alike = LazyPoints(len(self.points), point_at), {}
        vars(copied).pop("_fingerprints", None)
        return copied

    @cached_property
    def moves_installs(self) -> bool:
        """Whether its points differ in their drivers or packages."""
        ends = self.points[0], self.points[-1]
        return len({(p.driver, p.source, p.changes, p.release) for p in ends}) > 1

    @property
    def moves_only_files(self) -> bool:
        """So a build system can see all that differs between its points."""
        return self.kind == "commits" and not self.moves_installs

    @property
    def only_links(self) -> bool:
        """A build is brought from one of its points to another at little cost, and back again."""
        return self.kind == "compiler"

    def route_to(self, index: int) -> Note | None:
        """What the reader should know about where this point lies."""
        return None

    def finer(self, after: int) -> Iterator["Axis | Note"]:
        """The axes inside the step that leads to `after`, or why one cannot be searched."""
        return iter(())

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        """For a finer axis: does this answer explain the change that the outer step showed?"""
        return Attribution(answer.change == outer or answer.verdict == "undecided")

    def _fingerprint(self, point: Point) -> object:
        """Quick to make and small to keep. Points with the same content have the same."""
        installed = point.driver, point.holds, point.source, point.changes
        return hash((point.tree, installed, point.compiling, point.settings, point.input))

    @cached_property
    def _fingerprints(self) -> Sequence[object]:
        return list(map(self._fingerprint, self.points))
