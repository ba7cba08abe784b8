"""Before a search ends with no change: does the test use the point at all?

The newer end is run once more, without what differs between the ends. A test that does not notice
has been running something else, such as a copy of the project that is installed elsewhere.
"""

import posixpath
from collections.abc import Collection
from dataclasses import replace

from bisector import text
from bisector.axes.base import Axis
from bisector.config.config import Config
from bisector.engine.result import Result, Results
from bisector.engine.runs import failure_of
from bisector.engine.session import Session
from bisector.engine.trace import unfinished
from bisector.engine.trial import Trial
from bisector.model import Note, NoteKind, Outcome, Point
from bisector.recipe import scripts
from bisector.search.terms import MetricRules
from bisector.storage.view import JournalView

_HIDDEN_STATUS = "a pipe, or `&&` before another line, hides its exit status"
_FILES = (
    "it runs a copy of the project from elsewhere, such as an installed one or your checkout's",
    "it stops before it gets to the project's code",
    "none of these commits concerns it",
)
_DRIVER = (
    "it finds another copy first, or nothing leads to $BISECTOR_DRIVER_DIR",
    "it stops before it gets to the driver",
)
_PACKAGES = (
    "it runs another Python, or its own command installs other versions, which belongs in --build",
    "it uses none of those packages",
)


def of_commits(session: Session, config: Config, results: Results) -> Results:
    if not _is_due(session, results):
        return results
    axis = next(iter(results.values())).axis
    old, new = axis.points[0], axis.points[-1]
    changed = config.sources.history.differing_files(old.commit or "", new.commit or "")
    own = {file.path for file in config.sources.overlays} | _own_scripts(config, new, results)
    removed = tuple(
        path for path in changed if path not in own and not path.endswith("conftest.py")
    )
    parts = [f"the {text.count(len(removed), 'changed file')}"] if removed else []
    parts += ["the build"] if config.recipe.build.scripts else []
    if not parts:
        return results
    control = replace(new, without="files")
    results = _tried(session, config, results, control, " and ".join(parts), _FILES, removed)
    return {test: _untestable(each) if each.control else each for test, each in results.items()}


def of_drivers(session: Session, config: Config, axis: Axis, results: Results) -> Results:
    """Firmware and images cannot be taken away."""
    recipe, (old, new) = config.recipe, (axis.points[0], axis.points[-1])
    images = {probe.image_name for end in (old, new) for probe in session.journal.probes_at(end)}
    can_go = (recipe.driver.install or recipe.driver.package) and not recipe.hooks.activate_driver
    if not (_is_due(session, results) and can_go and len(images) < 2):
        return results
    what = " and ".join(recipe.driver.package) or "the driver's install"
    reasons = _PACKAGES if recipe.driver.package else _DRIVER
    return _tried(session, config, results, replace(new, without="driver"), what, reasons)


def of_lists(session: Session, config: Config, axis: Axis, results: Results) -> Results:
    mix = config.mix
    if not (_is_due(session, results) and mix and mix.differing_packages and not mix.bad_image):
        return results
    what = ", ".join(text.abridged(mix.differing_packages, 5))
    control = replace(axis.points[-1], without="packages")
    return _tried(session, config, results, control, what, _PACKAGES)


def _is_due(session: Session, results: Results) -> bool:
    question = session.question
    if not results or not question.proves or question.ask or question.build_only:
        return False
    return all(r.answer.verdict == "no_change" and not r.answer.judged for r in results.values())


def _tried(
    session: Session,
    config: Config,
    results: Results,
    control: Point,
    what: str,
    reasons: Collection[str],
    removed: tuple[str, ...] = (),
) -> Results:
    journal, newest = session.journal, replace(control, without="")
    if not journal.probes_at(control):
        session.tell(f"No change shows. Running once without {what}, to see if that is noticed.")
        test, result = next(iter(results.items()))
        job = Trial(session, test, result.answer, newest).job(control, removed=removed)
        session.probe_all([replace(job, batch=tuple(results), alone=())])
    if not journal.probes_at(control):
        why = "It is not known yet whether the test uses the point at all."
        return {test: unfinished(r, session.spent or "", why) for test, r in results.items()}
    if not all(_does_the_same(session, test, newest, control) for test in results):
        return results
    script = config.runner.script
    if "|" in script.replace("||", "") or "&&" in script.rpartition("\n")[0]:
        reasons = [_HIDDEN_STATUS, *reasons]
    note = Note(NoteKind.WARNING, f"Most likely {'; or '.join(reasons)}.")
    return {
        test: replace(result, control=what, notes=(note, *result.notes))
        for test, result in results.items()
    }


def _does_the_same(session: Session, test: str, newest: Point, control: Point) -> bool:
    journal, metric = session.journal, session.question.metric
    if metric and not _measures_the_same(journal, test, newest, control, metric):
        return False
    usual, now = (
        {(seen.outcome, failure_of(journal, seen)) for _, seen in journal.runs_at(point, test)}
        for point in (newest, control)
    )
    return bool(now) and all(
        each in usual and each[0] in (Outcome.PASS, Outcome.FAIL) for each in now
    )


def _measures_the_same(
    journal: JournalView, test: str, newest: Point, control: Point, metric: MetricRules
) -> bool:
    """The control is run only once, so it may lie as far outside the others as they lie apart."""
    usual, now = (
        [seen.value for _, seen in journal.runs_at(point, test) if seen.value is not None]
        for point in (newest, control)
    )
    if not (usual and now):
        return not (usual or now)
    low, high = min(usual), max(usual)
    margin = max(high - low, metric.min_shift * abs(high))
    return all(low - margin <= value <= high + margin for value in now)


def _own_scripts(config: Config, point: Point, tests: Collection[str]) -> set[str]:
    """Without these, the test could not even start, and so would seem to notice."""
    words = {word for test in tests for word in config.runner.paths(test)}
    words |= set(scripts.words(config.runner.script))
    paths = {posixpath.normpath(posixpath.join(config.recipe.test.workdir, word)) for word in words}
    history, commit = config.sources.history, point.commit or ""
    return {
        path
        for path in paths.intersection(config.sources.files(point))
        if path.endswith(scripts.SCRIPT_SUFFIXES)
        or (history.read(commit, path) or b"")[:2] == b"#!"
    }


def _untestable(result: Result) -> Result:
    answer = replace(result.answer, verdict="untestable", confidence=None, ruled_out="")
    return replace(result, answer=answer)
