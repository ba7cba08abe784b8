"""Reads the logs of unittest and absltest.

A failure's heading is one of these, and a subtest adds its parameters:

    FAIL: test_scan (tests.test_a.KernelTest)              up to Python 3.10
    FAIL: test_scan (__main__.KernelTest.test_scan)        from 3.11
    FAIL: test_cast0 (width=16) (__main__.KernelTest)      absl's parameterized tests
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from bisector.runners.base import NamedTest
from bisector.runners.python_ids import (
    failure_kind,
    file_of,
    is_test_file,
    without_parameters,
)

_BAD = r"(?:FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: "
_PLACE = r"\(([^\W\d]\w*(?:\.[^\W\d]\w*)*)\)"
_TEST = rf"((?:test|runTest|setUp|tearDown).*|[\w.]+(?= \(unittest\.loader)) {_PLACE}"
_BANNER, _END = "Running tests under Python ", r"Ran \d+ tests? in [\d.]+s"

SIGN = rf"{_BAD}\w.* \(\w+(?:\.\w+)+\)|test\w* \(\w+(?:\.\w+)+\) \.\.\.|{_BANNER}|{_END}"
WORDS = "FAIL", "ERROR", "UNEXPECTED", " ... ", _BANNER, "Ran ", 'File "', "[ RUN", " OK ]"

_HEADING = re.compile(rf"\s*{_BAD}{_TEST}(?: [\[(].*)?$")
_PROGRESS = re.compile(rf"\s*{_TEST}(?: [\[(].*?)?(?: \.\.\.(?: .*)?)?$")
_RESULT = re.compile(
    r"(?:^\s*|\.\.\. )(ok|FAIL|ERROR|skip|expected failure|unexpected success)"
    r"(?:ped ['\"].*| \([\d.]+s\))?$"
)
_STATUS = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ((?:\w+\.)*?_*[A-Z]\w*)\.(test.*)")
_GOOGLETEST = re.compile(r"\[={10}\] |\[ +(OK|FAILED) +\] .* \(\d+ ms\)")
_FRAME = re.compile(r'File "(.+\.py)", line \d+,? in (test\w*)')


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Headings say the most, but a run that dies or is cut off has only its lines of progress."""
    headed = list(_headed(lines))
    known = {_last_parts(entry.test) for entry in headed}
    progress = [*_from_progress(lines), *_from_statuses(lines)]
    entries = headed + [entry for entry in progress if _last_parts(entry.test) not in known]
    yield from sorted(entries, key=lambda entry: entry.line) or _from_fatal_error(lines)


def failures_without_ids(lines: Sequence[str]) -> Iterator[str]:
    """Such as doctests, whose headings do not say which file loads them."""
    for line in lines:
        heading = re.match(rf"\s*{_BAD}(\w+ {_PLACE}|\S+\.(?:txt|rst|md)$)", line)
        if heading and not _HEADING.match(line):
            yield heading[1]


def of_absltest(lines: Sequence[str]) -> list[bool]:
    """Whether each line is in a run of unittest's. absltest's own lines look like GoogleTest's."""
    owned: list[bool] = []
    has_begun = False  # if a run's start is not in the log, its end says whose the lines above are
    for count, line in enumerate(lines, 1):
        if _BANNER in line or _GOOGLETEST.search(line):
            owned += [has_begun] * (count - 1 - len(owned))
            has_begun = _BANNER in line
            owned.append(has_begun)
        elif re.search(_END, line) or _HEADING.match(line):
            owned += [True] * (count - len(owned))
            has_begun = False
    return owned + [has_begun] * (len(lines) - len(owned))


def _headed(lines: Sequence[str]) -> Iterator[NamedTest]:
    headings = {n: found for n, line in enumerate(lines) if (found := _HEADING.match(line))}
    seen = set()
    for start, end in zip(headings, [*list(headings)[1:], len(lines)], strict=False):
        body = list(takewhile(lambda line: not re.search(_END, line), lines[start + 1 : end]))
        test = _id(*headings[start].groups())
        if test and not file_of(test).endswith(".py"):
            test = _file_in(body, test.rpartition("::")[2]) + test
        # Of several subtests, the first gives the kind. A module's failure has other names.
        if test and test not in seen:
            seen.add(test)
            yield NamedTest(test, start + 1, _raised(body) if "::" in test else None)


def _from_progress(lines: Sequence[str]) -> Iterator[NamedTest]:
    running = None
    for number, line in enumerate(lines, 1):
        # A test with a docstring has that on a second line, and the dots after it.
        has_dots = " ..." in line or any(" ..." in below for below in lines[number : number + 1])
        if has_dots and (named := _PROGRESS.match(line)):
            running = NamedTest(_id(*named.groups()), number)
        if running and (result := _RESULT.search(line)):
            if running.test and result[1] in ("FAIL", "ERROR", "unexpected success"):
                yield running
            running = None
        elif running and re.search(_END, line):
            running = None
    if running and running.test:
        yield running


def _from_statuses(lines: Sequence[str]) -> Iterator[NamedTest]:
    running = None  # a test with a subtest that failed or skipped has no line for its end
    for number, (line, is_own) in enumerate(zip(lines, of_absltest(lines), strict=True), 1):
        if is_own and (status := _STATUS.search(line)):
            entry = NamedTest(_in_class(status[2], without_parameters(status[3])), number)
            running = entry if status[1] == "RUN" else None
            if status[1] == "FAILED":
                yield entry
        elif running and _BANNER in line:
            yield running
            running = None
        elif running and re.search(_END, line):
            running = None
    if running:
        yield running


def _from_fatal_error(lines: Sequence[str]) -> list[NamedTest]:
    """Without -v, only the traceback says which test died."""
    if not any("unittest/main.py" in line for line in lines):
        return []
    deaths = (number for number, line in enumerate(lines) if "Fatal Python error: " in line)
    start = next(deaths, len(lines))
    frames = filter(None, map(_FRAME.search, lines[start:]))
    return [NamedTest(f"{frame[1]}::{frame[2]}", start + 1) for frame in frames][-1:]


def _id(name: str, place: str) -> str:
    """Empty for the set-up of a script, which no line names."""
    if place.startswith("unittest.loader."):
        return name.replace(".", "/") + ".py"
    if name in ("setUpModule", "tearDownModule"):
        return "" if place == "__main__" else place.replace(".", "/") + ".py"
    if name in ("setUpClass", "tearDownClass"):
        return _in_class(place)
    return _in_class(place.removesuffix(f".{name}"), without_parameters(name))


def _in_class(dotted: str, *method: str) -> str:
    *module, name = dotted.removeprefix("__main__.").split(".")
    file = ["/".join(module) + ".py"] if module else []
    return "::".join([*file, name, *method])


def _file_in(traceback: Sequence[str], name: str) -> str:
    """Where `__main__` is. If no frame shows it, the class is looked for in the checkout."""
    frames = filter(None, map(_FRAME.search, traceback))
    own = (file for file, function in (f.groups() for f in frames) if name.startswith(function))
    return next((f"{file}::" for file in own if is_test_file(file)), "")


def _raised(body: Sequence[str]) -> str | None:
    """The first line of the last traceback that is not indented below its title."""
    titles = [at for at, line in enumerate(body) if line.lstrip().startswith("Traceback (most")]
    if not titles:
        return None
    margin = body[titles[-1]].index("Traceback")
    below = (line[margin:] for line in body[titles[-1] + 1 :])
    return failure_kind(next((line for line in below if line[:1].strip()), ""))


def _last_parts(test: str) -> str:
    return test.rpartition(".py::")[2]
