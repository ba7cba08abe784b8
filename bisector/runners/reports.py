"""Reads JUnit XML in the dialects of pytest, GoogleTest, CTest and others."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.symptoms import symptom_of

MAX_REPORT_BYTES = 64 << 20
_EXCERPT_SOURCE_LENGTH = 1 << 16  # a failure's excerpt comes from this many final characters

# The name of an exception, without its module:
#     torch.cuda.OutOfMemoryError: CUDA out of memory
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Z]\w*)(?=:|$)", re.M)
_RETRY_TAGS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")  # Maven Surefire's
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}


@dataclass(frozen=True)
class Case:
    """One test's result in a report: a JUnit <testcase>, or another format's equivalent."""

    classname: str
    name: str
    outcome: Outcome
    kind: str = ""  # the `type` of the failure, or else its element's name
    message: str = ""
    body: str = ""
    seconds: float = 0.0
    file: str = ""
    retries: tuple["Case", ...] = ()  # the test's other tries, which all failed
    skips: int = 0  # the number of <skipped> elements; pytest writes one for each skipped subtest

    @property
    def full_name(self) -> str:
        return self.name if self.classname in ("", self.name) else f"{self.classname}.{self.name}"

    def observed(self, test: str, signature: str, match: str | None) -> Observation:
        """Converts the case to an observation of `test`. `match` is the pattern of --match."""
        output = self.body if self.message in self.body else f"{self.message}\n{self.body}"
        failed = self.outcome is Outcome.FAIL
        return Observation(
            test,
            self.outcome,
            signature if failed else "",
            text.excerpt(output[-_EXCERPT_SOURCE_LENGTH:])
            if self.outcome is not Outcome.PASS
            else "",
            self.seconds,
            matched=bool(failed and match and re.search(match, output, re.M)),
            symptom=symptom_of(signature, output) if failed else "",
        )


def read_cases(report: Path) -> list[Case] | None:
    """Reads a report, or a folder of reports. Returns None if missing, malformed or too large."""
    files = sorted(report.rglob("*.xml")) if report.is_dir() else [report]
    try:
        if not files or sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
            return None
        return [case for file in files for case in parse_cases(file.read_bytes())]
    except (FileNotFoundError, ElementTree.ParseError):
        return None


def parse_cases(xml: str | bytes) -> list[Case]:
    """Returns one case for each test in a report.

    A test appears twice if it ran twice, or if its teardown failed too. Its first failure counts.
    """
    by_name: dict[tuple[str, str], list[Case]] = {}
    for case in map(_case, ElementTree.fromstring(xml).iter("testcase")):
        by_name.setdefault((case.classname, case.name), []).append(case)
    return [worst(cases) for (_, name), cases in by_name.items() if name]


def worst(cases: Iterable[Case]) -> Case:
    """Returns the first case that failed, or else the first that passed, or else the first."""
    ranks = Outcome.SKIPPED, Outcome.PASS, Outcome.FAIL
    return max(cases, key=lambda case: ranks.index(case.outcome))


def exception_name(message: str) -> str | None:
    """Returns the name of the exception that a message starts with, if any."""
    match = _EXCEPTION.match(message)
    return match[1] if match else None


def _case(element: ElementTree.Element) -> Case:
    """Converts a <testcase> element."""
    time = element.get("time", "")

    def case(outcome: Outcome, cause: ElementTree.Element, *retries: Case) -> Case:
        body = cause.findtext("stackTrace") or (cause.text or "").strip("\n")
        return Case(
            element.get("classname", ""),
            element.get("name", ""),
            outcome,
            cause.get("type") or cause.tag,
            cause.get("message", ""),
            body or element.findtext("system-out", ""),
            float(time) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", time) else 0.0,
            element.get("file", ""),
            retries,
            len(element.findall("skipped")),
        )

    retries = [case(Outcome.FAIL, child) for child in element if child.tag in _RETRY_TAGS]
    for tag in ("failure", "error", "skipped"):
        if (cause := element.find(tag)) is not None:
            return case(Outcome.SKIPPED if tag == "skipped" else Outcome.FAIL, cause, *retries)
    # GoogleTest 1.10 marks a skip by `result` alone.
    for status in (element.get("status"), element.get("result")):
        if status in _NOT_RUN:
            message = "skipped" if status == "skipped" else "disabled"
            return case(Outcome.SKIPPED, ElementTree.Element("skipped", message=message))
    return case(Outcome.PASS, ElementTree.Element("none"), *retries)
