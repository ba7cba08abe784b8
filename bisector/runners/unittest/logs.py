"""Reads the logs of unittest and absltest.

Each failure has a heading in one of these forms, to which a subtest adds its parameters:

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

# The start of a heading, such as "FAIL: " or "ERROR [0.012s]: ".
_FAILED = r"(?:FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: "
# Where a test is defined, such as "(tests.test_a.KernelTest)".
_DOTTED_NAME = r"\(([^\W\d]\w*(?:\.[^\W\d]\w*)*)\)"
# A test, a fixture or a module that failed to load, with its dotted name:
#     test_scan (tests.test_a.KernelTest)
#     tests.test_a (unittest.loader._FailedTest)
_TEST = rf"((?:test|runTest|setUp|tearDown).*|[\w.]+(?= \(unittest\.loader)) {_DOTTED_NAME}"
_BANNER = "Running tests under Python "  # absltest's first line
_END = r"Ran \d+ tests? in [\d.]+s"

# SIGN and WORDS are the runner's `log_sign` and `log_words`.
SIGN = rf"{_FAILED}\w.* \(\w+(?:\.\w+)+\)|test\w* \(\w+(?:\.\w+)+\) \.\.\.|{_BANNER}|{_END}"
WORDS = "FAIL", "ERROR", "UNEXPECTED", " ... ", _BANNER, "Ran ", 'File "', "[ RUN", " OK ]"

_HEADING = re.compile(rf"\s*{_FAILED}{_TEST}(?: [\[(].*)?$")
# The line that -v prints as a test starts:
#     test_scan (tests.test_a.KernelTest) ... ok
_PROGRESS = re.compile(rf"\s*{_TEST}(?: [\[(].*?)?(?: \.\.\.(?: .*)?)?$")
# A result, after the dots or on a line of its own:
#     test_scan (tests.test_a.KernelTest) ... skipped 'no GPU'
_RESULT = re.compile(
    r"(?:^\s*|\.\.\. )(ok|FAIL|ERROR|skip|expected failure|unexpected success)"
    r"(?:ped ['\"].*| \([\d.]+s\))?$"
)
# The start or end of a test, as absltest prints it:
#     [  FAILED  ] KernelTest.test_scan
_ABSL_STATUS = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ((?:\w+\.)*?_*[A-Z]\w*)\.(test.*)")
# A line that GoogleTest prints and absltest does not:
#     [       OK ] Conv.Matches (12 ms)
_GOOGLETEST = re.compile(r"\[={10}\] |\[ +(OK|FAILED) +\] .* \(\d+ ms\)")
# A test method's frame in a traceback:
#     File "tests/test_a.py", line 7, in test_scan
_FRAME = re.compile(r'File "(.+\.py)", line \d+,? in (test\w*)')


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the tests that failed or never ended.

    Headings say the most, but a run that dies or is cut off has only its progress lines.
    """
    from_headings = list(_from_headings(lines))
    known = {_without_file(entry.test) for entry in from_headings}
    progress = [*_from_progress(lines), *_from_absl_statuses(lines)]
    entries = from_headings + [
        entry for entry in progress if _without_file(entry.test) not in known
    ]
    if entries:
        yield from sorted(entries, key=lambda entry: entry.line)
    else:
        yield from _from_fatal_error(lines)


def failures_without_ids(lines: Sequence[str]) -> Iterator[str]:
    """Yields the failures that cannot be given an ID.

    An example is a doctest, whose heading does not say which file loads it.
    """
    for line in lines:
        heading = re.match(rf"\s*{_FAILED}(\w+ {_DOTTED_NAME}|\S+\.(?:txt|rst|md)$)", line)
        if heading and not _HEADING.match(line):
            yield heading[1]


def unittest_line_flags(lines: Sequence[str]) -> list[bool]:
    """Returns, for each line, whether it belongs to a run of unittest or absltest.

    absltest's status lines look like GoogleTest's, so only their context tells them apart.
    """
    flags: list[bool] = []

    def flag_up_to(number: int, is_unittest: bool) -> None:
        flags.extend([is_unittest] * (number - len(flags)))

    in_absltest = False
    for number, line in enumerate(lines, 1):
        if _BANNER in line or _GOOGLETEST.search(line):
            flag_up_to(number - 1, in_absltest)
            in_absltest = _BANNER in line
            flags.append(in_absltest)
        elif re.search(_END, line) or _HEADING.match(line):
            # Even if the run's start is not in the log, its end shows whose the lines above are.
            flag_up_to(number, True)
            in_absltest = False
    flag_up_to(len(lines), in_absltest)
    return flags


