"""Takes up a search, refuses what cannot be shrunk, and words the result."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisector import redaction
from bisector.commands import earlier
from bisector.commands.compiler import ends_of
from bisector.commands.invocation import Invocation
from bisector.commands.shrink import reducers
from bisector.commands.shrink.shrinker import CannotTell, Shrinker
from bisector.commands.shrink.sides import OutOfBudget, Sides, size_of
from bisector.config import environments
from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
from bisector.findings import advice
from bisector.model import Compiling, Finding, Note, NoteKind, Observation, Outcome, Point, Side
from bisector.progress import waiting
from bisector.storage import keys
from bisector.storage.view import JournalView


def shrink(
    invocation: Invocation, file: Path, search_id: str | None, reducer: str | None
) -> JournalView:
    if reducer:
        reducers.require(reducer)
    search, absolute = earlier.find_search(search_id), file.resolve()
    call, findings = earlier.checked_call(search, "shrink for"), _with_culprits(search, file)
    asked = earlier.take_up(invocation, call, findings)
    config = asked.configure(call.span[1], moves_driver=findings[0].axis in ("drivers", "env"))
    if config.recipe.test.compare or config.recipe.test.metric:
        raise UsageError(
            "--compare and --metric hold a run against others with the whole input, so they "
            "cannot judge a smaller one. Search with a test that fails by itself."
        )
    path = _in_checkout(file, absolute, config.sources.worktree)
    config.sources.carried.pop(path, None)  # or the user's own would be put back after each build
    earlier.warn_of_changes(invocation, config, call)
    pairs = [_sides_of(found) for found in findings]
    if findings[0].axis == "env":
        config, pairs[0] = _with_mix(config, search, *pairs[0])
    if findings[0].axis == "compiler":
        config = replace(config, compilers=ends_of(config, *call.arguments))
    originals = {bad: _read(config, bad, path) for bad in {bad for _, bad in pairs}}
    if not (cases := [(f, p) for f, p in zip(findings, pairs, strict=True) if originals[p[1]]]):
        raise UsageError(
            f"{pairs[0][1].label} has no plain file {path}, or an empty one. If the test needs "
            f"yours, search again with --overlay {path}"
        )

    scope = search.header.id, path, reducer, sorted(map(keys.digest, originals.values()))
    title = f"shrink of {path} for {search.header.title}"
    session = asked.start(config, "shrink", title, scope, arguments=call.arguments)
    reduce: reducers.Reduce = reducers.by_lines
    if reducer:
        assert config.sources.scratch
        reduce = partial(reducers.by_program, reducer, file.suffix, config.sources.scratch)
    results = []
    for found, (good, bad) in cases:
        session.tell(f"Shrinking {path} for {found.test}, which {found.summary}.")
        sides = Sides(session, config, found.test, path, good, bad, search.only_straight)
        if absolute.is_file() and absolute.read_bytes() != originals[bad]:
            session.tell(f"It starts from the {path} of {bad.label}, which differs from yours.")
        shrinker = Shrinker(sides, found, _failures(search, found), originals[bad])
        results.append(result := _shrunk(shrinker, reduce))
        if result.verdict != "untestable":  # the tests before it have no use for the file
            return session.conclude([result])
    return session.conclude(results)


def _with_culprits(search: JournalView, file: Path) -> list[Finding]:
    """The findings to try, the likeliest first. One configuration serves them all."""
    name, command = f"search {search.header.id}", search.header.command
    findings = search.conclusion.findings if search.conclusion else ()
    found = [f for f in findings if f.verdict == "found" and f.change and f.before and f.after]
    if not found or command in earlier.NO_SEARCHES:
        why = "names no culprit" if search.is_finished else "is not finished"
        raise UsageError(f"{name} {why}, so there are no two sides to tell apart")
    found = [f for f in found if not any(side and side.judged for side in (f.before, f.after))]
    if not found:
        raise UsageError(f"a person judged the culprit of {name}, so no test can shrink for it")
    first, *others = sorted(found, key=lambda f: (file.name not in f.test, f.change != "broke"))
    if first.axis == "env":  # each has a mix of its own
        return [first]
    return [first, *(f for f in others if earlier.is_the_build(f) == earlier.is_the_build(first))]


def _sides_of(found: Finding) -> tuple[Point, Point]:
    """The good one and the bad one."""
    assert found.before and found.after
    older, newer = found.before.point, found.after.point
    if (plan := newer.compiling) and plan.guilty:  # passes get other numbers as the file shrinks
        by_good, by_bad = Compiling(plan.by_bad), Compiling((*plan.by_bad, plan.guilty))
        older = replace(older, compiling=by_good, variant="by GOOD")
        newer = replace(newer, compiling=by_bad, variant="by BAD")
    return (older, newer) if found.change == "broke" else (newer, older)


def _in_checkout(typed: Path, absolute: Path, worktree: Path) -> str:
    """From outside the project, as where the recipe names a URL, a path starts at its root."""
    if absolute.is_relative_to(worktree.resolve()):
        return str(absolute.relative_to(worktree.resolve()))
    if typed.is_absolute() or ".." in typed.parts:
        raise UsageError(f"{typed} lies outside {worktree}, so the points have no copy of it")
    return str(typed)


def _read(config: Config, point: Point, path: str) -> bytes:
    try:
        with waiting(f"a checkout of {point.label}"):
            return config.sources.read(point, path) or b""
    except Untestable as error:
        raise UsageError(f"{point.label} cannot be checked out: {error}") from error


def _with_mix(
    config: Config, search: JournalView, good: Point, bad: Point
) -> tuple[Config, tuple[Point, Point]]:
    """From the lists that `env` has left for the two sides, since the user's may be gone."""
    files = [advice.mix_file(search.logs, point) for point in (good, bad)]
    if missing := [file for file in files if not file.is_file()]:
        raise UsageError(f"the search's environment cannot be made again: {missing[0]} is gone")
    old, new = environments.read_files(config, files, bad.driver)
    config = environments.with_mix(config, old, new, layered=bool(config.options.image))
    assert config.mix
    good = replace(good, changes=(), release=None)
    return config, (good, replace(bad, changes=tuple(config.mix.differences), release=None))


