"""The runner for any command that writes JUnit XML to $BISECTOR_JUNIT."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisector.errors import UsageError
from bisector.model import Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    Runner,
    RunnerCall,
    absent,
    uses_ids,
    with_id,
)
from bisector.runners.reports import Case, exception_name, read_cases, worst


class JUnit(Runner):
    """Runs the user's command, and reads the report that it writes.

    An ID is a case's name, with or without its classname. `name/section` is part of `name`.
    """

    lists_cheaply = False

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        variables = {"BISECTOR_TEST": tests[0]} if len(tests) == 1 else {}
        return RunnerCall(self.script, tests, {"BISECTOR_JUNIT": report, **variables})

    def manual_command(self, test: str, workdir: Path) -> str:
        return f"export BISECTOR_JUNIT=junit.xml\n{with_id(self.script, test)}"

    def results(self, process: FinishedProcess) -> list[Observation]:
        cases = read_cases(process.report)
        if not cases:
            return []
        cases_by_test: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            for test in process.seen.tests.intersection(_spellings(case)):
                cases_by_test[test].append(case)
        observations = []
        for test, matching in cases_by_test.items():
            by_class = {case.classname: case.full_name for case in matching}
            if len(by_class) > 1:
                raise UsageError(f"{test!r} is ambiguous: {', '.join(by_class.values())}")
            last = worst(matching)
            retries = [retry for case in matching for retry in case.retries]
            outcomes = [case.outcome for case in matching]
            sections = outcomes.count(Outcome.PASS), outcomes.count(Outcome.SKIPPED)
            tries = (self._observed(test, each) for each in (*retries, last))
            observations += [replace(each, cases=sections) for each in tries]
        if not process.exit.hung_or_crashed:
            names = [case.full_name for case in cases]
            missing = sorted({*process.tests} - {*cases_by_test})
            observations += absent(missing, "not in the report", names)
        return observations

    def _observed(self, test: str, case: Case) -> Observation:
        kind = (
            exception_name(case.kind)
            or exception_name(case.message)
            or _without_retry_prefix(case.kind)
        )
        return case.observed(test, kind, self.settings.match)

    @property
    def runs_only_given_tests(self) -> bool:
        return uses_ids(self.script)

    def unit(self, test: str) -> str:
        return test if self.runs_only_given_tests else ""

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        """Lists tests by running the whole suite. That is slow, so only a pattern justifies it."""
        has_patterns = any("*" in selector for selector in selectors)
        return self.call((), workdir, report) if has_patterns else None

    def listed(self, listing: FinishedListing) -> list[str]:
        return [case.full_name for case in read_cases(listing.report) or []]

    def short_names(self, test: str) -> Mapping[str, str]:
        return {test.rpartition(".")[2]: test}


def _spellings(case: Case) -> Iterator[str]:
    """Yields every ID that may refer to this case.

    These include the IDs of the tests that it may be a section of, as in Catch2 and Go.
    """
    sections = case.name.split("/")
    for name in ("/".join(sections[:depth]) for depth in range(1, len(sections) + 1)):
        yield name
        yield from (f"{case.classname}{separator}{name}" for separator in (".", "::", "#"))


def _without_retry_prefix(kind: str) -> str:
    """Turns Surefire's "rerunFailure" into "failure", "flakyError" into "error", and so on."""
    bare = kind.removeprefix("flaky").removeprefix("rerun")
    return kind if bare == kind else bare.lower()


RUNNER = JUnit
