"""Turns what leads into the user's checkout towards a workspace: imports, and variables."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from bisector.probe.host.checkout import Checkout
from bisector.probe.host.shell_text import ShellText

CODE_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "NODE_PATH", "PERL5LIB")
_BUILD_PATHS = ("CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH")
_PROJECT_ROOT = re.compile(r"(?!CI_|GIT|BISECTOR_)\w+_(HOME|ROOT)")  # such as TT_METAL_HOME


class Redirect:
    """For one workspace. Owns the folder with its import hook, and with what that hook saw."""

    def __init__(
        self, checkout: Checkout, workspace: Path, commands: ShellText, recipe_dir: Path
    ) -> None:
        self.checkout = checkout
        self.workspace = workspace
        self.folder = workspace.with_name("redirect")
        self._commands = commands
        self._deliberate = list(self._named_on_purpose(recipe_dir))

        self.folder.mkdir()
        shutil.copyfile(
            Path(__file__).with_name("import_hook.py"), self.folder / "sitecustomize.py"
        )
        exempt = *checkout.foreign, *self._deliberate
        settings = checkout.root, workspace, checkout.listing, *exempt
        (self.folder / "settings").write_bytes(b"\0".join(map(os.fsencode, settings)))

    def relative(self, path: str | Path) -> Path | None:
        """From the checkout's root, if it is something that steps must not take from there."""
        real = Path(os.path.realpath(path))
        return (
            None
            if any(map(real.is_relative_to, self._deliberate))
            else self.checkout.relative(real)
        )

    def inherited(self) -> dict[str, str]:
        """The caller's variables."""
        env = dict(os.environ)
        for name, value in env.items():
            if name in (*CODE_PATHS, *_BUILD_PATHS):
                entries = (self._in_place_of(entry, name) for entry in value.split(os.pathsep))
                env[name] = os.pathsep.join(new for each in entries for new in each)
            elif (
                _PROJECT_ROOT.fullmatch(name) and len(moved := self._in_place_of(value, name)) == 1
            ):
                # Commands use such a variable to reach the user's untracked scripts.
                env[name] = value if self._commands.lines_with(rf"\$\{{?{name}\b") else moved[0]
        return env

    def seen(self, kind: str) -> list[str]:
        """The paths that the import hook has told of."""
        file = self.folder / kind
        told = os.fsdecode(file.read_bytes()).split("\0") if file.exists() else []
        return list(dict.fromkeys(filter(None, told)))

    def forget(self) -> None:
        for kind in ("loaded", "early", "untracked", "compiled", "installed"):
            (self.folder / kind).unlink(missing_ok=True)

    def _in_place_of(self, entry: str, variable: str) -> list[str]:
        relative = self.relative(entry) if os.path.isabs(entry) else None
        if relative is None:
            return [entry]
        # An untracked folder may be the build's to make, or hold the user's own tools. What
        # Python takes from the checkout, the import hook sees.
        keep = variable == "PYTHONPATH" or not self.checkout.tracks(relative)
        return [str(self.workspace / relative), *[entry] * keep]

    def _named_on_purpose(self, recipe_dir: Path) -> Iterator[Path]:
        """What the recipe takes from the checkout by its full path: scripts, tests and tools."""
        root = self.checkout.root
        markers = ".git", "setup.py", "pyproject.toml"
        recipe_apart = not any((recipe_dir / name).exists() for name in markers)
        for relative in filter(None, map(self.checkout.relative, self._commands.paths)):
            path = root / relative
            folder = path if path.is_dir() else path.parent
            if path.is_file() or not self.checkout.tracks(relative):
                yield path
            if (
                recipe_apart
                and folder.is_relative_to(recipe_dir)
                and recipe_dir.is_relative_to(root)
            ):
                yield from (*folder.glob("*.py"), *folder.glob("*.sh"))  # the recipe's helpers
            # pytest refuses a module that is not the very file that it was given.
            folders = relative, *relative.parents
            if tests := [root / p for p in folders if re.fullmatch(r"tests?|test_.*", p.name)]:
                yield from tests
                yield from (root / each / "conftest.py" for each in folders)
