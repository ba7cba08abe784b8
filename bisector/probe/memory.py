"""Measures a test's peak resident memory: that of its largest process, as the kernel counts it.

Only a parent can ask for that, and a shell cannot. So the test runs under the first program in its
runtime that can, which adds a few megabytes of its own as a floor.
"""

import mmap
import re
import shlex
from dataclasses import replace
from pathlib import Path

from bisector.runners.base import RunnerCall

_PYTHON = """import os, sys
child = os.fork()
if not child: os.execvp("sh", sys.argv[2:])
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as file: print(usage.ru_maxrss, file=file)
sys.exit(status >> 8)"""
# Perl is in every Debian and Ubuntu image, but has getrusage only by its number.
_PERL = """($number, $file, @command) = @ARGV; system @command; $status = $? >> 8;
syscall($number + 0, -1, $usage = "\\0" x 256); open(FILE, ">", $file);
print FILE +(unpack "q5", $usage)[4]; exit $status"""
# The inner shell turns a signal into a status, which each of the three then passes on.
_MEASURED = f"""
set -- sh -c 'sh -ec "$@" || exit $?' sh "$BISECTOR_MEASURED" sh "$@"
case $(uname -m) in x86_64) number=98;; aarch64 | riscv64) number=165;; *) number=;; esac
if [ -n "$number" ] && command -v perl >/dev/null; then
    exec perl -e {shlex.quote(_PERL)} "$number" "$BISECTOR_PEAK" "$@"
elif command -v python3 >/dev/null; then
    exec python3 -IS -c {shlex.quote(_PYTHON)} "$BISECTOR_PEAK" "$@"
fi
for time in /usr/bin/time /bin/time; do
    [ -x $time ] || continue
    $time -f %M grep VmHWM /proc/self/status > "$BISECTOR_PEAK.gauge" 2>&1 || true
    exec $time -f %M -o "$BISECTOR_PEAK" "$@"
done
exec "$@"
"""
NEEDS = "measuring memory takes perl, python3 or /usr/bin/time where the test runs"


def measured(call: RunnerCall, peak_file: str) -> RunnerCall:
    env = {**call.env, "BISECTOR_MEASURED": call.script, "BISECTOR_PEAK": peak_file}
    return replace(call, script=_MEASURED, env=env)


def peak_file_of(log: Path) -> Path:
    return log.with_suffix(".peak")


def peak_bytes(log: Path) -> float | None:
    file = peak_file_of(log)
    kibibytes = file.read_text().split() if file.exists() else []
    return float(kibibytes[-1]) * 1024 / _excess(Path(f"{file}.gauge")) if kibibytes else None


def _excess(gauge: Path) -> float:
    """Older BusyBoxes take kibibytes for pages. The gauge has a true peak, and what time says."""
    numbers = re.findall(r"\d+", gauge.read_text()) if gauge.exists() else []
    page = mmap.PAGESIZE / 1024
    return page if len(numbers) == 2 and int(numbers[1]) > int(numbers[0]) * page * 0.7 else 1
