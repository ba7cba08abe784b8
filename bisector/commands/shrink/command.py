"""The steps of `bisector shrink`: loads a search, checks that it can be used, and reports."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisector import redaction
from bisector.commands import earlier
from bisector.commands.compiler import parse_ends
from bisector.commands.invocation import Invocation
from bisector.commands.shrink import reducers
from bisector.commands.shrink.shrinker import CannotTell, Shrinker
from bisector.commands.shrink.sides import OutOfBudget, Sides, size_of
from bisector.compilers.labels import made_by, who_makes
from bisector.conclusions import Finding, Note, NoteKind, Side
from bisector.config import environments
from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
from bisector.findings import advice
from bisector.model import Compiling, Observation, Outcome, Point
from bisector.progress import waiting
from bisector.storage import keys
from bisector.storage.view import JournalView


def shrink(
    invocation: Invocation, file: Path, search_id: str | None, reducer: str | None
) -> JournalView:
    """Shrinks a file for the first of an earlier search's tests that depends on it."""
    if reducer:
        reducers.require(reducer)
    search = earlier.find_search(search_id)
    users_file = file.resolve()  # before the current folder changes to the search's
    call = earlier.repeatable_call(search, "shrink for")
    findings = _findings_to_try(search, file)
    axis = findings[0].axis
    restored = earlier.restore_invocation(invocation, call, findings)
    config = restored.configure(call.span[1], moves_driver=axis in ("drivers", "env"))
    if config.recipe.test.compare or config.recipe.test.metric:
        raise UsageError(
            "--compare and --metric judge a run against other runs on the whole input, so they "
            "cannot judge a smaller input. Search with a test that fails by itself."
        )
    path = _path_in_checkout(file, users_file, config.sources.worktree)
    config.sources.carried.pop(path, None)  # or the user's file would be put back after each build
    earlier.warn_of_changes(invocation, config, call)
    pairs = [_good_and_bad(found) for found in findings]
    if axis == "env":
        config, pairs[0] = _restore_environments(config, search, *pairs[0])
    if axis == "compiler":
        config = replace(config, compilers=parse_ends(config, *call.arguments))
    originals = {bad: _read(config, bad, path) for bad in {bad for _, bad in pairs}}
    if not any(originals.values()):
        _, bad = pairs[0]
        raise UsageError(
            f"the bad side ({bad.label}) has no plain file {path}, or the file is empty. If the "
            f"test needs your copy, search again with --overlay {path}"
        )

    scope = search.header.id, path, reducer, sorted(map(keys.digest, originals.values()))
    title = f"shrink of {path} for {search.header.title}"
    session = restored.start(config, "shrink", title, scope, arguments=call.arguments)
    results = []
    for found, (good, bad) in zip(findings, pairs, strict=True):
        original = originals[bad]
        if not original:
            continue
        session.tell_once(f"Shrinking {path} for {found.test}, which {found.summary}.")
        sides = Sides(session, config, found.test, path, good, bad, search.only_straight)
        if users_file.is_file() and users_file.read_bytes() != original:
            session.tell_once(
                f"Starting from the {path} of the bad side ({bad.label}), which differs from yours."
            )
        shrinker = Shrinker(sides, found, _failures_in_search(search, found), original)
        result = _run_shrinker(shrinker, _choose_reducer(reducer, file.suffix, sides))
        if result.verdict != "untestable":  # any tests before this one do not depend on the file
            return session.conclude([result])
        results.append(result)
    return session.conclude(results)


def _choose_reducer(program: str | None, suffix: str, sides: Sides) -> reducers.Reduce:
    if not program:
        return reducers.by_lines
    work_folder = sides.config.sources.scratch
    assert work_folder
    return partial(reducers.by_program, program, suffix, work_folder, sides.check_budget)


