"""Runs a test program as Python would, and records what unittest's result object is told.

    python recorder.py FILE [OPTION]...
    python recorder.py -m MODULE [OPTION]...

The program keeps its own main block, loader and runner. Only its suite is cut down to the tests
that are wanted. This runs under the point's Python, which may be 3.8, and imports nothing of ours.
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
WORKDIR = os.environ["BISECTOR_WORKDIR"]  # IDs are spelled from there, wherever the command goes
FILE = os.environ["BISECTOR_TEST_FILE"]
IS_SCRIPT = sys.argv[1:3] != ["-m", "unittest"]
RUN_SUITE = unittest.TestSuite.run
# Taken now, since tests replace `open` and the clock with mocks.
REPORT = os.open(PLAN["report"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
CLOCK, WRITE = time.monotonic, os.write
ASSERTING = "unittest/case.py", "absl/testing/absltest.py"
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
    """`test` may be a file or a class. A cause is an exception's info, or the reason for a skip."""
    row = {"event": event, "test": test, "time": CLOCK(), "kind": "", "text": str(cause or "")}
    if isinstance(cause, tuple):
        row.update(kind=cause[0].__name__, text=formatted(cause, test.partition("::")[0]))
    WRITE(REPORT, json.dumps(row).encode() + b"\n")


def formatted(error: Any, file: str) -> str:
    """From the test's own file on, without the frames of runners and of their assertions."""
    kind, value, start = error
    own = start
    while own and not own.tb_frame.f_code.co_filename.endswith(file):
        own = own.tb_next
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(own or start)]
    while len(files) > 1 and files[-1].endswith(ASSERTING):
        files.pop()
    return "".join(traceback.format_exception(kind, value, own or start, len(files)))


def module_file(name: str) -> str:
    """Also of a module or a package that could not be imported."""
    path = getattr(sys.modules.get(name), "__file__", None)
    stems = (os.path.join(folder, *name.split(".")) for folder in sys.path)
    found = (each for stem in stems for each in (stem + ".py", stem) if os.path.exists(each))
    return os.path.relpath(path or next(found, name), WORKDIR)


def id_of(test: Any) -> str:
    module = type(test).__module__
    if module == "unittest.loader":  # it stands in for a module that failed to import, or skipped
        name = test._testMethodName  # without its package, unless discovery found it
        return FILE if f"/{FILE}".endswith(f"/{name}.py") else module_file(name)
    file = module_file("__main__" if IS_SCRIPT else module)
    return f"{file}::{type(test).__name__}::{test._testMethodName}"


def cases(suite: Any) -> Iterator[Any]:
    for each in suite:
        yield from cases(each) if isinstance(each, unittest.BaseTestSuite) else [each]


def prune(suite: Any, kept: dict[int, str]) -> None:
    for each in suite:
        if isinstance(each, unittest.BaseTestSuite):
            prune(each, kept)
    suite._tests = [t for t in suite if id(t) in kept or isinstance(t, unittest.BaseTestSuite)]


def listen(result: Any, tests: list[Any], names: dict[int, str]) -> None:
    def meant(test: Any) -> list[str]:
        if id(test) in names:
            return [names[id(test)]]
        # A fixture is reported by itself, as "setUpClass (module.Class)", and not for its tests.
        owner = str(test).partition(" (")[2][:-1]
        return [names[id(each)] for each in tests if owner in owners(type(each))]

    def recording(event: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def told(test: Any, *details: Any, **options: Any) -> Any:
            cause, what, about = (details[-1] if details else None), event, test
            if event == "subtest":
                what = "fail" if cause else "subtest pass"
            elif id(test) not in names and str(test).startswith("tearDown"):
                what = f"teardown {event}"
            elif event == "skip" and isinstance(test, unittest.case._SubTest):  # type: ignore[attr-defined]
                what, about = "subtest skip", test.test_case
            for name in meant(about):
                record(what, name, cause)
            return method(test, *details, **options)

        return told

    for method, event in EVENTS.items():
        setattr(result, method, recording(event, getattr(result, method)))


def owners(kind: type) -> tuple[str, str]:
    return f"{kind.__module__}.{kind.__qualname__}", kind.__module__


def run_outermost_suite(suite: Any, result: Any, debug: bool = False) -> Any:
    unittest.TestSuite.run = RUN_SUITE  # type: ignore[method-assign]
    found = [(test, id_of(test)) for test in cases(suite)]
    if not WANTED:
        for _, name in found:
            record("listed", name)
    holders = {test[:at] for test in WANTED for at, sign in enumerate(test) if sign in "/:"}
    names = {id(test): name for test, name in found if name in WANTED or name in holders}
    prune(suite, names)
    listen(result, [test for test, _ in found if id(test) in names], names)
    result.failfast = result.buffer = False
    RUN_SUITE(suite, result, debug)
    record("done", "")
    return result


def main() -> None:
    unittest.TestSuite.run = run_outermost_suite  # type: ignore[method-assign, assignment]
    is_module = sys.argv[1] == "-m"
    sys.argv = sys.argv[2:] if is_module else sys.argv[1:]
    program, script = sys.argv[0], os.path.abspath(sys.argv[0])
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # not so under -I or -P
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program))
    if PLAN["imports_workdir"]:
        sys.path.insert(1, WORKDIR)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        if unittest.TestSuite.run is not RUN_SUITE:  # it did not get as far as its tests
            event = "skip" if isinstance(error, unittest.SkipTest) else "fail"
            record(event, FILE if is_module else os.path.relpath(script, WORKDIR), sys.exc_info())
            record("done", "")
        raise


if __name__ == "__main__":
    main()
