"""What goes into a search of an axis, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bisector.axes.base import Axis
from bisector.model import Note, Point
from bisector.probe.job import Job
from bisector.search.terms import Answer

Tests = Mapping[str, str | None]  # each with the signature asked about, if that is settled


@dataclass(frozen=True)
class Result:
    """One test's answer, with the axis that its indices refer to."""

    axis: Axis
    answer: Answer
    notes: tuple[Note, ...] = ()
    to_confirm: tuple[Job, ...] = ()  # the probes that it takes to be sure, in order
    checkpoints: tuple[Job, ...] = ()  # more of them, for the branches that the answer lies on
    other_edge: "Result | None" = None  # where the failure changed its form
    needs: tuple[str, ...] = ()  # as in Finding
    smallest: Point | None = None  # with only the culprit and what it needs

    def noted(self, *notes: Note | None) -> "Result":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *filter(None, notes)))))

    def resting_on(self, other: "Result") -> "Result":
        """It is not confirmed until the other one is."""
        return replace(self, to_confirm=self.to_confirm + other.to_confirm)


Results = dict[str, Result]
