"""What the command line hands to a command, and the wiring that starts a session from it."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bisector import redaction, text
from bisector.catalogues.numbers import Numbers
from bisector.commands.similar import take_over_from_similar
from bisector.conclusions import Preview
from bisector.config.config import Config
from bisector.config.identity import key_parts, search_keys
from bisector.config.loading import load_config
from bisector.config.options import Options
from bisector.config.record import saved_invocation
from bisector.engine.luck import proof_builds
from bisector.engine.session import RULING_OUT_SECONDS, Budget, Session
from bisector.errors import UsageError
from bisector.executors.base import Executor
from bisector.executors.local import LocalExecutor
from bisector.model import Point
from bisector.probe.work_folder import WorkFolder
from bisector.progress import Progress, waiting
from bisector.search.splits import halvings
from bisector.storage.entries import SavedInvocation
from bisector.storage.journal import Journal
from bisector.storage.keys import digest
from bisector.storage.logs import scrub
from bisector.storage.view import JournalView


class AlreadyAnswered(Exception):
    """An earlier invocation finished this search, but was stopped before it had reported."""

    def __init__(self, journal: JournalView) -> None:
        self.journal = journal


@dataclass(frozen=True)
class Invocation:
    """One run of the program: what was typed, where progress goes, and what to close at the end."""

    options: Options
    tests: Sequence[str]
    progress: Progress
    resources: ExitStack  # the command line closes it, and ignores signals meanwhile

    def configure(self, commit: str | None, **settings: Any) -> Config:
        """Loads the configuration at a commit. `settings` are passed on to `load_config`."""
        config = load_config(self.options, self.tests, self.progress, commit, **settings)
        self.resources.callback(config.sources.clones.close)
        return config

    def once_delivered(self, record: Callable[[], None]) -> None:
        """Calls `record` once the report is printed, and all resources opened later are closed.

        The exit status is part of the answer, so a kill during the clean-up leaves it undelivered.
        """
        self.resources.push(lambda error, *_: None if error else record())

    def start(
        self,
        config: Config,
        command: str,
        title: str,
        scope: tuple[object, ...] | None = None,
        carry: Path | None = None,
        *,
        older: str | None = None,
        versions: Sequence[str] = (),
        arguments: Sequence[str] = (),
    ) -> Session:
        """Opens a new journal or resumes one, starts the executor, and returns their session.

        `scope` holds the command's own part of the search's key, such as its two ends. A later
        invocation with the same key resumes the journal. With no scope, each starts afresh.
        `carry` is a copy of the journal that travels between machines, as in a CI cache.

        The rest is recorded for other commands: the older end of the range of commits, the range
        of driver versions, and the arguments that a bundle needs to repeat the command.

        Raises AlreadyAnswered if the journal holds an answer that was never reported.
        """
        if config.recipe.test.compare and command in ("watch", "order"):
            raise UsageError(f"`{command}` has no older end for --compare or test.compare")
        options = self.options
        keys = search_keys(config, command, scope or ())
        journal = Journal.open(
            keys, command, redaction.redact(title), fresh=options.fresh or not scope
        )
        self.resources.callback(journal.close)
        self.once_delivered(journal.mark_delivered)
        self.resources.callback(scrub, journal.view.logs)
        if journal.view.undelivered:
            self.progress.note("An earlier run found this answer, but was cut short. Here it is.")
            if not options.cluster:  # closing an executor finishes the interrupted clean-up
                self._executor(config, journal.view.logs)
            raise AlreadyAnswered(journal.view)
        if carry:
            journal.keep_copy(carry, keys)
        call = _saved_invocation(config, command, scope or (), older, versions, arguments)
        if earlier := journal.view.all_probes:
            self.progress.note(f"Resuming after {text.count(len(earlier), 'probe')}.")
        elif scope and not (options.fresh or journal.view.invocation):
            take_over_from_similar(journal, call, config.sources.repository, self.progress)
        journal.append(call)
        budget = _budget(options, carried_runs=journal.view.runs if carry else 0)
        executor = self._executor(config, journal.view.logs)
        environment = digest(dict(os.environ))[:12]
        session = Session(journal, executor, config.question, budget, self.progress, environment)
        return self.resources.enter_context(closing(session))

    def _executor(self, config: Config, logs: Path) -> Executor:
        """Starts the executor that runs the probes: on this machine, or on a Dask cluster."""
        logs.mkdir(exist_ok=True)
        with waiting("the workspaces of killed searches to be removed"):
            folder = self.resources.enter_context(closing(WorkFolder()))
        sources = config.sources
        sources.scratch = folder.path
        if sources.repository is None:
            with waiting(f"a copy of {sources.worktree}"):
                sources = sources.snapshot(folder.path / "folder")
        shared_arguments = config.setup, sources, folder, logs, self.progress, self.options.jobs
        if not self.options.cluster:
            return self.resources.enter_context(closing(LocalExecutor(*shared_arguments)))
        try:
            from bisector.executors.cluster import ClusterExecutor
        except ModuleNotFoundError as error:
            raise UsageError(
                "--cluster needs Dask: install bisector with its `cluster` extra"
            ) from error
        with waiting(f"the scheduler at {self.options.cluster}"):
            cluster = ClusterExecutor(*shared_arguments, self.options.cluster, config.versions)
        return self.resources.enter_context(closing(cluster))


def _saved_invocation(
    config: Config,
    command: str,
    scope: tuple[object, ...],
    older: str | None,
    versions: Sequence[str],
    arguments: Sequence[str],
) -> SavedInvocation:
    """Returns the journal's record of how the search was invoked."""
    numbers = None
    if isinstance(versions, Numbers):  # there may be millions, so only the ends are stored
        numbers = int(versions[0]), int(versions[-1])
    listed = () if numbers else tuple(versions)
    call = saved_invocation(config, key_parts(config, command, scope), older, listed)
    return replace(call, numbers=numbers, arguments=tuple(map(redaction.redact, arguments)))


def _budget(options: Options, carried_runs: int) -> Budget:
    """Returns the search's limits. Runs in a carried journal do not count against --max-runs."""
    runs = options.max_runs + carried_runs if options.max_runs else options.max_runs
    if options.min_rate or options.max_time or options.max_runs:
        return Budget(runs, options.max_time)
    # With no limit from the user, bound the time for showing that nothing has changed.
    return Budget(runs, options.max_time, ruling_out_seconds=RULING_OUT_SECONDS)


def preview(
    config: Config, title: str, newest: Point, points: int, builds: int | None = None
) -> Preview:
    """Returns what --dry-run shows for a search of so many points.

    `builds` is the command's estimate without the proof. The default is that of a binary search.
    """
    tests = dict.fromkeys(config.selectors_at(newest).values())
    if builds is None:
        builds = min(points, 2 + halvings(points - 1))
    for_proof = proof_builds(config.question) if points > 1 else 0
    return Preview(redaction.redact(title), tuple(tests), points, builds + for_proof)
