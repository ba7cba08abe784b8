"""The base class of all axes, which is all that the engine needs to know about one.

To add an axis, subclass `Axis`, and have a command pass it to `engine.trace.trace`. A new `kind`
goes into `model.AxisKind`. To vary something that a `Point` lacks, add a field to `Point`, and
apply it in `probe/environment.py` (for variables) or `sources/project.py` (for files).
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress, count, pairwise, repeat, starmap
from operator import eq
from typing import NamedTuple

from bisector.axes.points import LazyPoints
from bisector.conclusions import Commit, Note, NoteKind
from bisector.model import AxisKind, Change, Culprit, Point
from bisector.search.terms import Answer
from bisector.sources.revert import Revert


def route_note(message: str) -> Note:
    """Returns a note that tells the reader how the search got from the ends to its answer."""
    return Note(NoteKind.ROUTE, message)


class Attribution(NamedTuple):
    """Whether the answer on a finer axis, such as a merged branch, explains the outer step."""

    replaces_outer: bool  # report the finer answer in place of the outer step
    note: Note | None = None  # for the report, whichever answer it gives


class Cure(NamedTuple):
    """A culprit's revert on the newer end, and the ways to go on if the test still fails."""

    point: Point  # the newer end, with the culprit reverted
    revert: Revert
    axis_with_revert: "Callable[[], Axis] | None"  # the same axis, with the revert in place
    possible_fixes: Sequence[Point]  # later commits that may have fixed the break, oldest first
    parent_of_last: Point | None  # the parent of the last possible fix, if there are several
    axis_since: "Callable[[str], Axis]"  # the axis from a given commit to the newer end


