"""Google Benchmark: what a plain command is taken for under `--metric benchmark`."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import Finished, ListingCall, Runner, RunnerCall

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# A name may be any text, so a second listing that matches nothing shows what else is printed.
_LIST = """\
tests() {{ bisector_list=$1; shift
{script}
}}
(tests "$BISECTOR_LIST" --benchmark_list_tests)
(tests "$BISECTOR_LIST.noise" --benchmark_list_tests '--benchmark_filter=^$') || true"""


class GoogleBenchmark(Runner):
    """An ID is a benchmark's name with its arguments, such as BM_Gemm/256/threads:2."""

    absent_sign = "Failed to match any benchmarks"

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        output = f"--benchmark_out={report}", "--benchmark_out_format=json"
        return self.with_arguments(*self.selection(tests), *output)

    def selection(self, tests: Sequence[str]) -> list[str]:
        # Its regular expressions are POSIX's, in which ] and } may not be escaped.
        names = (re.sub(r"[\[\\^$.|?*+(){]", r"\\\g<0>", test) for test in tests)
        return [f"--benchmark_filter=^({'|'.join(names)})$"]

    def results(self, process: Finished) -> list[Observation]:
        """The median of its repetitions, or the one that the program has worked out."""
        (test,) = process.tests  # a metric's tests run one by one
        try:
            rows = json.loads(process.report.read_bytes())["benchmarks"]
        except (FileNotFoundError, ValueError):
            return []
        own = [row for row in rows if row.get("run_name", row["name"]) == test]
        for row in own:
            if row.get("error_occurred"):
                return [Observation(test, Outcome.FAIL, "error", row.get("error_message", ""))]
            if row.get("skipped"):
                return [Observation(test, Outcome.SKIPPED, detail=row.get("skip_message", ""))]
        times = [
            row["real_time"] * _SECONDS[row["time_unit"]]
            for row in own
            if row.get("aggregate_name", "median") == "median"
        ]
        return [Observation(test, Outcome.PASS, value=median(times), unit="s")] if times else []

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        script = re.sub(r'"?\$(@|\{@\})"?', '"$@" > "$bisector_list"', self.with_arguments().script)
        return RunnerCall(_LIST.format(script=script), env={"BISECTOR_LIST": report})

    def listed(self, listing: ListingCall) -> list[str]:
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