def _findings_to_try(search: JournalView, file: Path) -> list[Finding]:
    """Returns the search's findings with a culprit, those likeliest to depend on the file first.

    It leaves out any that would need another configuration than the first.
    """
    name = f"search {search.header.id}"
    findings = search.conclusion.findings if search.conclusion else ()
    found = [f for f in findings if f.verdict == "found" and f.change and f.before and f.after]
    if not found or search.header.command in earlier.NON_SEARCH_COMMANDS:
        why = "names no culprit" if search.is_finished else "is not finished"
        raise UsageError(f"{name} {why}, so there are no two sides to tell apart")
    found = [finding for finding in found if not _was_judged_by_a_person(finding)]
    if not found:
        raise UsageError(f"a person judged the culprit of {name}, so no test can shrink for it")
    first, *others = sorted(found, key=lambda f: (file.name not in f.test, f.change != "broke"))
    if first.axis == "env":  # each finding has its own mix of packages
        return [first]
    build_only = earlier.is_about_the_build(first)
    return [first, *(f for f in others if earlier.is_about_the_build(f) == build_only)]


def _was_judged_by_a_person(finding: Finding) -> bool:
    return any(side and side.judged for side in (finding.before, finding.after))


def _good_and_bad(found: Finding) -> tuple[Point, Point]:
    """Returns the side of the culprit on which the test passes, and the side on which it fails."""
    assert found.before and found.after
    older, newer = found.before.point, found.after.point
    if plan := newer.compiling:
        assert found.culprit
        if plan.guilty:
            # The sides of a pass cannot be used, since passes get new numbers as the file shrinks.
            older = replace(older, compiling=Compiling(plan.by_bad))
            newer = replace(newer, compiling=Compiling((*plan.by_bad, plan.guilty)))
        # BAD may make other parts on both sides, so name only the part in which they differ.
        older = replace(older, variant=who_makes("GOOD", [found.culprit]))
        newer = replace(newer, variant=who_makes("BAD", [found.culprit]))
    return (older, newer) if found.change == "broke" else (newer, older)


def _path_in_checkout(typed: Path, absolute: Path, worktree: Path) -> str:
    """Returns the file's path from the root of the project.

    A user who is outside the project, as when the recipe names a URL, types it from that root.
    """
    if absolute.is_relative_to(worktree.resolve()):
        return str(absolute.relative_to(worktree.resolve()))
    if typed.is_absolute() or ".." in typed.parts:
        raise UsageError(f"{typed} lies outside {worktree}, so the points have no copy of it")
    return str(typed)


def _read(config: Config, point: Point, path: str) -> bytes:
    """Returns the file's content at a point, which is empty if the point has no such file."""
    try:
        with waiting(f"a checkout of {point.label}"):
            return config.sources.read(point, path) or b""
    except Untestable as error:
        raise UsageError(f"{point.label} cannot be checked out: {error}") from error


def _restore_environments(
    config: Config, search: JournalView, good: Point, bad: Point
) -> tuple[Config, tuple[Point, Point]]:
    """Returns the configuration and the two sides for shrinking after an `env` search.

    They come from the lists that `env` saved among its logs, since the user's lists may be gone.
    """
    files = [advice.mix_file(search.logs, point) for point in (good, bad)]
    if missing := [file for file in files if not file.is_file()]:
        raise UsageError(f"the search's environment cannot be made again: {missing[0]} is gone")
    old, new = environments.read_files(config, files, bad.driver)
    config = environments.with_mix(config, old, new, layered=bool(config.options.image))
    assert config.mix
    good = replace(good, changes=(), release=None)
    bad = replace(bad, changes=tuple(config.mix.differences), release=None)
    return config, (good, bad)


def _failures_in_search(search: JournalView, found: Finding) -> list[Observation]:
    """Returns the search's runs on the bad side that show the finding's failure."""
    failing = found.after if found.change == "broke" else found.before
    assert failing
    runs = (run for _, run in search.runs_at(failing.point, found.test))
    return [run for run in runs if run.signature == found.signature and not run.after_failure]


