"""The control experiment before a verdict of "no change": does the test use the point at all?

Suppose that a test imports a copy of the project that is installed elsewhere. It then passes at
both ends, whatever the commits do. So the newer end is run once more without the things that differ
between the ends: the changed files and the build, the driver, or the packages. A test that behaves
the same even then has been running something else, and the report says so.
"""

import posixpath
from collections.abc import Collection
from dataclasses import replace

from bisector import text
from bisector.axes.base import Axis
from bisector.conclusions import Note, NoteKind
from bisector.config.config import Config
from bisector.engine.result import Result, Results
from bisector.engine.runs import failure_of
from bisector.engine.session import Session
from bisector.engine.trace import as_undecided
from bisector.engine.trial import Trial
from bisector.model import Outcome, Point
from bisector.recipe import scripts
from bisector.search.terms import MetricRules
from bisector.storage.view import JournalView

# The likely reasons why a test does not notice what was taken away.
_HIDDEN_STATUS = "a pipe, or `&&` before another line, hides its exit status"
_REASONS_FOR_FILES = (
    "it runs a copy of the project from elsewhere, such as an installed one or your checkout's",
    "it stops before it gets to the project's code, as when it needs a --build",
    "none of these commits concerns it",
)
_REASONS_FOR_DRIVER = (
    "it finds another copy first, or nothing leads to $BISECTOR_DRIVER_DIR",
    "it stops before it gets to the driver",
)
_REASONS_FOR_PACKAGES = (
    "it runs another Python, or its own command installs other versions, which belongs in --build",
    "it uses none of those packages",
)


def check_commits(session: Session, config: Config, results: Results) -> Results:
    """Runs the control without the changed files and the build.

    If no test notices, their verdicts become "untestable".
    """
    if not _needs_control(session, results):
        return results
    axis = next(iter(results.values())).axis
    old, new = axis.points[0], axis.points[-1]
    changed = config.sources.history.differing_files(old.commit or "", new.commit or "")
    kept = {file.path for file in config.sources.overlays} | _test_scripts(config, new, results)
    removed = tuple(
        path for path in changed if path not in kept and not path.endswith("conftest.py")
    )
    taken_away = []
    if removed:
        taken_away.append(f"the {text.count(len(removed), 'changed file')}")
    if config.recipe.build.scripts:
        taken_away.append("the build")
    if not taken_away:
        return results
    control = replace(new, without="files")
    what = " and ".join(taken_away)
    results = _run_control(session, config, results, control, what, _REASONS_FOR_FILES, removed)
    return {
        test: _untestable(each) if each.unnoticed_removal else each
        for test, each in results.items()
    }


def check_drivers(session: Session, config: Config, axis: Axis, results: Results) -> Results:
    """Runs the control without the driver, unless that is firmware or part of an image."""
    driver, new = config.recipe.driver, axis.points[-1]
    ends = axis.points[0], new
    images = {probe.image_name for end in ends for probe in session.journal.probes_at(end)}
    is_installed = driver.install or driver.package
    is_removable = is_installed and not config.recipe.hooks.activate_driver and len(images) < 2
    if not (_needs_control(session, results) and is_removable):
        return results
    what = " and ".join(driver.package) or "the driver's install"
    reasons = _REASONS_FOR_PACKAGES if driver.package else _REASONS_FOR_DRIVER
    return _run_control(session, config, results, replace(new, without="driver"), what, reasons)


def check_packages(session: Session, config: Config, axis: Axis, results: Results) -> Results:
    """Runs the control without the packages in which the two lists of `env` differ."""
    mix = config.mix
    if not _needs_control(session, results):
        return results
    if not mix or not mix.differing_packages or mix.bad_image:
        return results
    what = ", ".join(text.abridged(mix.differing_packages, 5))
    control = replace(axis.points[-1], without="packages")
    return _run_control(session, config, results, control, what, _REASONS_FOR_PACKAGES)


