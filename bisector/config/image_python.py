"""Which releases fit the Python of the recipe's image. The host's pip lists them."""

import json
from contextlib import ExitStack, closing, suppress
from threading import Event

from bisector.errors import Untestable
from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.job import Context, Job, Setup
from bisector.probe.work_folder import WorkFolder
from bisector.progress import waiting
from bisector.runtimes.base import Command, after
from bisector.sources.project import Sources

_PATIENCE = 600  # seconds
_DESCRIBE = """python3 -c 'import json, platform, sys
facts = "%d.%d.%d" % sys.version_info[:3], sys.abiflags, platform.machine(), platform.libc_ver()[1]
json.dump(facts, open("python.json", "w"))'"""


def pip_options(setup: Setup, sources: Sources, point: Point) -> list[str]:
    """Empty if the image cannot say, which the first probe will then report."""
    with waiting("the image, to see which Python it has"), suppress(Untestable, FileNotFoundError):
        return _options(*json.loads(_description(setup, sources, point)))
    return []


def _description(setup: Setup, sources: Sources, point: Point) -> str:
    """Asked as a step would ask: behind the entrypoint, and with the recipe's PATH."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(WorkFolder()))
        root, logs = folder.path / "image", folder.path / "logs"
        root.mkdir()
        logs.mkdir()
        environment = stack.enter_context(closing(Environment(setup, folder, logs)))
        context = Context(sources.lay_out, logs, Event(), lambda _: None)
        image = environment.image(Job(point), context)
        assert image
        runtime = stack.enter_context(closing(environment.open_container(point, image, root, ())))
        variables = Installs(environment, root).variables(point, runtime)
        command = Command(_DESCRIBE, root, variables, logs / "python.log")
        runtime.run(command, after(_PATIENCE), context.cancel)
        return (root / "python.json").read_text()


def _options(version: str, abi_flags: str, machine: str, glibc: str) -> list[str]:
    systems = ["musllinux_1_1", "musllinux_1_2"]
    if glibc:
        minors = range(5, int(glibc.split(".")[1]) + 1)
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in minors)]
    major, minor, *_ = version.split(".")
    return [
        f"--python-version={version}",
        f"--abi=cp{major}{minor}{abi_flags}",
        *(f"--platform={system}_{machine}" for system in ("linux", *systems)),
    ]
