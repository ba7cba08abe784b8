"""Computes the keys under which driver installs and builds are cached for later searches.

A key covers everything that its entry depends on. If it missed a part, a search could one day use
a stale entry and give a wrong answer.
"""

import os
import platform
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.python import packages
from bisector.recipe.variables import expand
from bisector.storage import keys

# These choose the tools that a step on the host finds, and where they download from.
_HOST_VARIABLES = re.compile(r"PATH|CC|CXX|VIRTUAL_ENV|CONDA_PREFIX|PYENV_VERSION|(PIP|UV)_\w+")


def driver_key(
    environment: Environment, point: Point, script: str, image_id: str | None, files: Iterable[Path]
) -> str:
    """Returns the key of a driver's install. `files` are the checkout's files that it names."""
    if "BISECTOR_COMMIT" not in script:
        point = replace(point, commit=None)
    named = [(file.name, keys.file_digest(file)) for file in files]
    if image_id:
        return keys.digest(script, named, _surroundings(environment, point), image_id)
    # On the host, the platform and some of the user's variables take the place of the image.
    used = set(re.findall(r"\$\{?(\w+)", script))
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name in used or _HOST_VARIABLES.fullmatch(name)
    )
    host = platform.system(), platform.machine(), platform.libc_ver(), variables
    return keys.digest(script, named, _surroundings(environment, point), host)


def build_key(environment: Environment, point: Point, image_id: str, driver: str | None) -> str:
    """Returns the key of a build. `driver` is the key of the driver that is installed for it."""
    setup = environment.setup
    build = setup.recipe.build.run, setup.recipe.hooks.activate_driver
    return keys.digest(
        build,
        replace(point, after=None),
        setup.additions_digest,
        image_id,
        driver,
        packages.plan(setup, point),
        _surroundings(environment, point),
    )


def _surroundings(environment: Environment, point: Point) -> object:
    """Returns what any step depends on: variables, container settings, mounts and scripts."""
    setup = environment.setup
    container = setup.recipe.container
    variables = environment.host_variables(point)
    mounted = []
    for spec in container.mounts if container else []:
        source, *_, mode = environment.expand(variables, spec).split(":")
        if mode == "ro":  # an input, such as a toolchain; a writable mount only holds state
            mounted.append(_fingerprint(setup.recipe_dir / Path(source).expanduser()))
    settings = None
    if container:
        settings = expand(container.model_dump_json(), {**setup.caller_variables, **variables})
    package_list = setup.mix.text(point) if setup.mix else None
    installed = point.source, package_list
    return (
        sorted(variables.items()),
        installed,
        settings,
        mounted,
        sorted(setup.script_digests.items()),
    )


def _fingerprint(path: Path) -> str:
    """Returns a digest of the names, sizes and times of all files at or below `path`."""
    files = [path, *(Path(parent, name) for parent, _, names in os.walk(path) for name in names)]
    stats = ((file, file.lstat()) for file in sorted(files) if os.path.lexists(file))
    return keys.digest([(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats])
