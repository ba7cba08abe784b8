"""Bazel. Its build events give each try of each shard; its output gives what they printed."""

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
from bisector.runners.base import Finished, ListingCall, NamedTest, Runner, RunnerCall, absent
from bisector.runners.reports import Case, worst
from bisector.runners.summaries import with_its_cases
from bisector.storage import home

_LABEL = r"(?:@@?[\w.~+-]*)?//[\w./+-]*:[^\s:]+"
_SUMMARY_LINE = re.compile(rf"\s*({_LABEL}) +(?:\(.*cached\) +)?(FAILED(?! TO)|FLAKY|TIMEOUT)")
_TRY_LINE = re.compile(rf"\s*(FAIL|TIMEOUT): ({_LABEL}) \(")
_OUTPUT = re.compile(rf"^={{20}} Test output for ({_LABEL}).*:\n((?s:.*?))^={{80}}$", re.M)
_ABSENT_TARGET = re.compile(r"^ERROR: (?:Skipping '.*': )?no such target .*\n", re.M)
_PATTERN = re.compile(r"(.*/)?\.\.\.(:.+)?|.*:(all|all-targets|\*)")
_SIGNATURES = {"FAILED": "failed", "TIMEOUT": TIMEOUT}
_OUTCOMES = {"PASSED": Outcome.PASS, **dict.fromkeys(_SIGNATURES, Outcome.FAIL)}


class _Try(NamedTuple):
    run: int
    shard: int
    status: str
    seconds: float


