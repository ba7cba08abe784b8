"""The first runs of a search with --compare, which save the older end's outputs as the reference.

A few repeats follow, from which `reference.py` learns which lines vary by themselves.
"""

import shutil
import time
from collections.abc import Collection
from dataclasses import replace

from bisector import text
from bisector.engine.session import Session
from bisector.errors import UsageError
from bisector.model import Outcome, Point, Probe, Reference
from bisector.probe.job import Job
from bisector.storage import home, references
from bisector.storage.view import JournalView

_TRIES = 2  # to get a passing run, since the test may be flaky
_QUICK_REPEATS = 3  # how many repeats are made where they are quick; else there is one
_QUICK_SECONDS = 2  # a repeat is quick if it takes less, with its preparation
_MOST_PROBES = 2 * _TRIES + _QUICK_REPEATS  # after more than these, no repeat is added
_CLOCK_SECONDS = 1  # the wait before the repeats, so that a printed time has moved on


def take_reference(session: Session, point: Point, tests: Collection[str]) -> None:
    """Runs the tests at `point`, makes their outputs the reference, and repeats them.

    Work that the journal has already is not done again. It stops early if the budget is spent.
    """
    journal = session.journal
    point = journal.reference.point if journal.reference else point
    job = Job(point, alone=tuple(tests), clean=True, straight=True, for_reference=True)
    if not journal.reference:
        session.tell_once(f"Running {point.label}, whose output is the reference.")
        if not _save_outputs(session, job):
            return
        time.sleep(_CLOCK_SECONDS)
    while not session.stopped_by and _needs_a_repeat(journal, job):
        session.probe_all([job])


def _save_outputs(session: Session, job: Job) -> bool:
    """Saves the outputs of a passing run of each test. Returns False if the budget runs out."""
    journal = session.journal
    folder = references.of_search(journal.header.id)
    folder.mkdir(exist_ok=True)
    missing = list(job.alone)
    earlier = len(journal.probes_at(job.point))
    while missing:
        if session.stopped_by:
            return False
        tries = journal.probes_at(job.point)[earlier:]
        if len(tries) >= _TRIES or any(probe.problem for probe in tries):
            raise UsageError(_no_reference_error(journal, job.point, missing[0]))
        session.probe_all([replace(job, alone=tuple(missing))])
        for probe in journal.probes_at(job.point)[earlier + len(tries) :]:
            for test in _passed_tests(probe):
                home.remove_tree(references.of_test(folder, test))
                saved = references.of_test(journal.logs / probe.logs / references.FOLDER, test)
                shutil.move(saved, folder)
                missing.remove(test)
    session.set_reference(Reference(journal.header.id, job.point, {test: {} for test in job.alone}))
    return True


def _passed_tests(probe: Probe) -> set[str]:
    return {run.test for run in probe.observations if run.outcome is Outcome.PASS}


def _needs_a_repeat(journal: JournalView, job: Job) -> bool:
    """Whether to run the older end again. Each test needs one repeat, and gets more if quick."""
    probes = [probe for probe in journal.all_probes if probe.point.content == job.point.content]
    if len(probes) > _MOST_PROBES:
        return False
    repeats = [probe for probe in probes if any(run.difference for run in probe.observations)]
    compared = {run.test for probe in repeats for run in probe.observations if run.difference}
    if not compared.issuperset(job.alone):
        return True
    is_quick = repeats[-1].build_seconds + repeats[-1].test_seconds < _QUICK_SECONDS
    return is_quick and len(repeats) < _QUICK_REPEATS


def _no_reference_error(journal: JournalView, point: Point, test: str) -> str:
    probe = journal.probes_at(point)[-1]
    runs = [run for run in probe.observations if run.test == test]
    if not runs:
        why = f"it cannot be prepared: {probe.problem}"
    elif runs[-1].outcome is Outcome.FAIL:
        why = f"{test} fails there ({runs[-1].signature}):\n{text.excerpt(runs[-1].detail)}"
        why += "\nChoose an end at which it works, or add `|| true` if its status does not matter."
    else:
        why = f"{test} gives no result there. {runs[-1].detail}"
    return f"the older end, {point.label}, gives no reference, since {why}"
