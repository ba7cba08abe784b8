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
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import expand
from bisector.sources.overlays import OverlayFile
from bisector.storage import home


class File(NamedTuple):
    data: bytes
    executable: bool


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """A command of several lines stays readable."""
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


@dataclass
class BundleContents:
    files: dict[str, File] = field(default_factory=dict)  # by their paths in the bundle
    warnings: list[str] = field(default_factory=list)  # for both the sender and the reader
    obstacle: str = ""  # why no side at all can be run
    recipe: str = ""  # its path in the bundle
    overlays: list[OverlayFile] = field(default_factory=list)
    needs_clone: bool = False
    is_exact: bool = True  # --compare has no tolerance

    def add(self, name: str, content: str, executable: bool = False) -> None:
        self.files[name] = File(content.encode(errors="surrogateescape"), executable)

    def copy(self, name: str, source: Path) -> None:
        try:
            self.files[name] = File(source.read_bytes(), os.access(source, os.X_OK))
        except OSError as error:
            self.warnings.append(f"The bundle lacks {name}: {error.strerror}.")

    def write(self, folder: Path) -> None:
        for name, file in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            mode = 0o777 if file.executable else 0o666
            with open(
                os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb"
            ) as f:
                f.write(file.data)

    def take(self, config: Config, shrunk: list[OverlayFile]) -> None:
        """The recipe with the search's options in it, and all that it lays over or names."""
        sources, compare = config.sources, config.recipe.test.compare
        self.needs_clone = sources.repository is not None
        self.is_exact = not (compare and (compare.rtol or compare.atol))
        recipe = config.recipe.changed(repo=None, folder=None, overlay=[])
        place = self._take_named_files(config, recipe.model_dump_json())
        for path, _ in sources.additions.folder:
            self.copy(f"folder/{path}", sources.worktree / path)
        overlays = list({file.path: file for file in (*sources.overlays, *shrunk)}.values())
        for file in overlays:
            name = f"{'overlay' if self.needs_clone else 'folder'}/{file.path}"
            self.files[name] = File(file.data, file.executable)
        if self.needs_clone:
            self.overlays = overlays
        else:
            has_files = sources.additions.folder or sources.overlays
            recipe = recipe.changed(folder=os.path.relpath("folder", place) if has_files else ".")
        if sources.carried and recipe.build.run:
            # As in the search, a build that has a rule for such a file must make it anew.
            aged = shlex.join(["touch", "-t", "200109090000", "--", *sources.carried])
            recipe = recipe.changed(build={"run": f"{aged}\n{recipe.build.run}"})
        if commit := sources.additions.tests_commit:  # a branch may move on
            recipe = recipe.changed(test={"rev": commit})
        if any(b"BISECTOR_ENV_FILE" in file.data for file in self.overlays):
            # `run --env` looks for this name in the recipe and the working tree, not in overlays.
            recipe = recipe.changed(env={"BISECTOR_ENV_FILE": "${BISECTOR_ENV_FILE:-}"})
        self.recipe = str(place / "bisector.yaml")
        self.add(self.recipe, _as_yaml(recipe))
        self.warnings += _left_out(config)

    def _take_named_files(self, config: Config, spelled_recipe: str) -> Path:
        """Returns the recipe's folder in the bundle. It lies deeper if paths start with `..`."""
        nearby = []
        for file in dict.fromkeys(Path(os.path.normpath(each)) for each in _named_files(config)):
            if str(file) not in spelled_recipe:
                nearby.append(file)
                continue
            need = f"The recipe names {file} by its full path, so it must exist there."
            if b"\0" not in home.start_of(file):  # not a program, such as a compiler
                self.copy(f"elsewhere{file}", file)
                need += " The folder `elsewhere` has a copy."
            self.warnings.append(need)
        root = os.path.commonpath([config.recipe_dir, *nearby])
        for file in nearby:
            self.copy(f"recipe/{file.relative_to(root)}", file)
        return "recipe" / config.recipe_dir.relative_to(root)


def _as_yaml(recipe: Recipe) -> str:
    keys = recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    given = {name: value for name, value in keys.items() if value}
    return yaml.dump(given, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _named_files(config: Config) -> Iterator[Path]:
    recipe, folder = config.recipe, config.recipe_dir
    yield from scripts.recipe_files(recipe, folder)
    yield from (
        folder / expand(each.file, config.variables) for each in recipe.patches if each.file
    )
    for command in (recipe.driver.list, recipe.build.prebuilt and recipe.build.prebuilt.list):
        command = re.sub(r"\$\{?BISECTOR_RECIPE_DIR\}?/", "", command or "")
        yield from (folder / file for file in scripts.relative_files(command, folder))


def _left_out(config: Config) -> Iterator[str]:
    """Folders may hold anything, and variables often hold secrets, so neither is taken."""
    recipe, folder, container = config.recipe, config.recipe_dir, config.recipe.container
    paths = [recipe.test.repo, recipe.driver.source and recipe.driver.source.repo]
    paths += (pin.repo for pin in recipe.pins)
    paths += (mount.partition(":")[0] for mount in (container.mounts if container else ()))
    words = scripts.words("\n".join([recipe.commands, *recipe.env.values()]))
    paths += (word for word in words if "BISECTOR_RECIPE_DIR" in word)
    used = [folder / scripts.expanded(path, folder) for path in paths if path]
    if container and container.dockerfile:
        dockerfile = folder / container.dockerfile
        copies = r"(?im)^\s*(?:COPY|ADD)\s+(?!--from)(.*)\s\S+\s*$"
        sources = " ".join(re.findall(copies, dockerfile.read_text(errors="replace")))
        used += (dockerfile.parent / word for word in scripts.words(sources) if word)
    for path in filter(os.path.isdir, dict.fromkeys(map(os.path.normpath, used))):
        yield f"The recipe uses the folder {path}, which is not in the bundle."
    if names := ", ".join(config.setup.caller):
        yield f"The recipe reads these variables, whose values are not in the bundle: {names}."
