"""The runner for pytest-benchmark, which replaces pytest under `--metric benchmark`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import FinishedListing, FinishedProcess, RunnerCall
from bisector.runners.pytest import ids
from bisector.runners.pytest.runner import Pytest
from bisector.runners.python_ids import file_of

# A test that uses the `benchmark` fixture, in the output of --setup-plan:
#         tests/test_a.py::test_gemm (fixtures used: benchmark, request)
_PLANNED = re.compile(r"(?m)^ +(\S.*::.*) \(fixtures used: (?:.*, )?benchmark(?:, .*)?\)")

# pytest-benchmark measures nothing in xdist's workers, which the project's settings may turn on.
# -n0 turns them off, but pytest accepts that option only if xdist is installed.
_WITHOUT_WORKERS = """\
tests() {{ {script}
}}
if tests --noconftest --help 2>&1 | grep -e --numprocesses >/dev/null; then set -- "$@" -n0; fi
tests "$@\""""


class PytestBenchmark(Pytest):
    """Runs the tests that use the `benchmark` fixture, and reads their median time."""

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        call = super().call(tests, workdir, report)
        options = "--benchmark-enable", f"--benchmark-json={report}.json"
        return replace(call, args=(*options, *call.args))

    def _call(self, verbosity: int, *args: str) -> RunnerCall:
        call = super()._call(verbosity, *args)
        return replace(call, script=_WITHOUT_WORKERS.format(script=call.script))

    def results(self, process: FinishedProcess) -> list[Observation]:
        try:
            rows = json.loads(Path(f"{process.report}.json").read_bytes())["benchmarks"]
        except (FileNotFoundError, ValueError):
            rows = []
        value = rows[0]["stats"]["median"] if rows else None  # a metric's tests run one by one
        return [
            replace(each, value=value, unit="s") if each.outcome is Outcome.PASS else each
            for each in super().results(process)
        ]

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        """Lists tests with --setup-plan, which names each test's fixtures and runs nothing."""
        targets = self._targets(selectors, workdir)
        return None if targets is None else self._call(-1, "--setup-plan", *targets)

    def listed(self, listing: FinishedListing) -> list[str]:
        found = [test for chunk in text.chunks(listing.log) for test in _PLANNED.findall(chunk)]
        targets = self._targets(listing.selectors, listing.workdir) or []
        return ids.relative_to_workdir(listing.workdir, list(map(file_of, targets)), found)