def _run_shrinker(shrinker: Shrinker, reduce: reducers.Reduce) -> Finding:
    """Shrinks the input, and returns the finding to report, however that ends."""
    found, journal = shrinker.found, shrinker.sides.session.journal
    result = Finding(
        found.test,
        "found",
        found.axis,
        culprit=found.culprit,
        details=found.details,
        commit=found.commit,
        driver=found.driver,
        via=found.via,
    )
    earlier_probes = len(journal.all_probes)
    try:
        shrinker.shrink(reduce)
    except CannotTell as why:
        summary = f"cannot tell: {why}"
        return replace(result, verdict="untestable", summary=summary, excerpt=why.excerpt)
    except OutOfBudget:
        return _undecided(result, shrinker, has_probed=len(journal.all_probes) > earlier_probes)
    return _proven(result, shrinker)


def _undecided(result: Finding, shrinker: Shrinker, *, has_probed: bool) -> Finding:
    """Saves the smallest input so far, and reports that the budget ran out."""
    session = shrinker.sides.session
    file = session.journal.logs / _name_among_logs(shrinker, "unproven")
    # A resumed command that stops while it replays the journal has not caught up with this file.
    if has_probed or not file.exists():
        _save(shrinker, "unproven")
    summary = f"undecided: {session.stopped_by} ran out at {size_of(file.read_bytes())}"
    notes = (
        Note(NoteKind.COVERAGE, f"The smallest input so far is not proven yet: {file}"),
        Note(NoteKind.ADVICE, "The same command with a larger budget goes on from here."),
    )
    return replace(result, verdict="undecided", summary=summary, notes=notes)


def _proven(result: Finding, shrinker: Shrinker) -> Finding:
    """Saves the smallest input, and reports it with the runs that prove it."""
    sides, found, content = shrinker.sides, shrinker.found, shrinker.smallest
    if content == shrinker.original:
        summary = f"found nothing to take out of {sides.path}, which has {size_of(content)}"
    else:
        summary = f"shrank {sides.path} from {size_of(shrinker.original)} to {size_of(content)}"
    notes = [Note(NoteKind.ROUTE, f"The search's answer was: {found.summary}.")]
    if shrinker.reducer_error:
        warning = f"Warning: {shrinker.reducer_error}, so a smaller input may exist."
        notes.append(Note(NoteKind.WARNING, warning))
    if any(os.fsencode(secret) in content for secret in redaction.secret_values()):
        warning = "Warning: the input holds a secret, which stars replace in the saved file."
        notes.append(Note(NoteKind.WARNING, warning))

    good, bad = _evidence(sides, sides.good, content), _evidence(sides, sides.bad, content)
    before, after = (good, bad) if found.change == "broke" else (bad, good)
    if found.axis == "compiler" and found.culprit:
        before = replace(before, label=made_by("GOOD", found.culprit))
        after = replace(after, label=made_by("BAD", found.culprit))
    runs = sides.session.journal.runs_at(bad.point, found.test)
    probe, failure = next((p, run) for p, run in reversed(runs) if shrinker.is_the_failure(run))
    return replace(
        result,
        summary=summary,
        change=found.change,
        before=before,
        after=after,
        signature=failure.signature,
        excerpt=failure.detail,
        logs=probe.logs,
        notes=tuple(notes),
        build_command=found.build_command,
        test_command=found.test_command,
        shrunk=_save(shrinker, "shrunk"),
    )


def _name_among_logs(shrinker: Shrinker, folder: str) -> Path:
    """Returns where to save an input. It keeps its name, which tells a compiler its language."""
    return Path(folder, Path(shrinker.sides.path).name)


def _save(shrinker: Shrinker, folder: str) -> str:
    """Writes the smallest input into a folder of the logs, and returns its path from there."""
    name = _name_among_logs(shrinker, folder)
    file = shrinker.sides.session.journal.logs / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(shrinker.smallest)
    return str(name)


def _evidence(sides: Sides, side: Point, content: bytes) -> Side:
    """Sums up the runs on clean builds of one side with this input."""
    point = sides.point(side, content)
    runs = sides.recorded_runs(point, clean=True)
    fails = sum(run.outcome is Outcome.FAIL for run in runs)
    logs = tuple(probe.logs for probe in sides.session.journal.probes_at(point)[-1:])
    return Side(point, side.label, fails, len(runs), logs=logs)
