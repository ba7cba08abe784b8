"""The runner for Bazel.

Bazel's build events give the status of each attempt of each shard. What the tests printed is read
from Bazel's console output.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import ceil
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    NamedTest,
    Runner,
    RunnerCall,
    absent,
)
from bisector.runners.reports import Case, worst
from bisector.runners.summaries import with_case_counts
from bisector.storage import home

# A target's label, such as //kern:gemm_test or @repo//kern:gemm_test.
_LABEL = r"(?:@@?[\w.~+-]*)?//[\w./+-]*:[^\s:]+"
# A failed test in the closing summary. FAILED TO BUILD is not a test failure.
#     //kern:gemm_test      FAILED in 0.3s
_SUMMARY_LINE = re.compile(rf"\s*({_LABEL}) +(?:\(.*cached\) +)?(FAILED(?! TO)|FLAKY|TIMEOUT)")
# A failed attempt, as Bazel reports it while it runs:
#     FAIL: //kern:gemm_test (see /path/to/test.log)
_ATTEMPT_LINE = re.compile(rf"\s*(FAIL|TIMEOUT): ({_LABEL}) \(")
# A test's output, which ends at a rule of 80 equals signs and starts after this line:
#     ==================== Test output for //kern:gemm_test:
_TEST_OUTPUT = re.compile(rf"^={{20}} Test output for ({_LABEL}).*:\n((?s:.*?))^={{80}}$", re.M)
# Bazel's error for a label that does not exist:
#     ERROR: Skipping '//kern:gone': no such target '//kern:gone': target 'gone' not declared
_ABSENT_TARGET = re.compile(r"^ERROR: (?:Skipping '.*': )?no such target .*\n", re.M)
# A pattern for many targets, such as //kern/... or //kern:all.
_TARGET_PATTERN = re.compile(r"(.*/)?\.\.\.(:.+)?|.*:(all|all-targets|\*)")
_SIGNATURES = {"FAILED": "failed", "TIMEOUT": TIMEOUT}
_OUTCOMES = {"PASSED": Outcome.PASS, **dict.fromkeys(_SIGNATURES, Outcome.FAIL)}


class _Attempt(NamedTuple):
    """One execution of one shard of a test."""

    run: int  # more than 1 only with --runs_per_test
    shard: int
    status: str
    seconds: float


class Bazel(Runner):
    """Runs Bazel tests. An ID is a test's label; a pattern or a test_suite stands for its tests."""

    default_command = "bazel test"
    nesting_level = 2
    enforces_timeouts = True
    has_server = True
    log_sign = (
        rf"{_LABEL} +(?:\(.*cached\) +)?(?:PASSED|FAILED|FLAKY|TIMEOUT|NO STATUS|SKIPPED)"
        rf"|(?:FAIL|TIMEOUT): {_LABEL} \(|Executed \d+ out of \d+ tests?: "
    )
    log_words = "PASS", "FAIL", "FLAKY", "TIMEOUT", "NO STATUS", "SKIPPED", "Executed "

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = ["--nocache_test_results", "--test_keep_going", "--test_output=all"]
        options += (f"--test_env={name}" for name in self.forwarded_variables)
        # Unless the user has set a timeout, each target keeps its own.
        if "timeout" in self.settings.model_fields_set:
            options.append(f"--test_timeout={ceil(self.settings.timeout)}")
        return self._call(report, options, tests)

    def _call(self, report: str, options: Sequence[str], targets: Sequence[str]) -> RunnerCall:
        always = "--keep_going", "--color=no", "--curses=no", f"--build_event_json_file={report}"
        return self.with_arguments(*always, *options, "--", *targets)

    def results(self, process: FinishedProcess) -> list[Observation]:
        attempts, not_run = _read_attempts(process.report)
        log = text.tail(process.log, 1 << 24)
        outputs = {_without_main_repo(test): output for test, output in _TEST_OUTPUT.findall(log)}
        why_unbuilt = cache(partial(_why_unbuilt, log))
        observations = []
        for test in process.tests:
            if seen := list(self._observed(test, attempts[test], outputs.get(test, ""))):
                observations += seen
            elif test in not_run:
                why = not_run[test].detail or why_unbuilt()
                observations.append(replace(not_run[test], detail=why))
        return observations

    def _observed(
        self, test: str, attempts: Sequence[_Attempt], output: str
    ) -> Iterator[Observation]:
        """Yields the observations of one target, or none if an attempt has no clear outcome.

        The last attempts of a run's shards together make one observation. Each earlier attempt
        of a shard makes another.
        """
        if any(attempt.status not in _OUTCOMES for attempt in attempts):
            return
        runs: dict[int, dict[int, list[Case]]] = defaultdict(lambda: defaultdict(list))
        for run, shard, status, seconds in attempts:
            kind = _SIGNATURES.get(status, "")
            case = Case("", test, _OUTCOMES[status], kind, body=output, seconds=seconds)
            runs[run][shard].append(case)
        for shards in runs.values():
            earlier = [case for cases in shards.values() for case in cases[:-1]]
            last = [cases[-1] for cases in shards.values()]
            combined = replace(worst(last), seconds=sum(case.seconds for case in last))
            for case in (*earlier, combined):
                yield with_case_counts(case.observed(test, case.kind, self.settings.match), output)

    def excuses_exit(self, process: FinishedProcess) -> bool:
        return process.exit.status in (1, 3)  # another target did not build, or did not pass

    def clean_up(self, checkout: Path) -> None:
        """Removes the checkout's output base, which often takes many gigabytes."""
        for link in (checkout / "bazel-out", checkout / self.settings.workdir / "bazel-out"):
            with suppress(OSError, IndexError):
                base = link.readlink().parents[2]
                # Bazel records in this file which workspace the output base belongs to.
                if Path((base / "DO_NOT_BUILD_HERE").read_text()) == link.parent.resolve():
                    home.remove_tree(base)

    def is_query(self, selector: str) -> bool:
        return bool(_TARGET_PATTERN.fullmatch(selector))

    def may_be_query(self, selector: str) -> bool:
        return bool(re.fullmatch(_LABEL, selector))  # a test_suite

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        """Lists tests by analysing them, since `bazel query` would refuse the user's options."""
        labels = [s for s in selectors if self.is_query(s) or re.fullmatch(_LABEL, s)]
        targets = labels if len(labels) == len(selectors) else ["//...", *labels]
        return self._call(report, ["--nobuild", "--build_tests_only"], targets)

    def listed(self, listing: FinishedListing) -> list[str]:
        """Returns the labels of the test targets, which are those that have a `testSize`.

        A test that cannot be analysed has an event with no size, and is listed too.
        """
        return sorted(
            _without_main_repo(about["label"])
            for kind, about, event in _events(listing.report)
            if kind == "targetConfigured"
            and "aspect" not in about
            and ("configured" not in event or "testSize" in event["configured"])
        )

    def short_names(self, test: str) -> Mapping[str, str]:
        """Returns the target's bare name, and its name in the test.xml that Bazel writes."""
        package, _, name = test.removeprefix("//").partition(":")
        return dict.fromkeys((name, f"{package}/{name}".lstrip("/")), test)

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        return {
            selector: _absolute(_without_main_repo(selector), self.settings.workdir)
            for selector in selectors
        }

    def symbol(self, test: str) -> str:
        return test.rpartition(":")[2]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        for number, line in enumerate(lines, 1):
            if summary := _SUMMARY_LINE.match(line):
                yield NamedTest(_without_main_repo(summary[1]), number)
            elif attempt := _ATTEMPT_LINE.match(line):
                yield NamedTest(_without_main_repo(attempt[2]), number)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if re.fullmatch(r"[\w@/:.*?][\w@/:.*?~+=-]*", entry) else None


