"""`bisector env`: the fewest differences between two environments that carry the failure."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from bisector import redaction, text
from bisector.axes.sets import Changes, ReleaseAxis, SetAxis
from bisector.catalogues import index
from bisector.catalogues.lists.lines import Line
from bisector.catalogues.mix import MIX_FAILS, REST_OF_IMAGE, Mix
from bisector.commands import control
from bisector.commands.invocation import Invocation, preview
from bisector.config import environments
from bisector.config.config import Config
from bisector.config.environments import EnvironmentContents
from bisector.engine.expansion import tests_on
from bisector.engine.result import Result, Tests
from bisector.engine.session import Session
from bisector.engine.smallest_set import smallest_sets
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings import advice
from bisector.findings.outputs import largest_difference
from bisector.findings.wording import findings_of
from bisector.model import Finding, Note, NoteKind, Point, Preview
from bisector.probe.job import Job
from bisector.storage import keys
from bisector.storage.view import JournalView

_MOST_LISTED = 40
_NO_INDEX = (
    "If a pin is on no index, as with a local path or a +cu121 build, take it out of both lists, "
    "or name its index in PIP_EXTRA_INDEX_URL."
)


def bisect_environments(
    invocation: Invocation, good: str, bad: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    are_files = environments.is_file(good)
    if are_files != environments.is_file(bad):
        raise UsageError(f"{bad if are_files else good} is no file: give two files, or two images")
    if not are_files and invocation.options.image:
        raise UsageError("GOOD and BAD are the images: drop --image")
    if not are_files:
        invocation = replace(invocation, options=replace(invocation.options, image=good))
    config = invocation.configure(commit, moves_driver=True)
    if are_files:
        old, new = map(
            EnvironmentContents, environments.read_files(config, [Path(good), Path(bad)], driver)
        )
    else:
        old, new = map(environments.read_image, (good, bad))
    bad_image = None if are_files else bad
    config = environments.with_mix(config, old.listing, new.listing, not are_files, bad_image)
    mix = config.mix
    assert mix
    if not (items := mix.differences if are_files else [*mix.differences, REST_OF_IMAGE]):
        raise UsageError(
            " ".join([f"{good} and {bad} differ in nothing to swap.", *_left_out(mix)])
        )
    base = config.sources.point(config.revision, environments.driver_beside(config, driver))
    axis, title = _axis(mix, base, items), f"env {good} to {bad}"
    if config.options.dry_run:
        return preview(config, title, base, len(items) + 1)

    tables = ({key: line.stored for key, line in side.items()} for side in (mix.good, mix.bad))
    identity = config.revision, base.driver, keys.digest(*tables, mix.bad_image)
    session = invocation.start(config, "env", title, identity)
    listings = {good: old.listing, bad: new.listing}
    empty = (f"Warning: {name} lists nothing." for name, e in listings.items() if not e.lines)
    for note in (notes := (*empty, *old.listing.notes, *new.listing.notes, *_left_out(mix))):
        session.tell(note)
    _require_ends(session, mix, axis, (good, bad))
    results = smallest_sets(session, axis, tests_on(session, config, axis))
    for test, result in results.items():
        inner = _to_release(session, config, mix, test, _to_flags(session, mix, test, result))
        results[test] = inner.noted(_other_drift(session.journal, axis.points[-1], test, result))
    results = control.of_lists(session, config, axis, results)
    for result in results.values():
        sides = (result.axis.points[at] for at in (result.answer.before, result.answer.after))
        for point in filter(None, [*sides, result.smallest]):
            advice.mix_file(session.journal.logs, point).write_text(mix.saved(point))
    findings = findings_of(config, session.journal, results)
    if system := _system_differences(old, new):
        notes += (
            f"System packages that differ: {', '.join(text.abridged(system, _MOST_LISTED))}.",
        )
    return session.conclude(
        [_beyond_reach(each, system, good, bad) for each in findings], notes=notes
    )


def _axis(mix: Mix, base: Point, items: list[str]) -> SetAxis:
    """Where most packages come or go, those that only move are tried first.

    A package that comes often needs others that have not come yet, which makes a mix untestable.
    """
    moved = [key for key in mix.differing_packages if key in mix.good and key in mix.bad]
    if not moved or 2 * len(moved) >= len(mix.differing_packages):
        return Changes("env", base, items, mix.describe).axis()
    ordered = [*moved, *(key for key in items if key not in moved)]
    axis = Changes("env", base, ordered, mix.describe).axis()
    axis.first = [mix.describe(moved[-1])]
    return axis


def _other_drift(journal: JournalView, bad: Point, test: str, result: Result) -> Note | None:
    own = result.smallest and largest_difference(journal, result.smallest, test)
    whole = largest_difference(journal, bad, test)
    if not (own and whole and own.first and whole.first) or own == whole:
        return None
    return Note(NoteKind.COVERAGE, f"Other changes move it too. With all of BAD: {whole.first}.")


def _left_out(mix: Mix) -> Iterator[str]:
    lines = (mix.good | mix.bad).values()
    local = [redaction.redact(line.text) for line in lines if line.kind == "local"]
    if local and not mix.handed_over:
        names = ", ".join(text.abridged(local, 5))
        yield f"These are local, and are not taken from any index: {names}."
    if mix.is_partial and mix.has_packages:
        yield "The lists do not pin all that their packages need. The rest is chosen as pip would."
    if mix.unswappable:
        names = ", ".join(text.abridged(list(map(mix.describe, mix.unswappable)), 5))
        yield f"These differ but cannot be swapped, so they may hold the cause: {names}."


def _system_differences(old: EnvironmentContents, new: EnvironmentContents) -> list[str]:
    kept = {row.split()[0] for row in new.system}
    gone = (f"without {row}" for row in sorted(old.system) if row.split()[0] not in kept)
    return [*sorted(new.system - old.system), *gone]


def _require_ends(session: Session, mix: Mix, axis: SetAxis, names: tuple[str, str]) -> None:
    """If a list does not install as it is, most mixes will not, and the user must know why."""
    ends = (axis.points[0], axis.points[-1]) if mix.has_packages and not mix.layered else ()
    session.probe_all(Job(point) for point in ends if not session.journal.probes_at(point))
    for point, name in zip(ends, names, strict=False):
        problems = (probe.problem for probe in session.journal.probes_at(point))
        if problem := next((each for each in problems if each.startswith(MIX_FAILS)), None):
            output, hint = problem.partition("\n")[2], "" if mix.has_conda else _NO_INDEX
            raise UsageError(f"{name} does not install:\n{output}\n{hint}".strip())


def _to_flags(session: Session, mix: Mix, test: str, result: Result) -> Result:
    """Go on from variables that hold several flags to the fewest of those."""
    axis, answer = result.axis, result.answer
    if not (result.smallest and isinstance(axis, SetAxis)):
        return result
    if not (holders := [key for key in result.smallest.changes if mix.flags_in(key)]):
        return result
    items = [each for key in result.smallest.changes for each in mix.flags_in(key) or [key]]
    finer = replace(axis.changes, items=items).axis()
    inner = smallest_sets(session, finer, {test: answer.failure})[test]
    names = " and ".join(key.removeprefix("$") for key in holders)
    if inner.answer.verdict == "undecided" or (
        inner.smallest and inner.answer.change == answer.change
    ):
        route = f"The other flags of {names} are left as GOOD has them."
        return inner.noted(*result.notes, Note(NoteKind.ROUTE, route))
    return result.noted(Note(NoteKind.OBSTACLE, f"The flags of {names} could not be told apart."))


def _to_release(session: Session, config: Config, mix: Mix, test: str, result: Result) -> Result:
    """Go on from a package's two versions to the release at which it changed."""
    axis, answer = result.axis, result.answer
    if not (result.smallest and isinstance(axis, SetAxis) and mix.has_packages):
        return result
    (key,) = axis.between(answer.before, answer.after)
    old, new = mix.good.get(key), mix.bad.get(key)
    if not (old and new and old.value and new.value) or old.value == new.value:
        return result
    if not {old.kind, new.kind} <= {"package", "constraint"}:
        return result
    moved = Note(NoteKind.ROUTE, f"The lists move {key} from {old.value} to {new.value}.")
    try:
        between = _releases_between(config, old, new)
    except UsageError as error:
        return result.noted(moved, Note(NoteKind.OBSTACLE, text.headline(str(error))))
    if not between:
        return result.noted(moved)
    without = axis.changes.point([each for each in result.smallest.changes if each != key])
    pins = [f"{key}=={version}" for version in (old.value, *between, new.value)]
    tests: Tests = {test: answer.failure}
    inner = trace(session, ReleaseAxis(without, result.smallest, pins), tests)[test]
    if inner.answer.verdict != "undecided" and (
        inner.answer.change != answer.change or inner.answer.behaviour
    ):
        return result.noted(moved)
    return replace(inner, needs=result.needs).noted(moved)


def _releases_between(config: Config, old: Line, new: Line) -> list[str]:
    """By the index that the package comes from."""
    with suppress(InvalidVersion):
        low, high = sorted(map(Version, (old.value, new.value)))
        known = config.releases([new.name], list(map(os.path.expandvars, new.options)))
        inside = [version for version in known if low < Version(version) < high]
        inside = index.without_prereleases([str(low), *inside, str(high)])[1:-1]
        return inside if low == Version(old.value) else inside[::-1]
    return []


def _beyond_reach(finding: Finding, system: list[str], good: str, bad: str) -> Finding:
    """The last step between two images is all that we cannot swap, which is no culprit."""
    if finding.culprit != REST_OF_IMAGE:
        return finding
    why = (
        f"With all of its Python packages and variables, {good} still behaves as before. "
        "So the cause must lie among what could not be swapped: system packages, or other files."
    )
    return replace(
        finding,
        verdict="range",
        summary=f"{finding.change} with something else in {bad}",
        culprit=None,
        candidates=tuple(system),
        notes=(*finding.notes, Note(NoteKind.OBSTACLE, why)),
        reproduce=finding.reproduce
        and finding.reproduce.replace(f"--image {good}", f"--image {bad}"),
    )
