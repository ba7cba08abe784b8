"""LLVM's lit. Its JSON report is the only one that tells an XFAIL from a pass."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.recipe import scripts
from bisector.runners.base import Call, Entry, Finished, Listing, Runner, Transcript, with_retries
from bisector.runners.reports import Case
from bisector.runtimes.base import Exit

_CODES = "PASS|FLAKYPASS|XFAIL|UNSUPPORTED|FAIL|XPASS|UNRESOLVED|TIMEOUT"
_RESULT_LINE = re.compile(rf"\s*({_CODES}): (\S.* :: .+) \(\d+ of \d+(?:, (\d+) of .*)?\)")
_BANNER = re.compile(r"\*{20} TEST '(.+)' FAILED \*{20}")
_HEADING = r"(?:Failed|Failing|Unresolved|Timed Out|Unexpected(?:ly)? Pass\w+) Tests \(\d+\):"
_LISTED = re.compile(r"^  (\S.* :: \S.*)$", re.M)
_SUITE_DEPTH = 4  # of the folders that are searched for a suite


class Lit(Runner):
    """An ID is `SUITE :: path`. The path alone will do, from the suite or from further up."""

    default_command = "lit"
    markers = (" :: ",)
    level = 1
    absent_sign = "filter did not match any tests"
    log_sign = rf"(?:{_CODES}): (?=\S.* :: )|\*{{20}} TEST '|{_HEADING}|-- Testing: \d+ "
    log_words = " :: ", " Tests (", "-- Testing: "
    argument_room = 50_000  # the filter is one argument, and escapes can double it

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> Call:
        show = "--show-all" if self.settings.metric else "--verbose"
        options = *self.selection(tests), "--output", report, show
        return self.with_arguments(*options, *self._suites(workdir))

    def selection(self, tests: Sequence[str]) -> list[str]:
        return [f"--filter=^(?:{'|'.join(map(re.escape, tests))})$"]

    def follow(self, line: str, seen: Transcript) -> None:
        if result := _RESULT_LINE.match(line):
            seen.end(result[2])

    def results(self, process: Finished) -> list[Observation]:
        try:
            rows = json.loads(process.report.read_bytes())["tests"]
        except (FileNotFoundError, json.JSONDecodeError):
            return []
        lines = text.lines_of(process.log)
        tries = {end[2]: int(end[3]) for end in map(_RESULT_LINE.match, lines) if end and end[3]}
        observations = []
        for row in (row for row in rows if row["name"] in process.seen.tests):
            retries = tries.get(row["name"], 1 + (row["code"] == "FLAKYPASS")) - 1
            observations += with_retries(self._observed(row), retries)
        return observations

    def _observed(self, row: Mapping[str, Any]) -> Observation:
        test, code, output = row["name"], row["code"], row["output"]
        outcome, signature = Outcome.FAIL, _signature(output)
        if code in ("PASS", "FLAKYPASS") or (code == "XPASS" and self._is_named(test)):
            outcome = Outcome.PASS
        elif code in ("XPASS", "UNRESOLVED", "TIMEOUT"):
            signature = TIMEOUT if code == "TIMEOUT" else code
        elif code != "FAIL" and not (code == "XFAIL" and self._is_named(test)):
            outcome, output = Outcome.SKIPPED, f"{output}\n{code}"
        case = Case("", test, outcome, body=output, seconds=row["elapsed"] or 0.0)
        return case.observed(test, signature, self.settings.match)

    def _is_named(self, test: str) -> bool:
        path = _path_of(test)
        return any(s in (test, *self.short_names(test)) or _ends(s, path) for s in self.selectors)

    def _suites(self, workdir: Path) -> list[str]:
        """For a command that names none: the outermost ones, configured by a build if any are."""
        words = scripts.words(self.script)
        programs = [at for at, word in enumerate(words) if re.search(r"\blit(\.py)?$", word)]
        if not programs or not all(re.match(r"-|\$@|\d*$", w) for w in words[programs[-1] + 1 :]):
            return []
        for name in ("lit.site.cfg*", "lit.cfg*"):
            files = (f for depth in range(_SUITE_DEPTH) for f in workdir.glob("*/" * depth + name))
            if folders := {file.parent.relative_to(workdir) for file in files}:
                return sorted(f"./{f}" for f in folders if folders.isdisjoint(f.parents))
        return ["."]

    def unit(self, test: str) -> str:
        return test

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call:
        return self.with_arguments("--show-tests", *self._suites(workdir))

    def listed(self, listing: Listing) -> list[str]:
        return [test for chunk in text.chunks(listing.log) for test in _LISTED.findall(chunk)]

    def groups(self, test: str) -> Iterable[str]:
        suite, _, path = test.partition(" :: ")
        folders = [str(folder) for folder in PurePosixPath(path).parents[:-1]]
        return suite, *folders, *(f"{suite} :: {folder}" for folder in folders)

    def short_names(self, test: str) -> Mapping[str, str]:
        path = _path_of(test)
        return dict.fromkeys((path, path.rpartition("/")[2]), test)

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """A path from above the suite, such as test/Lower/dot.mlir. The longest match counts."""
        ending = [name for name in groups if _ends(selector.rstrip("/"), _path_of(name))]
        longest = max(map(len, map(_path_of, ending)), default=0)
        names = [name for name in ending if len(_path_of(name)) == longest]
        return list(dict.fromkeys(test for name in names for test in groups[name])) or None

    def paths(self, test: str) -> list[str]:
        return [f"**/{_path_of(test)}"]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[Entry]:
        under_heading = False
        for number, line in enumerate(lines, 1):
            if under_heading and " :: " in line:
                yield Entry(line.strip(), number)
                continue
            under_heading = bool(re.search(_HEADING, line))
            end = _RESULT_LINE.match(line)
            if end and end[1] in ("FAIL", "XPASS", "UNRESOLVED", "TIMEOUT"):
                yield Entry(end[2], number)
            elif banner := _BANNER.search(line):
                yield Entry(banner[1], number)

    @staticmethod
    def read_case(case: Case) -> Entry:
        """The classname is SUITE.folder, or SUITE.SUITE at the top."""
        suite, _, folder = case.classname.partition(".")
        return Entry(f"{suite} :: {case.name if folder == suite else f'{folder}/{case.name}'}", 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if re.fullmatch(r"(\w[\w .+-]* :: )?[\w./*?+=@-]+", entry) else None


def _path_of(test: str) -> str:
    return test.rpartition(" :: ")[2]


def _ends(selector: str, path: str) -> bool:
    return " :: " not in selector and selector.endswith(f"/{path}")


def _signature(output: str) -> str:
    code = re.search(r"^Exit Code: (-?\d+)", output, re.M)
    status = int(code[1]) if code else 1
    exit = Exit(128 - status if status < 0 else status, 0.0)
    return exit.signature if exit.crashed else "failed"


RUNNER = Lit
