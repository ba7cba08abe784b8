"""Calls pytest and reads its results.

Results come from the JUnit report. The live output shows which test is running.
"""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bisector import text
from bisector.errors import UsageError
from bisector.model import IMPORT_PREFIX, Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    RunnerCall,
    Transcript,
    with_retries,
)
from bisector.runners.pytest import ids, logs
from bisector.runners.python_ids import PythonRunner, failure_kind, file_of
from bisector.runners.reports import Case, read_cases

_XDIST_START = "scheduling tests via "
# The end of a test in an xdist worker:
#     [gw0] [ 50%] FAILED tests/test_a.py::test_b
_XDIST_RESULT = re.compile(r"\[gw\d+\](?: \[[^]]*\])? ([A-Z]+) (.*?) *$")
# The exception in one of pytest's tracebacks:
#     E   ModuleNotFoundError: No module named 'triton'
_RAISED = re.compile(r"^E +((?:\w+\.)*[A-Z]\w*(?::|$))", re.M)
# A node ID in the output of --collect-only:
#     tests/test_a.py::test_b[int8]
_LISTED_TEST = re.compile(r"^[^\s:=][^:\n]*::\S.*$", re.M)
# The heading for a module that could not be imported:
#     ____ ERROR collecting tests/test_a.py ____
_NOT_COLLECTED = re.compile(r"^_+ ERROR collecting (.+\.py) _+$", re.M)
# A selector with -k or -m outside its brackets, which only pytest can evaluate:
#     tests/test_a.py -k gemm
_QUERY = re.compile(r"^[^\[]*(\[.*\])? -[km] ")
# A pattern for a test's parameters, in the syntax of pytest-skip:
#     tests/test_a.py::test_b[r"int.*"]@regexp
_PARAMETER_PATTERN = re.compile(r"""(.+?)\[r(["'])(.*)\2\]@regexp""")
# A path, ID or pattern, perhaps with parameters and with -k or -m:
#     tests/test_a.py::test_b[int8] -m slow
_LIST_ENTRY = re.compile(r"[\w./*?~][\w./\\*?:~+@-]*(?<!:)(\[.*\](@regexp)?)?( -[km] .+)?")
# A try that failed. pytest-rerunfailures gives the ID; flaky and pytest-retry give the bare name.
#     RERUN tests/test_a.py::test_b
#     test_b failed (1 runs remaining out of 2).
#     test_b failed on attempt 1! Retrying!
_RETRIED = re.compile(
    r"^RERUN (.+)|^\t?(\S.*) failed (?:\(\d+ runs remaining out of|on attempt \d+! Retrying)", re.M
)
# Looking for these strings first is far quicker than running _RETRIED over a whole log.
_SIGNS_OF_A_RETRY = "RERUN ", " runs remaining ", "! Retrying"


