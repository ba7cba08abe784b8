"""What every format shows, worked out once from a journal."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import get_args

from bisector import text
from bisector.conclusions import Conclusion, Finding, Side
from bisector.model import AxisKind, Observation, Outcome, Probe
from bisector.report.drift import Drift, along_strip, along_versions
from bisector.report.so_far import SoFar
from bisector.storage import keys
from bisector.storage.view import JournalView

_TESTS_IN_COMMAND = 5
_AXES: dict[str, AxisKind] = {kind: kind for kind in get_args(AxisKind)}  # by command


@dataclass(frozen=True)
class Group:
    """The findings of the tests that have the same answer. A report shows the first's details."""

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
        return list(dict.fromkeys(note.text for finding in self.findings for note in finding.notes))

    @property
    def evidence(self) -> str:
        """The runs on each side and the confidence, in one line."""
        lead = self.lead
        if not (lead.before and lead.after):
            return ""
        if not any(side.runs or side.judged for side in (lead.before, lead.after)):
            return ""
        parts = [_side(lead.before), _side(lead.after)]
        if (ratio := metric_ratio(lead)) is not None:
            interval = " ({:.3g} to {:.3g})".format(*ends) if (ends := lead.ratio_interval) else ""
            parts.append(f"ratio {ratio:.3g}{interval}")
        if lead.confidence and lead.verdict not in ("no_change", "undecided"):
            parts.append(f"confidence {min(lead.confidence, 0.999):.1%}")
        return "; ".join(parts)

    @property
    def reproduce(self) -> str:
        """The first test's `bisector run` command, with the next few tests added."""
        command = self.lead.reproduce or ""
        if not command.endswith(shlex.quote(self.lead.test)):
            return command
        return " ".join([command, *map(shlex.quote, self.tests[1:_TESTS_IN_COMMAND])])

    @property
    def by_hand(self) -> str:
        """The commands that build the failing point and run the first test, without bisector.

        It is empty for a point that only a search can make, such as a build by two compilers.
        """
        lead = self.lead
        failing = lead.before if lead.change == "fixed" else lead.after
        if not (lead.change and lead.test_command and lead.reproduce and failing):
            return ""
        build = lead.build_command
        if build and re.search(r"\b(cd|pushd) ", build):  # the test starts in the root again
            build = f'checkout=$PWD\n{build}\ncd "$checkout"'
        lines = [build, lead.test_command]
        if lead.axis in ("commits", "drivers"):
            lines.insert(0, f"# At {text.one_line(failing.point.label)}:")
        return "\n".join(filter(None, lines))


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
    def measurement(self) -> str:
        return text.quantity(self.median or 0, next((r.unit for r in self.runs if r.unit), ""))

    @property
    def detail(self) -> str:
        """The signature and the excerpt of the first run that did not pass."""
        odd = (run for run in self.runs if run.outcome is not Outcome.PASS)
        return next((f"{run.signature or run.outcome}\n{run.detail}" for run in odd), "").strip()

    @property
    def tally(self) -> str:
        measured = "" if self.median is None else f", median {self.measurement}"
        return f"{self.fails}/{self.fails + self.passes} runs fail{measured}"


