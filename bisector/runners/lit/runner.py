"""Calls LLVM's lit, and reads its results and logs.

Results come from lit's JSON report, the only one of its reports that tells an XFAIL from a pass.
"""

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
    FinishedListing,
    FinishedProcess,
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
# The end of a test. The groups are the result, the ID and, after a retry, the number of tries.
#     FAIL: LLVM :: Lower/dot.mlir (3 of 16)
#     FLAKYPASS: LLVM :: Lower/dot.mlir (3 of 16, 2 of 3 attempts)
_RESULT_LINE = re.compile(rf"\s*({_CODES}): (\S.* :: .+) \(\d+ of \d+(?:, (\d+) of .*)?\)")
# The line above a failed test's output:
#     ******************** TEST 'LLVM :: Lower/dot.mlir' FAILED ********************
_BANNER = re.compile(r"\*{20} TEST '(.+)' FAILED \*{20}")
# A heading of the closing summary, with one test a line below it:
#     Failed Tests (2):
_HEADING = r"(?:Failed|Failing|Unresolved|Timed Out|Unexpected(?:ly)? Pass\w+) Tests \(\d+\):"
# An indented line of --show-tests, such as "  LLVM :: Lower/dot.mlir".
_LISTED_TEST = re.compile(r"^  (\S.* :: \S.*)$", re.M)
_SUITE_SEARCH_DEPTH = 4  # suites are looked for in `workdir` and three levels below it


