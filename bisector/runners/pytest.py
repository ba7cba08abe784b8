"""pytest, with or without xdist. The report gives the results; the output says what is running."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from bisector import text
from bisector.model import IMPORT_PREFIX, TIMEOUT, Observation, Outcome
from bisector.runners.base import Call, Ending, Runner, Sightings
from bisector.runners.reports import Case, exception_name, read_cases

# With the root at the working directory, IDs read the same in arguments, output and report.
_OPTIONS = ("--rootdir=.", "--color=no")
_XDIST_START = "scheduling tests via "
_XDIST_RESULT = re.compile(r"\[gw\d+\](?: \[[^]]*\])? ([A-Z]+) (.*?) *$")
_FIXTURE_ERROR = re.compile(r'^failed on (?:setup|teardown) with "')
_RAISED = re.compile(r"^E +((?:\w+\.)*[A-Z]\w*(?::|$))", re.M)
_LISTED = re.compile(r"^[^\s:=][^:\n]*::\S.*$", re.M)
_NOT_COLLECTED = re.compile(r"^_+ ERROR collecting (.+\.py) _+$", re.M)
_QUERY = re.compile(r"^[^\[]*(\[.*\])? -[km] ")
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


class Pytest(Runner):
    default_command = "python3 -m pytest"
    markers = ("::", _XDIST_START)

    def call(self, tests: Sequence[str], report: str) -> Call:
        show_output = ("-s",) if self.settings.metric else ()
        options = ("--verbosity=1", "--maxfail=0", f"--junitxml={report}", *show_output)
        return self.with_arguments(*_OPTIONS, *options, *tests)

    def follow(self, line: str, seen: Sightings) -> None:
        seen.side_by_side |= line.startswith(_XDIST_START)
        if result := _XDIST_RESULT.match(line):
            seen.end(result[2], result[1] if result[1] in ("FAILED", "ERROR") else "")
            return
        # "ID " is printed as a test starts, and its result on the same line. IDs may hold spaces.
        ends = [space.start() for space in re.finditer(" |$", line[:4096])]
        test = next((line[:end] for end in reversed(ends) if line[:end] in seen.tests), None)
        if test is None:
            return
        if test not in seen.running and test not in seen.ended:
            for earlier in [] if seen.side_by_side else list(seen.running):
                seen.end(earlier)
            seen.start(test)
        if line[len(test) :].strip().startswith(("FAILED", "ERROR")):
            seen.ended[test] = "FAILED"  # and still running: its teardown can crash or hang

    def results(self, ending: Ending) -> list[Observation]:
        by_address = {_address(test): test for test in ending.tests}
        by_module = {_address(file)[1]: tests for file, tests in _by_file(ending.tests).items()}
        cases = read_cases(ending.report)
        if cases is None:
            return self._conftest_failure(ending)
        observations = []
        for case in cases:
            if test := by_address.get((case.classname, case.name)):
                observations.append(case.observed(test, _signature(case), self.settings.match))
            elif not case.classname:  # a whole module was skipped, or could not be imported
                signature = _import_signature(case.body)
                for test in by_module.get(case.name, ()):
                    observations.append(case.observed(test, signature, self.settings.match))
        return observations

    def _conftest_failure(self, ending: Ending) -> list[Observation]:
        output = text.tail(ending.log)
        if "while loading conftest" not in output or len(self.split(ending.tests)) > 1:
            return []
        case = Case("", "", Outcome.FAIL, body=output)
        return [
            case.observed(t, _import_signature(output), self.settings.match) for t in ending.tests
        ]

    def split(self, tests: Sequence[str]) -> list[list[str]]:
        return list(_by_file(tests).values())

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        return test.startswith(("-", "@")) or not (workdir / file_of(test)).is_file()

    def is_query(self, selector: str) -> bool:
        return bool(_QUERY.match(selector))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call | None:
        targets = list(_by_file(selectors))
        if self.is_query(selectors[0]):
            targets = shlex.split(selectors[0])
        elif any(_may_be_anywhere(target, workdir) for target in targets):
            existing = [target for target in targets if (workdir / target).exists()]
            targets = [".", *existing] if existing else []
        elif not (targets := [target for target in targets if (workdir / target).exists()]):
            return None
        return self.with_arguments(*_OPTIONS, "--collect-only", "--verbosity=-1", *targets)

    def listed(self, log: Path, report: Path) -> list[str]:
        """A module that cannot be imported is listed in place of its tests."""
        found = []
        for chunk in text.chunks(log):
            lines = _LISTED.findall(chunk)
            found += [line for line in lines if not line.startswith(("ERROR ", "E  "))]
            found += _NOT_COLLECTED.findall(chunk)
        return found

    def hides_leaves(self, listed: str) -> bool:
        return "::" not in listed

    def groups(self, leaf: str) -> Iterable[str]:
        path, *scopes = leaf.partition("[")[0].split("::")
        yield from map(str, PurePosixPath(path).parents)
        yield from ("::".join([path, *scopes[:depth]]) for depth in range(len(scopes) + 1))

    def short_names(self, leaf: str) -> Mapping[str, str]:
        function, bracket, parameters = leaf.partition("[")
        parts = function.split("::")
        names = ["::".join(parts[start:]) for start in range(1, len(parts))]
        return dict.fromkeys([*names, *(name + bracket + parameters for name in names)], function)


def file_of(test: str) -> str:
    return test.partition("[")[0].partition("::")[0]


def failure_kind(message: str) -> str | None:
    """The signature in a one-line summary of a failure."""
    message = _FIXTURE_ERROR.sub("", message)
    if re.match(r"worker '\w+' crashed", message):
        return "crash"
    if message.startswith("Failed: Timeout"):
        return TIMEOUT
    if message.startswith("assert "):
        return "AssertionError"
    name = exception_name(message.removesuffix('"'))
    return IMPORT_PREFIX + "ImportError" if name in _IMPORT_ERRORS else name


def _signature(case: Case) -> str:
    return failure_kind(case.message) or "failure"


def _import_signature(traceback: str) -> str:
    kind = failure_kind((_RAISED.findall(traceback) or ["Error"])[-1]) or "Error"
    return IMPORT_PREFIX + kind.removeprefix(IMPORT_PREFIX)


def _address(test: str) -> tuple[str, str]:
    """The classname and name that pytest's report gives to an ID."""
    function, bracket, parameters = test.partition("[")
    path, *scopes = function.split("::")
    names = [path.removesuffix(".py").replace("/", "."), *scopes]
    return ".".join(names[:-1]), names[-1] + bracket + parameters


def _by_file(tests: Iterable[str]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for test in tests:
        files[file_of(test)].append(test)
    return files


def _may_be_anywhere(target: str, workdir: Path) -> bool:
    """A pattern or a bare name, as opposed to a path."""
    is_path = "/" in target or target.endswith(".py") or (workdir / target).exists()
    return "*" in target or "?" in target or not is_path
