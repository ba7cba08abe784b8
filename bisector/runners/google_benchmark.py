"""The runner for Google Benchmark, which replaces a plain command under `--metric benchmark`."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import (
    ALL_ARGUMENTS,
    FinishedListing,
    FinishedProcess,
    Runner,
    RunnerCall,
)

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# A benchmark's name may be any text, so names cannot be told from the program's other output. A
# second listing, whose filter matches nothing, shows which lines to discard.
_LIST_SCRIPT = """\
tests() {{ bisector_list=$1; shift
{script}
}}
(tests "$BISECTOR_LIST" --benchmark_list_tests)
(tests "$BISECTOR_LIST.noise" --benchmark_list_tests '--benchmark_filter=^$') || true"""


class GoogleBenchmark(Runner):
    """Runs benchmarks. An ID is a name with its arguments, such as BM_Gemm/256/threads:2."""

    absent_sign = "Failed to match any benchmarks"

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        output = f"--benchmark_out={report}", "--benchmark_out_format=json"
        return self.with_arguments(*self.selection(tests), *output)

    def selection(self, tests: Sequence[str]) -> list[str]:
        # The filter is a POSIX regular expression, in which ] and } must not be escaped.
        names = (re.sub(r"[\[\\^$.|?*+(){]", r"\\\g<0>", test) for test in tests)
        return [f"--benchmark_filter=^({'|'.join(names)})$"]

    def results(self, process: FinishedProcess) -> list[Observation]:
        """Returns the benchmark's median time, over its repetitions or as the program gives it."""
        (test,) = process.tests  # a metric's tests run one by one
        try:
            rows = json.loads(process.report.read_bytes())["benchmarks"]
        except (FileNotFoundError, ValueError):
            return []
        own_rows = [row for row in rows if row.get("run_name", row["name"]) == test]
        for row in own_rows:
            if row.get("error_occurred"):
                return [Observation(test, Outcome.FAIL, "error", row.get("error_message", ""))]
            if row.get("skipped"):
                return [Observation(test, Outcome.SKIPPED, detail=row.get("skip_message", ""))]
        times = [
            row["real_time"] * _SECONDS_PER_UNIT[row["time_unit"]]
            for row in own_rows
            if row.get("aggregate_name", "median") == "median"
        ]
        return [Observation(test, Outcome.PASS, value=median(times), unit="s")] if times else []

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        script = ALL_ARGUMENTS.sub('"$@" > "$bisector_list"', self.with_arguments().script)
        return RunnerCall(_LIST_SCRIPT.format(script=script), env={"BISECTOR_LIST": report})

    def listed(self, listing: FinishedListing) -> list[str]:
        noise = Path(f"{listing.report}.noise")
        if not (listing.report.exists() and noise.exists()):
            return []
        printed_anyway = set(text.lines_of(noise))
        return [line for line in text.lines_of(listing.report) if line not in printed_anyway]

    def groups(self, test: str) -> Iterable[str]:
        parts = test.split("/")
        return ("/".join(parts[:length]) for length in range(1, len(parts)))

    def symbol(self, test: str) -> str:
        return re.split(r"[/<]", test)[0]
