"""pytest, with or without xdist. The report gives the results; the output says what is running."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from bisector import text
from bisector.errors import UsageError
from bisector.model import IMPORT_PREFIX, TIMEOUT, Observation, Outcome
from bisector.recipe import scripts
from bisector.runners.base import Call, Entry, Finished, Runner, Transcript
from bisector.runners.reports import Case, exception_name, read_cases
from bisector.runners.selection import is_pattern

# With the root at the working directory, IDs read the same in arguments, output and report.
_OPTIONS = ("--rootdir=.", "--color=no")
_XDIST_START = "scheduling tests via "
_XDIST_RESULT = re.compile(r"\[gw\d+\](?: \[[^]]*\])? ([A-Z]+) (.*?) *$")
_FIXTURE_ERROR = re.compile(r'^failed on (?:setup|teardown) with "')
_RAISED = re.compile(r"^E +((?:\w+\.)*[A-Z]\w*(?::|$))", re.M)
_LISTED = re.compile(r"^[^\s:=][^:\n]*::\S.*$", re.M)
_NOT_COLLECTED = re.compile(r"^_+ ERROR collecting (.+\.py) _+$", re.M)
_QUERY = re.compile(r"^[^\[]*(\[.*\])? -[km] ")
_PARAMETER_PATTERN = re.compile(r"""(.+?)\[r(["'])(.*)\2\]@regexp""")  # as pytest-skip spells it
_LIST_ENTRY = re.compile(r"[^\s\[]+(\[.*\](@regexp)?)?( -[km] .+)?")
_SUMMARY = re.compile(r"(?:\[gw\d+\] (?:\[[^]]*\] )?)?(?:FAILED|ERROR) (\S+\.py(?:::.*| - .*)?)$")
_VERBOSE = re.compile(r"(\S+\.py::.*?)(?: <- \S+)? (?:FAILED|ERROR)(?: +\[[ \d/%]+\])?$")
_CRASH = re.compile(r"(\S+\.py::.*?) Fatal Python error: ")
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


class Pytest(Runner):
    """An ID is a node ID from `workdir`: path::Class::function[parameters]."""

    default_command = "python3 -m pytest"
    markers = ("::", _XDIST_START)
    absent_sign = "ERROR: not found"
    log_sign = r"^=+ .* =+$|^\d+ (passed|failed)\b.* in [\d.]+s|::\S.* (PASSED|SKIPPED)\b|^\[gw\d"
    report_sign = 'name="pytest'

    def call(self, tests: Sequence[str], report: str) -> Call:
        show_output = ("-s",) if self.settings.metric else ()
        options = ("--verbosity=1", "--maxfail=0", f"--junitxml={report}", *show_output)
        return self.with_arguments(*_OPTIONS, *options, *tests)

    def follow(self, line: str, seen: Transcript) -> None:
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

    def results(self, process: Finished) -> list[Observation]:
        by_address = {_address(test): test for test in process.tests}
        by_module = {_address(_file_of(each[0]))[1]: each for each in self.split(process.tests)}
        cases = read_cases(process.report)
        if cases is None:
            return self._conftest_failure(process)
        observations = []
        for case in cases:
            if test := by_address.get((case.classname, case.name)):
                observations.append(case.observed(test, _signature(case), self.settings.match))
            elif not case.classname:  # a whole module was skipped, or could not be imported
                signature = _import_signature(case.body)
                for test in by_module.get(case.name, ()):
                    observations.append(case.observed(test, signature, self.settings.match))
        return observations

    def _conftest_failure(self, process: Finished) -> list[Observation]:
        output = text.tail(process.log)
        if "while loading conftest" not in output or len(self.split(process.tests)) > 1:
            return []
        case = Case("", "", Outcome.FAIL, body=output)
        return [
            case.observed(t, _import_signature(output), self.settings.match) for t in process.tests
        ]

    def unit(self, test: str) -> str:
        return _file_of(test)

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        return test.startswith(("-", "@")) or not (workdir / _file_of(test)).is_file()

    def is_query(self, selector: str) -> bool:
        return bool(_QUERY.match(selector))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call | None:
        targets = list(dict.fromkeys(map(_file_of, selectors)))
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

    def is_placeholder(self, listed: str) -> bool:
        return "::" not in listed

    def groups(self, test: str) -> Iterable[str]:
        path, *scopes = test.partition("[")[0].split("::")
        yield from map(str, PurePosixPath(path).parents)
        yield from ("::".join([path, *scopes[:depth]]) for depth in range(len(scopes) + 1))

    def short_names(self, test: str) -> Mapping[str, str]:
        function, bracket, parameters = test.partition("[")
        parts = function.split("::")
        names = ["::".join(parts[start:]) for start in range(1, len(parts))]
        return dict.fromkeys([*names, *(name + bracket + parameters for name in names)], function)

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        if not (regexp := _PARAMETER_PATTERN.fullmatch(selector)):
            return None
        try:
            cases = groups.get(regexp[1], [])
            return [test for test in cases if re.match(regexp[3], test.partition("[")[2][:-1])]
        except re.error as error:
            raise UsageError(f"{selector!r} holds a bad regular expression: {error}") from error

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        """IDs that were written from another folder are matched to `workdir`."""
        workdir = PurePosixPath(os.path.normpath(self.settings.workdir))
        modules = (PurePosixPath(file) for file in files() if file.endswith(".py"))
        below = [file.relative_to(workdir) for file in modules if file.is_relative_to(workdir)]
        known = {str(path) for file in below for path in (file, *file.parents[:-1])}
        paths = {selector: _file_of(selector).partition(" -")[0] for selector in selectors}
        matched = {path: _from_workdir(path, workdir.parts, known) for path in set(paths.values())}
        return {selector: matched[path] + selector[len(path) :] for selector, path in paths.items()}

    def paths(self, test: str) -> list[str]:
        return [_file_of(test), *scripts.words(f"{self.script} {test}")]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[Entry]:
        for number, line in enumerate(lines, 1):
            if match := _SUMMARY.match(line):
                test, message = _split_summary(match[1])
                cut_short = message.endswith("...") and not re.search("[: ]", message)
                yield Entry(test, number, None if cut_short else _failure_kind(message))
            elif match := _VERBOSE.match(line) or _CRASH.match(line):
                yield Entry(match[1], number)

    @staticmethod
    def read_case(case: Case) -> Entry:
        """Where the report names no file, classes are told from modules by their capital letter."""
        parts = (case.classname or case.name).split(".")
        module = case.file.removesuffix(".py").split("/")
        if parts[: len(module)] != module:
            module = list(parts)
            while case.classname and len(module) > 1 and module[-1][:1].isupper():
                module.pop()
        scopes = [*parts[len(module) :], case.name] if case.classname else []
        return Entry("::".join(["/".join(module) + ".py", *scopes]), 0, _failure_kind(case.message))

    @staticmethod
    def read_list_entry(entry: str) -> list[str]:
        if _LIST_ENTRY.fullmatch(entry):
            return [entry]
        paths = re.split(" -[km] ", entry)[0]
        all_paths = all(re.search(r"/|\.py", path) for path in paths.split())
        return [path + entry[len(paths) :] for path in paths.split()] * all_paths


def _file_of(test: str) -> str:
    return test.partition("[")[0].partition("::")[0]


def _failure_kind(message: str) -> str | None:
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


def _split_summary(summary: str) -> tuple[str, str]:
    """An ID and its message. The dash between them can also occur inside either."""
    head, _, message = summary.partition(" - ")
    if "[" not in head:
        return head, message
    ends = [match.start() + 1 for match in re.finditer(r"\](?= - |$)", summary)]
    balanced = (end for end in ends if summary.count("[", 0, end) <= summary.count("]", 0, end))
    end = next(balanced, ends[0] if ends else len(summary))
    return summary[:end], summary[end + 3 :]


def _signature(case: Case) -> str:
    return _failure_kind(case.message) or "failure"


def _import_signature(traceback: str) -> str:
    kind = _failure_kind((_RAISED.findall(traceback) or ["Error"])[-1]) or "Error"
    return IMPORT_PREFIX + kind.removeprefix(IMPORT_PREFIX)


def _address(test: str) -> tuple[str, str]:
    """The classname and name that pytest's report gives to an ID."""
    function, bracket, parameters = test.partition("[")
    path, *scopes = function.split("::")
    names = [path.removesuffix(".py").replace("/", "."), *scopes]
    return ".".join(names[:-1]), names[-1] + bracket + parameters


def _may_be_anywhere(target: str, workdir: Path) -> bool:
    """A pattern or a bare name, as opposed to a path."""
    is_path = "/" in target or target.endswith(".py") or (workdir / target).exists()
    return "*" in target or "?" in target or not is_path


def _from_workdir(written: str, workdir: tuple[str, ...], known: Collection[str]) -> str:
    path = PurePosixPath(written.replace("\\", "/"))
    if is_pattern(written):
        return written
    if len(path.parts) < 2 and path.suffix != ".py":
        return str(path) if str(path) in known else written
    tails = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
    from_above = [
        tail
        for length, tail in enumerate(tails, 1)
        if workdir and path.parts[:length][-len(workdir) :] == workdir[-length:]
    ]
    if existing := [each for each in (str(path), *from_above) if each in known]:
        return existing[0]
    from_below = sorted(each for each in known if each.endswith(f"/{path}"))
    if len(from_below) > 1:
        raise UsageError(f"{written} is ambiguous; give one of: {', '.join(from_below[:10])}")
    # From another checkout, such as CI's. A file's bare name is too little to go by.
    from_elsewhere = [
        tail for tail in tails if tail in known and ("/" in tail or path.is_absolute())
    ]
    return [*from_below, *from_above, *from_elsewhere, str(path)][0]


RUNNER = Pytest