def _failures(search: JournalView, found: Finding) -> list[Observation]:
    failing = found.after if found.change == "broke" else found.before
    assert failing
    runs = (seen for _, seen in search.runs_at(failing.point, found.test))
    return [s for s in runs if s.signature == found.signature and not s.after_failure]


def _shrunk(shrinker: Shrinker, reduce: reducers.Reduce) -> Finding:
    sides, found, original = shrinker.sides, shrinker.found, shrinker.original
    logs = sides.session.journal.logs
    result = Finding(found.test, "found", found.axis, culprit=found.culprit, details=found.details)
    result = replace(result, commit=found.commit, driver=found.driver, via=found.via)
    try:
        shrinker.shrink(reduce)
    except CannotTell as why:
        summary = f"cannot tell: {why}"
        return replace(result, verdict="untestable", summary=summary, excerpt=why.excerpt)
    except OutOfBudget:
        summary = f"undecided: {sides.session.spent} ran out at {size_of(shrinker.smallest)}"
        so_far = logs / _save(shrinker, "unproven")
        notes = (
            Note(NoteKind.COVERAGE, f"The smallest input so far is not proven yet: {so_far}"),
            Note(NoteKind.ADVICE, "The same command with a larger budget goes on from here."),
        )
        return replace(result, verdict="undecided", summary=summary, notes=notes)

    content = shrinker.smallest
    summary = f"shrank {sides.path} from {size_of(original)} to {size_of(content)}"
    if content == original:
        summary = f"found nothing to take out of {sides.path}, which has {size_of(content)}"
    route, warnings = f"The search's answer was: {found.summary}.", []
    if shrinker.complaint:
        warnings.append(f"Warning: {shrinker.complaint}, so a smaller input may exist.")
    if any(os.fsencode(secret) in content for secret in redaction.secret_values()):
        warnings.append("Warning: the input holds a secret, which has stars in the saved file.")
    good, bad = (_side(sides, side, content) for side in (sides.good, sides.bad))
    runs = sides.session.journal.runs_at(bad.point, found.test)
    probe, seen = next(run for run in reversed(runs) if shrinker.is_the_failure(run[1]))
    return replace(
        result,
        summary=summary,
        change=found.change,
        before=good if found.change == "broke" else bad,
        after=bad if found.change == "broke" else good,
        signature=seen.signature,
        excerpt=seen.detail,
        logs=probe.logs,
        notes=(Note(NoteKind.ROUTE, route), *(Note(NoteKind.WARNING, each) for each in warnings)),
        build_command=found.build_command,
        test_command=found.test_command,
        shrunk=_save(shrinker, "shrunk"),
    )


def _save(shrinker: Shrinker, folder: str) -> str:
    """Under the file's own name, by which a compiler knows its language."""
    name = Path(folder, Path(shrinker.sides.path).name)
    (file := shrinker.sides.session.journal.logs / name).parent.mkdir(exist_ok=True)
    file.write_bytes(shrinker.smallest)
    return str(name)


def _side(sides: Sides, side: Point, content: bytes) -> Side:
    point = sides.point(side, content)
    runs = sides.known(point, clean=True)
    fails = sum(seen.outcome is Outcome.FAIL for seen in runs)
    logs = tuple(probe.logs for probe in sides.session.journal.probes_at(point)[-1:])
    return Side(point, side.label, fails, len(runs), logs=logs)
