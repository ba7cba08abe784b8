"""Catch2 2 and 3. Its own XML is written as the tests run, and keeps sections inside their case."""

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
    Finished,
    ListingCall,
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
_FAILED = re.compile(r"\S(?::\d+|\(\d+\)): FAILED:")
_TAGS = re.compile(r"(~?\[[^]]+\],?)+")
_CAUSES = {"FatalErrorCondition": "crash", "Exception": "exception", "Failure": "assertion"}
# Catch2 refuses an option that is given twice, so ours take the place of the command's own.
_REPORTERS = "automake|compact|console|json|junit|sonarqube|tap|teamcity|xml"
_OUR_OPTIONS = re.compile(
    rf" +(?:(?:-r[ =]+(?i:{_REPORTERS})(?:::\S+)?|--reporter[ =]+[^\s;]+)(?: +-o +[^\s;]+)?"
    r"|(?:-d|--durations)[ =]+(?:yes|no)|--out[ =]+[^\s;]+)(?![^\s;])"
)
_ORDER = re.compile(r" +--order[ =]+\w+")
_TWO_REPORTERS = "cannot use default output for multiple reporters"
# Version 2 lists by another option, and the count of tests is its exit status.
_LIST = """\
tests() {{ {script}
}}
if tests --help | grep -q -e --list-test-names-only; then tests --list-test-names-only "$@" || true
else tests --list-tests --reporter xml "$@"; fi"""


