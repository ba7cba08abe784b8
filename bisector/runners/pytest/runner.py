"""Calls pytest. The report gives the results; the output says what is running."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bisector import text
from bisector.errors import UsageError
from bisector.model import IMPORT_PREFIX, Observation, Outcome
from bisector.runners.base import Finished, ListingCall, RunnerCall, Transcript, with_retries
from bisector.runners.pytest import ids, logs
from bisector.runners.python_ids import PythonRunner, failure_kind, file_of
from bisector.runners.reports import Case, read_cases

_XDIST_START = "scheduling tests via "
_XDIST_RESULT = re.compile(r"\[gw\d+\](?: \[[^]]*\])? ([A-Z]+) (.*?) *$")
_RAISED = re.compile(r"^E +((?:\w+\.)*[A-Z]\w*(?::|$))", re.M)
_LISTED = re.compile(r"^[^\s:=][^:\n]*::\S.*$", re.M)
_NOT_COLLECTED = re.compile(r"^_+ ERROR collecting (.+\.py) _+$", re.M)
_QUERY = re.compile(r"^[^\[]*(\[.*\])? -[km] ")
_PARAMETER_PATTERN = re.compile(r"""(.+?)\[r(["'])(.*)\2\]@regexp""")  # as pytest-skip spells it
_LIST_ENTRY = re.compile(r"[\w./*?~][\w./\\*?:~+@-]*(?<!:)(\[.*\](@regexp)?)?( -[km] .+)?")
# A try that failed: pytest-rerunfailures gives its ID, and flaky and pytest-retry its bare name.
_RETRIED = re.compile(
    r"^RERUN (.+)|^\t?(\S.*) failed (?:\(\d+ runs remaining out of|on attempt \d+! Retrying)", re.M
)
_SIGNS_OF_A_RETRY = "RERUN ", " runs remaining ", "! Retrying"  # far quicker to look for


class Pytest(PythonRunner):
    """An ID is a node ID from `workdir`: path::Class::function[parameters]."""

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

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        named = list(filter(self.is_named, tests))
        return [named, [test for test in tests if not self.is_named(test)]]

    def follow(self, line: str, seen: Transcript) -> None:
        seen.side_by_side |= line.startswith(_XDIST_START)
        if result := _XDIST_RESULT.match(line):
            failure = result[1] if result[1] in ("FAILED", "ERROR") else ""
            seen.end(ids.without_group(result[2]), failure)
            return
        # "ID " is printed as a test starts, and its result on the same line. IDs may hold spaces.
        ends = [space.start() for space in re.finditer("[ @]|$", line[:4096])]
        test = next((line[:end] for end in reversed(ends) if line[:end] in seen.tests), None)
        if test is None:
            return
        if test not in seen.running and test not in seen.ended:
            for earlier in [] if seen.side_by_side else list(seen.running):
                seen.end(earlier)
            seen.start(test)
        if line[len(test) :].strip().startswith(("FAILED", "ERROR")):
            seen.ended[test] = "FAILED"  # and still running: its teardown can crash or hang

    def results(self, process: Finished) -> list[Observation]:
        cases = read_cases(process.report)
        if cases is None:
            return self._conftest_failure(process)
        by_module = {file_of(each[0]): each for each in self.split(process.tests)}
        names = ids.by_address([*process.tests, *by_module], cases)
        retries = _retries(process)
        has_skips = any(case.outcome is Outcome.SKIPPED for case in cases)
        passed = logs.passed(text.lines_of(process.log)) if has_skips else set()
        observations = []
        for case in cases:
            name, match = names.get((case.classname, case.name), ""), self.settings.match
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

    def excuses_exit(self, process: Finished) -> bool:
        """A few tests never reach the coverage that is asked of the whole suite."""
        short = "FAIL Required test coverage" in text.tail(process.log, 1 << 20)
        return (short and process.exit.status == 1) or super().excuses_exit(process)

    def _conftest_failure(self, process: Finished) -> list[Observation]:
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
        if self.is_query(selectors[0]):
            return shlex.split(selectors[0])
        targets = list(dict.fromkeys(map(file_of, selectors)))
        existing = [target for target in targets if (workdir / target).exists()]
        if any(ids.may_be_anywhere(target, workdir) for target in targets):
            return [".", *existing] if existing else []
        return existing or None

    def listed(self, listing: ListingCall) -> list[str]:
        """A module that cannot be imported is listed in place of its tests."""
        found = []
        for chunk in text.chunks(listing.log):
            lines = _LISTED.findall(chunk.partition(" warnings summary =")[0])
            found += [line for line in lines if not line.startswith(("ERROR ", "E  "))]
            found += _NOT_COLLECTED.findall(chunk)
        targets = self._targets(listing.selectors, listing.workdir) or []
        return ids.listed_from(listing.workdir, list(map(file_of, targets)), found)

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        if not (regexp := _PARAMETER_PATTERN.fullmatch(selector)):
            path, _, function = selector.partition("::")  # a traceback leaves out the class
            return [t for t in groups.get(path, ()) if function in self.short_names(t)] or None
        try:
            cases = groups.get(regexp[1], [])
            return [test for test in cases if re.match(regexp[3], test.partition("[")[2][:-1])]
        except re.error as error:
            raise UsageError(f"{selector!r} holds a bad regular expression: {error}") from error

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        if _LIST_ENTRY.fullmatch(entry):
            return [entry]
        if re.match(r"[\d/]+ tests? collected", entry):  # the end of --collect-only -q
            return []
        paths = re.split(" -[km] ", entry)[0]
        if all(re.search(r"/|\.py", p) and _LIST_ENTRY.fullmatch(p) for p in paths.split()):
            return [path + entry[len(paths) :] for path in paths.split()]
        return None


def _retries(process: Finished) -> Counter[str]:
    """How often each test failed and was tried again. The report hides that."""
    chunks = (c for c in text.chunks(process.log) if any(sign in c for sign in _SIGNS_OF_A_RETRY))
    found = (match for chunk in chunks for match in _RETRIED.finditer(chunk))
    told = Counter(ids.without_group(match[1] or match[2]) for match in found)
    retries: Counter[str] = Counter()
    for name, count in told.items():
        alike = [test for test in process.tests if _last_parts(test).endswith(_last_parts(name))]
        meant = [test for test in alike if name.endswith(test) or test.endswith(name)] or alike
        if len(meant) == 1:
            retries[meant[0]] = count
    return retries


def _last_parts(test: str) -> str:
    """Without the folders, which depend on the rootdir."""
    return f"::{PurePosixPath(file_of(test)).name}{test[len(file_of(test)) :]}"


def _import_signature(traceback: str) -> str:
    kind = failure_kind((_RAISED.findall(traceback) or ["Error"])[-1]) or "Error"
    return IMPORT_PREFIX + kind.removeprefix(IMPORT_PREFIX)
