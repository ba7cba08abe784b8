"""Runs a unittest program under `recorder.py`, and reads the events that it records.

The events give the results, and also show which test is running.
"""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from bisector.model import EXIT_PREFIX, IMPORT_PREFIX, Observation, Outcome
from bisector.runners.base import FinishedListing, FinishedProcess, RunnerCall, Transcript, absent
from bisector.runners.python_ids import PythonRunner, failure_kind, file_of, without_parameters
from bisector.runners.reports import Case
from bisector.runners.unittest import logs
from bisector.runners.unittest.programs import Program, files_for

# The recorder's source travels in a variable, since a container has none of bisector's files.
_WRITE_RECORDER = """\
printf %s "$BISECTOR_RECORDER_TEXT" > "$BISECTOR_RECORDER"
BISECTOR_WORKDIR=$(pwd -P); export BISECTOR_WORKDIR
"""
# Lists the tests of several files. Each argument holds a file and the words that run it, quoted.
_LIST_SCRIPT = """\
tests() {{ export BISECTOR_TEST_FILE="$1"; shift
{script}
}}
for words; do (eval "tests $words") || true; done"""
# A test in any of the spellings that `as_node_id` takes, or a pattern:
#     tests/test_a.py KernelTest.test_scan
#     KernelTest.test_cast0 (width=16)
_LIST_ENTRY = re.compile(r"[\w./*?][\w./*?+@-]*((::|(?<=\.py) +(?=[A-Z_]))\w.*|(?<=\d) \(.*\))?")


class _Event(NamedTuple):
    """One line of the recorder's report."""

    event: str
    test: str
    time: float
    kind: str  # the type of the exception
    text: str  # the traceback, or the reason for a skip


