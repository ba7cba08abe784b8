"""The ordered list of driver versions."""

import difflib
import re
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bisector import faults, text
from bisector.catalogues.numbers import Numbers, is_number
from bisector.errors import UsageError
from bisector.progress import waiting
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import expand
from bisector.sources.version_names import meant_by

_LIST_TIMEOUT = 600
_STAGES = ("dev nightly snapshot", "alpha a", "beta b", "rc preview pre c", "", "post")
_RANKS = {word: rank for rank, words in enumerate(_STAGES) for word in words.split(" ")}
_WORDS = "|".join(word for word in _RANKS if len(word) > 1)
# A lone letter is a stage in 1.0a1, but not in 1.1.1a or 1.0-a100. Nor is `dev` in 12.4-devel.
_STAGE = re.compile(
    rf"[-_.]?({_WORDS}|(?<=\d)[abc](?=\d))(?![a-z])(?:[-_.]?(\d+))?", re.ASCII | re.IGNORECASE
)
_RELEASE = re.compile(rf"(\d+(?:\.\d+)*)((?:{_STAGE.pattern})*)", _STAGE.flags)


def known_versions(recipe: Recipe, recipe_dir: Path, env: dict[str, str]) -> list[str]:
    """Oldest first. Empty if the recipe lists none; those of a package are in `index`."""
    driver = recipe.driver
    if driver.tags and recipe.container and recipe.container.image:
        return _from_tags(recipe.container.image, driver.tags, env)
    if driver.list:
        with waiting("driver.list to print the versions"):
            return faults.persist(partial(_listed, driver.list, recipe_dir, env))
    return list(driver.versions)


def between(old: str, new: str, versions: Sequence[str]) -> Sequence[str]:
    if versions:
        first, last = (versions.index(known_as(end, versions)) for end in (old, new))
    elif is_number(old) and is_number(new):
        first, last = int(old), int(new)
        versions = Numbers(range(last + 1))
    else:
        raise UsageError(
            "no driver versions are known: give --package, set driver.versions, or give two whole "
            "numbers, with no leading zeros and at most 15 digits"
        )
    if first == last:
        raise UsageError(f"both ends are the same version, {old}")
    if first > last:
        raise UsageError(
            f"{old} comes after {new}: give the older version first. "
            "Whether it is the one that passes is detected."
        )
    return versions[first : last + 1]


def known_as(version: str, versions: Sequence[str]) -> str:
    """As the list spells it."""
    if version in versions:
        return version
    if isinstance(versions, Numbers):
        raise UsageError(f"{version!r} is no whole number from {versions[0]} to {versions[-1]}")
    if len(meant := meant_by(version, versions)) > 1:
        raise UsageError(f"the version {version} is ambiguous: give {' or '.join(meant)}")
    if meant:
        return meant[0]
    ordered = natural_order([*versions, version])
    place = ordered.index(version)
    nearest = {
        *ordered[max(0, place - 1) : place + 2],
        *difflib.get_close_matches(version, versions, 1),
    }
    raise UsageError(
        f"unknown driver version {version!r}; the nearest known: "
        f"{', '.join(v for v in versions if v in nearest)}. "
        "If a recipe lists the versions, add it under `driver` there."
    )


def natural_order(versions: Sequence[str]) -> list[str]:
    """Numbers count by value. A release comes after its candidates, and before its `post`s."""
    from natsort import natsorted

    return natsorted(sorted(versions), key=partial(_RELEASE.sub, _with_stages_as_numbers))


def _with_stages_as_numbers(release: re.Match[str]) -> str:
    """1.1.0rc2 becomes `1.1 3 2 4 0`, and 1.1.0 becomes `1.1 4 0`."""
    words = [re.sub(r"(\.0+)+$", "", release[1])]
    for stage in _STAGE.finditer(release.string, *release.span(2)):
        words += [str(_RANKS[stage[1].lower()]), stage[2] or "0"]
    return " ".join([*words, str(_RANKS[""]), "0"])


def _from_tags(image: str, pattern: str, env: dict[str, str]) -> list[str]:
    """What ${BISECTOR_DRIVER} stands for in each tag that fits `image` and matches `pattern`."""
    from bisector.catalogues.registry import list_tags  # the Docker SDK is slow to import

    name, _, tag = expand(image, {**env, "BISECTOR_DRIVER": "\0"}).rpartition(":")
    if tag.count("\0") != 1 or "/" in tag:
        raise UsageError("driver.tags needs ${BISECTOR_DRIVER} once in the tag of container.image")
    shape = re.compile("(.+)".join(map(re.escape, tag.split("\0"))))
    tags = list_tags(name)
    fitting = filter(None, map(shape.fullmatch, tags))
    versions = [
        fit[1] for fit in fitting if re.search(pattern, fit[0]) or re.search(pattern, fit[1])
    ]
    if not versions:
        sample = ", ".join(natural_order(tags)[-5:]) or "none"
        raise UsageError(
            f"no tag of {name} matches driver.tags {pattern!r}; its last tags: {sample}"
        )
    return natural_order(versions)


def _listed(script: str, folder: Path, env: dict[str, str]) -> list[str]:
    return printed_lines("driver.list", script, folder, env, needed="versions")


def printed_lines(
    key: str, script: str, folder: Path, env: dict[str, str], needed: str = ""
) -> list[str]:
    """Of the host command under this key of the recipe. `needed`: what it must print some of."""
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
        raise UsageError(f"{key} did not end within {_LIST_TIMEOUT} seconds") from error
    complaint = text.excerpt(done.stderr.decode(errors="replace"))
    lines = (line.strip() for line in text.decode(done.stdout).splitlines())
    printed = list(dict.fromkeys(filter(None, lines)))
    if done.returncode or (needed and not printed):
        faults.raise_if_network_down(complaint)
        what = f"exited with {done.returncode}" if done.returncode else f"printed no {needed}"
        raise UsageError(f"{key} {what}\n{complaint}".strip())
    return printed
