"""Keeps the reference of --compare free of lines that vary by themselves.

The reference is the older end's output. That end is run a few times at the start, and lines that
differ between those runs, such as "took 0.31s", are left out of every comparison.

A line may vary more slowly than those runs show, as a date or a rounded time does. So if any point
both matches the reference and differs from it, the older end is run again. If one line is new in
each build, the older end is built again. Whenever more lines turn out to vary, the probes that
differed so far are discarded, since they may have differed in just those lines.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from math import ceil, log10

from bisector.errors import UsageError
from bisector.model import DIFFERS, Difference, Outcome, Point, Probe, Reference
from bisector.probe.job import Job
from bisector.storage.entries import NewReference
from bisector.storage.view import JournalView

_MOST_REPEATS = 10  # of the older end, once some point has both matched and differed
_BUILDS_IN_DOUBT = 2  # a line that is new in this many builds may be new in every build


def differs(probe: Probe) -> bool:
    """Whether any output of a probe differed from the reference."""
    return any(run.signature == DIFFERS for run in probe.observations)


def revision(journal: JournalView) -> NewReference | None:
    """Returns a revised reference, if more lines have varied at the reference's own point.

    Raises an error if something varies there that cannot be left out, such as an array.
    """
    reference = _own_reference(journal)
    if not reference:
        return None
    left_out = {test: dict(lines) for test, lines in reference.left_out.items()}
    # Leftovers of another point's build would get the very change that is sought left out.
    reliable = [p for p in journal.probes_at(reference.point) if p.clean and p.straight]
    for probe in reliable:
        for run in probe.observations:
            if not run.difference:
                continue
            if run.difference.beyond_lines:
                raise UsageError(_unsteady_output_error(reference, run.test, run.difference))
            for output, numbers in run.difference.lines.items():
                known = left_out[run.test].get(output, ())
                left_out[run.test][output] = tuple(sorted({*known, *numbers}))
    if left_out == reference.left_out:
        return None
    discarded = tuple(place for place, probe in enumerate(journal.all_probes) if differs(probe))
    return NewReference(replace(reference, left_out=left_out), discarded)


def next_check(journal: JournalView) -> Job | None:
    """Returns another build or run of the older end, if more of its lines may vary."""
    reference = _own_reference(journal)
    if not reference:
        return None
    if test := _test_that_differs_by_build(journal, reference):
        return Job(reference.point, alone=(test,), clean=True, rebuild=True, straight=True)
    unsteady = _first_unsteady(journal.probes)
    if not unsteady:
        return None
    place, test = unsteady
    repeats = sum(p.point.content == reference.point.content for p in journal.probes[place:])
    if repeats >= _MOST_REPEATS:
        return None
    return Job(reference.point, alone=(test,), clean=True, straight=True)


def _own_reference(journal: JournalView) -> Reference | None:
    """Returns the reference, unless another search made it.

    That search's point may look the same, and yet have had other packages or variables.
    """
    reference = journal.reference
    return reference if reference and reference.search == journal.header.id else None


def _test_that_differs_by_build(journal: JournalView, reference: Reference) -> str | None:
    """Returns a test with one line that is new in each build, as when it prints the build's time.

    This matters only while the older end has been built exactly once.
    """
    own_builds = {probe.build for probe in journal.probes_at(reference.point)}
    if len(own_builds) != 1 or "" in own_builds:
        return None
    first_differences: dict[str, dict[str, str]] = defaultdict(dict)  # by test, and then by build
    for probe in journal.probes:
        for run in probe.observations:
            if run.difference and probe.build not in own_builds:
                first_differences[run.test][probe.build] = run.difference.first
    for test, by_build in first_differences.items():
        differences = list(by_build.values())  # such as "out, line 2: 'b 2' became 'b 3'"
        places = {difference.partition(": ")[0] for difference in differences}
        is_one_line = len(places) == 1 and ", line " in places.pop()
        are_all_new = len(set(differences)) == len(differences)
        if is_one_line and are_all_new and len(differences) >= _BUILDS_IN_DOUBT:
            return test
    return None


def _first_unsteady(probes: Iterable[Probe]) -> tuple[int, str] | None:
    """Finds the first time that a test both matched and differed at one point.

    Returns the place of that probe among `probes`, and the test.
    """
    first_outcomes: dict[tuple[Point, str], Outcome] = {}
    for place, probe in enumerate(probes):
        for run in probe.observations:
            if run.difference and probe.clean:
                first = first_outcomes.setdefault((probe.point.content, run.test), run.outcome)
                if first is not run.outcome:
                    return place, run.test
    return None


def _unsteady_output_error(reference: Reference, test: str, difference: Difference) -> str:
    """Says that the older end's output varies, with advice that suits the kind of output."""
    problem = (
        f"the output of {test} varies between runs of the older end, "
        f"{reference.point.label}, so it cannot be the reference:\n  {difference.beyond_lines}"
    )
    if re.search(r" lines$| lines of ", difference.beyond_lines):
        return f"{problem}\nMake the output steady, or name the lines that vary in compare.ignore."
    if not re.search(r"\.np[yz]\b", difference.beyond_lines):
        return f"{problem}\nMake its name and its bytes the same in every run, as gzip -n does."
    if not difference.absolute:
        return f"{problem}\nMake the test deterministic, such as by a fixed seed."
    options = f"--atol {_tolerance_for(difference.absolute):g}"
    if 0 < difference.relative < 0.01:  # a larger relative error comes from numbers near zero
        options = f"--rtol {_tolerance_for(difference.relative):g} or {options}"
    return (
        f"{problem}\n  {difference.largest_error}\n"
        f"Make the test deterministic, or allow for this with {options}."
    )


def _tolerance_for(error: float) -> float:
    """Returns a power of ten well above an error, since a few runs have not shown the worst."""
    return float(10 ** ceil(log10(3 * error)))
