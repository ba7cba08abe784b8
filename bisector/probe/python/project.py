"""Finds how the user has installed the project itself: editable, or as a copy of their build."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from bisector.probe.python.user_python import UserPython
from bisector.probe.user_checkout import UserCheckout

# A pointer is a file by which an editable install leads to the sources.
_POINTERS = ("*.pth", "*.egg-link", "_*editable*.py")
POINTED_AT = re.compile(r"""(?m)(?:^|(?<=["']))/[^"'\n]+""")  # an absolute path in a pointer
SOURCE_ROOTS = ("", "src", "python", "lib")  # the folders in which projects keep their packages


class InstalledProject:
    """What one of the user's environments has of the project. It is false if there is nothing.

    Paths in the environment are relative to site-packages, and all others to the checkout's root.
    """

    def __init__(
        self, python: UserPython, checkout: UserCheckout, drivers: Collection[str]
    ) -> None:
        self._checkout = checkout
        self._other_checkouts: list[Path] = []  # other clones that the project was installed from
        self.built: list[str] = []  # the files that the user's own build put into the environment
        names = _project_names(checkout.root) - {canonicalize_name(each) for each in drivers}
        for site in python.sites:
            for info in site.glob("*.dist-info"):
                self._add_if_ours(info, names)
        # The folders of the checkout that an editable install imports from.
        self.folders = {folder for site in python.sites for folder in self._editable_folders(site)}

    def _add_if_ours(self, info: Path, names: Collection[str]) -> None:
        """Adds a package's files if it has one of the names, or was installed from the checkout."""
        origin = _installed_from(info)
        inside = self._checkout.relative(origin) if origin else None
        has_our_name = canonicalize_name(info.name.partition("-")[0]) in names
        if has_our_name and origin and not inside:
            self._other_checkouts.append(origin)
        if has_our_name or (inside and self._checkout.tracks(inside)):
            self.built += _installed_files(info)

    def _editable_folders(self, site: Path) -> Iterator[Path]:
        """Yields the folders of the checkout that the pointers and links in `site` lead to."""
        for name in filter(is_pointer, os.listdir(site)):
            for path in POINTED_AT.findall((site / name).read_text(errors="replace")):
                if place := self.relative(path):
                    # A pointer names a lone module without its .py, so that path does not exist.
                    yield place if (self._checkout.root / place).exists() else place.parent
        for link in filter(Path.is_symlink, site.iterdir()):
            if target := self._checkout.relative(link):
                yield target.parent

    def __bool__(self) -> bool:
        return bool(self.folders or self.built)

    def relative(self, path: str) -> Path | None:
        """Returns the place in the checkout that a path in a pointer stands for, if any."""
        real = Path(os.path.realpath(path))
        relative = self._checkout.relative(real)
        for clone in self._other_checkouts:
            relative = relative or UserCheckout(clone).relative(real)
        if relative and relative.name.startswith("__editable__."):  # setuptools' tree of links
            for link in filter(Path.is_symlink, real.rglob("*.py")):
                depth = len(link.relative_to(real).parts)
                return self.relative(str(link.resolve().parents[depth - 1]))
        return relative

    @property
    def source_root(self) -> Path | None:
        """The folder of the checkout that the installed modules were copied from."""
        modules = [name for name in self.built if name.endswith(".py")]
        for root in map(Path, SOURCE_ROOTS):
            if any(self._checkout.tracks(root / module) for module in modules):
                return root
        return None

    @property
    def generated(self) -> list[str]:
        """The built files that are not copies of a source file, whether present or removed."""
        if not (root := self.source_root):
            return self.built
        untracked = [name for name in self.built if not self._checkout.tracks(root / name)]
        return [name for name in untracked if not self._checkout.has_removed(root / name)]


def is_pointer(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _POINTERS)


def _project_names(root: Path) -> set[str]:
    with suppress(OSError, ValueError, KeyError):
        name = tomllib.loads((root / "pyproject.toml").read_text())["project"]["name"]
        return {canonicalize_name(name)}
    return set()


def _installed_from(info: Path) -> Path | None:
    """Returns the folder or wheel that a package was installed from, as PEP 610 records it.

    For a wheel in `dist`, it returns the folder of the project that built the wheel.
    """
    with suppress(OSError, ValueError, KeyError):
        url = json.loads((info / "direct_url.json").read_bytes())["url"]
        if url.startswith("file://"):
            path = Path(os.path.realpath(unquote(url.removeprefix("file://"))))
            return path.parent.parent if path.parent.name == "dist" else path
    return None


def _installed_files(info: Path) -> Iterator[str]:
    """Yields a package's files in site-packages, without its metadata, pointers and bytecode."""
    with suppress(FileNotFoundError):
        for row in (info / "RECORD").read_text().splitlines():
            name = row.rsplit(",", 2)[0]
            is_outside = name.startswith(("..", "/", info.name))
            if not (is_outside or is_pointer(name) or name.endswith(".pyc")):
                yield name
