"""`bisector env`: finds the fewest differences between two environments that cause the failure.

Each line in which GOOD and BAD differ, such as a package's version or a variable, is a change. A
point, or *mix*, is GOOD with some of those changes. The search first finds the smallest set of
changes that makes the test fail, and then looks inside them. If the set is `numpy==2.2` in place
of `numpy==1.26`, it goes on to the releases in between. If it is CFLAGS="-O3 -ffast-math" in place
of "-O2", it goes on to the single flags.
"""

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
from bisector.commands.common import as_range
from bisector.commands.invocation import Invocation, preview
from bisector.conclusions import Finding, Note, NoteKind, Preview
from bisector.config import environments
from bisector.config.config import Config
from bisector.config.environments import EnvironmentContents
from bisector.engine.expansion import tests_on
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.smallest_set import smallest_sets
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings import advice
from bisector.findings.outputs import largest_difference
from bisector.findings.wording import findings_of
from bisector.model import Point
from bisector.probe.job import Job
from bisector.storage import keys
from bisector.storage.view import JournalView

_MOST_SYSTEM_PACKAGES = 40  # that a note lists
_NO_INDEX_HINT = (
    "If a pin is on no index, as with a local path or a +cu121 build, take it out of both lists, "
    "or name its index in PIP_EXTRA_INDEX_URL."
)


