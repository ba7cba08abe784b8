"""What every format shows, worked out once from a journal."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from bisector import text
from bisector.journal import Record
from bisector.model import Cleared, Conclusion, Finding, Known, Observation, Outcome, Probe, Side

_TESTS_IN_COMMAND = 5


@dataclass(frozen=True)
class Group:
    """Tests with one answer. The first stands for them all where they could differ."""

    findings: list[Finding]

    @property
    def lead(self) -> Finding:
        return self.findings[0]

    @property
    def tests(self) -> list[str]:
        return [finding.test for finding in self.findings]

    @property
    def headline(self) -> str:
        return self.lead.summary[:1].upper() + self.lead.summary[1:]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for finding in self.findings for note in finding.notes))

    @property
    def evidence(self) -> str:
        lead = self.lead
        if not (lead.before and lead.after) or not lead.before.runs + lead.after.runs:
            return ""
        parts = [_side(lead.before), _side(lead.after)]
        if (ratio := metric_ratio(lead)) is not None:
            parts.append(f"ratio {ratio:.3g}")
        if lead.confidence and lead.verdict != "no_change":
            parts.append(f"confidence {min(lead.confidence, 0.999):.1%}")
        return "; ".join(parts)

    @property
    def reproduce(self) -> str:
        command = self.lead.reproduce or ""
        if not command.endswith(shlex.quote(self.lead.test)):
            return command
        return " ".join([command, *map(shlex.quote, self.tests[1:_TESTS_IN_COMMAND])])


@dataclass(frozen=True)
class Tested:
    """One test at one point."""

    test: str
    runs: list[Observation]

    @property
    def fails(self) -> int:
        return sum(run.outcome is Outcome.FAIL for run in self.runs)

    @property
    def passes(self) -> int:
        return sum(run.outcome is Outcome.PASS for run in self.runs)

    @property
    def outcome(self) -> str:
        if self.fails:
            return "flaky" if self.passes else "fail"
        return "pass" if self.runs and self.passes == len(self.runs) else "untestable"

    @property
    def median(self) -> float | None:
        values = [run.value for run in self.runs if run.value is not None]
        return median(values) if values else None

    @property
    def detail(self) -> str:
        details = (
            f"{run.signature or run.outcome}\n{run.detail}"
            for run in self.runs
            if run.outcome is not Outcome.PASS
        )
        return next(details, "").strip()

    @property
    def tally(self) -> str:
        measured = "" if self.median is None else f", median {self.median:.4g}"
        return f"{self.fails}/{self.fails + self.passes} runs fail{measured}"


class View:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.header = record.header
        self.conclusion = record.conclusion or Conclusion(finished=False)
        self.builds = sum(probe.origin in ("clean", "incremental") for probe in record.probes)
        self.runs = sum(len(probe.observations) for probe in record.probes)
        self.seconds = record.seconds or sum(
            p.build_seconds + p.test_seconds for p in record.probes
        )

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        conclusion = self.conclusion
        if conclusion.findings or conclusion.finished or self.header.command in ("run", "watch"):
            return conclusion.findings
        tests = dict.fromkeys(
            seen.test for probe in self.record.probes for seen in probe.observations
        )
        summary = "undecided: the search has not finished; the same command resumes it"
        is_drivers = self.header.command == "drivers"
        return tuple(
            Finding(test, "undecided", "drivers" if is_drivers else "commits", summary)
            for test in tests
        )

    @cached_property
    def groups(self) -> list[Group]:
        alike: dict[object, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            alike[finding.summary, finding.commit, finding.driver, finding.cause].append(finding)
        return sorted(map(Group, alike.values()), key=lambda group: group.lead.change is None)

    @property
    def cost(self) -> str:
        counts = f"{text.count(self.builds, 'build')}, {text.count(self.runs, 'run')}"
        return f"{counts}, {text.format_duration(self.seconds)}"

    @property
    def status(self) -> str:
        """For a report with no findings to lead with."""
        if not self.conclusion.finished:
            return "Not finished"
        tests = text.count(len(self.conclusion.tests), "test")
        if self.header.command == "run":
            return f"{sum(each.outcome == 'pass' for each in self.tested)} of {tests} passed"
        return f"Nothing newly broken among {tests}"

    @cached_property
    def tested(self) -> list[Tested]:
        """For `run`."""
        if self.header.command != "run":
            return []
        return self._tested(self.conclusion.tests, self.record.probes)

    @property
    def problem(self) -> str:
        """For `run`: why the point could not be prepared."""
        probes = self.record.probes if self.header.command == "run" else []
        return next((probe.problem for probe in probes if probe.problem), "")

    @cached_property
    def grid(self) -> dict[str, list[Tested]]:
        """For `drivers --all`: each version's column."""
        tests = tuple(dict.fromkeys(finding.test for finding in self.findings))
        return {
            version: self._tested(
                tests, [p for p in self.record.probes if p.point.driver == version]
            )
            for version in self.conclusion.grid
        }

    @property
    def fingerprint(self) -> str:
        """The same for the same news, whenever and wherever it is found."""
        news = [f for f in self.findings if f.change and f.verdict != "undecided"] or self.findings
        causes = {repr((f.change, f.culprit or f.candidates or (f.test, f.commit))) for f in news}
        return text.digest(sorted(causes))[:16]

    @property
    def succeeded(self) -> bool:
        if self.header.command == "run":
            return self.conclusion.finished and all(each.outcome == "pass" for each in self.tested)
        if self.header.command == "watch":
            return not self.conclusion.newly_broken
        return self.conclusion.finished and all(f.verdict == "found" for f in self.findings)

    def logs(self, finding: Finding | None = None) -> Path:
        return self.record.folder / "logs" / ((finding and finding.logs) or "")

    def environment(self, finding: Finding | None = None) -> dict[str, str]:
        probes = self.record.probes
        if not probes:
            return {}
        probe = next((p for p in probes if finding and p.logs == finding.logs), probes[-1])
        facts = {
            "image": probe.image,
            "driver": probe.point.driver,
            "cpu": probe.machine.cpu,
            "gpu": probe.machine.gpu,
        }
        return {name: value for name, value in facts.items() if value}

    @staticmethod
    def _tested(tests: tuple[str, ...], probes: list[Probe]) -> list[Tested]:
        runs: dict[str, list[Observation]] = {test: [] for test in tests}
        for seen in (seen for probe in probes for seen in probe.observations):
            runs.get(seen.test, []).append(seen)
        return [Tested(test, each) for test, each in runs.items()]


def metric_ratio(finding: Finding) -> float | None:
    old, new = (side.median if side else None for side in (finding.before, finding.after))
    return new / old if old and new is not None else None


def history_of(known: Known, quote: Callable[[str], str] = str) -> str:
    culprit = f", from {quote(text.short(known.culprit))}" if known.culprit else ""
    return f"failing since {quote(known.since)}{culprit}; {known.fails}/{known.runs} runs fail"


def proof_of(cleared: Cleared, quote: Callable[[str], str] = str) -> str:
    since = f" since driver {quote(cleared.since_driver)}" if cleared.since_driver else ""
    return f"{cleared.runs} passes in a row{since}"


def _side(side: Side) -> str:
    if not side.runs:
        return f"no result at {side.label}"
    if side.median is not None:
        return f"median {side.median:.4g} in {text.count(side.runs, 'run')} at {side.label}"
    return f"{side.fails}/{side.runs} runs fail at {side.label}"
