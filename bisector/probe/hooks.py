"""Runs the recipe's hooks, always on the host and in the recipe's folder."""

from collections.abc import Mapping
from pathlib import Path
from threading import Event

from bisector import text
from bisector.errors import Fault, Untestable
from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.job import Context
from bisector.progress import waiting
from bisector.runtimes.base import Command, deadline_in
from bisector.runtimes.host import HostRuntime
from bisector.storage import locks

_TIMEOUT = 1800  # seconds, for any one hook
_NO_SUCH_DRIVER = 125  # with this status, activate_driver says that the point is untestable


class HookRunner:
    """Runs the hooks, and owns the host's driver: which one is active, and the lock on it."""

    def __init__(self, environment: Environment) -> None:
        self.active_driver: str | None = None
        self.driver_switches = 0  # how often the driver has been switched
        self._environment = environment
        self._scripts = environment.setup.recipe.hooks
        self.can_reset = bool(self._scripts.reset)
        # Processes with the work folder's own tag are killed when the search ends. Hooks get
        # another tag, since a service that a hook restarts must keep running.
        self._host = HostRuntime(f"hook-{environment.folder.name}")
        self._driver_lock: locks.Lock | None = None
        # The restore hook belongs to no point, so it gets the variables of the last one.
        self._last_variables = {"BISECTOR_RECIPE_DIR": str(environment.setup.recipe_dir)}

    def activate(self, point: Point, context: Context) -> None:
        """Switches the host to the point's driver, if the recipe has a hook for that."""
        self._last_variables = self._environment.host_variables(point)
        if not self._scripts.activate_driver or point.driver in (None, self.active_driver):
            return
        context.announce("activating the driver")
        # The host has one driver, so other searches that switch it wait until this one ends.
        if not self._driver_lock:
            self._driver_lock = locks.lock(locks.machine_lock("driver"), context.cancel)
        self.active_driver = None
        self.driver_switches += 1
        status, complaint = self._run(
            "activate_driver", self._last_variables, context.logs, context.cancel
        )
        if status == _NO_SUCH_DRIVER:
            raise Untestable(complaint)
        if complaint:
            raise Fault(complaint)
        self.active_driver = point.driver

    def reset(self, env: Mapping[str, str], logs: Path) -> None:
        """Resets the device. This cannot be cancelled: a wedged device would spoil later runs."""
        _, complaint = self._run("reset", env, logs, Event())
        if complaint:
            raise Fault(complaint)

    def health_problem(self, env: Mapping[str, str], logs: Path, cancel: Event) -> str:
        """Runs the health hook, and returns its complaint, which is empty if all is well."""
        _, complaint = self._run("health", env, logs, cancel)
        return complaint

    def restore(self) -> str:
        """Runs the restore hook and unlocks the driver. Returns a complaint if the hook fails."""
        try:
            logs = self._environment.logs
            _, complaint = self._run("restore", self._last_variables, logs, Event())
            return complaint
        finally:
            if self._driver_lock:
                self._driver_lock.close()

    def _run(
        self, name: str, env: Mapping[str, str], logs: Path, cancel: Event
    ) -> tuple[int | None, str]:
        """Runs a hook if the recipe has it. Returns its status, and a complaint if it failed."""
        script: str | None = getattr(self._scripts, name)
        if not script:
            return 0, ""
        command = Command(script, self._environment.setup.recipe_dir, env, logs / f"{name}.log")
        earlier_size = command.log.stat().st_size if command.log.exists() else 0
        with waiting(f"the {name} hook"):
            exit = self._host.run(command, deadline_in(_TIMEOUT), cancel)
        if exit.status == 0:
            return 0, ""
        output = text.explanation(command.log, start=earlier_size)  # the log has every attempt
        return exit.status, f"the {name} hook failed ({exit.signature})\n{output}".strip()
