"""Reads JUnit XML in the dialects of pytest, GoogleTest, CTest and others."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from bisector import text
from bisector.model import Observation, Outcome

MAX_REPORT_BYTES = 64 << 20

_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Z]\w*)(?=:|$)", re.M)


@dataclass(frozen=True)
class Case:
    classname: str
    name: str
    outcome: Outcome
    kind: str = ""  # the `type` of the failure, or else its element's name
    message: str = ""
    body: str = ""
    seconds: float = 0.0
    file: str = ""

    @property
    def full_name(self) -> str:
        return self.name if self.classname in ("", self.name) else f"{self.classname}.{self.name}"

    def observed(self, test: str, signature: str, match: str | None) -> Observation:
        output = self.body if self.message in self.body else f"{self.message}\n{self.body}"
        failed = self.outcome is Outcome.FAIL
        return Observation(
            test,
            self.outcome,
            signature if failed else "",
            text.excerpt(output[-8000:]) if self.outcome is not Outcome.PASS else "",
            self.seconds,
            matched=bool(failed and match and re.search(match, output, re.M)),
        )


def read_cases(report: Path) -> list[Case] | None:
    """From a file, or a folder of them. None if there is no whole report."""
    files = sorted(report.rglob("*.xml")) if report.is_dir() else [report]
    try:
        if not files or sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
            return None
        return [case for file in files for case in parse_cases(file.read_bytes())]
    except (FileNotFoundError, ElementTree.ParseError):
        return None


def parse_cases(xml: str | bytes) -> list[Case]:
    """One case for each name: where it ran twice, or its teardown failed too, the first failure."""
    cases: dict[tuple[str, str], Case] = {}
    for element in ElementTree.fromstring(xml).iter("testcase"):
        case = _case(element)
        earlier = cases.get((case.classname, case.name))
        if case.name and (not earlier or _rank(case) > _rank(earlier)):
            cases[case.classname, case.name] = case
    return list(cases.values())


def exception_name(message: str) -> str | None:
    match = _EXCEPTION.match(message)
    return match[1] if match else None


def _rank(case: Case) -> int:
    return [Outcome.SKIPPED, Outcome.PASS, Outcome.FAIL].index(case.outcome)


def _case(element: ElementTree.Element) -> Case:
    children = {child.tag: child for child in reversed(element)}
    tag = next((tag for tag in ("failure", "error", "skipped") if tag in children), None)
    outcome = Outcome.PASS if tag is None else Outcome.SKIPPED if tag == "skipped" else Outcome.FAIL
    cause = children[tag] if tag else ElementTree.Element("none")
    message = cause.get("message", "")
    if not tag and element.get("status") in ("notrun", "disabled", "skipped"):
        outcome, message = Outcome.SKIPPED, "disabled"
    time = element.get("time", "")
    return Case(
        element.get("classname", ""),
        element.get("name", ""),
        outcome,
        cause.get("type") or cause.tag,
        message,
        cause.text or (element.findtext("system-out", "") if tag else ""),
        float(time) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", time) else 0.0,
        element.get("file", ""),
    )