def bisect_environments(
    invocation: Invocation, good: str, bad: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    """Searches between two environments: two files that list them, or two images."""
    config, old, new = _configure(invocation, good, bad, commit, driver)
    mix = config.mix
    assert mix
    items = [*mix.differences, REST_OF_IMAGE] if mix.bad_image else mix.differences
    if not items:
        raise UsageError(" ".join([f"{good} and {bad} differ in nothing to swap.", *_caveats(mix)]))
    base = config.sources.point(config.revision, environments.driver_for_mix(config, driver))
    axis = _axis(mix, base, items)
    title = f"env {good} to {bad}"
    if config.options.dry_run:
        return preview(config, title, base, len(items) + 1)

    tables = ({key: line.key_fields for key, line in side.items()} for side in (mix.good, mix.bad))
    identity = config.revision, base.driver, keys.digest(*tables, mix.bad_image)
    session = invocation.start(config, "env", title, identity)
    listings = {good: old.listing, bad: new.listing}
    notes = [f"Warning: {name} lists nothing." for name, each in listings.items() if not each.lines]
    notes += [*old.listing.notes, *new.listing.notes, *_caveats(mix)]
    for note in notes:
        session.tell_once(note)
    _require_ends_to_install(session, mix, axis, (good, bad))
    results = _search(session, config, mix, axis)
    _save_mixes(session.journal, mix, results)
    system = _system_differences(old, new)
    if system:
        listed = ", ".join(text.abridged(system, _MOST_SYSTEM_PACKAGES))
        notes.append(f"System packages that differ: {listed}.")
    findings = [
        _blame_the_image(each, system, good, bad) if each.culprit == REST_OF_IMAGE else each
        for each in findings_of(config, session.journal, results)
    ]
    return session.conclude(findings, notes=tuple(notes))


def _configure(
    invocation: Invocation, good: str, bad: str, commit: str | None, driver: str | None
) -> tuple[Config, EnvironmentContents, EnvironmentContents]:
    """Reads the two environments. Returns a configuration that mixes them, and their contents."""
    are_files = environments.is_file(good)
    if are_files != environments.is_file(bad):
        raise UsageError(f"{bad if are_files else good} is no file: give two files, or two images")
    if are_files:
        config = invocation.configure(commit, moves_driver=True)
        listings = environments.read_files(config, [Path(good), Path(bad)], driver)
        old, new = map(EnvironmentContents, listings)
        bad_image = None
    else:
        if invocation.options.image:
            raise UsageError("GOOD and BAD are the images: drop --image")
        invocation = replace(invocation, options=replace(invocation.options, image=good))
        config = invocation.configure(commit, moves_driver=True)
        old, new = map(environments.read_image, (good, bad))
        bad_image = bad
    config = environments.with_mix(config, old.listing, new.listing, not are_files, bad_image)
    return config, old, new


def _search(session: Session, config: Config, mix: Mix, axis: SetAxis) -> Results:
    """Finds each test's smallest set of changes, and narrows it down to flags or a release."""
    results = smallest_sets(session, axis, tests_on(session, config, axis))
    for test, result in results.items():
        narrowed = _narrow_to_flags(session, mix, test, result)
        narrowed = _narrow_to_release(session, config, mix, test, narrowed)
        note = _note_on_other_changes(session.journal, axis.points[-1], test, result)
        results[test] = narrowed.with_notes(note)
    return control.check_packages(session, config, axis, results)


def _save_mixes(journal: JournalView, mix: Mix, results: Results) -> None:
    """Writes the lists of each result's sides among the logs, for `run --env` and `shrink`."""
    for result in results.values():
        points = [result.axis.points[result.answer.before], result.axis.points[result.answer.after]]
        if result.smallest_point:
            points.append(result.smallest_point)
        for point in points:
            advice.mix_file(journal.logs, point).write_text(mix.saved(point))


def _axis(mix: Mix, base: Point, items: list[str]) -> SetAxis:
    """Lays the changes out in a line.

    If most of the differing packages are added or removed, those that only change their version are
    tried first. An added package often needs others that a mix lacks, which makes it untestable.
    """
    moved = [key for key in mix.differing_packages if key in mix.good and key in mix.bad]
    if not moved or 2 * len(moved) >= len(mix.differing_packages):
        return Changes("env", base, items, mix.describe).axis()
    ordered = [*moved, *(key for key in items if key not in moved)]
    axis = Changes("env", base, ordered, mix.describe).axis()
    axis.probe_first = [mix.describe(moved[-1])]
    return axis


def _note_on_other_changes(
    journal: JournalView, bad: Point, test: str, result: Result
) -> Note | None:
    """With --compare, returns a note if all of BAD changes the output in another way."""
    own = (
        largest_difference(journal, result.smallest_point, test) if result.smallest_point else None
    )
    whole = largest_difference(journal, bad, test)
    if not (own and whole and own.first and whole.first) or own == whole:
        return None
    return Note(NoteKind.COVERAGE, f"Other changes move it too. With all of BAD: {whole.first}.")


def _caveats(mix: Mix) -> Iterator[str]:
    """Yields a sentence for each kind of line that the search cannot mix exactly."""
    lines = (mix.good | mix.bad).values()
    local = [redaction.redact(line.text) for line in lines if line.kind == "local"]
    if local and not mix.handed_over:
        names = ", ".join(text.abridged(local, 5))
        yield f"These packages come from local files, and not from an index: {names}."
    if mix.is_partial and mix.has_packages:
        yield "The lists do not pin all that their packages need. The rest is chosen as pip would."
    if mix.unswappable:
        names = ", ".join(text.abridged(list(map(mix.describe, mix.unswappable)), 5))
        yield f"These differ but cannot be swapped, so they may hold the cause: {names}."


def _system_differences(old: EnvironmentContents, new: EnvironmentContents) -> list[str]:
    """Returns the system packages that the new image adds, changes or lacks."""
    new_names = {row.split()[0] for row in new.system}
    gone = (f"without {row}" for row in sorted(old.system) if row.split()[0] not in new_names)
    return [*sorted(new.system - old.system), *gone]


def _require_ends_to_install(
    session: Session, mix: Mix, axis: SetAxis, names: tuple[str, str]
) -> None:
    """Raises a UsageError if GOOD or BAD does not install, since most mixes would not either."""
    ends = (axis.points[0], axis.points[-1]) if mix.has_packages and not mix.layered else ()
    session.probe_all(Job(point) for point in ends if not session.journal.probes_at(point))
    for point, name in zip(ends, names, strict=False):
        for probe in session.journal.probes_at(point):
            if probe.problem.startswith(MIX_FAILS):
                _, _, output = probe.problem.partition("\n")
                hint = "" if mix.has_conda else _NO_INDEX_HINT
                raise UsageError(f"{name} does not install:\n{output}\n{hint}".strip())


def _narrow_to_flags(session: Session, mix: Mix, test: str, result: Result) -> Result:
    """If the guilty changes include variables that hold several flags, finds the fewest flags."""
    axis, answer = result.axis, result.answer
    if not (result.smallest_point and isinstance(axis, SetAxis)):
        return result
    variables = [key for key in result.smallest_point.changes if mix.flag_changes(key)]
    if not variables:
        return result
    items = [
        each for key in result.smallest_point.changes for each in mix.flag_changes(key) or [key]
    ]
    finer = replace(axis.changes, items=items).axis()
    inner = smallest_sets(session, finer, {test: answer.failure})[test]
    names = " and ".join(key.removeprefix("$") for key in variables)
    finds_same_change = inner.smallest_point and inner.answer.change == answer.change
    if finds_same_change or inner.answer.verdict == "undecided":
        route = f"The other flags of {names} are left as GOOD has them."
        return inner.with_notes(*result.notes, Note(NoteKind.ROUTE, route))
    why = f"The search could not tell which flags of {names} are to blame."
    return result.with_notes(Note(NoteKind.OBSTACLE, why))


def _narrow_to_release(
    session: Session, config: Config, mix: Mix, test: str, result: Result
) -> Result:
    """If the culprit is a package's version, finds the release at which the behaviour changed."""
    axis, answer = result.axis, result.answer
    if not (result.smallest_point and isinstance(axis, SetAxis) and mix.has_packages):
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
        return result.with_notes(moved, Note(NoteKind.OBSTACLE, text.headline(str(error))))
    if not between:
        return result.with_notes(moved)
    without = axis.changes.point([each for each in result.smallest_point.changes if each != key])
    pins = [f"{key}=={version}" for version in (old.value, *between, new.value)]
    tests: Tests = {test: answer.failure}
    inner = trace(session, ReleaseAxis(without, result.smallest_point, pins), tests)[test]
    finds_same_change = inner.answer.change == answer.change and not inner.answer.behaviour
    if not (finds_same_change or inner.answer.verdict == "undecided"):
        return result.with_notes(moved)
    return replace(inner, needs=result.needs).with_notes(moved)


def _releases_between(config: Config, old: Line, new: Line) -> list[str]:
    """Returns the releases between two pins on the package's index, from `old` towards `new`."""
    with suppress(InvalidVersion):
        low, high = sorted(map(Version, (old.value, new.value)))
        known = config.releases([new.name], list(map(os.path.expandvars, new.options)))
        inside = [version for version in known if low < Version(version) < high]
        inside = index.without_prereleases([str(low), *inside, str(high)])[1:-1]
        return inside if low == Version(old.value) else inside[::-1]
    return []


def _blame_the_image(finding: Finding, system: list[str], good: str, bad: str) -> Finding:
    """Turns a finding that blames "the rest of the image" into a range of system packages.

    That last step between two images holds everything that cannot be swapped one by one.
    """
    why = (
        f"With the Python packages and variables of {bad}, {good} still behaves as before. "
        "So the cause must lie among what could not be swapped: system packages, or other files."
    )
    if finding.reproduce:
        reproduce = finding.reproduce.replace(f"--image {good}", f"--image {bad}")
        finding = replace(finding, reproduce=reproduce)
    return as_range(finding, f"{finding.change} with something else in {bad}", why, system)
