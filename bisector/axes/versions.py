"""The ordered list of driver versions."""

import difflib
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bisector import faults, text
from bisector.errors import UsageError
from bisector.recipe import Recipe

_LIST_TIMEOUT = 600


def known_versions(recipe: Recipe, recipe_dir: Path, env: dict[str, str]) -> list[str]:
    """Oldest first. Empty if the recipe has no source of versions."""
    driver = recipe.driver
    if driver.tags and recipe.container and recipe.container.image:
        from bisector.axes.registry import image_versions

        return image_versions(recipe.container.image, driver.tags, env)
    if driver.list:
        return faults.persist(partial(_run_list, driver.list, recipe_dir, env))
    return list(driver.versions)


def position(version: str, versions: Sequence[str]) -> int:
    if version in versions:
        return versions.index(version)
    ordered = natural_order([*versions, version])
    place = ordered.index(version)
    nearest = {
        *ordered[max(0, place - 1) : place + 2],
        *difflib.get_close_matches(version, versions, 1),
    }
    raise UsageError(
        f"unknown driver version {version!r}; the nearest known: "
        f"{', '.join(v for v in versions if v in nearest)}. "
        "To use another, add it under `driver` in the recipe."
    )


def natural_order(versions: Sequence[str]) -> list[str]:
    from natsort import natsorted

    return natsorted(versions)


def _run_list(script: str, folder: Path, env: dict[str, str]) -> list[str]:
    try:
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LIST_TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"driver.list did not end within {_LIST_TIMEOUT} seconds") from error
    complaint = text.excerpt(done.stderr.decode(errors="replace"))
    lines = (line.strip() for line in text.decode(done.stdout).splitlines())
    versions = list(dict.fromkeys(filter(None, lines)))
    if done.returncode or not versions:
        faults.raise_if_network_down(complaint)
        what = f"exited with {done.returncode}" if done.returncode else "printed no versions"
        raise UsageError(f"driver.list {what}\n{complaint}".strip())
    return versions
