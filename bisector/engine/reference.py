"""The older end's outputs as the reference of `--compare`, without the lines that vary there.

The older end is run a few times at the start. A line may vary more slowly than that shows, as a
date or a rounded time does. So if any point both matches the reference and differs from it, the
older end is run again. If a line is new in each build, the older end is built again. Whenever
more lines turn out to vary, the earlier differences are struck out, since they may have been just
those lines.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import ceil, log10

from bisector.errors import UsageError
from bisector.model import DIFFERS, Difference, Observation, Outcome, Point, Probe, Reference
from bisector.probe.job import Job
from bisector.storage.entries import NewReference
from bisector.storage.view import JournalView

_RUNS_IN_DOUBT = 10
_BUILDS_IN_DOUBT = 2


def differs(probe: Probe) -> bool:
    return any(seen.signature == DIFFERS for seen in probe.observations)


def revision(journal: JournalView) -> NewReference | None:
    """The reference without the further lines that have varied at its own point, if any have."""
    reference = journal.reference
    # An equal point of another search may have had another list of packages or variables.
    if not reference or reference.search != journal.header.id:
        return None
    left_out = {test: dict(lines) for test, lines in reference.left_out.items()}
    for probe in _telling(journal.probes_at(reference.point)):
        for seen in probe.observations:
            if seen.difference and seen.difference.beyond_lines:
                raise UsageError(_cannot_be_left_out(reference, seen, seen.difference))
            for output, numbers in seen.difference.lines.items() if seen.difference else ():
                known = left_out[seen.test].get(output, ())
                left_out[seen.test][output] = tuple(sorted({*known, *numbers}))
    if left_out == reference.left_out:
        return None
    voids = tuple(at for at, probe in enumerate(journal.all_probes) if differs(probe))
    return NewReference(replace(reference, left_out=left_out), voids)


def run_in_doubt(journal: JournalView) -> Job | None:
    """Another run of the older end, if a point has gone both ways and that end has few since."""
    reference = journal.reference
    if not reference or reference.search != journal.header.id:
        return None
    if test := _differs_by_build(journal, reference):
        return Job(reference.point, alone=(test,), clean=True, rebuild=True, straight=True)
    if not (unsteady := _first_unsteady(journal.probes)):
        return None
    at, test = unsteady
    runs_since = sum(p.point.content == reference.point.content for p in journal.probes[at:])
    if runs_since >= _RUNS_IN_DOUBT:
        return None
    return Job(reference.point, alone=(test,), clean=True, straight=True)


def _differs_by_build(journal: JournalView, reference: Reference) -> str | None:
    """A test whose text has been another in each build, as where it prints the build's time."""
    own = {probe.build for probe in journal.probes_at(reference.point)}
    if len(own) != 1 or "" in own:
        return None
    differences: dict[str, dict[str, str]] = defaultdict(dict)  # by test, and then by build
    for probe in (probe for probe in journal.probes if probe.build not in own):
        for seen in probe.observations:
            if seen.difference:
                differences[seen.test][probe.build] = seen.difference.first
    for test, by_build in differences.items():
        firsts = list(by_build.values())
        places = {first.partition(": ")[0] for first in firsts}
        is_one_line = len(places) == 1 and ", line " in places.pop()
        if is_one_line and len(set(firsts)) == len(firsts) >= _BUILDS_IN_DOUBT:
            return test
    return None


def _first_unsteady(probes: Iterable[Probe]) -> tuple[int, str] | None:
    """The place of the probe at which a test first went the other way at some point."""
    outcomes: dict[tuple[Point, str], Outcome] = {}
    for at, probe in enumerate(probes):
        for seen in (seen for seen in probe.observations if seen.difference and probe.clean):
            earlier = outcomes.setdefault((probe.point.content, seen.test), seen.outcome)
            if earlier is not seen.outcome:
                return at, seen.test
    return None


def _telling(probes: Iterable[Probe]) -> Iterator[Probe]:
    """What is left of another point's build would get the very change that is sought left out."""
    return (probe for probe in probes if probe.clean and probe.straight)


def _cannot_be_left_out(reference: Reference, seen: Observation, difference: Difference) -> str:
    problem = (
        f"the output of {seen.test} varies between runs of the older end, "
        f"{reference.point.label}, so it cannot be the reference:\n  {difference.beyond_lines}"
    )
    if re.search(r" lines$| lines of ", difference.beyond_lines):
        return f"{problem}\nMake the output steady, or name the lines that vary in compare.ignore."
    if not re.search(r"\.np[yz]\b", difference.beyond_lines):
        return f"{problem}\nMake its name and its bytes the same in every run, as gzip -n does."
    if not difference.absolute:
        return f"{problem}\nMake the test deterministic, such as by a fixed seed."
    options = f"--atol {_rounded_up(difference.absolute):g}"
    if 0 < difference.relative < 0.01:  # a larger one comes from numbers near zero
        options = f"--rtol {_rounded_up(difference.relative):g} or {options}"
    return (
        f"{problem}\n  {difference.largest_error}\n"
        f"Make the test deterministic, or allow for this with {options}."
    )


def _rounded_up(error: float) -> float:
    """With room, since a few runs have not shown the worst."""
    return float(10 ** ceil(log10(3 * error)))
