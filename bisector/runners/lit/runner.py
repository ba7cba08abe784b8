"""LLVM's lit. Its JSON report is the only one that tells an XFAIL from a pass."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.recipe import scripts
from bisector.runners.base import (
    Finished,
    ListingCall,
    NamedTest,
    Runner,
    RunnerCall,
    Transcript,
    absent,
    with_retries,
)
from bisector.runners.lit import googletest
from bisector.runners.reports import Case, worst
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

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        show = "--show-all" if self.settings.metric else "--verbose"
        options = *self.selection(tests), "--output", report, show
        is_one_case = len(tests) == 1 and googletest.is_case(tests[0])
        env = {"GTEST_FILTER": googletest.gtest_filter(tests[0])} if is_one_case else {}
        return self.with_arguments(*options, *self._suites(workdir), **env)

    def selection(self, tests: Sequence[str]) -> list[str]:
        shards = map(googletest.shards_pattern, filter(_is_googletest, tests))
        return [f"--filter=^(?:{'|'.join([*map(re.escape, tests), *shards])})$"]

    def by_hand(self, test: str, workdir: Path) -> str:
        command = super().by_hand(test, workdir)
        if not googletest.is_case(test):
            return command
        return f"export GTEST_FILTER={shlex.quote(googletest.gtest_filter(test))}\n{command}"

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        """A shard that crashes does not say in which case, so each has a call of its own."""
        apart = [[test] for test in tests if _is_googletest(test)]
        return [[test for test in tests if not _is_googletest(test)], *apart]

    def follow(self, line: str, seen: Transcript) -> None:
        if result := _RESULT_LINE.match(line):
            seen.end(result[2])

    def results(self, process: Finished) -> list[Observation]:
        try:
            rows = json.loads(process.report.read_bytes())["tests"]
        except (FileNotFoundError, json.JSONDecodeError):
            return []
        if len(process.tests) == 1 and _is_googletest(process.tests[0]):
            return self._from_shards(process.tests[0], rows)
        lines = text.lines_of(process.log)
        tries = {end[2]: int(end[3]) for end in map(_RESULT_LINE.match, lines) if end and end[3]}
        observations = []
        for row in (row for row in rows if row["name"] in process.seen.tests):
            retries = tries.get(row["name"], 1 + (row["code"] == "FLAKYPASS")) - 1
            observations += with_retries(self._observed(self._case(row)), retries)
        return observations

    def _from_shards(self, test: str, rows: Sequence[Mapping[str, Any]]) -> list[Observation]:
        """A shard has a row of its own only if it failed outside its cases, as by a crash."""

        def is_part(name: str) -> bool:
            if program := googletest.program_of(name):
                return test.startswith(program)
            return name.startswith(test) if googletest.is_program(test) else name == test

        cases = [self._case(row) for row in rows if is_part(row["name"])]
        if not cases:
            return absent([test])
        outcomes = [case.outcome for case in cases]
        failures = "\n".join(case.body for case in cases if case.outcome is Outcome.FAIL)
        whole = replace(worst(cases), name=test, seconds=sum(case.seconds for case in cases))
        seen = self._observed(replace(whole, body=failures or whole.body))
        return [
            replace(seen, cases=(outcomes.count(Outcome.PASS), outcomes.count(Outcome.SKIPPED)))
        ]

    def _observed(self, case: Case) -> Observation:
        return case.observed(case.name, case.kind, self.settings.match)

    def _case(self, row: Mapping[str, Any]) -> Case:
        test, code, output = row["name"], row["code"], row["output"]
        outcome, signature = Outcome.FAIL, _signature(output)
        if code in ("PASS", "FLAKYPASS") or (code == "XPASS" and self._is_named(test)):
            outcome = Outcome.PASS
        elif code in ("XPASS", "UNRESOLVED", "TIMEOUT"):
            signature = TIMEOUT if code == "TIMEOUT" else code
        elif code != "FAIL" and not (code == "XFAIL" and self._is_named(test)):
            outcome, output = Outcome.SKIPPED, f"{output}\n{code}"
        return Case("", test, outcome, signature, body=output, seconds=row["elapsed"] or 0.0)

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

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        return self.with_arguments("--show-tests", *self._suites(workdir))

    def listed(self, listing: ListingCall) -> list[str]:
        tests = (test for chunk in text.chunks(listing.log) for test in _LISTED.findall(chunk))
        return list(dict.fromkeys(googletest.program_of(test) or test for test in tests))

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        return {selector: googletest.program_of(selector) or selector for selector in selectors}

    def groups(self, test: str) -> Iterable[str]:
        suite, _, path = test.partition(" :: ")
        folders = [str(folder) for folder in PurePosixPath(path).parents[:-1]]
        return suite, *folders, *(f"{suite} :: {folder}" for folder in folders)

    def short_names(self, test: str) -> Mapping[str, str]:
        path = _path_of(test)
        return dict.fromkeys((path, PurePosixPath(path).name), test)

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """A path from above the suite, such as test/Lower/dot.mlir. The longest match counts."""
        for program in filter(googletest.is_program, groups):  # its cases are not listed
            for start in (program, _path_of(program), f"{PurePosixPath(program).name}/"):
                if selector.startswith(start) and googletest.is_case(
                    case := program + selector[len(start) :]
                ):
                    return [case]
        ending = [name for name in groups if _ends(selector.rstrip("/"), _path_of(name))]
        longest = max(map(len, map(_path_of, ending)), default=0)
        names = [name for name in ending if len(_path_of(name)) == longest]
        return list(dict.fromkeys(test for name in names for test in groups[name])) or None

    def paths(self, test: str) -> list[str]:
        return [f"**/{_path_of(test)}"]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        """A shard is left out if the summary names the cases that failed in its program."""
        entries = list(_failures(lines))
        cases = [entry.test for entry in entries if not googletest.program_of(entry.test)]
        for entry in entries:
            program = googletest.program_of(entry.test)
            if not (program and any(case.startswith(program) for case in cases)):
                yield entry

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """The classname is SUITE.folder, or SUITE.SUITE at the top."""
        suite, _, folder = case.classname.partition(".")
        folder = re.sub(r"(?<![^/])_/", "./", folder)  # lit writes each dot as an underscore
        return NamedTest(
            f"{suite} :: {case.name if folder == suite else f'{folder}/{case.name}'}", 0
        )

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if re.fullmatch(r"(\w[\w .+-]* :: )?[\w./*?+=@-]+", entry) else None


def _failures(lines: Sequence[str]) -> Iterator[NamedTest]:
    under_heading = False
    for number, line in enumerate(lines, 1):
        if under_heading and " :: " in line:
            yield NamedTest(line.strip(), number)
            continue
        under_heading = bool(re.search(_HEADING, line))
        end = _RESULT_LINE.match(line)
        if end and end[1] in ("FAIL", "XPASS", "UNRESOLVED", "TIMEOUT"):
            yield NamedTest(end[2], number)
        elif banner := _BANNER.search(line):
            yield NamedTest(banner[1], number)


def _is_googletest(test: str) -> bool:
    return googletest.is_case(test) or googletest.is_program(test)


def _path_of(test: str) -> str:
    return test.rpartition(" :: ")[2]


def _ends(selector: str, path: str) -> bool:
    return " :: " not in selector and selector.endswith(f"/{path}")


def _signature(output: str) -> str:
    code = re.search(r"^(?:Exit Code|exit): (-?\d+)", output, re.M)
    status = int(code[1]) if code else 1
    exit = Exit(128 - status if status < 0 else status, 0.0)
    return exit.signature if exit.crashed else "failed"
