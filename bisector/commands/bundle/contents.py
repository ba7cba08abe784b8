"""The files of a bundle, and a recipe that finds them wherever the bundle is put."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from bisector.config.config import Config
from bisector.recipe import scripts
from bisector.recipe.schema import Pin, Recipe, Source
from bisector.recipe.variables import expand
from bisector.sources.overlays import OverlayFile
from bisector.storage import home

# What a Dockerfile's COPY or ADD takes from the build's folder.
_COPIED_SOURCES = re.compile(r"(?im)^\s*(?:COPY|ADD)\s+(?!--from)(.*)\s\S+\s*$")


class BundledFile(NamedTuple):
    """One file of a bundle."""

    data: bytes
    executable: bool


class _BlockDumper(yaml.SafeDumper):
    """Writes a string of several lines as a YAML block, so that a long command stays readable."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


@dataclass
class BundleContents:
    """Collects the files of a bundle in memory, with what its script needs to know about them."""

    files: dict[str, BundledFile] = field(default_factory=dict)  # by their paths in the bundle
    warnings: list[str] = field(default_factory=list)  # for both the sender and the reader
    obstacle: str = ""  # why the script can run no side at all
    recipe: str = ""  # the recipe's path in the bundle
    overlays: list[OverlayFile] = field(default_factory=list)  # for the script to lay over points
    needs_clone: bool = False  # the script must run in a clone of the repository
    is_exact: bool = True  # --compare has no tolerance

    def add(self, name: str, content: str, executable: bool = False) -> None:
        self.files[name] = BundledFile(content.encode(errors="surrogateescape"), executable)

    def copy(self, name: str, source: Path) -> None:
        """Adds a file from disk, or a warning if it cannot be read."""
        try:
            self.files[name] = BundledFile(source.read_bytes(), os.access(source, os.X_OK))
        except OSError as error:
            self.warnings.append(f"The bundle lacks {name}: {error.strerror}.")

    def write(self, folder: Path) -> None:
        for name, file in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            mode = 0o777 if file.executable else 0o666
            descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with open(descriptor, "wb") as stream:
                stream.write(file.data)

    def add_inputs(self, config: Config, shrunk: list[OverlayFile]) -> None:
        """Adds the recipe, with the search's options merged in, and all the files that it needs."""
        sources = config.sources
        compare = config.recipe.test.compare
        self.needs_clone = sources.repository is not None
        self.is_exact = not (compare and (compare.rtol or compare.atol))
        recipe = config.recipe.changed(repo=None, folder=None, overlay=[])
        recipe_folder = self._add_named_files(config, recipe.model_dump_json())
        recipe = _with_full_repository_paths(recipe, config.recipe_dir)
        self._add_overlays(config, shrunk)

        if not self.needs_clone:
            has_files = sources.additions.folder or sources.overlays
            folder = os.path.relpath("folder", recipe_folder) if has_files else "."
            recipe = recipe.changed(folder=folder)
        if sources.carried and recipe.build.run:
            # As in the search, these files get an old date, so a build rule for one remakes it.
            backdate = shlex.join(["touch", "-t", "200109090000", "--", *sources.carried])
            recipe = recipe.changed(build={"run": f"{backdate}\n{recipe.build.run}"})
        if commit := sources.additions.tests_commit:  # pin it, since a branch may move on
            recipe = recipe.changed(test={"rev": commit})
        if any(b"BISECTOR_ENV_FILE" in file.data for file in self.overlays):
            # `run --env` looks for this name in the recipe and the working tree, not in overlays.
            recipe = recipe.changed(env={"BISECTOR_ENV_FILE": "${BISECTOR_ENV_FILE:-}"})
        self.recipe = str(recipe_folder / "bisector.yaml")
        self.add(self.recipe, _as_yaml(recipe))
        self.warnings += _warnings_of_left_out(config)

    def _add_overlays(self, config: Config, shrunk: list[OverlayFile]) -> None:
        """Adds the overlays. For a plain folder, it adds the folder with them already in place."""
        sources = config.sources
        for path, _ in sources.additions.folder:
            self.copy(f"folder/{path}", sources.worktree / path)
        overlays = list({file.path: file for file in (*sources.overlays, *shrunk)}.values())
        target = "overlay" if self.needs_clone else "folder"
        for file in overlays:
            self.files[f"{target}/{file.path}"] = BundledFile(file.data, file.executable)
        if self.needs_clone:
            self.overlays = overlays

    def _add_named_files(self, config: Config, recipe_text: str) -> Path:
        """Adds the files that the recipe names, and returns the recipe's folder in the bundle.

        That folder is `recipe`, or a subfolder of it if some of the paths start with `..`.
        """
        nearby = []
        for file in dict.fromkeys(Path(os.path.normpath(each)) for each in _named_files(config)):
            if str(file) not in recipe_text:
                nearby.append(file)
                continue
            warning = f"The recipe names {file} by its full path, so it must exist there."
            if b"\0" not in home.start_of(file):  # not a program, such as a compiler
                self.copy(f"elsewhere{file}", file)
                warning += " The folder `elsewhere` has a copy."
            self.warnings.append(warning)
        root = os.path.commonpath([config.recipe_dir, *nearby])
        for file in nearby:
            self.copy(f"recipe/{file.relative_to(root)}", file)
        return "recipe" / config.recipe_dir.relative_to(root)