class Pytest(PythonRunner):
    """Runs pytest tests. An ID is path::Class::function[parameters], relative to `workdir`."""

    default_command = "python3 -m pytest"
    markers = ("::", _XDIST_START)
    can_reorder = True
    absent_sign = "ERROR: not found"
    log_sign = logs.SIGN
    log_words = logs.WORDS
    report_sign = 'name="pytest'
    read_log = staticmethod(logs.read_log)
    read_order = staticmethod(logs.read_order)

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = ["--maxfail=0", f"--junitxml={report}", "-rfER"]
        if self.settings.metric:  # xdist's workers have no terminal, so -s would lose their output
            options += ["--capture=fd", "--show-capture=all", "--tb=short", "-rfERP"]
        if self.in_order:
            options += ["-p", "no:randomly"]
        if self.is_named(tests[-1]):
            options.append("--runxfail")
        return self._call(1, *options, *tests)

    def _call(self, verbosity: int, *args: str) -> RunnerCall:
        options = ["--color=no", f"--verbosity={verbosity}", f"-overbosity_test_cases={verbosity}"]
        # With -c, the rootdir is that file's folder, and tests outside it lose their path.
        if re.search(r"pytest\b.* (-c|--config-file)\b", self.script):
            options.append("--rootdir=.")
        return self.with_arguments(*options, *args)

    def manual_command_in_order(self, tests: Sequence[str]) -> str:
        return self._typed_command(tests)

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        """Keeps the tests that the user named apart from the rest, as only they get --runxfail."""
        named = list(filter(self.is_named, tests))
        return [named, [test for test in tests if not self.is_named(test)]]

    def follow(self, line: str, seen: Transcript) -> None:
        seen.is_parallel |= line.startswith(_XDIST_START)
        if result := _XDIST_RESULT.match(line):
            failure = result[1] if result[1] in ("FAILED", "ERROR") else ""
            seen.end(ids.without_group(result[2]), failure)
            return
        # pytest prints "ID " as a test starts, and adds the result to the same line. An ID may
        # contain spaces, so take the longest start of the line that is one of our tests.
        ends = [space.start() for space in re.finditer("[ @]|$", line[:4096])]
        test = next((line[:end] for end in reversed(ends) if line[:end] in seen.tests), None)
        if test is None:
            return
        if test not in seen.running and test not in seen.ended:
            if not seen.is_parallel:
                for earlier in list(seen.running):
                    seen.end(earlier)
            seen.start(test)
        if line[len(test) :].strip().startswith(("FAILED", "ERROR")):
            # The test also stays in `running`, because its teardown can still crash or hang.
            seen.ended[test] = "FAILED"

    def results(self, process: FinishedProcess) -> list[Observation]:
        cases = read_cases(process.report)
        if cases is None:
            return self._conftest_failure(process)
        by_module = {file_of(tests[0]): tests for tests in self.split(process.tests)}
        names = ids.match_cases([*process.tests, *by_module], cases)
        retries = _count_retries(process)
        has_skips = any(case.outcome is Outcome.SKIPPED for case in cases)
        passed = logs.passed(text.lines_of(process.log)) if has_skips else set()
        observations = []
        match = self.settings.match
        for case in cases:
            name = names.get((case.classname, case.name), "")
            if case.classname and name in process.seen.tests:
                if case.outcome is Outcome.SKIPPED and name in passed:
                    case = replace(case, outcome=Outcome.PASS)
                last = case.observed(name, failure_kind(case.message) or "failure", match)
                if case.outcome is not Outcome.SKIPPED:
                    last = replace(last, cases=(0, case.skips))
                observations += with_retries(last, retries[name])
            elif not case.classname:  # a whole module was skipped, or could not be imported
                signature = _import_signature(case.body)
                observations += [
                    case.observed(t, signature, match) for t in by_module.get(name, ())
                ]
        return observations

    def excuses_exit(self, process: FinishedProcess) -> bool:
        """Also excuse a missed coverage target, which a few tests alone can never reach."""
        low_coverage = "FAIL Required test coverage" in text.tail(process.log, 1 << 20)
        return (low_coverage and process.exit.status == 1) or super().excuses_exit(process)

    def _conftest_failure(self, process: FinishedProcess) -> list[Observation]:
        """Fails every test if a conftest file could not be imported, which leaves no report.

        This applies only to the tests of one file, since other files may not need that conftest.
        """
        output = text.tail(process.log)
        if "while loading conftest" not in output or len(self.split(process.tests)) > 1:
            return []
        case = Case("", "", Outcome.FAIL, body=output)
        return [
            case.observed(t, _import_signature(output), self.settings.match) for t in process.tests
        ]

    def unit(self, test: str) -> str:
        return file_of(test)

    def is_query(self, selector: str) -> bool:
        return bool(_QUERY.match(selector))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        targets = self._targets(selectors, workdir)
        return None if targets is None else self._call(-1, "--collect-only", *targets)

    def _targets(self, selectors: Sequence[str], workdir: Path) -> list[str] | None:
        """Returns the arguments that make pytest collect at least the tests of `selectors`.

        An empty list collects pytest's default paths. None means that none of the paths exists.
        """
        if self.is_query(selectors[0]):
            return shlex.split(selectors[0])
        targets = list(dict.fromkeys(map(file_of, selectors)))
        existing = [target for target in targets if (workdir / target).exists()]
        if any(ids.may_be_anywhere(target, workdir) for target in targets):
            return [".", *existing] if existing else []
        return existing or None

    def listed(self, listing: FinishedListing) -> list[str]:
        """Returns the collected IDs. A module that cannot be imported stands in for its tests."""
        found = []
        for chunk in text.chunks(listing.log):
            lines = _LISTED_TEST.findall(chunk.partition(" warnings summary =")[0])
            found += [line for line in lines if not line.startswith(("ERROR ", "E  "))]
            found += _NOT_COLLECTED.findall(chunk)
        targets = self._targets(listing.selectors, listing.workdir) or []
        return ids.relative_to_workdir(listing.workdir, list(map(file_of, targets)), found)

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """Expands a pattern for parameters, or an ID without its class, as a traceback gives it."""
        pattern = _PARAMETER_PATTERN.fullmatch(selector)
        if not pattern:
            path, _, function = selector.partition("::")
            return [t for t in groups.get(path, ()) if function in self.short_names(t)] or None
        try:
            cases = groups.get(pattern[1], [])
            return [test for test in cases if re.match(pattern[3], test.partition("[")[2][:-1])]
        except re.error as error:
            raise UsageError(f"{selector!r} holds a bad regular expression: {error}") from error

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        if _LIST_ENTRY.fullmatch(entry):
            return [entry]
        if re.match(r"[\d/]+ tests? collected", entry):  # the end of --collect-only -q
            return []
        # A waive may list several paths, which share any -k or -m that follows them.
        paths = re.split(" -[km] ", entry)[0]
        if all(re.search(r"/|\.py", p) and _LIST_ENTRY.fullmatch(p) for p in paths.split()):
            return [path + entry[len(paths) :] for path in paths.split()]
        return None


def _count_retries(process: FinishedProcess) -> Counter[str]:
    """Counts each test's failed tries in the output, since the report leaves them out.

    A name that could mean more than one test is ignored.
    """
    chunks = (c for c in text.chunks(process.log) if any(sign in c for sign in _SIGNS_OF_A_RETRY))
    found = (match for chunk in chunks for match in _RETRIED.finditer(chunk))
    by_name = Counter(ids.without_group(match[1] or match[2]) for match in found)
    retries: Counter[str] = Counter()
    for name, count in by_name.items():
        ending = _without_folders(name)
        similar = [test for test in process.tests if _without_folders(test).endswith(ending)]
        closest = [test for test in similar if name.endswith(test) or test.endswith(name)]
        candidates = closest or similar
        if len(candidates) == 1:
            retries[candidates[0]] = count
    return retries


def _without_folders(test: str) -> str:
    """Replaces an ID's folders, which depend on the rootdir, with "::"."""
    return f"::{PurePosixPath(file_of(test)).name}{test[len(file_of(test)) :]}"


def _import_signature(traceback: str) -> str:
    """Returns the signature for a module that failed to import, from the last exception raised."""
    raised = _RAISED.findall(traceback)
    kind = failure_kind(raised[-1] if raised else "Error") or "Error"
    return IMPORT_PREFIX + kind.removeprefix(IMPORT_PREFIX)