class Catch2(Runner):
    """An ID is the name of a test case. `[tag]` stands for those that have it."""

    markers = ("<TestCase ", "</TestCase>")
    follows_report = True
    log_sign = r"-{79}$|(?:test cases|assertions): +\d+ \| |All tests passed \(\d+ assertion"
    log_words = _RULE, "FAIL", " passed", " failed"
    argument_room = 50_000  # the names are one argument, and escapes can double it

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = "--reporter", "xml", "--out", report, "--durations", "yes"
        order = ("--order", "decl") if self.in_order else ()
        return self._call(*self.selection(tests), *options, *order)

    def _call(self, *args: str) -> RunnerCall:
        call = self.with_arguments(*args)
        # What comes before the program, such as `rm -r xml &&`, has options of its own.
        before = re.match(r"(?s).*(?:&&|;|(?<!\\)\n)(?=.*\$\{?@)", call.script)
        start = before.end() if before else 0
        own = _OUR_OPTIONS.sub("", call.script[start:])
        own = _ORDER.sub("", own) if self.in_order else own
        return replace(call, script=call.script[:start] + own)

    def selection(self, tests: Sequence[str]) -> list[str]:
        return [",".join(re.sub(r'[][\\,"~:]|^-', r"\\\g<0>", test.strip()) for test in tests)]

    def follow(self, line: str, seen: Transcript) -> None:
        start = _START.search(line)
        name = _as_given(seen).get(html.unescape(start[1])) if start else None
        for test in [test for test in seen.running if test != name]:
            seen.end(test)
        if name and name not in seen.running:
            seen.start(name)

    def results(self, process: Finished) -> list[Observation]:
        try:
            if process.report.stat().st_size > MAX_REPORT_BYTES:
                return []
            root = ElementTree.parse(process.report)
        except (FileNotFoundError, ElementTree.ParseError):
            if _TWO_REPORTERS not in text.tail(process.log):
                return []
            why = "the test command chooses a reporter, and Catch2 aborts when we add ours"
            return [Observation(test, Outcome.NO_RESULT, detail=why) for test in process.tests]
        given = _as_given(process.seen)
        named = ((given.get(each.get("name", "")), each) for each in root.iter("TestCase"))
        elements = [(test, element) for test, element in named if test]
        cases = [self._case(test, element) for test, element in elements]
        with process.log.open("a") as log:  # the reporter took their output, where a metric may be
            log.writelines(f"{case.name}: {case.outcome}\n{case.body}\n" for case in cases)
        results = [
            replace(case.observed(test, case.kind, self.settings.match), cases=_sections(element))
            for case, (test, element) in zip(cases, elements, strict=True)
        ]
        ran = {case.name for case in cases}
        return results + absent(test for test in process.tests if test not in ran)

    def _case(self, name: str, element: ElementTree.Element) -> Case:
        overall = element.find("OverallResult")
        facts = overall.attrib if overall is not None else {}
        causes = [e for e in element.iter() if e.tag in _CAUSES or _is_false(e)]
        # [!mayfail] and [!shouldfail] turn the result round, unless the user asks for this test.
        expected = re.search(r"\[!(may|should)fail\]", element.get("tags", ""))
        named = expected and name in self.selectors
        failed = bool(causes) if named else facts.get("success") != "true"
        passed, skipped = _sections(element)
        if failed:
            outcome = Outcome.FAIL
        elif (expected and causes) or (skipped and not passed) or element.find("Skip") is not None:
            outcome = Outcome.SKIPPED
        else:
            outcome = Outcome.PASS
        output = [element.findtext(f"OverallResult/{s}", "").strip() for s in ("StdOut", "StdErr")]
        said = map(_worded, [*causes, *element.iter("Skip")])
        body = "\n".join(filter(None, [*output, *said]))
        seconds = float(facts.get("durationInSeconds", 0))
        return Case("", name, outcome, _signature(causes), body=body, seconds=seconds)

    def excuses_exit(self, process: Finished) -> bool:
        """Catch2 calls a case skipped if one of its sections is, though the others have passed."""
        return process.exit.status == 4 and _ALL_SKIPPED in text.tail(process.report)

    def unit(self, test: str) -> str:
        return test

    def is_query(self, selector: str) -> bool:
        return bool(_TAGS.fullmatch(selector))

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        query = selectors[:1] if self.is_query(selectors[0]) else ()
        return RunnerCall(_LIST.format(script=self._call().script), query)

    def listed(self, listing: ListingCall) -> list[str]:
        output = "".join(text.chunks(listing.log))
        with suppress(ValueError):
            xml = output[output.index("<MatchingTests") :]
            return [html.unescape(name) for name in re.findall(r"<Name>(.*)</Name>", xml)]
        if re.search(r"^(sh|error): ", output, re.M | re.I):
            return []
        return [line.strip('"') if line[:2] == '"#' else line for line in output.splitlines()]

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """A JUnit report adds /section to a name. A log wraps a name, with or without a space."""
        names = {"".join(name.split()): name for name in groups}
        parts = "".join(selector.split()).split("/")
        spellings = ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))
        return next(([names[each]] for each in spellings if each in names), None)

    def symbol(self, test: str) -> str:
        return test.removeprefix("Scenario: ").partition(" - ")[0]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        """A failure stands below its test's name and sections, which stand between two rules."""
        rules = [number for number, line in enumerate(lines) if line.endswith(_RULE)]
        for top, bottom, end in zip(rules, rules[1:], [*rules[2:], len(lines)], strict=False):
            if any(map(_FAILED.search, lines[bottom:end])) and top + 1 < bottom:
                margin = len(lines[top]) - len(_RULE)
                yield NamedTest(_name([line[margin:] for line in lines[top + 1 : bottom]]), top + 2)

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        return NamedTest(case.name, 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if could_be_a_name(entry) else None


def _as_given(seen: Transcript) -> dict[str, str]:
    """The report trims the spaces around a name, and the listing does not."""
    return {test.strip(): test for test in seen.tests}


def _sections(case: ElementTree.Element) -> tuple[int, int]:
    """How many of the innermost ones passed, and how many skips there were."""
    innermost = [each for each in case.iter("Section") if each.find("Section") is None]
    passed = [
        each
        for each in innermost
        if each.find("Skip") is None and each.find("OverallResults[@failures='0']") is not None
    ]
    return len(passed), len(list(case.iter("Skip")))


def _is_false(element: ElementTree.Element) -> bool:
    return element.tag == "Expression" and element.get("success") == "false"


def _worded(cause: ElementTree.Element) -> str:
    place = f"{cause.get('filename')}:{cause.get('line')}: "
    if cause.tag != "Expression":
        return place + (cause.text or cause.tag).strip()
    original, expanded = (cause.findtext(tag, "").strip() for tag in ("Original", "Expanded"))
    return f"{place}{cause.get('type')}( {original} )\n  with expansion: {expanded}"


def _signature(causes: Sequence[ElementTree.Element]) -> str:
    for tag, kind in _CAUSES.items():
        if found := [cause for cause in causes if cause.tag == tag]:
            signal = re.search(r"SIG[A-Z]+", found[0].text or "") if kind == "crash" else None
            return signal[0] if signal else kind
    return "assertion"


def _name(heading: Sequence[str]) -> str:
    """A long name wraps to the margin, or to behind its first colon. Sections are indented less."""
    first, *rest = heading
    hanging = first.find(": ") + 2 if ": " in first else 0

    def goes_on(line: str) -> bool:
        return len(line) - len(line.lstrip()) == hanging

    return " ".join(line.strip() for line in (first, *takewhile(goes_on, rest)))


RUNNER = Catch2
