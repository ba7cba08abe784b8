"""The first runs of a search with `--compare`, which make its reference."""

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

_TRIES = 2  # since the test may be flaky
_QUICK_REPEATS = 3
_QUICK_SECONDS = 2  # for a repeat, with all that it takes to prepare it
_CLOCK_TICK = 1  # second: the coarsest timestamp that is worth waiting for


def take_reference(session: Session, point: Point, tests: Collection[str]) -> None:
    """Does nothing where the journal has it already, and stops early if the budget is spent."""
    journal = session.journal
    point = journal.reference.point if journal.reference else point
    job = Job(point, alone=tuple(tests), clean=True, straight=True, for_reference=True)
    if not journal.reference:
        session.tell(f"Running {point.label}, whose output is the reference.")
        if not _save_outputs(session, job):
            return
        time.sleep(_CLOCK_TICK)
    while not session.spent and _needs_a_repeat(journal, job):
        session.probe_all([job])


def _save_outputs(session: Session, job: Job) -> bool:
    journal, folder = session.journal, references.of_search(session.journal.header.id)
    folder.mkdir(exist_ok=True)
    missing, earlier = list(job.alone), len(journal.probes_at(job.point))
    while missing:
        if session.spent:
            return False
        probes = journal.probes_at(job.point)[earlier:]
        if len(probes) >= _TRIES or any(probe.problem for probe in probes):
            raise UsageError(_no_reference(journal, job.point, missing[0]))
        session.probe_all([replace(job, alone=tuple(missing))])
        for probe in journal.probes_at(job.point)[earlier + len(probes) :]:
            for test in _passed(probe):
                home.remove_tree(references.of_test(folder, test))
                saved = references.of_test(journal.logs / probe.logs / references.FOLDER, test)
                shutil.move(saved, folder)
                missing.remove(test)
    session.refer_to(Reference(journal.header.id, job.point, {test: {} for test in job.alone}))
    return True


def _passed(probe: Probe) -> set[str]:
    return {seen.test for seen in probe.observations if seen.outcome is Outcome.PASS}


def _needs_a_repeat(journal: JournalView, job: Job) -> bool:
    """Each test needs one, and gets more while they are quick."""
    here = [probe for probe in journal.all_probes if probe.point.content == job.point.content]
    repeats = [probe for probe in here if any(seen.difference for seen in probe.observations)]
    compared = {seen.test for probe in repeats for seen in probe.observations if seen.difference}
    if len(here) > 2 * _TRIES + _QUICK_REPEATS:
        return False
    if not compared.issuperset(job.alone):
        return True
    is_quick = repeats[-1].build_seconds + repeats[-1].test_seconds < _QUICK_SECONDS
    return is_quick and len(repeats) < _QUICK_REPEATS


def _no_reference(journal: JournalView, point: Point, test: str) -> str:
    probe = journal.probes_at(point)[-1]
    runs = [seen for seen in probe.observations if seen.test == test]
    why = f"it cannot be prepared: {probe.problem}"
    if runs and runs[-1].outcome is Outcome.FAIL:
        why = f"{test} fails there ({runs[-1].signature}):\n{text.excerpt(runs[-1].detail)}"
        why += "\nChoose an end at which it works, or add `|| true` if its status does not matter."
    elif runs:
        why = f"{test} gives no result there. {runs[-1].detail}"
    return f"the older end, {point.label}, gives no reference, since {why}"
