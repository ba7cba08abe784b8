"""The runner for Catch2 2 and 3.

Results come from Catch2's own XML format rather than JUnit, because it is written while the tests
run and keeps each section inside its test case.
"""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    NamedTest,
    Runner,
    RunnerCall,
    Transcript,
    absent,
    could_be_a_name,
)
from bisector.runners.reports import MAX_REPORT_BYTES, Case

_START = re.compile(r'<TestCase name="([^"]*)"')
_RULE = "-" * 79
_ALL_SKIPPED = '<OverallResultsCases successes="0" failures="0"'
# A failed assertion in the console output:
#     tests.cpp:12: FAILED:
_FAILED = re.compile(r"\S(?::\d+|\(\d+\)): FAILED:")
# A selection by tags, such as [gpu]~[slow],[cpu].
_TAGS = re.compile(r"(~?\[[^]]+\],?)+")
# The XML elements that describe a failure, each with its signature. The most serious is first.
_CAUSES = {"FatalErrorCondition": "crash", "Exception": "exception", "Failure": "assertion"}
_REPORTERS = "automake|compact|console|json|junit|sonarqube|tap|teamcity|xml"
# The options that bisector sets. Catch2 refuses an option that is given twice, so these are removed
# from the user's command. For example, in:
#     ./tests -r junit -o out.xml --durations yes
_OUR_OPTIONS = re.compile(
    rf" +(?:(?:-r[ =]+(?i:{_REPORTERS})(?:::\S+)?|--reporter[ =]+[^\s;]+)(?: +-o +[^\s;]+)?"
    r"|(?:-d|--durations)[ =]+(?:yes|no)|--out[ =]+[^\s;]+)(?![^\s;])"
)
_ORDER = re.compile(r" +--order[ =]+\w+")
_TWO_REPORTERS = "cannot use default output for multiple reporters"
# Catch2 2 has another option for listing, and exits with the number of tests.
_LIST_SCRIPT = """\
tests() {{ {script}
}}
if tests --help | grep -q -e --list-test-names-only; then tests --list-test-names-only "$@" || true
else tests --list-tests --reporter xml "$@"; fi"""


