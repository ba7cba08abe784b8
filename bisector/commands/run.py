"""`bisector run`: one point."""

from dataclasses import replace
from pathlib import Path

from bisector.catalogues.lists.lines import Listing
from bisector.commands.invocation import Invocation, preview
from bisector.config import environments
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.errors import Untestable, UsageError
from bisector.model import Point, Preview
from bisector.probe.job import Job
from bisector.storage.view import JournalView


def run_point(
    invocation: Invocation, commit: str | None, driver: str | None, env: Path | None, repeat: int
) -> JournalView | Preview:
    if invocation.options.ask:
        raise UsageError("--ask is for searches; to look at one point, use --shell")
    config, point = _point(invocation, invocation.configure(commit), driver, env)
    title = f"run at {point.label}"
    if config.options.dry_run:
        return preview(config, title, point, 1)
    session = invocation.start(config, "run", title)
    tests = tuple(with_failures(config, expand(session, config, [point])))
    for number in range(repeat):
        # A probe may have run them several times, to see whether one run spoils the next.
        runs = min((len(session.journal.runs_at(point, test)) for test in tests), default=0)
        if runs <= number and not any(probe.problem for probe in session.journal.probes_at(point)):
            session.probe_all([Job(point, tests)])
    return session.conclude((), tests=tests)


def open_shell(
    invocation: Invocation, commit: str | None, driver: str | None, env: Path | None
) -> int:
    if invocation.options.cluster:
        raise UsageError("--shell works on this machine only: drop --cluster")
    config, point = _point(invocation, invocation.configure(commit, needs_tests=False), driver, env)
    session = invocation.start(config, "run", f"shell at {point.label}")
    try:
        status = session.executor.shell(Job(point))
    except Untestable as error:
        invocation.progress.note(f"{point.label}: {error}")
        status = 1
    session.conclude(())
    return status


def _point(
    invocation: Invocation, config: Config, driver: str | None, env: Path | None
) -> tuple[Config, Point]:
    source = None
    if driver and "@" in driver and config.recipe.driver.source:
        driver, _, rev = driver.rpartition("@")
        source = config.sources.driver_history.resolve(rev)
    if env:
        (listing,) = environments.read_files(config, [env], driver)
        for note in listing.notes:
            invocation.progress.note(note)
        layered = bool(config.options.image)
        config = environments.with_mix(config, Listing(listing.absent), listing, layered)
    point = config.sources.point(config.revision, environments.driver_beside(config, driver))
    changes = tuple(config.mix.differences) if config.mix else ()
    return config, replace(point, source=source, changes=changes)