class Lit(Runner):
    """Runs lit tests. An ID is `SUITE :: path`.

    The user may also give the path alone, relative to the suite or to a folder above it.
    """

    default_command = "lit"
    markers = (" :: ",)
    nesting_level = 1
    absent_sign = "filter did not match any tests"
    log_sign = rf"(?:{_CODES}): (?=\S.* :: )|\*{{20}} TEST '|{_HEADING}|-- Testing: \d+ "
    log_words = " :: ", " Tests (", "-- Testing: "
    max_id_characters = 50_000  # the filter is one argument, and escapes can double it

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        show = "--show-all" if self.settings.metric else "--verbose"
        options = *self.selection(tests), "--output", report, show
        is_one_case = len(tests) == 1 and googletest.is_case(tests[0])
        env = {"GTEST_FILTER": googletest.gtest_filter(tests[0])} if is_one_case else {}
        return self.with_arguments(*options, *self._suites(workdir), **env)

    def selection(self, tests: Sequence[str]) -> list[str]:
        shards = map(googletest.shards_pattern, filter(_is_googletest, tests))
        return [f"--filter=^(?:{'|'.join([*map(re.escape, tests), *shards])})$"]

    def manual_command(self, test: str, workdir: Path) -> str:
        command = super().manual_command(test, workdir)
        if not googletest.is_case(test):
            return command
        return f"export GTEST_FILTER={shlex.quote(googletest.gtest_filter(test))}\n{command}"

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        """Gives each GoogleTest ID its own call, as a shard that crashes does not name the case."""
        apart = [[test] for test in tests if _is_googletest(test)]
        return [[test for test in tests if not _is_googletest(test)], *apart]

    def follow(self, line: str, seen: Transcript) -> None:
        if result := _RESULT_LINE.match(line):
            seen.end(result[2])

    def results(self, process: FinishedProcess) -> list[Observation]:
        try:
            rows = json.loads(process.report.read_bytes())["tests"]
        except (FileNotFoundError, json.JSONDecodeError):
            return []
        if len(process.tests) == 1 and _is_googletest(process.tests[0]):
            return self._from_shards(process.tests[0], rows)
        lines = text.lines_of(process.log)
        tries = {end[2]: int(end[3]) for end in map(_RESULT_LINE.match, lines) if end and end[3]}
        observations = []
        for row in rows:
            if row["name"] not in process.seen.tests:
                continue
            # If the output does not count the tries, a flaky pass still took at least two.
            fewest_tries = 2 if row["code"] == "FLAKYPASS" else 1
            retries = tries.get(row["name"], fewest_tries) - 1
            observations += with_retries(self._observed(self._case(row)), retries)
        return observations

    def _from_shards(self, test: str, rows: Sequence[Mapping[str, Any]]) -> list[Observation]:
        """Combines the report's rows for a GoogleTest case or program into one observation.

        A shard has a row of its own only if it failed outside its cases, for example by crashing.
        """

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
        counts = outcomes.count(Outcome.PASS), outcomes.count(Outcome.SKIPPED)
        return [replace(seen, cases=counts)]

    def _observed(self, case: Case) -> Observation:
        return case.observed(case.name, case.kind, self.settings.match)

    def _case(self, row: Mapping[str, Any]) -> Case:
        """Converts a row of lit's report."""
        test, code, output = row["name"], row["code"], row["output"]
        signature = _signature(output)
        # If the user named a test that is expected to fail, it counts as an ordinary test.
        if code in ("PASS", "FLAKYPASS") or (code == "XPASS" and self._is_named(test)):
            outcome = Outcome.PASS
        elif code == "FAIL" or (code == "XFAIL" and self._is_named(test)):
            outcome = Outcome.FAIL
        elif code in ("XPASS", "UNRESOLVED", "TIMEOUT"):
            outcome = Outcome.FAIL
            signature = TIMEOUT if code == "TIMEOUT" else code
        else:
            outcome = Outcome.SKIPPED
            output = f"{output}\n{code}"
        return Case("", test, outcome, signature, body=output, seconds=row["elapsed"] or 0.0)

    def _is_named(self, test: str) -> bool:
        """Whether the user named this very test, rather than a folder or a pattern."""
        path = _path_of(test)
        return any(
            s in (test, *self.short_names(test)) or _ends_with_path(s, path) for s in self.selectors
        )

    def _suites(self, workdir: Path) -> list[str]:
        """Returns the suites to add to the user's command, if it names none itself.

        They are the outermost folders with a lit.site.cfg, which a build writes, or failing that
        with a lit.cfg.
        """
        if not self._calls_lit_without_suites():
            return []
        for name in ("lit.site.cfg*", "lit.cfg*"):
            patterns = ["*/" * depth + name for depth in range(_SUITE_SEARCH_DEPTH)]
            files = (file for pattern in patterns for file in workdir.glob(pattern))
            if folders := {file.parent.relative_to(workdir) for file in files}:
                return sorted(f"./{f}" for f in folders if folders.isdisjoint(f.parents))
        return ["."]

    def _calls_lit_without_suites(self) -> bool:
        """Whether the user's command calls lit with nothing but options, numbers and "$@"."""
        words = scripts.words(self.script)
        lit_positions = [at for at, word in enumerate(words) if re.search(r"\blit(\.py)?$", word)]
        if not lit_positions:
            return False
        return all(re.match(r"-|\$@|\d*$", word) for word in words[lit_positions[-1] + 1 :])

    def unit(self, test: str) -> str:
        return test

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        return self.with_arguments("--show-tests", *self._suites(workdir))

    def listed(self, listing: FinishedListing) -> list[str]:
        tests = (test for chunk in text.chunks(listing.log) for test in _LISTED_TEST.findall(chunk))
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
        """Expands a GoogleTest case, or a path from above the suite, such as test/Lower/dot.mlir.

        If the path ends with the paths of several tests or folders, the longest one counts.
        """
        for program in filter(googletest.is_program, groups):  # lit does not list its cases
            for start in (program, _path_of(program), f"{PurePosixPath(program).name}/"):
                case = program + selector[len(start) :]
                if selector.startswith(start) and googletest.is_case(case):
                    return [case]
        ending = [name for name in groups if _ends_with_path(selector.rstrip("/"), _path_of(name))]
        longest = max(map(len, map(_path_of, ending)), default=0)
        names = [name for name in ending if len(_path_of(name)) == longest]
        return list(dict.fromkeys(test for name in names for test in groups[name])) or None

    def paths(self, test: str) -> list[str]:
        return [f"**/{_path_of(test)}"]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        """Yields the failed tests. A shard is left out if its program's failed cases are named."""
        entries = list(_failures(lines))
        cases = [entry.test for entry in entries if not googletest.program_of(entry.test)]
        for entry in entries:
            program = googletest.program_of(entry.test)
            if not (program and any(case.startswith(program) for case in cases)):
                yield entry

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """Rebuilds an ID from a classname, which is SUITE.folder, or SUITE.SUITE at the top."""
        suite, _, folder = case.classname.partition(".")
        folder = re.sub(r"(?<![^/])_/", "./", folder)  # lit writes each dot as an underscore
        path = case.name if folder == suite else f"{folder}/{case.name}"
        return NamedTest(f"{suite} :: {path}", 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        return [entry] if re.fullmatch(r"(\w[\w .+-]* :: )?[\w./*?+=@-]+", entry) else None


def _failures(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields every test that a result line, a banner or the closing summary shows as failed."""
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


def _ends_with_path(selector: str, path: str) -> bool:
    """Whether the selector is `path` with more folders in front, and no suite."""
    return " :: " not in selector and selector.endswith(f"/{path}")


def _signature(output: str) -> str:
    """Returns the signal that killed a test, going by the exit code in its output, or "failed"."""
    code = re.search(r"^(?:Exit Code|exit): (-?\d+)", output, re.M)
    status = int(code[1]) if code else 1
    # lit reports signal N as -N, where a shell reports 128 + N.
    exit = Exit(128 - status if status < 0 else status, 0.0)
    return exit.signature if exit.crashed else "failed"
