"""Asks the Python in which the steps run, on the host or in an image, about its version and system.

The answer decides which requirements apply, and which wheels can be installed.
"""

import json
import subprocess
from contextlib import ExitStack, closing, suppress
from threading import Event

from bisector.errors import Untestable, UsageError
from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.job import Context, Job, Setup
from bisector.probe.work_folder import WorkFolder
from bisector.progress import waiting
from bisector.runtimes.base import Command, deadline_in
from bisector.sources.project import Sources

_TIMEOUT = 600  # seconds for the script to answer in a container
# Prints the markers of PEP 508 as JSON, with three more facts for `pip_options`. It uses only the
# standard library, because that Python may not have `packaging`.
_DESCRIBE_SCRIPT = """python3 -I -c 'import json, os, platform as p, sys
print(json.dumps(dict(
    implementation_name=sys.implementation.name, os_name=os.name, sys_platform=sys.platform,
    implementation_version="%d.%d.%d" % sys.implementation.version[:3],
    platform_machine=p.machine(), platform_release=p.release(), platform_system=p.system(),
    platform_version=p.version(), platform_python_implementation=p.python_implementation(),
    python_full_version=p.python_version(), python_version="%d.%d" % sys.version_info[:2],
    release="%d.%d.%d" % sys.version_info[:3], abi_flags=sys.abiflags, glibc=p.libc_ver()[1])))'
"""


def markers(setup: Setup, sources: Sources, point: Point) -> dict[str, str]:
    """Returns the PEP 508 markers of the steps' Python, such as `python_version`."""
    if setup.recipe.container:
        with waiting("the image, to see which Python it has"):
            output = _describe_in_container(setup, sources, point)
    else:
        output = subprocess.run(
            ["sh", "-c", _DESCRIBE_SCRIPT], capture_output=True, text=True
        ).stdout
    if not output.strip():
        raise UsageError("there is no python3 on the PATH to install the packages for")
    return dict(json.loads(output))


def pip_options(setup: Setup, sources: Sources, point: Point) -> list[str]:
    """Returns options that make the host's pip list the releases that fit the image's Python.

    The list is empty if the image cannot be asked. The first probe will then report why.
    """
    with suppress(UsageError):
        return _pip_options_for(markers(setup, sources, point))
    return []


def _describe_in_container(setup: Setup, sources: Sources, point: Point) -> str:
    """Runs the script as a step would run: after the entrypoint, and with the recipe's PATH."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(WorkFolder()))
        root, logs = folder.path / "image", folder.path / "logs"
        root.mkdir()
        logs.mkdir()
        (root / "answer").touch()
        environment = stack.enter_context(closing(Environment(setup, folder, logs)))
        context = Context(sources.lay_out, logs, Event(), lambda _: None)
        try:
            image = environment.image(Job(point), context)
        except Untestable as error:
            raise UsageError(str(error)) from error
        assert image
        runtime = stack.enter_context(closing(environment.open_container(point, image, root, ())))
        variables = Installs(environment, root).variables(point, runtime)
        command = Command(
            f"exec > answer\n{_DESCRIBE_SCRIPT}", root, variables, logs / "python.log"
        )
        runtime.run(command, deadline_in(_TIMEOUT), context.cancel)
        return (root / "answer").read_text()


def _pip_options_for(facts: dict[str, str]) -> list[str]:
    if facts["glibc"]:
        # A wheel for any older glibc fits too. The oldest that wheels are built for is 2.5.
        minors = range(5, int(facts["glibc"].split(".")[1]) + 1)
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in minors)]
    else:
        systems = ["musllinux_1_1", "musllinux_1_2"]
    return [
        f"--python-version={facts['release']}",
        f"--abi=cp{facts['python_version'].replace('.', '')}{facts['abi_flags']}",
        *(f"--platform={system}_{facts['platform_machine']}" for system in ("linux", *systems)),
    ]