def _from_headings(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the test of each FAIL or ERROR heading, with a signature from the traceback below."""
    headings = {n: found for n, line in enumerate(lines) if (found := _HEADING.match(line))}
    seen = set()
    for start, end in zip(headings, [*list(headings)[1:], len(lines)], strict=False):
        body = list(takewhile(lambda line: not re.search(_END, line), lines[start + 1 : end]))
        test = _test_id(*headings[start].groups())
        if test and not file_of(test).endswith(".py"):
            test = _file_prefix(body, test.rpartition("::")[2]) + test
        # Of several subtests, the first gives the signature. A module gets none, because the runner
        # spells the signature of a module's failure differently.
        if test and test not in seen:
            seen.add(test)
            yield NamedTest(test, start + 1, _signature(body) if "::" in test else None)


def _from_progress(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the tests that failed or never ended, going by unittest's verbose progress lines."""
    running = None
    for number, line in enumerate(lines, 1):
        # If a test has a docstring, that is printed on a second line, and the dots follow it.
        has_dots = " ..." in line or any(" ..." in below for below in lines[number : number + 1])
        if has_dots and (named := _PROGRESS.match(line)):
            running = NamedTest(_test_id(*named.groups()), number)
        if running and (result := _RESULT.search(line)):
            if running.test and result[1] in ("FAIL", "ERROR", "unexpected success"):
                yield running
            running = None
        elif running and re.search(_END, line):
            running = None
    if running and running.test:
        yield running


def _from_absl_statuses(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the tests that failed or never ended, going by absltest's status lines."""
    # A test gets no closing line if one of its subtests failed or skipped. So a test counts as
    # unended only if it is the last of a run that never reached its summary.
    running = None
    flagged = zip(lines, unittest_line_flags(lines), strict=True)
    for number, (line, is_unittest) in enumerate(flagged, 1):
        if is_unittest and (status := _ABSL_STATUS.search(line)):
            entry = NamedTest(_class_id(status[2], without_parameters(status[3])), number)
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
    """Returns the test in a crash's stack dump. Without -v, nothing else says which test died."""
    if not any("unittest/main.py" in line for line in lines):
        return []
    deaths = (number for number, line in enumerate(lines) if "Fatal Python error: " in line)
    start = next(deaths, len(lines))
    frames = filter(None, map(_FRAME.search, lines[start:]))
    return [NamedTest(f"{frame[1]}::{frame[2]}", start + 1) for frame in frames][-1:]


def _test_id(name: str, place: str) -> str:
    """Returns the ID for what unittest prints as "name (place)".

    A fixture gets the ID of its class or module. The ID is empty for the module fixtures of a
    script, since no line names that file.
    """
    if place.startswith("unittest.loader."):
        return name.replace(".", "/") + ".py"
    if name in ("setUpModule", "tearDownModule"):
        return "" if place == "__main__" else place.replace(".", "/") + ".py"
    if name in ("setUpClass", "tearDownClass"):
        return _class_id(place)
    return _class_id(place.removesuffix(f".{name}"), without_parameters(name))


def _class_id(dotted: str, *method: str) -> str:
    """Turns `tests.test_a.KernelTest`, and any method, into an ID. `__main__` gives no file."""
    *module, name = dotted.removeprefix("__main__.").split(".")
    file = ["/".join(module) + ".py"] if module else []
    return "::".join([*file, name, *method])


def _file_prefix(traceback: Sequence[str], name: str) -> str:
    """Returns "FILE::" for a test of `__main__`, from the test's own frame in a traceback.

    Returns "" if no frame shows the file. The class is then looked for in the checkout.
    """
    for frame in filter(None, map(_FRAME.search, traceback)):
        file, function = frame.groups()
        if name.startswith(function) and is_test_file(file):
            return f"{file}::"
    return ""


def _signature(body: Sequence[str]) -> str | None:
    """Returns the signature for the last traceback in a failure's text.

    The exception is on the first line that is indented no further than "Traceback".
    """
    titles = [at for at, line in enumerate(body) if line.lstrip().startswith("Traceback (most")]
    if not titles:
        return None
    margin = body[titles[-1]].index("Traceback")
    below = (line[margin:] for line in body[titles[-1] + 1 :])
    return failure_kind(next((line for line in below if line[:1].strip()), ""))


def _without_file(test: str) -> str:
    return test.rpartition(".py::")[2]