class Axis:
    """Points in order, oldest first. A *step* is the move from one point to the next.

    A step has the index of the point that it leads to. The attributes and most methods are
    defaults, which a subclass overrides where it knows better.
    """

    kind: AxisKind

    # How reports speak of the axis.
    noun = "point"  # what one of its points is called
    via: tuple[str, ...] = ()  # the outer commits or versions that led the search into this axis
    no_change_notes: Sequence[Note] = ()  # added to a "no change" verdict
    advice_if_ends_fail = "If it ever passed, give an older end to look further back."
    most_candidates: int | None = None  # with more candidates, a report gives only their bounds

    # How the axis is best searched.
    probe_first: Sequence[str] = ()  # the names of the inner points to probe before any other
    needs_its_ends = False  # give up if an end gives no result, and do not try its neighbours
    older_end_can_wait = False  # a pass at a later point says as much as one at the older end
    weights_are_binding = False  # the user has said where to look, even if that costs more builds
    is_chronological = True  # the points are ordered in time, so a failure can change its form

    # How the points are built.
    prebuilt: frozenset[int] = frozenset()  # the points that have an artifact
    unbuildable: frozenset[int] = frozenset()  # skipped, as they need an artifact and have none
    shares_one_build = False  # the points share a build, but each has an install of its own
    differs_only_in_runs = False  # the points differ only in how the tests are run

    def __init__(
        self, points: Sequence[Point], names: Sequence[str], skipped: Collection[str] = ()
    ):
        self.points = points
        self.names = names  # for each point, the hash or version that moves along the axis
        self.skipped = frozenset(self.indices(skipped))
        self._indices_by_content: dict[Point, Sequence[int]] = {}

    def indices(self, names: Collection[str]) -> tuple[int, ...]:
        """Returns the indices of the points that have one of these names."""
        wanted = set(names)
        if not wanted:
            return ()
        return tuple(index for index, name in enumerate(self.names) if name in wanted)

    def indices_like(self, point: Point) -> Sequence[int]:
        """Returns the indices of the points with the same content, without the skipped ones."""
        content = point.content
        if content not in self._indices_by_content:
            # An axis can be very long, so itertools compares the fingerprints.
            matches = map(eq, self._fingerprints, repeat(self._fingerprint(point)))
            self._indices_by_content[content] = [
                index
                for index in compress(count(), matches)
                if index not in self.skipped and self.points[index].content == content
            ]
        return self._indices_by_content[content]

    def twins(self) -> set[int]:
        """Returns the indices of the points that have the same content as the point before."""
        points = self.points
        matches = starmap(eq, pairwise(self._fingerprints))
        likely = compress(count(1), matches)
        return {index for index in likely if points[index].content == points[index - 1].content}

    @property
    def length(self) -> int:
        """The number of points, without those between the ends that are skipped."""
        return len(self.points) - len(self.skipped - {0, len(self.points) - 1})

    def label(self, index: int) -> str:
        """Returns the name of a point as a message shows it."""
        return self.names[index]

    def label_as_tested(self, index: int) -> str:
        """Returns the label, with anything that bisector changed at the point, such as a revert."""
        return self.label(index)

    def place(self, index: int) -> str:
        """Returns the words that follow "Broke" in a headline, such as "at driver 12.6"."""
        return f"at {self.kind.removesuffix('s')} {self.label(index)}"

    def span(self, before: int, after: int) -> str:
        """Says where a change between these two points lies, in words that can follow "broke"."""
        return f"after {self.label(before)}, up to {self.label(after)}"

    def candidates(self, before: int, after: int) -> Sequence[str]:
        """Returns all that may be the culprit, if the change lies between these two points."""
        return self.names[before + 1 : after + 1]

    def count_candidates(self, before: int, after: int) -> int:
        return len(self.candidates(before, after))

    def describe(self, index: int) -> Commit | None:
        """Returns the author, subject and other details of a point, if it is a commit."""
        return None

    def changed_files(self, index: int) -> Sequence[str]:
        """Returns the files that a step changes, if it is a commit."""
        return ()

    def diff(self, index: int) -> str:
        """Returns what the step to this point changes, if it is a commit, for people to read."""
        return ""

    def weights(self, test: str, failure: str, reads: frozenset[str]) -> Sequence[float] | None:
        """Returns how likely each step is to be the culprit, or None if all are equally likely.

        `failure` is what the test printed when it failed. `reads` are the files that the build
        and the tests have been seen to read, if any.
        """
        return None

    def rebuild_shares(self, reads: frozenset[str]) -> Sequence[float] | None:
        """Returns the share of a clean build that each step redoes, or None if that is unknown."""
        return None

    def checkpoints(self, *, tips: bool) -> Mapping[int, Sequence[int]]:
        """For each step on a branch, return the later points at which its change must still show.

        A break that never reached the merge is not the culprit. With `tips`, the branch's tip is a
        checkpoint too, for the steps that a later commit of the branch may have fixed.
        """
        return {}

    def alternative_for(self, answer: Answer) -> "Axis | None":
        """Returns another axis between the same ends, if it may narrow this answer down."""
        return None

    def culprit_at(self, index: int) -> Culprit | None:
        """Returns the commit that a revert of this step would undo, if there is one."""
        return None

    def cure(self, culprit: Culprit) -> "Cure | None":
        """Reverts a commit on the newer end. Returns None if that cannot be done or built."""
        return None

    def with_twins_apart(self, trees: frozenset[str]) -> "Axis":
        """Returns the axis in a form where commits with one of these trees share no results."""
        if not trees or trees.isdisjoint(point.tree for point in self.points):
            return self

        def point_at(index: int) -> Point:
            point = self.points[index]
            # With its own hash in place of its tree, a commit has a content that no other has.
            return replace(point, tree=point.commit or "") if point.tree in trees else point

        copied = copy(self)
        copied.points = LazyPoints(len(self.points), point_at)
        copied._indices_by_content = {}
        vars(copied).pop("_fingerprints", None)
        return copied

    @cached_property
    def moves_installs(self) -> bool:
        """Whether the points differ in their drivers or packages."""
        ends = self.points[0], self.points[-1]
        return len({(end.driver, end.source, end.changes, end.release) for end in ends}) > 1

    @property
    def moves_only_files(self) -> bool:
        """Whether the points differ only in their files, which a build system can see."""
        return self.kind == "commits" and not self.moves_installs

    @property
    def only_relinks(self) -> bool:
        """Whether it takes little more than a link to turn one point's build into another's."""
        return self.kind == "compiler"

    def route_to(self, index: int) -> Note | None:
        """Returns a note on where a point lies, such as on a merged branch, if it needs one."""
        return None

    def finer(self, after: int) -> Iterator["Axis | Note"]:
        """Yields the axes inside the step to `after`, or a note on why one cannot be searched."""
        return iter(())

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        """Decides whether an answer on this finer axis explains the change at the outer step."""
        return Attribution(answer.change == outer or answer.verdict == "undecided")

    def _fingerprint(self, point: Point) -> object:
        """Returns a small, cheap value that is equal for points with the same content."""
        installed = point.driver, point.holds, point.source, point.changes
        return hash((point.tree, installed, point.compiling, point.settings, point.input))

    @cached_property
    def _fingerprints(self) -> Sequence[object]:
        return list(map(self._fingerprint, self.points))