def _with_full_repository_paths(recipe: Recipe, recipe_dir: Path) -> Recipe:
    """Spells out the paths of other repositories, which stay where they are as the recipe moves."""

    def with_full_path(section: Pin | Source) -> dict[str, Any]:
        return section.model_dump(exclude_unset=True) | {"repo": full_path(section.repo)}

    def full_path(repo: str) -> str:
        folder = recipe_dir / repo
        return os.path.normpath(folder) if folder.is_dir() else repo

    recipe = recipe.changed(pins=list(map(with_full_path, recipe.pins)))
    if recipe.driver.source:
        recipe = recipe.changed(driver={"source": with_full_path(recipe.driver.source)})
    if recipe.test.repo:
        recipe = recipe.changed(test={"repo": full_path(recipe.test.repo)})
    return recipe


def _as_yaml(recipe: Recipe) -> str:
    keys = recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    given = {name: value for name, value in keys.items() if value}
    return yaml.dump(given, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True)


def _named_files(config: Config) -> Iterator[Path]:
    """Yields the scripts and patches that the recipe refers to."""
    recipe, folder = config.recipe, config.recipe_dir
    yield from scripts.recipe_files(recipe, folder)
    yield from (
        folder / expand(each.file, config.variables) for each in recipe.patches if each.file
    )
    for command in (recipe.driver.list, recipe.build.prebuilt and recipe.build.prebuilt.list):
        command = re.sub(r"\$\{?BISECTOR_RECIPE_DIR\}?/", "", command or "")
        yield from (folder / file for file in scripts.relative_files(command, folder))


def _warnings_of_left_out(config: Config) -> Iterator[str]:
    """Yields a warning for the folders and variables that the recipe uses.

    A bundle has neither, since a folder may hold anything, and variables often hold secrets.
    """
    for path in filter(os.path.isdir, dict.fromkeys(map(os.path.normpath, _used_paths(config)))):
        yield f"The recipe uses the folder {path}, which is not in the bundle."
    if names := ", ".join(config.setup.caller_variables):
        yield f"The recipe reads these variables, whose values are not in the bundle: {names}."


def _used_paths(config: Config) -> list[Path]:
    """Returns what may be a path in the recipe's repositories, mounts, commands and Dockerfile."""
    recipe = config.recipe
    folder = config.recipe_dir
    container = recipe.container
    paths = [recipe.test.repo, recipe.driver.source.repo if recipe.driver.source else None]
    paths += (pin.repo for pin in recipe.pins)
    if container:
        paths += (mount.partition(":")[0] for mount in container.mounts)
    words = scripts.words("\n".join([recipe.commands, *recipe.env.values()]))
    paths += (word for word in words if "BISECTOR_RECIPE_DIR" in word)
    used = [folder / scripts.expanded(path, folder) for path in paths if path]
    if container and container.dockerfile:
        dockerfile = folder / container.dockerfile
        copied = " ".join(_COPIED_SOURCES.findall(dockerfile.read_text(errors="replace")))
        used += (dockerfile.parent / word for word in scripts.words(copied) if word)
    return used
