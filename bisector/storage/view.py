"""A journal's contents, for reading."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bisector import text
from bisector.model import Conclusion, Observation, Outcome, Point, Probe, Reference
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

RUNNING = "running"  # a lock of its own, so that looking at it cannot keep a search from resuming
_TOO_LATE = "A mark came too late for this answer. The same command takes it up."


class Obstacle(NamedTuple):
    """What kept a test from giving a result at a point."""

    brief: str
    detail: str
    probe: Probe


class JournalView:
    """It grows as the `Journal` that owns it is written."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.header = header
        self.conclusion: Conclusion | None = None  # None: killed, or still running
        self.seconds = 0.0
        self.runs = 0
        self.undelivered = False  # it is finished, but the user may never have heard
        self.call: SavedInvocation | None = None
        self.standing: SearchStatus | None = None
        self.reference: Reference | None = None
        self.judgements: list[Mark] = []
        self.only_straight = False  # since an `Interference`
        self.reads: frozenset[str] = frozenset()  # as in Probe, of all of them
        self.all_probes: list[Probe] = []  # with those that a person has struck out
        self._voided: set[int] = set()
        self._probes: list[Probe] = []
        self._symptoms: dict[str, dict[str, int]] = {}
        self._by_content: dict[Point, list[Probe]] = {}
        self._by_test: dict[tuple[Point, str], list[tuple[Probe, Observation]]] = {}

    @property
    def probes(self) -> Sequence[Probe]:
        """In the order in which they ended."""
        return self._probes

    @property
    def is_finished(self) -> bool:
        return bool(self.conclusion and self.conclusion.finished)

    @property
    def is_running(self) -> bool:
        return locks.is_locked(self.folder / RUNNING)

    @property
    def voided(self) -> list[Probe]:
        return [self.all_probes[place] for place in sorted(self._voided)]

    @property
    def verdicts(self) -> list[Mark]:
        """Those that stand: the last word on each point."""
        standing: list[Mark] = []
        for later in self.judgements:
            standing = [each for each in standing if not later.replaces(each)]
            standing += [later] * (later.say != "forget")
        return standing

    def probes_at(self, point: Point) -> Sequence[Probe]:
        return self._by_content.get(point.content, ())

    def runs_at(self, point: Point, test: str) -> Sequence[tuple[Probe, Observation]]:
        return self._by_test.get((point.content, test), ())

    def symptom_number(self, seen: Observation) -> int:
        """Each test's symptoms are numbered from 1, in the order in which they came."""
        return self._symptoms.get(seen.test, {}).get(seen.symptom, 0)

    def obstacle(self, point: Point, test: str) -> Obstacle | None:
        """As clean builds have shown it, if there are any: a reused one may be stale."""
        for probe in self.probes_at(point):
            if probe.problem:
                return Obstacle(text.headline(probe.problem), probe.problem, probe)
        runs = self.runs_at(point, test)
        for probe, seen in [run for run in runs if run[0].clean] or runs:
            if seen.outcome is Outcome.FAIL:
                return Obstacle(f"fails another way ({seen.signature})", seen.detail, probe)
            if seen.outcome is not Outcome.PASS:
                return Obstacle(seen.outcome.value, seen.detail, probe)
            if seen.cases[1]:
                return Obstacle(Outcome.SKIPPED, "It passes only since a case is skipped.", probe)
        return None

    def add(self, entry: JournalEntry) -> None:
        """For the `Journal` alone."""
        match entry:
            case Probe():
                self.conclusion = None
                self.runs += len(entry.observations)
                self.all_probes.append(entry)
                if entry.reads:
                    self.reads = self.reads.union(entry.reads)
                self._index(entry)
                for seen in (seen for seen in entry.observations if seen.symptom):
                    known = self._symptoms.setdefault(seen.test, {})
                    known.setdefault(seen.symptom, len(known) + 1)
                if self.only_straight and not entry.straight:  # it was under way then
                    self._void([len(self.all_probes) - 1])
            case Interference(voids):
                self.only_straight = True
                self._void(voids)
            case Outage(voids):
                self._void(voids)
            case NewReference(reference, voids):
                self.reference = reference
                self._void(voids)
            case Stop(conclusion, seconds, heeded):
                if conclusion.finished and heeded < len(self.judgements):
                    notes = *conclusion.notes, _TOO_LATE
                    conclusion = replace(conclusion, finished=False, notes=notes)
                self.conclusion, self.undelivered = conclusion, conclusion.finished
                self.seconds += seconds
            case Delivery():
                self.undelivered = False
            case SavedInvocation():
                self.call, self.conclusion = entry, None
            case SearchStatus():
                self.standing = entry
            case Mark():
                self.conclusion, self.undelivered = None, False
                self.judgements.append(entry)
                self._void(entry.voids)

    def _index(self, probe: Probe) -> None:
        content = probe.point.content
        self._probes.append(probe)
        self._by_content.setdefault(content, []).append(probe)
        for seen in probe.observations:
            self._by_test.setdefault((content, seen.test), []).append((probe, seen))

    def _void(self, places: Sequence[int]) -> None:
        if places:
            self._voided.update(places)
            self._probes, self._by_content, self._by_test = [], {}, {}
            for place, probe in enumerate(self.all_probes):
                if place not in self._voided:
                    self._index(probe)
