"""The recipe's hooks. They run on the host, in the recipe's folder."""

from collections.abc import Mapping
from pathlib import Path
from threading import Event

from bisector import text
from bisector.errors import Fault, Untestable
from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.job import Context
from bisector.progress import waiting
from bisector.runtimes.base import Command, after
from bisector.runtimes.host import HostRuntime
from bisector.storage import locks

_TIMEOUT = 1800
_NO_SUCH_DRIVER = 125


class HookRunner:
    """Runs the hooks, and owns the host's driver: which one is active, and the lock on it."""

    def __init__(self, environment: Environment) -> None:
        self.active_driver: str | None = None
        self.activations = 0
        self._environment = environment
        self._scripts = environment.setup.recipe.hooks
        self.can_reset = bool(self._scripts.reset)
        # Not the work folder's own mark: a service that a hook restarts must outlive the search.
        self._host = HostRuntime(f"hook-{environment.folder.name}")
        self._driver_lock: locks.Lock | None = None
        self._last_variables = {"BISECTOR_RECIPE_DIR": str(environment.setup.recipe_dir)}

    def activate(self, point: Point, context: Context) -> None:
        self._last_variables = self._environment.host_variables(point)
        if not self._scripts.activate_driver or point.driver in (None, self.active_driver):
            return
        logs, cancel = context.logs, context.cancel
        context.announce("activating the driver")
        # The host has one driver, so other searches that switch it wait until this one ends.
        self._driver_lock = self._driver_lock or locks.lock(locks.machine_lock("driver"), cancel)
        self.active_driver = None
        self.activations += 1
        status, complaint = self._run("activate_driver", self._last_variables, logs, cancel)
        if status == _NO_SUCH_DRIVER:
            raise Untestable(complaint)
        if complaint:
            raise Fault(complaint)
        self.active_driver = point.driver

    def reset(self, env: Mapping[str, str], logs: Path) -> None:
        """Never cancelled: a device left wedged would spoil whatever runs next."""
        if complaint := self._run("reset", env, logs, Event())[1]:
            raise Fault(complaint)

    def sickness(self, env: Mapping[str, str], logs: Path, cancel: Event) -> str:
        return self._run("health", env, logs, cancel)[1]

    def restore(self) -> str:
        """Returns a complaint if it fails."""
        try:
            return self._run("restore", self._last_variables, self._environment.logs, Event())[1]
        finally:
            if self._driver_lock:
                self._driver_lock.close()

    def _run(
        self, name: str, env: Mapping[str, str], logs: Path, cancel: Event
    ) -> tuple[int | None, str]:
        script: str | None = getattr(self._scripts, name)
        if not script:
            return 0, ""
        command = Command(script, self._environment.setup.recipe_dir, env, logs / f"{name}.log")
        with waiting(f"the {name} hook"):
            exit = self._host.run(command, after(_TIMEOUT), cancel)
        if exit.status == 0:
            return 0, ""
        output = text.explanation(command.log)
        return exit.status, f"the {name} hook failed ({exit.signature})\n{output}".strip()
