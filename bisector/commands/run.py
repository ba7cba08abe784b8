"""`bisector run`: builds one point, and runs the tests or opens a shell there."""

from dataclasses import replace
from pathlib import Path

from bisector.catalogues.lists.lines import Listing
from bisector.commands.invocation import Invocation, preview
from bisector.conclusions import Preview
from bisector.config import environments
from bisector.config.config import Config
from bisector.engine.expansion import expand, with_failures
from bisector.engine.reference_runs import take_reference
from bisector.errors import Untestable, UsageError
from bisector.model import Point, Reference
from bisector.probe.job import Job
from bisector.storage import journal, references
from bisector.storage.view import JournalView


def run_point(
    invocation: Invocation,
    commit: str | None,
    driver: str | None,
    env: Path | None,
    repeat: int,
    reference_id: str | None,
) -> JournalView | Preview:
    """Runs the tests `repeat` times at one point.

    With --compare, the outputs are compared with the reference of the search `reference_id`.
    Without that ID, they become a new reference.
    """
    if invocation.options.ask:
        raise UsageError("--ask is for searches; to look at one point, use --shell")
    config, point = _chosen_point(invocation, invocation.configure(commit), driver, env)
    title = point.in_title("run")
    if config.options.dry_run:
        return preview(config, title, point, 1)
    reference = _load_reference(reference_id, config) if reference_id else None
    session = invocation.start(config, "run", title)
    tests = tuple(with_failures(config, expand(session, config, [point])))
    notes: tuple[str, ...] = ()
    if reference:
        if unknown := [test for test in tests if test not in reference.left_out]:
            raise UsageError(f"search {reference.search} has no reference for {unknown[0]}")
        session.set_reference(reference)
    elif config.recipe.test.compare:
        take_reference(session, point, tests)
        notes = (f"To compare a point with this one, add --reference {session.journal.header.id}",)
    for number in range(repeat):
        # A probe may have run the tests several times, to see whether one run spoils the next.
        runs = min((len(session.journal.runs_at(point, test)) for test in tests), default=0)
        is_untestable = any(probe.problem for probe in session.journal.probes_at(point))
        if runs <= number and not is_untestable:
            session.probe_all([Job(point, tests)])
    return session.conclude((), tests=tests, notes=notes)


def _load_reference(search_id: str, config: Config) -> Reference:
    """Returns the outputs that an earlier search kept for --compare."""
    if not config.recipe.test.compare:
        raise UsageError("--reference needs --compare")
    search = journal.find(search_id)
    if not (search.reference and references.of_search(search.reference.search).is_dir()):
        raise UsageError(f"search {search.header.id} has no reference")
    return search.reference


def open_shell(
    invocation: Invocation, commit: str | None, driver: str | None, env: Path | None
) -> int:
    """Builds one point, opens a shell in its workspace, and returns the shell's exit status."""
    if invocation.options.cluster:
        raise UsageError("--shell works on this machine only: drop --cluster")
    config = invocation.configure(commit, needs_tests=False)
    config, point = _chosen_point(invocation, config, driver, env)
    session = invocation.start(config, "run", point.in_title("shell"))
    try:
        status = session.executor.shell(Job(point))
    except Untestable as error:
        invocation.progress.note(f"{point.label}: {error}")
        status = 1
    session.conclude(())
    return status


def _chosen_point(
    invocation: Invocation, config: Config, driver: str | None, env: Path | None
) -> tuple[Config, Point]:
    """Returns the point that the options name, and the configuration with the list of --env.

    A driver that is built from source may be given as VERSION@COMMIT.
    """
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
    point = config.sources.point(config.revision, environments.driver_for_mix(config, driver))
    changes = tuple(config.mix.differences) if config.mix else ()
    return config, replace(point, source=source, changes=changes)
