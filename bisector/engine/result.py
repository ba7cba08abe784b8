"""What goes into the search of an axis, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from bisector.axes.base import Axis
from bisector.conclusions import Note
from bisector.model import Point, Remedy
from bisector.probe.job import Job
from bisector.search.terms import Answer, Doubt, Failure

# The tests to search for, each with the failure that is meant. None: however the failing end fails.
Tests = Mapping[str, Failure | None]


class Due(NamedTuple):
    """The probe that an experiment of the proof needs next, and the doubt that it is to settle."""

    doubt: Doubt
    job: Job


@dataclass(frozen=True)
class Result:
    """One test's answer, with the axis that its indices refer to, and all that was learnt since."""

    axis: Axis
    answer: Answer
    notes: tuple[Note, ...] = ()
    due: tuple[Due, ...] = ()  # while any probe is due, the answer is only likely
    other_edge: "Result | None" = None  # where the failure changed its form, if it did
    needs: tuple[str, ...] = ()  # the other changes or tests without which the failure is gone
    smallest_point: Point | None = None  # the point with only the culprit and what it needs
    remedy: Remedy | None = None  # what came of reverting the culprit on the newer end
    patch: str | None = None  # the name of that revert's file among the logs
    is_the_cause: bool = False  # the newer end has been seen to pass without the culprit
    unnoticed_removal: str = ""  # what a control took away, if the test did not notice

    @property
    def latest_answer(self) -> Answer:
        """The answer about the failure in the form that it has at the failing end."""
        return (self.other_edge or self).answer

    def with_notes(self, *notes: Note | None) -> "Result":
        """Returns a copy with these notes added, leaving out None and repeats."""
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *filter(None, notes)))))

    def with_due(self, *due: Due) -> "Result":
        """Returns a copy that also waits for these probes."""
        return replace(self, due=self.due + due)


Results = dict[str, Result]  # by test
