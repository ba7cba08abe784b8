"""A whole search: find the likely answers, tell the user, and then prove them."""

from collections import defaultdict
from dataclasses import replace

from bisector.axes.base import Axis
from bisector.engine import news
from bisector.engine.proof import Proof
from bisector.engine.result import Due, Result, Results, Tests
from bisector.engine.session import Session
from bisector.model import Note, NoteKind, Point
from bisector.probe.job import Job
from bisector.search.terms import Doubt


def trace(session: Session, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
    """The answers are worked out anew after each experiment, which may overturn them."""
    proof = Proof(session)
    while True:
        results = proof.review(axis, tests, trust_ends)
        unproven = {test: result for test, result in results.items() if result.due}
        if not unproven:
            return results
        if spent := session.spent:
            return results | {t: unfinished(r, spent, _doubts(r)) for t, r in unproven.items()}
        due = sorted((each for result in unproven.values() for each in result.due), key=_turn)
        jobs = _merged([each.job for each in due])
        _announce(session, unproven, _seconds(session, jobs))
        needed = (c for job in jobs for c in (job.point.content, job.start, *job.reserved) if c)
        keep = frozenset({*needed, axis.points[-1].content})
        session.progress.outlook(0, None)
        session.probe_all(replace(job, keep=keep) for job in _next(session, jobs))


def _turn(due: Due) -> int:
    return list(Doubt).index(due.doubt)


def _next(session: Session, jobs: list[Job]) -> list[Job]:
    """One point is finished before the next, so that a host's driver is not switched to and fro."""
    # On one machine, a second build at once would also keep the first's runs from being straight.
    if jobs[0].straight and session.executor.shares_host:
        return jobs[:1]
    chosen: list[Job] = []
    for job in jobs:
        if not any(_is_in_the_way(job, other, session) for other in chosen):
            chosen.append(job)
    return chosen[: session.executor.capacity]


def _is_in_the_way(job: Job, other: Job, session: Session) -> bool:
    """A build that is to be changed in place must first have had its own runs."""
    if {job.start, job.point.content} & {other.start, other.point.content} - {None}:
        return True
    return len(session.executor.machines) > 1 and job.machine == other.machine


def _seconds(session: Session, jobs: list[Job]) -> float:
    earlier = (session.journal.probes_at(job.start or job.point) for job in jobs)
    return sum(max((probe.build_seconds for probe in each), default=0) for each in earlier)


def _doubts(result: Result) -> str:
    doubts = dict.fromkeys(each.doubt for each in sorted(result.due, key=_turn))
    return f"It has not been confirmed yet. It may still be that {', or that '.join(doubts)}."


def _merged(jobs: list[Job]) -> list[Job]:
    """The first job at each point, with the tests that the others there want to run alone."""
    by_point: dict[Point, list[Job]] = defaultdict(list)
    for job in jobs:
        by_point[job.point.content].append(job)
    return [
        replace(here[0], alone=tuple(dict.fromkeys(test for job in here for test in job.alone)))
        for here in by_point.values()
    ]


def _announce(session: Session, results: Results, seconds: float) -> None:
    alike: dict[tuple[Axis, int, int], list[str]] = defaultdict(list)
    for test, result in results.items():
        alike[result.axis, result.answer.before, result.answer.after].append(test)
    ranges = (
        news.range_left(
            axis, tests, results[tests[0]].answer, {after: 1} if after - before == 1 else {}
        )
        for (axis, before, after), tests in alike.items()
    )
    session.stand(list(alike), ranges, seconds)
    for place, tests in alike.items():
        session.tell(news.likely(results[tests[0]], tests), topic=place)


def unfinished(result: Result, flag: str, why: str) -> Result:
    answer = replace(result.answer, verdict="undecided", confidence=None, ruled_out="")
    notes = (Note(NoteKind.ADVICE, each) for each in (why, news.out_of_budget(flag)))
    return replace(result, answer=answer).noted(*notes)
