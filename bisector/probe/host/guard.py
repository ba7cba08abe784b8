"""Sees to it that the code under test in one workspace on the host is its point's code."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bisector.model import Observation, Outcome, Point
from bisector.probe.host import leaks
from bisector.probe.host.checkout import Checkout
from bisector.probe.host.installs import Installs, runs_installer
from bisector.probe.host.redirect import CODE_PATHS, Redirect
from bisector.probe.host.shell_text import ShellText
from bisector.probe.job import Setup
from bisector.recipe.variables import expand
from bisector.runners import RUNNERS
from bisector.runtimes.host import Host

_CLOCK_TICK = 0.02  # files get their times from a coarser clock than ours


class Guard:
    """Made once the files are laid out, and before any step runs."""

    def __init__(
        self,
        setup: Setup,
        checkout: Checkout | None,
        installs: Installs,
        workspace: Path,
        variables: Mapping[str, str],
    ) -> None:
        self._recipe = recipe = setup.recipe
        self._installs = installs
        env = {**os.environ, **variables}
        # A search path's old value is the caller's environment, and not the recipe's intent.
        own = env | dict.fromkeys(CODE_PATHS, "")
        settings = [expand(value, own) for value in (*recipe.env.values(), recipe.test.workdir)]
        self._test_command = recipe.test.run or RUNNERS[recipe.test.runner].default_command
        commands = ShellText.read([recipe.build.scripts, self._test_command], workspace, own)
        self._may_install = bool(recipe.build.scripts or commands.lines_with(r"\binstall\b"))
        commands = replace(commands, words=[*commands.words, *settings])
        installs.watch(commands, env, builds=bool(recipe.build.scripts))
        self._redirect = (
            Redirect(checkout, workspace, commands, setup.recipe_dir) if checkout else None
        )

    def open(self, owner: str) -> Host:
        if self._redirect is None:
            return Host(owner)
        return Host(owner, self._redirect.inherited(), self._redirect.folder)

    def after_build(self, log: Path, started: float, *, failed: bool) -> None:
        self._installs.read_log(log, started - _CLOCK_TICK)
        if self._redirect:
            leaks.check_imports(self._redirect, installs=True)
            leaks.check_failures(self._redirect, [log] * failed, self._redirect.workspace)

    @contextmanager
    def testing(
        self, point: Point, workdir: Path, env: Mapping[str, str], logs: Path
    ) -> Iterator[list[Observation]]:
        """Stops the search if the tests would run, or have run, the user's code."""
        results: list[Observation] = []
        redirect = self._redirect
        # With nothing to build, what the user has built at this very commit is the point's.
        if not redirect or (not self._may_install and redirect.checkout.is_at(point)):
            yield results
            return
        redirect.forget()
        env = {**redirect.inherited(), **env}
        tests = ShellText.read([self._test_command], workdir, env)
        leaks.check_search_paths(redirect, tests, env)
        if not runs_installer(tests.lines):
            leaks.check_commands(redirect, tests, env)
        yield results
        leaks.check_imports(redirect, installs=self._may_install)
        outcomes = {result.outcome for result in results}
        if self._recipe.test.runner == "pytest" and outcomes & {Outcome.PASS, Outcome.FAIL}:
            leaks.check_hook_ran(redirect, tests, env)
        if outcomes - {Outcome.PASS}:
            leaks.check_failures(redirect, sorted(logs.glob("test-*.log")), workdir)