class View:
    """The result of a search. Commands with another kind of result have a subclass."""

    tested: Sequence[Tested] = ()  # the tests of a single point
    problem = ""  # why that point could not be prepared

    def __init__(self, journal: JournalView) -> None:
        self.journal = journal
        self.header = journal.header
        self.conclusion = journal.conclusion or Conclusion(finished=False)
        self.builds = sum(probe.origin in ("clean", "incremental") for probe in journal.all_probes)
        self.so_far = None if self.conclusion.finished else SoFar(journal)
        self.runs = journal.runs
        self.seconds = journal.seconds or sum(
            p.build_seconds + p.test_seconds for p in journal.probes
        )
        self.axis = _AXES.get(self.header.command, "commits")
        self.findings = self.conclusion.findings or self._unfinished()
        self.grid: dict[str, list[Tested]] = {}  # each version's column
        self.own_json: dict[str, object] = {}  # keys that only this kind of result has

    @cached_property
    def groups(self) -> list[Group]:
        alike: dict[object, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            place = finding.commit, finding.driver, finding.cause, finding.needs
            alike[finding.summary, place, *self.causes(finding).values()].append(finding)
        return sorted(map(Group, alike.values()), key=lambda group: group.lead.change is None)

    @property
    def cost(self) -> str:
        counts = f"{text.count(self.builds, 'build')}, {text.count(self.runs, 'run')}"
        return f"{counts}, {text.format_duration(self.seconds)}"

    @property
    def state(self) -> str:
        if self.so_far is None:
            return "finished"
        return "running" if self.so_far.running else "stopped"

    @property
    def marks(self) -> list[str]:
        """The person's marks, in words."""
        said = [f"{text.short(each.name)} {each.say}" for each in self.journal.marks_in_force]
        forgotten = (each for each in self.journal.marks if each.voids)
        return said + [
            f"{text.short(each.name)} discarded, to be tested again" for each in forgotten
        ]

    @property
    def subfolder(self) -> str:
        """Where in the checkout the search was run, if not in its root. Its paths start there."""
        call = self.journal.invocation
        if not (call and call.checkout):
            return ""
        root = f"{call.checkout}/"
        return call.folder.removeprefix(root) if call.folder.startswith(root) else ""

    @property
    def scripts(self) -> Sequence[str]:
        """The untracked scripts that a colleague needs, if there is something to reproduce."""
        if self.journal.invocation and any(
            each.reproduce and each.change for each in self.findings
        ):
            return self.journal.invocation.scripts
        return ()

    @property
    def status(self) -> str:
        """The headline of a report that has no findings."""
        if self.conclusion.finished:
            return self._summary()
        return "Running" if self.state == "running" else "Not finished"

    @property
    def fingerprint(self) -> str:
        """A digest of the culprits, by which a CI job can tell that it has reported them before."""
        news = [f for f in self.findings if f.change and f.verdict != "undecided"] or self.findings
        causes = {repr((f.change, f.culprit or f.candidates or (f.test, f.commit))) for f in news}
        return keys.repr_digest(sorted(causes))[:16]

    @property
    def succeeded(self) -> bool:
        return self.conclusion.finished and all(f.verdict == "found" for f in self.findings)

    def logs(self, finding: Finding | None = None) -> Path:
        return self.journal.logs / ((finding and finding.logs) or "")

    def patch(self, finding: Finding) -> str | None:
        return finding.patch and str(self.journal.logs / finding.patch)

    def diff(self, finding: Finding) -> str:
        """Returns the culprit's diff, or "" if it has none or the logs are gone."""
        if not finding.diff or not (file := self.journal.logs / finding.diff).is_file():
            return ""
        return file.read_text(errors="replace")

    def shrunk(self, finding: Finding) -> str | None:
        return finding.shrunk and str(self.journal.logs / finding.shrunk)

    def causes(self, finding: Finding) -> dict[str, str]:
        """Returns what is known about the cause inside the culprit, by its heading."""
        known = {
            "flags": " ".join(finding.flags or ()),
            "pass": finding.guilty_pass,
            "function": finding.function,
            "workaround": finding.workaround,
            "shrunk": self.shrunk(finding),
        }
        return {heading: value for heading, value in known.items() if value}

    def drift(self, finding: Finding) -> Drift:
        """Returns what --compare saw at each point."""
        if not self.grid:
            return along_strip(finding)
        cells = ((version, each) for version, column in self.grid.items() for each in column)
        return along_versions({v: each.runs for v, each in cells if each.test == finding.test})

    def environment(self, finding: Finding | None = None) -> dict[str, str]:
        """Returns the image, driver and hardware of the finding's probe, or else of the last."""
        probes = self.journal.probes
        if not probes:
            return {}
        probe = next((p for p in probes if finding and p.logs == finding.logs), probes[-1])
        machine, driver = probe.machine, probe.point.driver
        facts = {"image": probe.image, "driver": driver, "cpu": machine.cpu, "gpu": machine.gpu}
        return {name: value for name, value in facts.items() if value}

    def _summary(self) -> str:
        return f"Nothing newly broken among {text.count(len(self.conclusion.tests), 'test')}"

    def _unfinished(self) -> Sequence[Finding]:
        """Returns an undecided finding for each test of a search that has no conclusion."""
        if self.so_far is None:
            return []
        ranges = {test: left for left in self.so_far.ranges for test in left.tests}
        seen = (seen.test for probe in self.journal.probes for seen in probe.observations)
        summary = "undecided: the search has not finished; the same command resumes it"
        if self.so_far.running:
            summary = "undecided: the search is running"
        return [
            Finding(
                test, "undecided", self.axis, summary, candidates=left.candidates if left else ()
            )
            for test, left in {**dict.fromkeys(seen), **ranges}.items()
        ]


class _DriversView(View):
    """Adds the grid of `drivers --all`."""

    def __init__(self, journal: JournalView) -> None:
        super().__init__(journal)
        tests = [finding.test for finding in self.findings]
        for version in self.conclusion.grid:
            self.grid[version] = _tested(
                tests,
                [p for p in journal.probes if p.point.driver == version and not p.point.without],
            )
        if self.grid:
            cells = {v: {each.test: each.outcome for each in row} for v, row in self.grid.items()}
            self.own_json = {"grid": cells}


class _RunView(View):
    """The results at the single point of `run`."""

    def __init__(self, journal: JournalView) -> None:
        super().__init__(journal)
        self.findings = ()
        self.tested = _tested(self.conclusion.tests, journal.probes)
        self.problem = next((probe.problem for probe in journal.probes if probe.problem), "")

    @property
    def succeeded(self) -> bool:
        return self.conclusion.finished and all(each.outcome == "pass" for each in self.tested)

    def _summary(self) -> str:
        passed = sum(each.outcome == "pass" for each in self.tested)
        return f"{passed} of {text.count(len(self.tested), 'test')} passed"


class _WatchView(View):
    """Adds the known failures and the skip-list entries of `watch`."""

    def __init__(self, journal: JournalView) -> None:
        super().__init__(journal)
        self.findings = self.conclusion.findings
        known, cleared = self.conclusion.known, self.conclusion.cleared
        self.own_json = {"known": list(map(asdict, known)), "cleared": list(map(asdict, cleared))}
        self.own_json["failing_baseline"] = self.conclusion.failing_baseline

    @property
    def succeeded(self) -> bool:
        return not (self.conclusion.newly_broken or self.conclusion.untested)


def view_of(journal: JournalView) -> View:
    views: dict[str, type[View]] = {"drivers": _DriversView, "run": _RunView, "watch": _WatchView}
    return views.get(journal.header.command, View)(journal)


def _tested(tests: Sequence[str], probes: Sequence[Probe]) -> list[Tested]:
    runs: dict[str, list[Observation]] = {test: [] for test in tests}
    for probe in probes:
        for seen in probe.observations:
            if seen.test in runs:
                runs[seen.test].append(seen)
    return [Tested(test, each) for test, each in runs.items()]


def metric_ratio(finding: Finding) -> float | None:
    """Returns the ratio that the search measured, or else the ratio of the sides' medians."""
    if finding.ratio is not None:
        return finding.ratio
    old, new = (side.median if side else None for side in (finding.before, finding.after))
    return new / old if old and new is not None else None


def _side(side: Side) -> str:
    fails, runs = side.uncounted
    if not runs or (side.judged and not fails):
        return _counted(side)
    return f"{_counted(side)}, not counting {text.count(runs, 'run')}, of which {fails} failed"


def _counted(side: Side) -> str:
    if side.judged:
        return f"a person judged {side.label} {side.judged}"
    if not side.runs:
        return f"no result {text.at(side.label)}"
    if side.median is not None:
        median = text.quantity(side.median, side.unit)
        return f"median {median} in {text.count(side.runs, 'run')} {text.at(side.label)}"
    return f"{side.fails}/{side.runs} runs fail {text.at(side.label)}"