def _read_attempts(report: Path) -> tuple[dict[str, list[_Attempt]], dict[str, Observation]]:
    """Returns each target's attempts, and the observation to use for a target that never ran."""
    attempts: dict[str, list[_Attempt]] = defaultdict(list)
    not_run: dict[str, Observation] = {}
    for kind, about, event in _events(report):
        test = _without_main_repo(about.get("label") or about.get("pattern", [""])[0])
        aborted = event.get("aborted", {})
        if kind == "testResult" and (result := event.get(kind)):
            seconds = int(result.get("testAttemptDurationMillis", 0)) / 1000
            attempts[test].append(_Attempt(about["run"], about["shard"], result["status"], seconds))
        elif kind == "pattern" and "no such " in aborted.get("description", ""):
            (not_run[test],) = absent([test], aborted["description"])
        elif aborted.get("reason") == "SKIPPED":
            why = aborted.get("description", "")
            not_run[test] = Observation(test, Outcome.SKIPPED, detail=why)
        elif kind in ("pattern", "targetConfigured") and "expanded" not in event:
            not_run.setdefault(test, Observation(test, Outcome.NO_RESULT))
    return attempts, not_run


def _why_unbuilt(log: str) -> str:
    """Returns the part of Bazel's log that explains why a target did not run.

    Errors about other targets that do not exist are dropped: they come first, and would hide the
    cause.
    """
    about_builds = _ABSENT_TARGET.sub("", _TEST_OUTPUT.sub("", log))
    return f"Bazel could not build or run it:\n{text.excerpt(about_builds)}"


def _events(report: Path) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yields the kind, the subject and the whole of each build event.

    Reading stops at a line that is not JSON, since a killed Bazel leaves half a line.
    """
    with suppress(FileNotFoundError, json.JSONDecodeError), report.open("rb") as lines:
        for event in map(json.loads, lines):
            yield from ((kind, about, event) for kind, about in event["id"].items())


def _without_main_repo(label: str) -> str:
    """Turns `@//kern:x` and `@@//kern:x` into `//kern:x`."""
    return re.sub(r"^@@?//", "//", label)


def _absolute(selector: str, workdir: str) -> str:
    """Spells a label in full: `//kern` is `//kern:kern`, and `:name` lies in `workdir`."""
    if re.fullmatch(r"//[\w./+-]*\w", selector):
        return f"{selector}:{selector.rpartition('/')[2]}"
    if relative := re.fullmatch(r"(\w[\w./+-]*)?:([^\s:]+)", selector):
        return f"//{'/'.join(PurePosixPath(workdir, relative[1] or '').parts)}:{relative[2]}"
    return selector


RUNNER = Bazel
