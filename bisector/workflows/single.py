"""`bisector run`: one point."""

from functools import partial

from bisector.errors import Untestable, UsageError
from bisector.executors.local import Local
from bisector.journal import Record
from bisector.model import Point, Preview
from bisector.workflows import leaves
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session


def run_point(plan: Plan, commit: str | None, driver: str | None, repeat: int) -> Record | Preview:
    point = _point(plan, commit, driver)
    title = f"run at {point.label}"
    if plan.options.dry_run:
        return leaves.preview(plan, title, point, 1)
    with Session(plan, "run", title, point) as session:
        tests = tuple(leaves.with_signatures(plan, leaves.expand(session, [point])))
        for _ in range(repeat):
            if not any(probe.problem for probe in session.probes_at(point)):
                session.probe_all([partial(session.job, point, batch=tests)])
        return session.conclude((), tests=tests)


def open_shell(plan: Plan, commit: str | None, driver: str | None) -> int:
    if plan.options.cluster:
        raise UsageError("--shell works on this machine only: drop --cluster")
    point = _point(plan, commit, driver)
    with Session(plan, "run", f"shell at {point.label}", point) as session:
        assert isinstance(session.executor, Local)
        try:
            status = session.executor.shell(session.job(point), partial(plan.progress.step, point))
        except Untestable as error:
            plan.progress.note(f"{point.label}: {error}")
            status = 1
        session.conclude(())
        return status


def _point(plan: Plan, commit: str | None, driver: str | None) -> Point:
    revision = plan.revision(commit)
    return plan.sources.point(revision, plan.driver(driver))