class Catch2(Runner):
    """Runs Catch2 tests. An ID is a test case's name, and `[tag]` selects cases by their tag."""

    markers = ("<TestCase ", "</TestCase>")
    follows_report = True
    log_sign = r"-{79}$|(?:test cases|assertions): +\d+ \| |All tests passed \(\d+ assertion"
    log_words = _RULE, "FAIL", " passed", " failed"
    max_id_characters = 50_000  # the names are one argument, and escapes can double it

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = "--reporter", "xml", "--out", report, "--durations", "yes"
        order = ("--order", "decl") if self.in_order else ()
        return self._call(*self.selection(tests), *options, *order)

    def _call(self, *args: str) -> RunnerCall:
        """Returns a call with `args`, less the user's options that would clash with ours."""
        call = self.with_arguments(*args)
        # Earlier commands, such as `rm -r xml &&`, must keep their options.
        earlier = re.match(r"(?s).*(?:&&|;|(?<!\\)\n)(?=.*\$\{?@)", call.script)
        start = earlier.end() if earlier else 0
        command = _OUR_OPTIONS.sub("", call.script[start:])
        if self.in_order:
            command = _ORDER.sub("", command)
        return replace(call, script=call.script[:start] + command)

    def selection(self, tests: Sequence[str]) -> list[str]:
        # A backslash escapes each character that has a meaning in Catch2's test specs.
        return [",".join(re.sub(r'[][\\,"~:]|^-', r"\\\g<0>", test.strip()) for test in tests)]

    def follow(self, line: str, seen: Transcript) -> None:
        start = _START.search(line)
        name = _ids_by_reported_name(seen).get(html.unescape(start[1])) if start else None
        for test in [test for test in seen.running if test != name]:
            seen.end(test)
        if name and name not in seen.running:
            seen.start(name)

    def results(self, process: FinishedProcess) -> list[Observation]:
        try:
            if process.report.stat().st_size > MAX_REPORT_BYTES:
                return []
            root = ElementTree.parse(process.report)
        except (FileNotFoundError, ElementTree.ParseError):
            if _TWO_REPORTERS not in text.tail(process.log):
                return []
            why = "the test command chooses a reporter, and Catch2 aborts when we add ours"
            return [Observation(test, Outcome.NO_RESULT, detail=why) for test in process.tests]
        ids = _ids_by_reported_name(process.seen)
        cases, results = [], []
        for element in root.iter("TestCase"):
            if test := ids.get(element.get("name", "")):
                case = self._case(test, element)
                observation = case.observed(test, case.kind, self.settings.match)
                cases.append(case)
                results.append(replace(observation, cases=_count_sections(element)))
        # The XML reporter captured the tests' output. Copy it to the log, where metrics are read.
        with process.log.open("a") as log:
            log.writelines(f"{case.name}: {case.outcome}\n{case.body}\n" for case in cases)
        ran = {case.name for case in cases}
        return results + absent(test for test in process.tests if test not in ran)

    def _case(self, name: str, element: ElementTree.Element) -> Case:
        """Converts a <TestCase> element."""
        overall = element.find("OverallResult")
        attributes = overall.attrib if overall is not None else {}
        causes = [e for e in element.iter() if e.tag in _CAUSES or _is_failed_expression(e)]
        # Catch2 adjusts the result of a [!mayfail] or [!shouldfail] test. If the user named the
        # test, its assertions count instead, so that a fix can be found.
        may_fail = re.search(r"\[!(may|should)fail\]", element.get("tags", ""))
        if may_fail and name in self.selectors:
            failed = bool(causes)
        else:
            failed = attributes.get("success") != "true"
        passed, skipped = _count_sections(element)
        failed_as_expected = may_fail and causes
        was_skipped = (skipped and not passed) or element.find("Skip") is not None
        if failed:
            outcome = Outcome.FAIL
        elif failed_as_expected or was_skipped:
            outcome = Outcome.SKIPPED
        else:
            outcome = Outcome.PASS
        output = [element.findtext(f"OverallResult/{s}", "").strip() for s in ("StdOut", "StdErr")]
        messages = map(_describe, [*causes, *element.iter("Skip")])
        body = "\n".join(filter(None, [*output, *messages]))
        seconds = float(attributes.get("durationInSeconds", 0))
        return Case("", name, outcome, _signature(causes), body=body, seconds=seconds)

    def excuses_exit(self, process: FinishedProcess) -> bool:
        """Whether Catch2 exited with 4 only because it takes every case to be skipped.

        It calls a case skipped if one of its sections is, even if the others passed.
        """
        return process.exit.status == 4 and _ALL_SKIPPED in text.tail(process.report)

    def unit(self, test: str) -> str:
        return test

    def is_query(self, selector: str) -> bool:
        return bool(_TAGS.fullmatch(selector))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        query = selectors[:1] if self.is_query(selectors[0]) else ()
        return RunnerCall(_LIST_SCRIPT.format(script=self._call().script), query)

    def listed(self, listing: FinishedListing) -> list[str]:
        output = "".join(text.chunks(listing.log))
        with suppress(ValueError):
            xml = output[output.index("<MatchingTests") :]
            return [html.unescape(name) for name in re.findall(r"<Name>(.*)</Name>", xml)]
        # Catch2 2 prints one name a line, and quotes those that start with #. Its exit status says
        # nothing, so an error has to be recognised by its text.
        if re.search(r"^(sh|error): ", output, re.M | re.I):
            return []
        return [line.strip('"') if line[:2] == '"#' else line for line in output.splitlines()]

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """Finds the test case for a name that was copied from a report or a log.

        A JUnit report appends /section to the name. A log wraps long names, at a space or inside a
        word, so spaces are ignored.
        """
        names = {"".join(name.split()): name for name in groups}
        parts = "".join(selector.split()).split("/")
        spellings = ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))
        return next(([names[each]] for each in spellings if each in names), None)

    def symbol(self, test: str) -> str:
        return test.removeprefix("Scenario: ").partition(" - ")[0]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        """Yields the failed test cases in the console reporter's output.

        A heading between two rules names the case and its sections. Its failures follow below.
        """
        rules = [number for number, line in enumerate(lines) if line.endswith(_RULE)]
        for top, bottom, end in zip(rules, rules[1:], [*rules[2:], len(lines)], strict=False):
            margin = len(lines[top]) - len(_RULE)
            heading = [line[margin:] for line in lines[top + 1 : bottom]]
            if heading and any(map(_FAILED.search, lines[bottom:end])):
                yield NamedTest(_name_in_heading(heading), top + 2)

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        return NamedTest(case.name, 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if could_be_a_name(entry) else None


def _ids_by_reported_name(seen: Transcript) -> dict[str, str]:
    """Maps each test's name in the report to its ID. Only the report trims spaces off a name."""
    return {test.strip(): test for test in seen.tests}


def _count_sections(case: ElementTree.Element) -> tuple[int, int]:
    """Returns how many of a case's innermost sections passed, and how many skips it had."""
    innermost = [each for each in case.iter("Section") if each.find("Section") is None]
    passed = [
        each
        for each in innermost
        if each.find("Skip") is None and each.find("OverallResults[@failures='0']") is not None
    ]
    return len(passed), len(list(case.iter("Skip")))


def _is_failed_expression(element: ElementTree.Element) -> bool:
    return element.tag == "Expression" and element.get("success") == "false"


def _describe(cause: ElementTree.Element) -> str:
    """Returns the text for a failure or skip in the report, starting with its file and line."""
    place = f"{cause.get('filename')}:{cause.get('line')}: "
    if cause.tag != "Expression":
        return place + (cause.text or cause.tag).strip()
    original, expanded = (cause.findtext(tag, "").strip() for tag in ("Original", "Expanded"))
    return f"{place}{cause.get('type')}( {original} )\n  with expansion: {expanded}"


def _signature(causes: Sequence[ElementTree.Element]) -> str:
    """Returns the signature of the most serious cause. A crash is named by its signal."""
    for tag, kind in _CAUSES.items():
        if found := [cause for cause in causes if cause.tag == tag]:
            signal = re.search(r"SIG[A-Z]+", found[0].text or "") if kind == "crash" else None
            return signal[0] if signal else kind
    return "assertion"


def _name_in_heading(heading: Sequence[str]) -> str:
    """Returns the test case's name from a heading that also lists its sections.

    A long name wraps to the margin, or to just after its first colon. A line with any other indent
    is a section.
    """
    first, *rest = heading
    hanging_indent = first.find(": ") + 2 if ": " in first else 0

    def continues_name(line: str) -> bool:
        return len(line) - len(line.lstrip()) == hanging_indent

    return " ".join(line.strip() for line in (first, *takewhile(continues_name, rest)))


RUNNER = Catch2
