"""Measures a test's peak resident memory: that of its largest process, as the kernel counts it.

Only a process's parent can ask the kernel for that, and a shell has no way to. So the test runs
under `time`, or under Python where there is no `time`. No result is below that program's own size.
"""

import mmap
import re
import shlex
from dataclasses import replace
from pathlib import Path

from bisector.runners.base import RunnerCall

_PYTHON = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
with open(sys.argv[1], "w") as file:
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=file)
sys.exit(status)
"""
# The extra shell turns a signal into an exit status, which `time` and Python both pass on.
_MEASURED = f"""
set -- sh -c 'sh -ec "$@" || exit $?' sh "$BISECTOR_MEASURED" sh "$@"
for time in /usr/bin/time /bin/time; do
    [ -x $time ] || continue
    $time -f %M grep VmHWM /proc/self/status > "$BISECTOR_PEAK.gauge" 2>&1 || true
    exec $time -f %M -o "$BISECTOR_PEAK" "$@"
done
if command -v python3 >/dev/null; then
    exec python3 -IS -c {shlex.quote(_PYTHON)} "$BISECTOR_PEAK" "$@"
fi
exec "$@"
"""
NEEDS = "to measure memory, install the package `time` or python3 where the test runs"


def measured(call: RunnerCall, peak_file: str) -> RunnerCall:
    """Returns the same call, which also writes its peak memory in KiB to `peak_file`."""
    env = {**call.env, "BISECTOR_MEASURED": call.script, "BISECTOR_PEAK": peak_file}
    return replace(call, script=_MEASURED, env=env)


def peak_file_of(log: Path) -> Path:
    return log.with_suffix(".peak")


def peak_bytes(log: Path) -> float | None:
    """Returns the peak memory of the run that wrote this log, if it could be measured."""
    file = peak_file_of(log)
    kibibytes = file.read_text().split() if file.exists() else []
    return float(kibibytes[-1]) * 1024 / _excess(Path(f"{file}.gauge")) if kibibytes else None


def _excess(gauge: Path) -> float:
    """Returns the factor by which `time` overstates a peak.

    The `time` of an older BusyBox takes the kernel's kibibytes for pages. To notice that, the gauge
    file has the true peak of a small process, followed by what `time` has made of it.
    """
    numbers = re.findall(r"\d+", gauge.read_text()) if gauge.exists() else []
    if len(numbers) != 2:
        return 1
    true_peak, reported = map(int, numbers)
    kibibytes_in_page = mmap.PAGESIZE / 1024
    return kibibytes_in_page if reported > true_peak * kibibytes_in_page * 0.7 else 1
