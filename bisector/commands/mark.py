"""`bisector mark`: a person's word on a point of a running or finished search."""

from collections.abc import Iterator
from pathlib import Path

from bisector import text
from bisector.catalogues.numbers import is_number
from bisector.errors import UsageError
from bisector.model import MarkKind, Point
from bisector.sources.repository import Repository
from bisector.sources.version_names import meant_by
from bisector.storage import journal
from bisector.storage.entries import Mark
from bisector.storage.view import JournalView

_RESUMABLE = ("commits", "drivers", "triage", "env", "order")
_SHORTEST_HASH = 7


def mark(typed: str, say: MarkKind, search_id: str | None) -> str:
    """Returns what comes of it."""
    search = _chosen(search_id)
    running, was_finished = search.is_running and not search.conclusion, search.is_finished
    name, points = _meant(search, typed)
    point = None
    if points and name not in _coordinates(search, points[-1]):  # a label
        point = points[-1]
    elif search.header.command in ("triage", "watch") and say in ("good", "bad"):
        if len(labels := {each.label for each in points}) != 1:
            choice = " or ".join(map(repr, sorted(labels))) or "a point that it has tested"
            raise UsageError(f"this search moves both the commit and the driver; name {choice}")
        point = points[-1]
    contents = {each.content for each in points}
    voids = [at for at, each in enumerate(search.all_probes) if each.point.content in contents]
    if say == "forget" and not (voids or any(each.name == name for each in search.verdicts)):
        raise UsageError(f"search {search.header.id} knows nothing of {text.short(name)} yet")
    journal.add_judgement(search, Mark(name, say, point, tuple(voids) * (say == "forget")))

    done = f"Marked {text.short(name)} {say}"
    if say == "forget":
        done = f"Struck out {text.count(len(voids), 'probe')} at {text.short(name)}"
    follows = "The same command goes on from here."
    if running or was_finished:
        follows = "It takes that up now." if running else f"It is open again. {follows}"
    return f"{done} in search {search.header.id}, {search.header.title}. {follows}"


def _chosen(search_id: str | None) -> JournalView:
    """By default the one that is running, or else the latest."""

    def can_be_marked(search: JournalView) -> bool:
        command = search.header.command
        return command in _RESUMABLE or (command == "watch" and search.is_running)

    running = [] if search_id else [s for s in journal.recent(0) if can_be_marked(s)]
    if len(running) > 1:
        names = ", ".join(each.header.id for each in running)
        raise UsageError(f"several searches are running; give --search with one of: {names}")
    search = running[0] if running else journal.find(search_id, can_be_marked)
    if not can_be_marked(search):
        raise UsageError(f"{search.header.id} is a `{search.header.command}`, which never goes on")
    return search


def _meant(search: JournalView, typed: str) -> tuple[str, list[Point]]:
    """Its full name, and the probed points that it stands for."""
    probed = [probe.point for probe in search.all_probes]
    names = {n for n in _names(search) if n == typed or _abbreviates(typed, n)}
    names = names or _versions_meant(search, typed)
    if len(names) > 1:
        raise UsageError(f"{typed!r} is ambiguous: {', '.join(sorted(names))}")
    if not names and (labelled := [point for point in probed if point.label == typed]):
        return typed, labelled[-1:]
    name = names.pop() if names else _commit_in_range(search, typed)
    points = [point for point in probed if name in _coordinates(search, point)]
    # The points inside a step share its name, and have a dependency or a source besides.
    depth = min((len(point.holds) + bool(point.source) for point in points), default=0)
    return name, [point for point in points if len(point.holds) + bool(point.source) == depth]


def _names(search: JournalView) -> set[str]:
    """The commits and versions that the journal mentions, as far as they move in its search."""
    if search.header.command in ("env", "order"):
        return set()
    names = {name for probe in search.all_probes for name in _coordinates(search, probe.point)}
    for left in search.standing.ranges if search.standing else ():
        names |= {*left.candidates, *(suspect.name for suspect in left.likeliest)}
    for finding in search.conclusion.findings if search.conclusion else ():
        names |= {*finding.candidates}
    return names | {*(search.call.versions if search.call else ())}


def _versions_meant(search: JournalView, typed: str) -> set[str]:
    if not (call := search.call):
        return set()
    if call.numbers and is_number(typed) and call.numbers[0] <= int(typed) <= call.numbers[1]:
        return {typed}
    return set(meant_by(typed, call.versions))


def _coordinates(search: JournalView, point: Point) -> Iterator[str]:
    command = search.header.command
    if command in ("env", "order"):
        return
    commit, driver = command != "drivers" and point.commit, command != "commits" and point.driver
    yield from filter(None, (commit, driver, point.source, *(hold.commit for hold in point.holds)))


def _abbreviates(typed: str, name: str) -> bool:
    return text.short(name) != name and len(typed) >= _SHORTEST_HASH and name.startswith(typed)


def _commit_in_range(search: JournalView, rev: str) -> str:
    call = search.call
    older, newer = call.span if call else (None, None)
    if call and call.git_dir and older and newer and Path(call.git_dir).is_dir():
        repository = Repository(Path(call.git_dir))
        commit = repository.find(rev)
        if commit and commit in (older, *repository.between(older, newer)):
            return commit
    labels = list(dict.fromkeys(probe.point.label for probe in search.all_probes))
    raise UsageError(
        f"{rev!r} is no point of search {search.header.id}, {search.header.title}"
        + f"; it has tested: {', '.join(text.abridged(labels, 12))}" * bool(labels)
    )
