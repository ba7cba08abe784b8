"""Any runner that writes JUnit XML to $BISECTOR_JUNIT."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisector.errors import UsageError
from bisector.model import Observation, Outcome
from bisector.runners.base import (
    Finished,
    ListingCall,
    Runner,
    RunnerCall,
    absent,
    uses_ids,
    with_id,
)
from bisector.runners.reports import Case, exception_name, read_cases, worst


class JUnit(Runner):
    """An ID is a case's name, with or without its classname. `name/section` is part of `name`."""

    lists_cheaply = False

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        only = {"BISECTOR_TEST": tests[0]} if len(tests) == 1 else {}
        return RunnerCall(self.script, tests, {"BISECTOR_JUNIT": report, **only})

    def by_hand(self, test: str, workdir: Path) -> str:
        return f"export BISECTOR_JUNIT=junit.xml\n{with_id(self.script, test)}"

    def results(self, process: Finished) -> list[Observation]:
        cases = read_cases(process.report)
        if not cases:
            return []
        parts: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            for test in process.seen.tests.intersection(_spellings(case)):
                parts[test].append(case)
        observations = []
        for test, meant in parts.items():
            if len(by_class := {case.classname: case.full_name for case in meant}) > 1:
                raise UsageError(f"{test!r} is ambiguous: {', '.join(by_class.values())}")
            last = worst(meant)
            retries = [retry for case in meant for retry in case.retries]
            outcomes = [case.outcome for case in meant]
            sections = outcomes.count(Outcome.PASS), outcomes.count(Outcome.SKIPPED)
            tries = (self._observed(test, each) for each in (*retries, last))
            observations += [replace(each, cases=sections) for each in tries]
        if not process.exit.hung_or_crashed:
            names = [case.full_name for case in cases]
            observations += absent(sorted({*process.tests} - {*parts}), "not in the report", names)
        return observations

    def _observed(self, test: str, case: Case) -> Observation:
        kind = exception_name(case.kind) or exception_name(case.message) or _plain(case.kind)
        return case.observed(test, kind, self.settings.match)

    @property
    def selects(self) -> bool:
        return uses_ids(self.script)

    def unit(self, test: str) -> str:
        return test if self.selects else ""

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        """Listing takes a whole run, so it is done for patterns only."""
        has_patterns = any("*" in selector for selector in selectors)
        return self.call((), workdir, report) if has_patterns else None

    def listed(self, listing: ListingCall) -> list[str]:
        return [case.full_name for case in read_cases(listing.report) or []]

    def short_names(self, test: str) -> Mapping[str, str]:
        return {test.rpartition(".")[2]: test}


def _spellings(case: Case) -> Iterator[str]:
    """Its own, and those of the tests that it may be a section of, as in Catch2 and Go."""
    sections = case.name.split("/")
    for name in ("/".join(sections[:depth]) for depth in range(1, len(sections) + 1)):
        yield name
        yield from (f"{case.classname}{separator}{name}" for separator in (".", "::", "#"))


def _plain(kind: str) -> str:
    """A rerunFailure is a failure, and a flakyError an error."""
    bare = kind.removeprefix("flaky").removeprefix("rerun")
    return kind if bare == kind else bare.lower()


RUNNER = JUnit
