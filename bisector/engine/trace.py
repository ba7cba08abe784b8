"""A whole search: find the likely answers, tell the user, and then prove them.

Any experiment of the proof may overturn an answer. So after each round of experiments, the answers
are worked out anew from the journal, until none of them asks for another probe.
"""

from collections import defaultdict
from dataclasses import replace

from bisector.axes.base import Axis
from bisector.conclusions import Note, NoteKind
from bisector.engine import news
from bisector.engine.proof import Proof
from bisector.engine.result import Due, Result, Results, Tests
from bisector.engine.session import Session
from bisector.model import Point
from bisector.probe.job import Job
from bisector.search.terms import Doubt
from bisector.storage.entries import RangeLeft


def trace(session: Session, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
    """Finds and proves where on an axis each test's behaviour changes.

    If the budget runs out first, the answers that lack their proof come back as undecided.
    """
    proof = Proof(session)
    while True:
        results = proof.review(axis, tests, trust_ends)
        unproven = {test: result for test, result in results.items() if result.due}
        if not unproven:
            return results
        if spent := session.stopped_by:
            return results | {
                test: as_undecided(result, spent, _remaining_doubts(result))
                for test, result in unproven.items()
            }
        all_due = (due for result in unproven.values() for due in result.due)
        jobs = _one_per_point([due.job for due in sorted(all_due, key=_rank)])
        _announce(session, unproven, _estimated_seconds(session, jobs))
        keep = _builds_to_keep(axis, jobs)
        session.progress.outlook(0, None)
        session.probe_all(replace(job, keep=keep) for job in _next_round(session, jobs))


def as_undecided(result: Result, flag: str, why: str) -> Result:
    """Returns a result as undecided, because the budget of `flag` ran out. `why` is the doubt."""
    answer = replace(result.answer, verdict="undecided", confidence=None, ruled_out="")
    notes = (Note(NoteKind.ADVICE, each) for each in (why, news.out_of_budget(flag)))
    return replace(result, answer=answer).with_notes(*notes)


def _rank(due: Due) -> int:
    """Returns an experiment's place in line, which is the order in which `Doubt` lists them."""
    return list(Doubt).index(due.doubt)


def _remaining_doubts(result: Result) -> str:
    doubts = dict.fromkeys(due.doubt for due in sorted(result.due, key=_rank))
    return f"It has not been confirmed yet. It may still be that {', or that '.join(doubts)}."


def _one_per_point(jobs: list[Job]) -> list[Job]:
    """Keeps the first job at each point, and adds the tests that the others there run alone."""
    by_content: dict[Point, list[Job]] = defaultdict(list)
    for job in jobs:
        by_content[job.point.content].append(job)
    return [
        replace(here[0], alone=tuple(dict.fromkeys(test for job in here for test in job.alone)))
        for here in by_content.values()
    ]


def _builds_to_keep(axis: Axis, jobs: list[Job]) -> frozenset[Point]:
    """Returns the contents whose builds these jobs need, and that of the newer end."""
    keep = {axis.points[-1].content}
    for job in jobs:
        keep |= _builds_used(job) | job.reserved
    return frozenset(keep)


def _builds_used(job: Job) -> set[Point]:
    """Returns the content that a job tests, and the one whose build it changes in place, if any."""
    return {job.point.content, job.start} if job.start else {job.point.content}


def _next_round(session: Session, jobs: list[Job]) -> list[Job]:
    """Returns the first jobs in line that can run side by side.

    The rest wait, so that one point is finished before the next, and a host's driver is not
    switched to and fro.
    """
    # On one machine, a second build at once would keep the first one's runs from being straight.
    if jobs[0].straight and session.executor.shares_host:
        return jobs[:1]
    chosen: list[Job] = []
    for job in jobs:
        if not any(_conflict(session, job, other) for other in chosen):
            chosen.append(job)
    return chosen[: session.executor.capacity]


def _conflict(session: Session, job: Job, other: Job) -> bool:
    """Whether two jobs need the same build, or the same one of several machines."""
    # A build that is to be changed in place must first have had its own runs.
    if _builds_used(job) & _builds_used(other):
        return True
    return len(session.executor.machines) > 1 and job.machine == other.machine


def _estimated_seconds(session: Session, jobs: list[Job]) -> float:
    """Estimates how long the jobs take, by the slowest build yet of each one's starting point."""
    earlier = (session.journal.probes_at(job.start or job.point) for job in jobs)
    return sum(max((probe.build_seconds for probe in probes), default=0) for probes in earlier)


def _announce(session: Session, results: Results, seconds_left: float) -> None:
    """Tells the user each likely answer once, and records them all for `bisector status`."""
    by_place: dict[tuple[Axis, int, int], list[str]] = defaultdict(list)
    for test, result in results.items():
        by_place[result.axis, result.answer.before, result.answer.after].append(test)
    ranges = (_range_left(results[tests[0]], tests) for tests in by_place.values())
    session.record_status(list(by_place), ranges, seconds_left)
    for place, tests in by_place.items():
        session.tell_once(news.likely(results[tests[0]], tests), topic=place)


def _range_left(result: Result, tests: list[str]) -> RangeLeft:
    answer = result.answer
    shares = {answer.after: 1} if answer.after - answer.before == 1 else {}
    return news.range_left(result.axis, tests, answer, shares)
