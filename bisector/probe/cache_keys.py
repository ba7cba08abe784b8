"""The keys under which driver installs and builds serve later searches.

A key holds everything that its entry depends on: a part left out would be a wrong answer one day.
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
    """`files`: those of the checkout that the install script names."""
    if "BISECTOR_COMMIT" not in script:
        point = replace(point, commit=None)
    named = [(file.name, keys.file_digest(file)) for file in files]
    if image_id:
        return keys.digest(script, named, _surroundings(environment, point), image_id)
    used = set(re.findall(r"\$\{?(\w+)", script))
    variables = sorted(
        item for item in os.environ.items() if item[0] in used or _HOST_VARIABLES.fullmatch(item[0])
    )
    host = platform.system(), platform.machine(), platform.libc_ver(), variables
    return keys.digest(script, named, _surroundings(environment, point), host)


def build_key(environment: Environment, point: Point, image_id: str, driver: str | None) -> str:
    """`driver`: the key of the installed driver."""
    setup = environment.setup
    build = setup.recipe.build.run, setup.recipe.hooks.activate_driver
    return keys.digest(
        build,
        replace(point, after=None),
        setup.sources,
        image_id,
        driver,
        packages.plan(setup, point),
        _surroundings(environment, point),
    )


def _surroundings(environment: Environment, point: Point) -> object:
    setup, container = environment.setup, environment.setup.recipe.container
    variables = environment.host_variables(point)
    mounted = []
    for spec in container.mounts if container else []:
        source, *_, mode = environment.expand(variables, spec).split(":")
        if mode == "ro":  # a toolchain, say; what is mounted writable is state
            mounted.append(_fingerprint(setup.recipe_dir / Path(source).expanduser()))
    settings = container and expand(container.model_dump_json(), {**setup.caller, **variables})
    installed = point.source, setup.mix and setup.mix.text(point)
    return sorted(variables.items()), installed, settings, mounted, sorted(setup.scripts.items())


def _fingerprint(path: Path) -> str:
    files = [path, *(Path(parent, name) for parent, _, names in os.walk(path) for name in names)]
    stats = ((file, file.lstat()) for file in sorted(files) if os.path.lexists(file))
    return keys.digest([(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats])
