"""Asks the Python that steps run what it is, for requirements' markers and for wheels' tags."""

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
from bisector.runtimes.base import Command, after
from bisector.sources.project import Sources

_PATIENCE = 600  # seconds
# The markers of PEP 508, and the facts that pip's options need.
# That Python need not have `packaging`.
_DESCRIBE = """python3 -I -c 'import json, os, platform as p, sys
print(json.dumps(dict(
    implementation_name=sys.implementation.name, os_name=os.name, sys_platform=sys.platform,
    implementation_version="%d.%d.%d" % sys.implementation.version[:3],
    platform_machine=p.machine(), platform_release=p.release(), platform_system=p.system(),
    platform_version=p.version(), platform_python_implementation=p.python_implementation(),
    python_full_version=p.python_version(), python_version="%d.%d" % sys.version_info[:2],
    release="%d.%d.%d" % sys.version_info[:3], abi_flags=sys.abiflags, glibc=p.libc_ver()[1])))'
"""


def markers(setup: Setup, sources: Sources, point: Point) -> dict[str, str]:
    if setup.recipe.container:
        with waiting("the image, to see which Python it has"):
            output = _in_container(setup, sources, point)
    else:
        output = subprocess.run(["sh", "-c", _DESCRIBE], capture_output=True, text=True).stdout
    if not output.strip():
        raise UsageError("there is no python3 on the PATH to install the packages for")
    return dict(json.loads(output))


def pip_options(setup: Setup, sources: Sources, point: Point) -> list[str]:
    """With these, the host's pip lists the releases that fit the image's Python.

    Empty if the image cannot say, which the first probe will then report.
    """
    with suppress(UsageError):
        return _options(markers(setup, sources, point))
    return []


def _in_container(setup: Setup, sources: Sources, point: Point) -> str:
    """Asked as a step would ask: behind the entrypoint, and with the recipe's PATH."""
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
        command = Command(f"exec > answer\n{_DESCRIBE}", root, variables, logs / "python.log")
        runtime.run(command, after(_PATIENCE), context.cancel)
        return (root / "answer").read_text()


def _options(facts: dict[str, str]) -> list[str]:
    systems = ["musllinux_1_1", "musllinux_1_2"]
    if facts["glibc"]:
        minors = range(5, int(facts["glibc"].split(".")[1]) + 1)
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in minors)]
    return [
        f"--python-version={facts['release']}",
        f"--abi=cp{facts['python_version'].replace('.', '')}{facts['abi_flags']}",
        *(f"--platform={system}_{facts['platform_machine']}" for system in ("linux", *systems)),
    ]
