"""A whole search: find the likely answers, tell the user, then confirm them on new builds."""

from collections import defaultdict
from dataclasses import replace

from bisector.axes.base import Axis
from bisector.engine import news
from bisector.engine.descent import Descent
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.model import Note, NoteKind, Point
from bisector.probe.job import Job


def trace(session: Session, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
    """The answers are worked out anew after each confirming probe, which may overturn them."""
    descent = Descent(session)
    while True:
        results = descent.locate(axis, tests, trust_ends)
        unconfirmed = {test: result for test, result in results.items() if _jobs(result)}
        if not unconfirmed:
            return results
        if spent := session.spent:
            why = "It has not been confirmed on a second build yet."
            return results | {t: unfinished(each, spent, why) for t, each in unconfirmed.items()}
        jobs = _merged([job for result in unconfirmed.values() for job in _jobs(result)])
        last_builds = (session.journal.probes_at(job.point) for job in jobs)
        seconds = sum(max((p.build_seconds for p in each), default=0) for each in last_builds)
        _announce(session, unconfirmed, seconds)
        keep = frozenset(content for job in jobs for content in (job.point.content, *job.reserved))
        session.progress.outlook(0, None)
        # One point is finished before the next, so that a host's driver is not switched to and fro.
        # On the host, a second build at once would also keep the first's runs from being straight.
        at_once = (
            1 if jobs[0].straight and session.executor.shares_host else session.executor.capacity
        )
        session.probe_all(replace(job, keep=keep) for job in jobs[:at_once])


def _jobs(result: Result) -> tuple[Job, ...]:
    others = _jobs(result.other_edge) if result.other_edge else ()
    return result.checkpoints + result.to_confirm + others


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