def _needs_control(session: Session, results: Results) -> bool:
    """Whether runs have shown no change for every test, and the search is to prove its answers."""
    question = session.question
    if not results or not question.proves or question.ask or question.build_only:
        return False
    answers = (result.answer for result in results.values())
    return all(answer.verdict == "no_change" and not answer.judged for answer in answers)


def _run_control(
    session: Session,
    config: Config,
    results: Results,
    control: Point,
    what: str,
    reasons: Collection[str],
    removed: tuple[str, ...] = (),
) -> Results:
    """Runs the tests once at the control, and warns if none of them behaves differently there.

    `what` names the things that the control goes without, and `removed` lists the files among them.
    """
    journal = session.journal
    newest = replace(control, without="")
    if not journal.probes_at(control):
        session.tell_once(
            "Both ends behave alike. To check that the test depends on what differs between them, "
            f"it now runs in bisector's own copy without {what}."
        )
        test, result = next(iter(results.items()))
        job = Trial(session, test, result.answer, newest).job(control, removed=removed)
        session.probe_all([replace(job, batch=tuple(results), alone=())])
    if not journal.probes_at(control):  # the budget is spent
        why = "It is not known yet whether the test uses the point at all."
        return {test: as_undecided(r, session.stopped_by or "", why) for test, r in results.items()}
    if not all(_behaves_the_same(session, test, newest, control) for test in results):
        return results
    if _may_hide_its_status(config.runner.script):
        reasons = [_HIDDEN_STATUS, *reasons]
    likeliest, *others = reasons
    sentences = [f"Most likely {likeliest}.", *(f"Or {reason}." for reason in others)]
    note = Note(NoteKind.WARNING, " ".join(sentences))
    return {
        test: replace(result, unnoticed_removal=what, notes=(note, *result.notes))
        for test, result in results.items()
    }


def _may_hide_its_status(script: str) -> bool:
    """Whether a command in the script could fail without stopping `sh -e`."""
    has_pipe = "|" in script.replace("||", "")
    before_last_line, _, _ = script.rpartition("\n")
    return has_pipe or "&&" in before_last_line


def _behaves_the_same(session: Session, test: str, newest: Point, control: Point) -> bool:
    """Whether the test passes or fails at the control just as it has at the newer end."""
    journal, metric = session.journal, session.question.metric
    if metric and not _measures_the_same(journal, test, newest, control, metric):
        return False
    usual, at_control = (
        {(run.outcome, failure_of(journal, run)) for _, run in journal.runs_at(point, test)}
        for point in (newest, control)
    )
    if not at_control or not at_control <= usual:
        return False
    return all(outcome in (Outcome.PASS, Outcome.FAIL) for outcome, _ in at_control)


def _measures_the_same(
    journal: JournalView, test: str, newest: Point, control: Point, metric: MetricRules
) -> bool:
    """Whether the metric at the control is close to its values at the newer end.

    The control runs only once, so it may miss their range by as much as that range is wide.
    """
    usual, at_control = (
        [run.value for _, run in journal.runs_at(point, test) if run.value is not None]
        for point in (newest, control)
    )
    if not usual or not at_control:
        return not usual and not at_control
    low, high = min(usual), max(usual)
    margin = max(high - low, metric.min_shift * abs(high))
    return all(low - margin <= value <= high + margin for value in at_control)


def _test_scripts(config: Config, point: Point, tests: Collection[str]) -> set[str]:
    """Returns the scripts that the tests or their command name.

    The control keeps these. Without them a test could not even start, and would seem to notice.
    """
    words = {word for test in tests for word in config.runner.paths(test)}
    words |= set(scripts.words(config.runner.script))
    paths = {posixpath.normpath(posixpath.join(config.recipe.test.workdir, word)) for word in words}

    def is_script(path: str) -> bool:
        if path.endswith(scripts.SCRIPT_SUFFIXES):
            return True
        content = config.sources.history.read(point.commit or "", path) or b""
        return content.startswith(b"#!")

    return set(filter(is_script, paths.intersection(config.sources.files(point))))


def _untestable(result: Result) -> Result:
    answer = replace(result.answer, verdict="untestable", confidence=None, ruled_out="")
    return replace(result, answer=answer)
