"""Asks the Python that packages are installed for what a requirement's markers are about."""

import json
import subprocess
from contextlib import ExitStack, closing
from threading import Event

from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.job import Context, Job
from bisector.probe.work_folder import WorkFolder
from bisector.progress import waiting
from bisector.runtimes.base import Command, after

_PATIENCE = 600  # seconds
# As PEP 508 defines them. That Python need not have `packaging`.
_MARKERS = """python3 -I -c 'import json, os, platform as p, sys
print(json.dumps(dict(
    implementation_name=sys.implementation.name, os_name=os.name, sys_platform=sys.platform,
    implementation_version="%d.%d.%d" % sys.implementation.version[:3],
    platform_machine=p.machine(), platform_release=p.release(), platform_system=p.system(),
    platform_version=p.version(), platform_python_implementation=p.python_implementation(),
    python_full_version=p.python_version(), python_version="%d.%d" % sys.version_info[:2])))'
"""


def markers(config: Config, driver: str | None) -> dict[str, str]:
    if config.recipe.container:
        with waiting("the image, to see which Python it has"):
            output = _in_container(config, driver)
    else:
        output = subprocess.run(["sh", "-c", _MARKERS], capture_output=True, text=True).stdout
    if not output.strip():
        raise UsageError("there is no python3 on the PATH to install the packages for")
    return dict(json.loads(output))


def _in_container(config: Config, driver: str | None) -> str:
    """Asked as a step would ask: behind the entrypoint, and with the recipe's PATH."""
    point = config.sources.point(config.revision, config.driver(driver))
    with ExitStack() as stack:
        folder = stack.enter_context(closing(WorkFolder()))
        (root := folder.path / "markers").mkdir()
        (logs := folder.path / "logs").mkdir()
        (root / "found").touch()
        (root / "found").chmod(0o666)  # the container may have another user
        environment = stack.enter_context(closing(Environment(config.setup, folder, logs)))
        context = Context(config.sources.lay_out, logs, Event(), lambda _: None)
        try:
            image = environment.image(Job(point), context)
        except Untestable as error:
            raise UsageError(str(error)) from error
        assert image
        runtime = stack.enter_context(closing(environment.open_container(point, image, root, ())))
        variables = Installs(environment, root).variables(point, runtime)
        command = Command(f"exec > found\n{_MARKERS}", root, variables, logs / "markers.log")
        runtime.run(command, after(_PATIENCE), context.cancel)
        return (root / "found").read_text()
