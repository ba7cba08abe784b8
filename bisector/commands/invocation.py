"""What the command line lends to a command, and the wiring that turns it into a session."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bisector import redaction, text
from bisector.catalogues.numbers import Numbers
from bisector.commands.similar import take_over_from_similar
from bisector.config.config import Config
from bisector.config.identity import key_parts, search_keys
from bisector.config.loading import load_config
from bisector.config.options import Options
from bisector.config.record import call_of
from bisector.engine.luck import proof_builds
from bisector.engine.session import RULING_OUT_SECONDS, Budget, Session
from bisector.errors import UsageError
from bisector.executors.base import Executor
from bisector.executors.local import Local
from bisector.model import Point, Preview
from bisector.probe.work_folder import WorkFolder
from bisector.progress import Progress, waiting
from bisector.search.splits import halvings
from bisector.storage.journal import Journal
from bisector.storage.keys import digest
from bisector.storage.logs import scrub
from bisector.storage.view import JournalView


class AlreadyAnswered(Exception):
    """An earlier invocation finished this search, but was stopped before it had delivered."""

    def __init__(self, journal: JournalView) -> None:
        self.journal = journal


@dataclass(frozen=True)
class Invocation:
    """One run of the program: what was typed, who is waiting, and what to close afterwards."""

    options: Options
    tests: Sequence[str]
    progress: Progress
    resources: ExitStack  # the command line closes it, where no signal can cut that short

    def configure(self, commit: str | None, **settings: Any) -> Config:
        config = load_config(self.options, self.tests, self.progress, commit, **settings)
        self.resources.callback(config.sources.clones.close)
        return config

    def once_delivered(self, record: Callable[[], None]) -> None:
        """Call `record` once the report is out, and all that is opened after this is closed.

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
        """A later invocation resumes if it shares the `scope`; with none, only through `carry`.

        `older` and `versions` are the start of its range of commits, and its range of drivers.
        `arguments` are kept for a bundle, as in `Call`.
        """
        if config.recipe.test.compare and command in ("watch", "order"):
            raise UsageError(f"`{command}` has no older end for --compare or test.compare")
        options, keys = self.options, search_keys(config, command, scope or ())
        journal = Journal.open(
            keys, command, redaction.redact(title), fresh=options.fresh or not scope
        )
        self.resources.callback(journal.close)
        self.once_delivered(journal.mark_delivered)
        self.resources.callback(scrub, journal.view.logs)
        if journal.view.undelivered:
            self.progress.note("An earlier run found this answer, but was cut short. Here it is.")
            if not options.cluster:  # closing it does the clean-up that was cut short
                self._executor(config, journal.view.logs)
            raise AlreadyAnswered(journal.view)
        if carry:
            journal.carry(carry, keys)
        numbers = (int(versions[0]), int(versions[-1])) if isinstance(versions, Numbers) else None
        listed = () if numbers else tuple(versions)
        call = call_of(config, key_parts(config, command, scope or ()), older, listed)
        call = replace(call, numbers=numbers, arguments=tuple(map(redaction.redact, arguments)))
        if earlier := journal.view.all_probes:
            self.progress.note(f"Resuming after {text.count(len(earlier), 'probe')}.")
        elif scope and not (options.fresh or journal.view.call):
            take_over_from_similar(journal, call, config.sources.repository, self.progress)
        journal.append(call)
        runs = options.max_runs and options.max_runs + journal.view.runs * bool(carry)
        budget = Budget(runs, options.max_time)
        if not (options.min_rate or options.max_time or options.max_runs):
            budget = budget._replace(ruling_out=RULING_OUT_SECONDS)
        executor = self._executor(config, journal.view.logs)
        environment = digest(dict(os.environ))[:12]
        session = Session(journal, executor, config.question, budget, self.progress, environment)
        return self.resources.enter_context(closing(session))

    def _executor(self, config: Config, logs: Path) -> Executor:
        logs.mkdir(exist_ok=True)
        with waiting("the workspaces of killed searches to be removed"):
            folder, sources = self.resources.enter_context(closing(WorkFolder())), config.sources
        sources.scratch = folder.path
        if sources.repository is None:
            with waiting(f"a copy of {sources.worktree}"):
                sources = sources.snapshot(folder.path / "folder")
        parts = config.setup, sources, folder, logs, self.progress, self.options.jobs
        if not self.options.cluster:
            return self.resources.enter_context(closing(Local(*parts)))
        try:
            from bisector.executors.cluster import Cluster
        except ModuleNotFoundError as error:
            advice = "install bisector with its `cluster` extra"
            raise UsageError(f"--cluster needs Dask: {advice}") from error
        with waiting(f"the scheduler at {self.options.cluster}"):
            cluster = Cluster(*parts, self.options.cluster, config.versions)
        return self.resources.enter_context(closing(cluster))


def preview(
    config: Config, title: str, newest: Point, points: int, builds: int | None = None
) -> Preview:
    """By default, the builds of plain halving."""
    tests = dict.fromkeys(config.spelled(newest).values())
    if builds is None:
        builds = min(points, 2 + halvings(points - 1))
    confirming = proof_builds(config.question) if points > 1 else 0
    return Preview(redaction.redact(title), tuple(tests), points, builds + confirming)
