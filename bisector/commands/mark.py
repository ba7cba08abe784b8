"""`bisector mark`: records a person's verdict on a point of a running or finished search.

The point can be named by a commit, by a driver version, or by its label as the search printed it.
"""

from pathlib import Path

from bisector import text
from bisector.catalogues.numbers import is_number
from bisector.commands import earlier
from bisector.errors import UsageError
from bisector.model import MarkKind, Point
from bisector.sources.repository import Repository
from bisector.sources.version_names import matching_versions
from bisector.storage import journal
from bisector.storage.entries import Mark
from bisector.storage.view import JournalView

_MARKABLE_COMMANDS = ("commits", "drivers", "triage", "env", "order")
_MARKED_BY_LABEL = ("env", "order")  # all of their points have the same commit and driver
_SHORTEST_HASH = 7


def mark(typed: str, say: MarkKind, search_id: str | None) -> str:
    """Appends a mark to a search's journal, and returns the message for the user."""
    search = _choose_search(search_id)
    is_running = search.is_running and not search.conclusion
    was_finished = search.is_finished
    name, points = _resolve(search, typed)
    point = _exact_point(search, name, points, say)
    if say == "forget":
        discarded = _probes_to_forget(search, name, points)
        done = f"Struck out {text.count(len(discarded), 'probe')} at {text.short(name)}"
    else:
        discarded = ()
        done = f"Marked {text.short(name)} {say}"
    journal.add_mark(search, Mark(name, say, point, discarded))

    if is_running:
        what_follows = "The search is running, and uses the mark at once."
    elif was_finished:
        what_follows = "The search is open again. To go on, run its command again."
    else:
        what_follows = "To go on, run the search's command again."
    return f"{done} in search {search.header.id}, {search.header.title}. {what_follows}"


def _choose_search(search_id: str | None) -> JournalView:
    """Returns the search with this ID. The default is the running one, or else the latest."""
    markable = [] if search_id else filter(_can_be_marked, journal.recent(0))
    running = [each for each in markable if not earlier.is_of_another_project(each)]
    if len(running) > 1:
        names = ", ".join(each.header.id for each in running)
        raise UsageError(f"several searches are running; give --search with one of: {names}")
    search = running[0] if running else journal.find(search_id, _can_be_marked)
    if not _can_be_marked(search):
        raise UsageError(f"{search.header.id} is a `{search.header.command}`, which takes no marks")
    if not search_id:
        earlier.require_this_project(search)
    return search


def _can_be_marked(search: JournalView) -> bool:
    command = search.header.command
    return command in _MARKABLE_COMMANDS or (command == "watch" and search.is_running)


def _exact_point(
    search: JournalView, name: str, points: list[Point], say: MarkKind
) -> Point | None:
    """Returns the point to store with the mark, or None if the commit or version is enough."""
    is_label = points and name not in _names_of(search, points[-1])
    if is_label:
        return points[-1]
    if search.header.command in ("triage", "watch") and say in ("good", "bad"):
        labels = {point.label for point in points}
        if len(labels) != 1:
            choice = " or ".join(map(repr, sorted(labels))) or "a point that it has tested"
            raise UsageError(f"this search moves both the commit and the driver; name {choice}")
        return points[-1]
    return None


def _probes_to_forget(search: JournalView, name: str, points: list[Point]) -> tuple[int, ...]:
    """Returns the places in the journal of the probes at these points."""
    contents = {point.content for point in points}
    places = tuple(
        place for place, probe in enumerate(search.all_probes) if probe.point.content in contents
    )
    if not places and not any(verdict.name == name for verdict in search.marks_in_force):
        raise UsageError(f"search {search.header.id} knows nothing of {text.short(name)} yet")
    return places


def _resolve(search: JournalView, typed: str) -> tuple[str, list[Point]]:
    """Returns the full name of what the user typed, and the probed points that it stands for."""
    probed = [probe.point for probe in search.all_probes]
    names = {name for name in _known_names(search) if name == typed or _abbreviates(typed, name)}
    if not names:
        names = _matching_versions(search, typed)
    if len(names) > 1:
        raise UsageError(f"{typed!r} is ambiguous: {', '.join(sorted(names))}")
    if not names and (labelled := [point for point in probed if point.label == typed]):
        return typed, labelled[-1:]
    name = names.pop() if names else _commit_in_range(search, typed)
    points = [point for point in probed if name in _names_of(search, point)]
    # The points inside a step, such as a submodule's commits, share that step's name.
    outermost = min(map(_depth, points), default=0)
    return name, [point for point in points if _depth(point) == outermost]


def _depth(point: Point) -> int:
    """Returns how many levels of dependencies or driver sources the point lies inside."""
    return len(point.holds) + (1 if point.source else 0)


def _known_names(search: JournalView) -> set[str]:
    """Returns the commits and versions that the journal mentions as points of its search."""
    if search.header.command in _MARKED_BY_LABEL:
        return set()
    names = {name for probe in search.all_probes for name in _names_of(search, probe.point)}
    if search.status:
        for remaining in search.status.ranges:
            names.update(remaining.candidates)
            names.update(suspect.name for suspect in remaining.likeliest)
    if search.conclusion:
        for finding in search.conclusion.findings:
            names.update(finding.candidates)
    if search.invocation:
        names.update(search.invocation.versions)
    return names


def _matching_versions(search: JournalView, typed: str) -> set[str]:
    """Returns the search's driver versions that the typed text can mean."""
    call = search.invocation
    if not call:
        return set()
    if call.numbers and is_number(typed) and call.numbers[0] <= int(typed) <= call.numbers[1]:
        return {typed}
    return set(matching_versions(typed, call.versions))


def _names_of(search: JournalView, point: Point) -> list[str]:
    """Returns the point's commits and version, leaving out those that its search never varies."""
    command = search.header.command
    if command in _MARKED_BY_LABEL:
        return []
    names = [point.source, *(hold.commit for hold in point.holds)]
    if command != "drivers":
        names.append(point.commit)
    if command != "commits":
        names.append(point.driver)
    return [name for name in names if name]


def _abbreviates(typed: str, name: str) -> bool:
    """Whether `name` is a commit's hash, and `typed` a long enough start of it."""
    is_hash = text.short(name) != name
    return is_hash and len(typed) >= _SHORTEST_HASH and name.startswith(typed)


def _commit_in_range(search: JournalView, rev: str) -> str:
    """Asks git for the commit that a tag or branch names. It must lie in the search's range."""
    call = search.invocation
    older, newer = call.span if call else (None, None)
    if call and call.git_dir and older and newer and Path(call.git_dir).is_dir():
        repository = Repository(Path(call.git_dir))
        commit = repository.find(rev)
        if commit and commit in (older, *repository.between(older, newer)):
            return commit
    message = f"{rev!r} is no point of search {search.header.id}, {search.header.title}"
    if labels := list(dict.fromkeys(probe.point.label for probe in search.all_probes)):
        message += f"; it has tested: {', '.join(text.abridged(labels, 12))}"
    raise UsageError(message)