class Unittest(PythonRunner):
    """Runs unittest tests, each file in its own process. An ID is path::Class::method."""

    default_command = "python3 -m unittest"
    markers = ('{"event": "st',)  # "start" and "stop"
    follows_report = True
    log_sign = logs.SIGN
    log_words = logs.WORDS
    report_sign = 'classname="__main__.'
    max_id_characters = 20_000  # the IDs are in one variable, and escapes can make them far longer
    read_log = staticmethod(logs.read_log)
    read_failures_without_ids = staticmethod(logs.failures_without_ids)

    @cached_property
    def _program(self) -> Program:
        return Program.of(self.script, is_default=not self.settings.run)

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        # One process runs one file, so any earlier tests from other files are left out.
        file = file_of(tests[-1])
        env = self._variables(tests, report) | {"BISECTOR_TEST_FILE": file}
        return RunnerCall(
            _WRITE_RECORDER + self._script_with_recorder(), self._program.words(file, workdir), env
        )

    def _script_with_recorder(self) -> str:
        return self._program.script('"$BISECTOR_RECORDER"', self._program.target, '"$@"')

    def _variables(self, tests: Sequence[str], report: str) -> dict[str, str]:
        """Returns the variables that carry the recorder and tell it what to do."""
        plan = {"tests": list(tests), "report": report, "imports_workdir": self._program.is_default}
        return {
            "BISECTOR_PLAN": json.dumps(plan),
            "BISECTOR_RECORDER": f"{report}.py",
            "BISECTOR_RECORDER_TEXT": _recorder_source(),
        }

    def manual_command(self, test: str, workdir: Path) -> str:
        return self._program.manual_command(test, workdir)

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        by_file: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            by_file[file_of(test)].append(test)
        return list(by_file.values())

    def unit(self, test: str) -> str:
        return "::".join(test.split("::")[:2])

    def follow(self, line: str, seen: Transcript) -> None:
        with suppress(ValueError):  # the line may be only half written
            event = _Event(**json.loads(line))
            if event.event == "start":
                seen.start(event.test)
            else:
                seen.end(event.test)

    def results(self, process: FinishedProcess) -> list[Observation]:
        by_test: dict[str, list[_Event]] = defaultdict(list)
        for event in _events(process.report):
            by_test[event.test].append(event)
        if not by_test.pop("", None):  # no "done" event, so the suite never finished
            return []
        observations: list[Observation] = []
        for name, events in by_test.items():
            # An event of a module or package applies to all the tests in it.
            tests = [name] if "::" in name else [t for t in process.tests if _contains(name, t)]
            for test in tests:
                observation = self._observed(test, events)
                observations.append(self._with_teardown(observation, events, process))
        done = {each.test for each in observations}
        return observations + absent(test for test in process.tests if test not in done)

    def _observed(self, test: str, events: Sequence[_Event]) -> Observation:
        """Combines the events of one test into an observation."""
        counts = Counter(event.event for event in events)
        # If the user named a test that is expected to fail, it counts as an ordinary test.
        is_named = bool(counts["xfail"] or counts["xpass"]) and self.is_named(test)
        failures = [e for e in events if e.event == "fail" or (e.event == "xfail" and is_named)]
        signature = ""
        if failures:
            outcome = Outcome.FAIL
            if "::" in failures[0].test:
                signature = failure_kind(failures[0].kind) or failures[0].kind
            else:
                signature = _import_signature(failures[0])
        elif counts["xpass"] and not is_named:
            outcome, signature = Outcome.FAIL, "unexpected success"
        elif counts["skip"] or counts["xfail"]:
            outcome = Outcome.SKIPPED
        elif counts["pass"] or counts["xpass"] or counts["subtest pass"]:
            outcome = Outcome.PASS
        else:
            outcome = Outcome.SKIPPED if counts["subtest skip"] else Outcome.NO_RESULT
        body = "\n".join(event.text for event in failures or events if event.text)
        case = Case("", test, outcome, body=body, seconds=events[-1].time - events[0].time)
        seen = case.observed(test, signature, self.settings.match)
        return replace(seen, cases=(counts["subtest pass"], counts["subtest skip"]))

    def _with_teardown(
        self, seen: Observation, events: Sequence[_Event], process: FinishedProcess
    ) -> Observation:
        """Turns a pass into a failure at exit if the teardown of its class or module failed.

        Any test in the process may have caused that. If there were several, the failure is marked
        `after_failure`, so that the test is run again alone.
        """
        error = next((event for event in events if event.event == "teardown fail"), None)
        if error is None or seen.outcome is not Outcome.PASS:
            return seen
        case = Case("", seen.test, Outcome.FAIL, body=error.text, seconds=seen.seconds)
        failure = case.observed(seen.test, EXIT_PREFIX + error.kind, self.settings.match)
        return replace(failure, after_failure=len(process.tests) > 1)

    def is_named(self, test: str) -> bool:
        # Compare in the form .Class.method, since selectors come in several spellings.
        dotted = "." + test.partition("::")[2].replace("::", ".")
        typed = (re.sub(r".*\.py(::| +)", "", s).replace("::", ".") for s in self.selectors)
        return any(f".{name}".endswith(dotted) or dotted.endswith(f".{name}") for name in typed)

    def excuses_exit(self, process: FinishedProcess) -> bool:
        """Whether a test passed unexpectedly, which makes unittest exit with a failure."""
        return any(event.event == "xpass" for event in _events(process.report))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        program = self._program
        files = [file_of(selectors[0])] if program.target else files_for(selectors, workdir)
        if not files:
            return None
        arguments = [shlex.join([file, *program.words(file, workdir)]) for file in files]
        script = _WRITE_RECORDER + _LIST_SCRIPT.format(script=self._script_with_recorder())
        return RunnerCall(script, arguments, self._variables((), report))

    def listed(self, listing: FinishedListing) -> list[str]:
        """Returns the recorded IDs. A file that cannot be imported stands in for its tests."""
        events = _events(listing.report)
        return [event.test for event in events if event.event in ("listed", "fail", "skip")]

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """Expands a bare class name, or a parameterized method whose cases absl has numbered."""
        path, _, name = selector.rpartition(".py::")
        cases = re.compile(rf".*::{re.escape(name)}(\d*|::.*)")
        tests = groups.get(f"{path}.py" if path else ".", ())
        return list(filter(cases.fullmatch, tests)) or None

    def as_node_id(self, selector: str, known: set[str]) -> str:
        """Converts one of unittest's own spellings to path::Class::method.

        These are `tests.test_a.Class.method`, `tests/test_a.py Class.method` and `Class.method`.
        """
        if in_file := re.fullmatch(r"(\S+\.py)(?:::| +)(\w+)(?:\.|::|$)(.*)", selector):
            return "::".join(filter(None, [in_file[1], in_file[2], without_parameters(in_file[3])]))
        if selector in known or not re.match(r"\w+(\.(?!py\b)|$)", selector):
            return selector
        parts = without_parameters(selector).removeprefix("__main__.").split(".")
        # The module is the longest start of the dotted name that is a file in the checkout.
        for length in range(len(parts), 0, -1):
            stem = "/".join(parts[:length])
            scopes = ".".join(parts[length:]).split(".", 1)
            if any(f"/{file}".endswith(f"/{stem}.py") for file in known):
                return "::".join(filter(None, [f"{stem}.py", *scopes]))
        package = "/".join(parts)
        return package if package in known else ".".join(parts).replace(".", "::", 1)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if _LIST_ENTRY.fullmatch(entry) else None


@cache
def _recorder_source() -> str:
    return Path(__file__).with_name("recorder.py").read_text()


def _events(report: Path) -> Iterator[_Event]:
    """Yields the events in a report, up to the half line that a killed process may leave."""
    with suppress(FileNotFoundError, ValueError), report.open() as lines:
        yield from (_Event(**json.loads(line)) for line in lines)


def _contains(path: str, test: str) -> bool:
    """Whether the test lies in this file or folder."""
    return f"{file_of(test)}/".startswith(f"{path}/")


def _import_signature(failure: _Event) -> str:
    """Returns the signature for a module that failed to import.

    Discovery wraps the module's exception in an ImportError, whose text quotes the original.
    """
    quoted = re.findall(r"(?m)^(?:\w+\.)*[A-Z]\w*(?=:|$)", failure.text)
    is_wrapped = "Failed to import test module" in failure.text
    kind = failure_kind(quoted[-1] if is_wrapped else failure.kind) or failure.kind
    return IMPORT_PREFIX + kind.removeprefix(IMPORT_PREFIX)