class Bazel(Runner):
    """An ID is a test's label. A pattern or a test_suite stands for its tests."""

    default_command = "bazel test"
    level = 2
    keeps_time = True
    has_server = True
    log_sign = (
        rf"{_LABEL} +(?:\(.*cached\) +)?(?:PASSED|FAILED|FLAKY|TIMEOUT|NO STATUS|SKIPPED)"
        rf"|(?:FAIL|TIMEOUT): {_LABEL} \(|Executed \d+ out of \d+ tests?: "
    )
    log_words = "PASS", "FAIL", "FLAKY", "TIMEOUT", "NO STATUS", "SKIPPED", "Executed "

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = ["--nocache_test_results", "--test_keep_going", "--test_output=all"]
        options += (f"--test_env={name}" for name in self.passed_on)
        if "timeout" in self.settings.model_fields_set:  # or else each target's own
            options.append(f"--test_timeout={ceil(self.settings.timeout)}")
        return self._call(report, options, tests)

    def _call(self, report: str, options: Sequence[str], targets: Sequence[str]) -> RunnerCall:
        always = "--keep_going", "--color=no", "--curses=no", f"--build_event_json_file={report}"
        return self.with_arguments(*always, *options, "--", *targets)

    def results(self, process: Finished) -> list[Observation]:
        tries: dict[str, list[_Try]] = defaultdict(list)
        untried: dict[str, Observation] = {}
        for kind, about, event in _events(process.report):
            test = _plain(about.get("label") or about.get("pattern", [""])[0])
            aborted = event.get("aborted", {})
            if kind == "testResult" and (result := event.get(kind)):
                seconds = int(result.get("testAttemptDurationMillis", 0)) / 1000
                tries[test].append(_Try(about["run"], about["shard"], result["status"], seconds))
            elif kind == "pattern" and "no such " in aborted.get("description", ""):
                (untried[test],) = absent([test], aborted["description"])
            elif aborted.get("reason") == "SKIPPED":
                why = aborted.get("description", "")
                untried[test] = Observation(test, Outcome.SKIPPED, detail=why)
            elif kind in ("pattern", "targetConfigured") and "expanded" not in event:
                untried.setdefault(test, Observation(test, Outcome.NO_RESULT))

        log = text.tail(process.log, 1 << 24)
        outputs = {_plain(test): output for test, output in _OUTPUT.findall(log)}
        unbuilt = cache(partial(_why_unbuilt, log))
        observations = []
        for test in process.tests:
            if seen := list(self._observed(test, tries[test], outputs.get(test, ""))):
                observations += seen
            elif test in untried:
                why = untried[test].detail or unbuilt()
                observations.append(replace(untried[test], detail=why))
        return observations

    def _observed(self, test: str, tries: Sequence[_Try], output: str) -> Iterator[Observation]:
        """A run's shards are one observation, and each try before a shard's last is another."""
        if any(each.status not in _OUTCOMES for each in tries):
            return
        shards: dict[int, dict[int, list[Case]]] = defaultdict(lambda: defaultdict(list))
        for run, shard, status, seconds in tries:
            kind = _SIGNATURES.get(status, "")
            case = Case("", test, _OUTCOMES[status], kind, body=output, seconds=seconds)
            shards[run][shard].append(case)
        for cases in (by_shard.values() for by_shard in shards.values()):
            whole = worst(each[-1] for each in cases)
            whole = replace(whole, seconds=sum(each[-1].seconds for each in cases))
            for case in (*(case for each in cases for case in each[:-1]), whole):
                yield with_its_cases(case.observed(test, case.kind, self.settings.match), output)

    def excuses_exit(self, process: Finished) -> bool:
        return process.exit.status in (1, 3)  # another target did not build, or did not pass

    def clean_up(self, checkout: Path) -> None:
        """Each checkout gets an output base of its own, often of many gigabytes."""
        for link in (checkout / "bazel-out", checkout / self.settings.workdir / "bazel-out"):
            with suppress(OSError, IndexError):
                base = link.readlink().parents[2]
                if Path((base / "DO_NOT_BUILD_HERE").read_text()) == link.parent.resolve():
                    home.remove_tree(base)

    def is_query(self, selector: str) -> bool:
        return bool(_PATTERN.fullmatch(selector))

    def may_be_query(self, selector: str) -> bool:
        return bool(re.fullmatch(_LABEL, selector))  # a test_suite

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        """Unlike `bazel query`, this takes the options in the user's command."""
        labels = [s for s in selectors if self.is_query(s) or re.fullmatch(_LABEL, s)]
        targets = labels if len(labels) == len(selectors) else ["//...", *labels]
        return self._call(report, ["--nobuild", "--build_tests_only"], targets)

    def listed(self, listing: ListingCall) -> list[str]:
        """A test that cannot be analysed has an event with no size."""
        return sorted(
            _plain(about["label"])
            for kind, about, event in _events(listing.report)
            if kind == "targetConfigured"
            and "aspect" not in about
            and "testSize" in event.get("configured", {"testSize": None})
        )

    def short_names(self, test: str) -> Mapping[str, str]:
        """Its name, and what the test.xml that Bazel writes calls it."""
        package, _, name = test.removeprefix("//").partition(":")
        return dict.fromkeys((name, f"{package}/{name}".lstrip("/")), test)

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        return {
            selector: _absolute(_plain(selector), self.settings.workdir) for selector in selectors
        }

    def symbol(self, test: str) -> str:
        return test.rpartition(":")[2]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        for number, line in enumerate(lines, 1):
            if summary := _SUMMARY_LINE.match(line):
                yield NamedTest(_plain(summary[1]), number)
            elif attempt := _TRY_LINE.match(line):
                yield NamedTest(_plain(attempt[2]), number)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if re.fullmatch(r"[\w@/:.*?][\w@/:.*?~+=-]*", entry) else None


def _why_unbuilt(log: str) -> str:
    """Bazel's errors about other targets that do not exist come first, and would hide the cause."""
    about_builds = _ABSENT_TARGET.sub("", _OUTPUT.sub("", log))
    return f"Bazel could not build or run it:\n{text.excerpt(about_builds)}"


def _events(report: Path) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each one's kind, what it is about, and the event. A killed Bazel leaves half a line."""
    with suppress(FileNotFoundError, json.JSONDecodeError), report.open("rb") as lines:
        for event in map(json.loads, lines):
            yield from ((kind, about, event) for kind, about in event["id"].items())


def _plain(label: str) -> str:
    return re.sub(r"^@@?//", "//", label)


def _absolute(selector: str, workdir: str) -> str:
    """//kern is short for //kern:kern, and :name is in the current folder."""
    if re.fullmatch(r"//[\w./+-]*\w", selector):
        return f"{selector}:{selector.rpartition('/')[2]}"
    if relative := re.fullmatch(r"(\w[\w./+-]*)?:([^\s:]+)", selector):
        return f"//{'/'.join(PurePosixPath(workdir, relative[1] or '').parts)}:{relative[2]}"
    return selector


RUNNER = Bazel
