"""`bisector run`: one point."""

from bisector.commands.invocation import Invocation, preview
from bisector.engine.expansion import expand, with_signatures
from bisector.errors import Untestable, UsageError
from bisector.executors.local import Local
from bisector.model import Preview
from bisector.probe.job import Job
from bisector.storage.journal import JournalView


def run_point(
    invocation: Invocation, commit: str | None, driver: str | None, repeat: int
) -> JournalView | Preview:
    config = invocation.configure(commit)
    point = config.sources.point(config.revision, config.driver(driver))
    title = f"run at {point.label}"
    if config.options.dry_run:
        return preview(config, title, point, 1)
    session = invocation.start(config, "run", title)
    tests = tuple(with_signatures(config, expand(session, config, [point])))
    for _ in range(repeat):
        if not any(probe.problem for probe in session.journal.probes_at(point)):
            session.probe_all([Job(point, tests)])
    return session.conclude((), tests=tests)


def open_shell(invocation: Invocation, commit: str | None, driver: str | None) -> int:
    if invocation.options.cluster:
        raise UsageError("--shell works on this machine only: drop --cluster")
    config = invocation.configure(commit, needs_tests=False)
    point = config.sources.point(config.revision, config.driver(driver))
    session = invocation.start(config, "run", f"shell at {point.label}")
    assert isinstance(session.executor, Local)
    try:
        status = session.executor.shell(Job(point))
    except Untestable as error:
        invocation.progress.note(f"{point.label}: {error}")
        status = 1
    session.conclude(())
    return status
