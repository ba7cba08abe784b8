"""Runs a test program as Python would, and records what unittest's result object is wrapper.

    python recorder.py FILE [OPTION]...
    python recorder.py -m MODULE [OPTION]...

The program keeps its own main block, loader and runner. The recorder only cuts its suite down to
the wanted tests, and appends one line of JSON to the report for each event.

This file runs under the point's Python, which may be 3.8, so it must not import from bisector.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import time
import traceback
import unittest
from collections.abc import Callable, Iterator
from typing import Any

PLAN = json.loads(os.environ["BISECTOR_PLAN"])
WANTED = set(PLAN["tests"])  # empty: list them all, and run none
WORKDIR = os.environ["BISECTOR_WORKDIR"]  # IDs are relative to this, even after a `cd`
FILE = os.environ["BISECTOR_TEST_FILE"]
IS_SCRIPT = sys.argv[1:3] != ["-m", "unittest"]
RUN_SUITE = unittest.TestSuite.run
# These are taken now, because tests may replace `open` and the clock with mocks.
REPORT = os.open(PLAN["report"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
CLOCK = time.monotonic
WRITE = os.write
ASSERTION_FILES = "unittest/case.py", "absl/testing/absltest.py"
# The event that is recorded for each method of unittest's result object.
EVENTS = {
    "startTest": "start",
    "stopTest": "stop",
    "addSuccess": "pass",
    "addError": "fail",
    "addFailure": "fail",
    "addSkip": "skip",
    "addSubTest": "subtest",
    "addExpectedFailure": "xfail",
    "addUnexpectedSuccess": "xpass",
}


def record(event: str, test: str, cause: Any = None) -> None:
    """Appends an event to the report.

    `test` may also be a file or a class. `cause` is an exception's info, or the reason for a skip.
    """
    row = {"event": event, "test": test, "time": CLOCK(), "kind": "", "text": str(cause or "")}
    if isinstance(cause, tuple):
        row.update(kind=cause[0].__name__, text=format_traceback(cause, test.partition("::")[0]))
    WRITE(REPORT, json.dumps(row).encode() + b"\n")


def format_traceback(error: Any, file: str) -> str:
    """Formats a traceback from the test's own file on, without the frames of assertion methods."""
    kind, value, start = error
    own = start
    while own and not own.tb_frame.f_code.co_filename.endswith(file):
        own = own.tb_next
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(own or start)]
    while len(files) > 1 and files[-1].endswith(ASSERTION_FILES):
        files.pop()
    return "".join(traceback.format_exception(kind, value, own or start, len(files)))


def module_file(name: str) -> str:
    """Returns the path of a module or package from WORKDIR, even if it could not be imported."""
    path = getattr(sys.modules.get(name), "__file__", None)
    stems = (os.path.join(folder, *name.split(".")) for folder in sys.path)
    found = (each for stem in stems for each in (stem + ".py", stem) if os.path.exists(each))
    return os.path.relpath(path or next(found, name), WORKDIR)


def id_of(test: Any) -> str:
    """Returns bisector's ID for a test case."""
    module = type(test).__module__
    # The loader makes a stand-in test for a module that failed to import or skipped itself.
    if module == "unittest.loader":
        name = test._testMethodName  # the module, with its package only if discovery found it
        return FILE if f"/{FILE}".endswith(f"/{name}.py") else module_file(name)
    file = module_file("__main__" if IS_SCRIPT else module)
    return f"{file}::{type(test).__name__}::{test._testMethodName}"


def cases(suite: Any) -> Iterator[Any]:
    """Yields the test cases of a suite and of all the suites inside it."""
    for each in suite:
        if isinstance(each, unittest.BaseTestSuite):
            yield from cases(each)
        else:
            yield each


def prune(suite: Any, kept: dict[int, str]) -> None:
    """Removes from a suite, at every depth, each test whose `id()` is not in `kept`."""
    for each in suite:
        if isinstance(each, unittest.BaseTestSuite):
            prune(each, kept)
    suite._tests = [t for t in suite if id(t) in kept or isinstance(t, unittest.BaseTestSuite)]


def record_results(result: Any, tests: list[Any], names: dict[int, str]) -> None:
    """Wraps the methods of unittest's result object so that each call is recorded.

    `names` maps the `id()` of each of the `tests` to its test ID.
    """

    def ids_for(test: Any) -> list[str]:
        if id(test) in names:
            return [names[id(test)]]
        # A fixture is reported as "setUpClass (module.Class)". It counts for each test of its
        # owner.
        owner = str(test).partition(" (")[2][:-1]
        return [names[id(each)] for each in tests if owner in fixture_owners(type(each))]

    def recording(event: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(test: Any, *details: Any, **options: Any) -> Any:
            cause = details[-1] if details else None
            recorded_event = event
            subject = test
            if event == "subtest":
                recorded_event = "fail" if cause else "subtest pass"
            elif id(test) not in names and str(test).startswith("tearDown"):
                recorded_event = f"teardown {event}"
            elif event == "skip" and isinstance(test, unittest.case._SubTest):  # type: ignore[attr-defined]
                recorded_event = "subtest skip"
                subject = test.test_case
            for name in ids_for(subject):
                record(recorded_event, name, cause)
            return method(test, *details, **options)

        return wrapper

    for method, event in EVENTS.items():
        setattr(result, method, recording(event, getattr(result, method)))


def fixture_owners(kind: type) -> tuple[str, str]:
    """Returns the names under which the fixtures of a test class and of its module are reported."""
    return f"{kind.__module__}.{kind.__qualname__}", kind.__module__


def run_outermost_suite(suite: Any, result: Any, debug: bool = False) -> Any:
    """Stands in for the first call of `TestSuite.run`, to run and record only the wanted tests."""
    unittest.TestSuite.run = RUN_SUITE  # type: ignore[method-assign]
    found = [(test, id_of(test)) for test in cases(suite)]
    if not WANTED:
        for _, name in found:
            record("listed", name)
    # The folders, files and classes of the wanted tests. They keep the stand-in for a module or
    # package that failed to import.
    containers = {test[:at] for test in WANTED for at, sign in enumerate(test) if sign in "/:"}
    names = {id(test): name for test, name in found if name in WANTED or name in containers}
    prune(suite, names)
    record_results(result, [test for test, _ in found if id(test) in names], names)
    result.failfast = result.buffer = False
    RUN_SUITE(suite, result, debug)
    record("done", "")
    return result


def main() -> None:
    unittest.TestSuite.run = run_outermost_suite  # type: ignore[method-assign, assignment]
    is_module = sys.argv[1] == "-m"
    sys.argv = sys.argv[2:] if is_module else sys.argv[1:]
    program, script = sys.argv[0], os.path.abspath(sys.argv[0])
    # Python put the recorder's folder first on the path. Put there what the program would get.
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # -I and -P do not add it
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program))
    if PLAN["imports_workdir"]:
        sys.path.insert(1, WORKDIR)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        if unittest.TestSuite.run is not RUN_SUITE:  # the program never reached its tests
            event = "skip" if isinstance(error, unittest.SkipTest) else "fail"
            record(event, FILE if is_module else os.path.relpath(script, WORKDIR), sys.exc_info())
            record("done", "")
        raise


if __name__ == "__main__":
    main()
