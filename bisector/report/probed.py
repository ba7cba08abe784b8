"""Every point at which a test was probed, for the table in the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisector import text
from bisector.conclusions import Finding
from bisector.model import Point, Probe
from bisector.report.view import Tested
from bisector.storage.view import JournalView


@dataclass(frozen=True)
class ProbedRow:
    """All probes of one point, as far as they concern one test."""

    label: str
    subject: str
    tested: Tested
    problem: str  # why the point could not be prepared
    is_culprit: bool

    @property
    def outcome(self) -> str:
        """The outcome, or "" for a measurement, which is not better or worse by itself."""
        return "" if self._is_measurement else self.tested.outcome

    @property
    def _is_measurement(self) -> bool:
        return self.tested.median is not None and not self.tested.fails

    @property
    def result(self) -> str:
        if self._is_measurement:
            return f"median {self.tested.measurement} in {text.count(self.tested.passes, 'run')}"
        if self.tested.fails or self.tested.passes:
            return self.tested.tally
        return self.problem or self.tested.runs[0].outcome


def probed_rows(journal: JournalView, finding: Finding) -> list[ProbedRow]:
    """Returns a row for each point, also of the proof, in the order of their first probes."""
    by_point: dict[Point, list[Probe]] = {}
    for probe in journal.probes:
        if probe.problem or any(run.test == finding.test for run in probe.observations):
            by_point.setdefault(probe.point, []).append(probe)
    return [_row(finding, point, probes) for point, probes in by_point.items()]


def _row(finding: Finding, point: Point, probes: Sequence[Probe]) -> ProbedRow:
    runs = [run for probe in probes for run in probe.observations if run.test == finding.test]
    problem = next((text.headline(probe.problem) for probe in probes if probe.problem), "")
    # Inside a submodule or a driver's source, the inner commit is the one that moves.
    commits = [point.source, *(hold.commit for hold in reversed(point.holds)), point.commit]
    subject = next((finding.subjects[each] for each in commits if each in finding.subjects), "")
    culprit = finding.after.point if finding.after and finding.verdict == "found" else None
    return ProbedRow(point.label, subject, Tested(finding.test, runs), problem, point == culprit)
