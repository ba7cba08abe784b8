"""The contents of a journal, indexed for the search and the reports to read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bisector import text
from bisector.conclusions import Conclusion
from bisector.model import Observation, Outcome, Point, Probe, Reference
from bisector.storage import locks
from bisector.storage.entries import (
    Delivery,
    Header,
    Interference,
    JournalEntry,
    Mark,
    NewReference,
    Outage,
    SavedInvocation,
    SearchStatus,
    Stop,
)

# The lock that shows that a search is running. Checking a lock takes it for a moment, so this is
# not the journal's own lock: otherwise a check could keep a search from resuming.
RUNNING = "running"
_TOO_LATE = "A mark came too late for this answer. Run the same command again to include it."


class Obstacle(NamedTuple):
    """What kept a test from giving a result at a point."""

    brief: str
    detail: str
    probe: Probe


class JournalView:
    """The state that a journal's entries add up to. The `Journal` that owns it keeps it current."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.header = header
        self.conclusion: Conclusion | None = None  # None if killed or still running
        self.seconds = 0.0  # of all invocations together
        self.runs = 0
        self.undelivered = False  # finished, but the user may not have received the answer
        self.invocation: SavedInvocation | None = None
        self.status: SearchStatus | None = None
        self.reference: Reference | None = None
        self.marks: list[Mark] = []  # all marks, even those that were replaced
        self.only_straight = False  # set by an `Interference`: only straight probes count
        self.reads: frozenset[str] = frozenset()  # the checkout's files that any probe has read
        self.all_probes: list[Probe] = []  # including the discarded ones
        self._discarded: set[int] = set()  # positions in `all_probes`
        self._probes: list[Probe] = []
        self._symptoms: dict[str, dict[str, int]] = {}  # the number of each, by test
        self._by_content: dict[Point, list[Probe]] = {}
        self._by_test: dict[tuple[Point, str], list[tuple[Probe, Observation]]] = {}

    @property
    def probes(self) -> Sequence[Probe]:
        """The probes that have not been discarded, in the order in which they ended."""
        return self._probes

    @property
    def is_finished(self) -> bool:
        return bool(self.conclusion and self.conclusion.finished)

    @property
    def is_running(self) -> bool:
        return locks.is_locked(self.folder / RUNNING)

    @property
    def discarded_probes(self) -> list[Probe]:
        """The probes that have been discarded."""
        return [self.all_probes[position] for position in sorted(self._discarded)]

    @property
    def marks_in_force(self) -> list[Mark]:
        """The marks that are in force: the latest for each point, unless that says "forget"."""
        in_force: list[Mark] = []
        for later in self.marks:
            in_force = [mark for mark in in_force if not later.replaces(mark)]
            if later.say != "forget":
                in_force.append(later)
        return in_force

    def probes_at(self, point: Point) -> Sequence[Probe]:
        """Returns the probes at this point, or at any point with the same content."""
        return self._by_content.get(point.content, ())

    def runs_at(self, point: Point, test: str) -> Sequence[tuple[Probe, Observation]]:
        """Returns each run of a test at a point with this content, together with its probe."""
        return self._by_test.get((point.content, test), ())

    def symptom_number(self, seen: Observation) -> int:
        """Returns the number of a run's symptom, or 0 if it has none.

        Each test's symptoms are numbered from 1, in the order in which they first appeared.
        """
        return self._symptoms.get(seen.test, {}).get(seen.symptom, 0)

    def obstacle(self, point: Point, test: str) -> Obstacle | None:
        """Returns what kept the test from giving a usable result at a point, if anything did.

        Runs on clean builds are preferred, because a reused build may be stale.
        """
        for probe in self.probes_at(point):
            if probe.problem:
                return Obstacle(text.headline(probe.problem), probe.problem, probe)
        runs = self.runs_at(point, test)
        clean_runs = [(probe, seen) for probe, seen in runs if probe.clean]
        for probe, seen in clean_runs or runs:
            if seen.outcome is Outcome.FAIL:
                return Obstacle(f"fails another way ({seen.signature})", seen.detail, probe)
            if seen.outcome is not Outcome.PASS:
                return Obstacle(seen.outcome.value, seen.detail, probe)
            _, skipped_cases = seen.cases
            if skipped_cases:
                return Obstacle(Outcome.SKIPPED, "It passes only since a case is skipped.", probe)
        return None

    def add(self, entry: JournalEntry) -> None:
        """Updates the view with the next entry. Only the journal's own module should call this."""
        match entry:
            case Probe():
                self._add_probe(entry)
            case Interference(voids):
                self.only_straight = True
                self._discard(voids)
            case Outage(voids):
                self._discard(voids)
            case NewReference(reference, voids):
                self.reference = reference
                self._discard(voids)
            case Stop(conclusion, seconds, marks_used):
                if conclusion.finished and marks_used < len(self.marks):
                    notes = *conclusion.notes, _TOO_LATE
                    conclusion = replace(conclusion, finished=False, notes=notes)
                self.conclusion = conclusion
                self.undelivered = conclusion.finished
                self.seconds += seconds
            case Delivery():
                self.undelivered = False
            case SavedInvocation():
                self.invocation = entry
                self.conclusion = None
            case SearchStatus():
                self.status = entry
            case Mark():
                self.conclusion = None
                self.undelivered = False
                self.marks.append(entry)
                self._discard(entry.voids)

    def _add_probe(self, probe: Probe) -> None:
        self.conclusion = None
        self.runs += len(probe.observations)
        self.all_probes.append(probe)
        if probe.reads:
            self.reads = self.reads.union(probe.reads)
        self._index(probe)
        for seen in probe.observations:
            if seen.symptom:
                known = self._symptoms.setdefault(seen.test, {})
                known.setdefault(seen.symptom, len(known) + 1)
        if self.only_straight and not probe.straight:
            # This probe was already under way when the interference was found.
            self._discard([len(self.all_probes) - 1])

    def _index(self, probe: Probe) -> None:
        content = probe.point.content
        self._probes.append(probe)
        self._by_content.setdefault(content, []).append(probe)
        for seen in probe.observations:
            self._by_test.setdefault((content, seen.test), []).append((probe, seen))

    def _discard(self, positions: Sequence[int]) -> None:
        """Discards the probes at these positions, and rebuilds the indexes without them."""
        if positions:
            self._discarded.update(positions)
            self._probes = []
            self._by_content = {}
            self._by_test = {}
            for position, probe in enumerate(self.all_probes):
                if position not in self._discarded:
                    self._index(probe)
