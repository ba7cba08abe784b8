"""Any runner that writes JUnit XML to $BISECTOR_JUNIT."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisector.errors import UsageError
from bisector.model import Observation
from bisector.runners.base import Call, Finished, Runner, absent, uses_ids
from bisector.runners.reports import Case, exception_name, read_cases


class JUnit(Runner):
    """An ID is a case's name, with or without its classname."""

    def call(self, tests: Sequence[str], report: str) -> Call:
        only = {"BISECTOR_TEST": tests[0]} if len(tests) == 1 else {}
        return Call(self.script, tests, {"BISECTOR_JUNIT": report, **only})

    def results(self, process: Finished) -> list[Observation]:
        cases = read_cases(process.report)
        if not cases:
            return []
        observations = []
        meanings: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            spellings = {case.name, *(f"{case.classname}{s}{case.name}" for s in (".", "::", "#"))}
            for test in spellings & process.seen.tests:
                meanings[test].append(case)
                kind = exception_name(case.kind) or exception_name(case.message) or case.kind
                observations.append(case.observed(test, kind, self.settings.match))
        for test, meant in meanings.items():
            if len(meant) > 1:
                raise UsageError(f"{test!r} is ambiguous: {', '.join(c.full_name for c in meant)}")
        if not process.exit.hung_or_crashed:
            observations += absent(sorted({*process.tests} - {*meanings}), "not in the report")
        return observations

    def unit(self, test: str) -> str:
        """Only a script that looks at its IDs runs fewer tests when it is given fewer."""
        return test if uses_ids(self.script) else ""

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call | None:
        """Listing takes a whole run, so it is done for patterns only."""
        return self.call((), report) if any("*" in selector for selector in selectors) else None

    def listed(self, log: Path, report: Path) -> list[str]:
        return [case.full_name for case in read_cases(report) or []]

    def short_names(self, test: str) -> Mapping[str, str]:
        return {test.rpartition(".")[2]: test}


RUNNER = JUnit
