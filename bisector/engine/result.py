"""What goes into a search of an axis, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from bisector.axes.base import Axis
from bisector.model import Note, Point, Remedy
from bisector.probe.job import Job
from bisector.search.terms import Answer, Doubt, Failure

Tests = Mapping[str, Failure | None]  # each with the failure asked about, if that is settled


class Due(NamedTuple):
    """The probe that an experiment of the proof needs next."""

    doubt: Doubt
    job: Job


@dataclass(frozen=True)
class Result:
    """One test's answer, with the axis that its indices refer to."""

    axis: Axis
    answer: Answer
    notes: tuple[Note, ...] = ()
    due: tuple[Due, ...] = ()  # until there is none, the answer is only likely
    other_edge: "Result | None" = None  # where the failure changed its form
    needs: tuple[str, ...] = ()  # as in Finding
    smallest: Point | None = None  # with only the culprit and what it needs
    remedy: Remedy | None = None  # this and `patch`: as in Finding
    patch: str | None = None
    is_the_cause: bool = False  # the newer end has been seen to pass without the culprit
    control: str = ""  # what the test did without, if it did not notice

    def noted(self, *notes: Note | None) -> "Result":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *filter(None, notes)))))

    def resting_on(self, other: "Result") -> "Result":
        """It is not confirmed until the other one is."""
        return replace(self, due=self.due + other.due)


Results = dict[str, Result]
