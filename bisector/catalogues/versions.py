"""Lists the driver's versions, puts them in order, and finds the one that the user means."""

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
from bisector.sources.version_names import matching_versions

_LIST_TIMEOUT = 600  # seconds, for a command of the recipe that prints versions or commits
# The stages of a release, earliest first, each with its spellings. "" is the release itself.
_STAGES = ("dev nightly snapshot", "alpha a", "beta b", "rc preview pre c", "", "post")
_STAGE_RANKS = {word: rank for rank, words in enumerate(_STAGES) for word in words.split(" ")}
_STAGE_WORDS = "|".join(word for word in _STAGE_RANKS if len(word) > 1)
# A stage and its number, such as the `rc2` of 1.1.0rc2 or the `-dev.5` of 1.1-dev.5. A lone letter
# is a stage in 1.0a1, but not in 1.1.1a or 1.0-a100. The `dev` of 12.4-devel is not one either.
_STAGE = re.compile(
    rf"[-_.]?({_STAGE_WORDS}|(?<=\d)[abc](?=\d))(?![a-z])(?:[-_.]?(\d+))?", re.ASCII | re.IGNORECASE
)
# A dotted number with all its stages, such as 1.1.0rc2.post1.
_RELEASE = re.compile(rf"(\d+(?:\.\d+)*)((?:{_STAGE.pattern})*)", _STAGE.flags)


def known_versions(recipe: Recipe, recipe_dir: Path, env: dict[str, str]) -> list[str]:
    """Returns the versions of `driver.tags`, `driver.list` or `driver.versions`, oldest first.

    The list is empty if the recipe has none of these. `index.releases` lists those of a package.
    """
    driver = recipe.driver
    if driver.tags and recipe.container and recipe.container.image:
        return _versions_from_tags(recipe.container.image, driver.tags, env)
    if driver.list:
        with waiting("driver.list to print the versions"):
            run = partial(printed_lines, "driver.list", driver.list, recipe_dir, env, "versions")
            return faults.retry_on_fault(run)
    return list(driver.versions)


def between(old: str, new: str, versions: Sequence[str]) -> Sequence[str]:
    """Returns the versions from `old` to `new`, both included.

    If `versions` is empty and the ends are whole numbers, each number between them is a version.
    """
    if versions:
        first, last = (versions.index(listed_spelling(end, versions)) for end in (old, new))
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
            "bisector finds out by itself which of the two passes."
        )
    return versions[first : last + 1]


def listed_spelling(version: str, versions: Sequence[str]) -> str:
    """Returns the list's own spelling of a version, such as 2024.1.0 for a typed 2024.01.0.

    Raises `UsageError` if the version is ambiguous or is not in the list.
    """
    if version in versions:
        return version
    if isinstance(versions, Numbers):
        raise UsageError(f"{version!r} is not a whole number from {versions[0]} to {versions[-1]}")
    matches = matching_versions(version, versions)
    if len(matches) > 1:
        raise UsageError(f"the version {version} is ambiguous: give {' or '.join(matches)}")
    if matches:
        return matches[0]
    raise UsageError(
        f"unknown driver version {version!r}; the nearest known: "
        f"{', '.join(_nearest_versions(version, versions))}. "
        "If a recipe lists the versions, add it under `driver` there."
    )


def _nearest_versions(unknown: str, versions: Sequence[str]) -> list[str]:
    """Returns the versions just before and after an unknown one, and the most similar spelling."""
    ordered = natural_order([*versions, unknown])
    position = ordered.index(unknown)
    neighbours = ordered[max(0, position - 1) : position + 2]
    nearest = {*neighbours, *difflib.get_close_matches(unknown, versions, 1)}
    return [version for version in versions if version in nearest]


def natural_order(versions: Sequence[str]) -> list[str]:
    """Sorts versions as a person would: 1.9, 1.10rc1, 1.10, 1.10.post1."""
    from natsort import natsorted

    return natsorted(sorted(versions), key=partial(_RELEASE.sub, _with_stages_as_numbers))


def _with_stages_as_numbers(release: re.Match[str]) -> str:
    """Rewrites a release so that a natural sort puts its stages in order.

    Each stage becomes its rank and its number, and the rank of a final release comes last. So
    1.1.0rc2 becomes `1.1 3 2 4 0`, which sorts before `1.1 4 0`, the form of 1.1.0.
    """
    words = [re.sub(r"(\.0+)+$", "", release[1])]  # 1.1.0 is the same as 1.1
    for stage in _STAGE.finditer(release.string, *release.span(2)):
        words += [str(_STAGE_RANKS[stage[1].lower()]), stage[2] or "0"]
    return " ".join([*words, str(_STAGE_RANKS[""]), "0"])


def _versions_from_tags(image: str, pattern: str, env: dict[str, str]) -> list[str]:
    """Returns the versions that the registry has a tag for, in natural order.

    With the image `cuda:${BISECTOR_DRIVER}-devel`, the tag `12.4-devel` gives the version `12.4`.
    A version counts only if `pattern` matches either it or its whole tag.
    """
    from bisector.catalogues.registry import list_tags  # the Docker SDK is slow to import

    placeholder = "\0"  # marks the version's place, since no image name can contain it
    name, _, tag = expand(image, {**env, "BISECTOR_DRIVER": placeholder}).rpartition(":")
    if tag.count(placeholder) != 1 or "/" in tag:
        raise UsageError("driver.tags needs ${BISECTOR_DRIVER} once in the tag of container.image")
    tag_shape = re.compile("(.+)".join(map(re.escape, tag.split(placeholder))))
    tags = list_tags(name)
    versions = [
        match[1]
        for match in map(tag_shape.fullmatch, tags)
        if match and (re.search(pattern, match[0]) or re.search(pattern, match[1]))
    ]
    if not versions:
        sample = ", ".join(natural_order(tags)[-5:]) or "none"
        raise UsageError(
            f"no tag of {name} matches driver.tags {pattern!r}; its last tags: {sample}"
        )
    return natural_order(versions)


def printed_lines(
    key: str, script: str, folder: Path, env: dict[str, str], needed: str = ""
) -> list[str]:
    """Runs a command of the recipe on the host, and returns its non-empty lines, each once.

    `key` names the command in errors. If `needed` is given, such as "versions", it is an error for
    the command to print nothing, and the message says what was needed.
    """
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
    stderr = text.excerpt(done.stderr.decode(errors="replace"))
    lines = (line.strip() for line in text.decode(done.stdout).splitlines())
    printed = list(dict.fromkeys(filter(None, lines)))
    if done.returncode or (needed and not printed):
        faults.raise_if_network_down(stderr)
        what = f"exited with {done.returncode}" if done.returncode else f"printed no {needed}"
        raise UsageError(f"{key} {what}\n{stderr}".strip())
    return printed
