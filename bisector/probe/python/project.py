"""How the user has the project itself installed: editable, or as a copy of their own build."""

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

# The files by which an editable install leads to the sources, and an absolute path in one of them.
_POINTERS = ("*.pth", "*.egg-link", "_*editable*.py")
POINTED_AT = re.compile(r"""(?m)(?:^|(?<=["']))/[^"'\n]+""")
SOURCE_ROOTS = ("", "src", "python", "lib")


class InstalledProject:
    """Paths of the environment are from its site-packages, and others from the checkout's root."""

    def __init__(
        self, python: UserPython, checkout: UserCheckout, drivers: Collection[str]
    ) -> None:
        self._checkout = checkout
        self._clones: list[Path] = []  # other checkouts that it was installed from
        self.built: list[str] = []  # the files that the user's own build put into the environment
        names = _project_names(checkout.root) - {canonicalize_name(each) for each in drivers}
        for info in (info for site in python.sites for info in site.glob("*.dist-info")):
            origin = _origin(info)
            inside = origin and checkout.relative(origin)
            if canonicalize_name(info.name.partition("-")[0]) in names:
                self._clones += [origin] if origin and not inside else []
            elif not (inside and checkout.tracks(inside)):
                continue
            self.built += _contents(info)
        self.folders = {
            place if (checkout.root / place).exists() else place.parent  # of a lone module
            for site in python.sites
            for name in filter(is_pointer, os.listdir(site))
            for path in POINTED_AT.findall((site / name).read_text(errors="replace"))
            if (place := self.relative(path))
        }
        links = (link for site in python.sites for link in site.iterdir() if link.is_symlink())
        self.folders |= {path.parent for link in links if (path := checkout.relative(link))}

    def __bool__(self) -> bool:
        return bool(self.folders or self.built)

    def relative(self, path: str) -> Path | None:
        """The place in the sources that a pointer's path stands for."""
        real = Path(os.path.realpath(path))
        relative = self._checkout.relative(real)
        for clone in self._clones:
            relative = relative or UserCheckout(clone).relative(real)
        if relative and relative.name.startswith("__editable__."):  # setuptools' tree of links
            for link in filter(Path.is_symlink, real.rglob("*.py")):
                depth = len(link.relative_to(real).parts)
                return self.relative(str(link.resolve().parents[depth - 1]))
        return relative

    @property
    def source_root(self) -> Path | None:
        """The folder of the checkout that the installed copy's modules came from."""
        modules = [name for name in self.built if name.endswith(".py")]
        roots = map(Path, SOURCE_ROOTS)
        return next((r for r in roots if any(self._checkout.tracks(r / m) for m in modules)), None)

    @property
    def generated(self) -> list[str]:
        """The built files that are not just copies of sources, today's or an older release's."""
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


def _origin(info: Path) -> Path | None:
    """The folder or wheel that a package was installed from, as PEP 610 records it."""
    with suppress(OSError, ValueError, KeyError):
        url = json.loads((info / "direct_url.json").read_bytes())["url"]
        if url.startswith("file://"):
            path = Path(os.path.realpath(unquote(url.removeprefix("file://"))))
            return path.parent.parent if path.parent.name == "dist" else path
    return None


def _contents(info: Path) -> Iterator[str]:
    with suppress(FileNotFoundError):
        for row in (info / "RECORD").read_text().splitlines():
            name = row.rsplit(",", 2)[0]
            is_outside = name.startswith(("..", "/", info.name))
            if not (is_outside or is_pointer(name) or name.endswith(".pyc")):
                yield name
