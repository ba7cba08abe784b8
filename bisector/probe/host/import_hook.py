"""Makes a step's Python import from the workspace what it would from the user's checkout.

This file is copied to a folder on PYTHONPATH as sitecustomize.py, beside its settings. It runs
in the user's Python, 3.6 or later, at every start: so it imports little, and quotes its types.
"""

import os
import sys
from importlib import import_module, machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Spec = machinery.ModuleSpec | None

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_STANDARD = (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder)
_USUAL_ROOTS = ("", "src", "python", "lib")


class Hook:
    """Sees to sys.path, to the finders of editable installs, and to imports that find nothing."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        settings = _read(os.path.join(folder, "settings"))
        self._checkout, self._workspace, self._tracked_list = settings[:3]
        prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
        self._exempt = settings[3:] + [p for p in prefixes if not _within(self._checkout, p)]
        self._tracked: frozenset[str] = frozenset()
        self._other_finders: list[Any] = []

    def install(self) -> None:
        self.tell("loaded", "")
        for module in list(sys.modules.values()):  # a .pth file ran before us
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and self._is_tracked(self._relative(file)):
                self.tell("early", file)
        for finder in sys.meta_path:
            if finder not in _STANDARD and hasattr(finder, "find_spec"):
                self._wrap(finder)
        sys.path_hooks.insert(0, self._finder_for)
        for entry in list(sys.path_importer_cache):
            if self._relative(entry):
                del sys.path_importer_cache[entry]
        sys.meta_path.append(self)
        sys.meta_path.insert(0, _Copies(self, self._workspace))

    def tell(self, kind: str, path: str) -> None:
        try:
            with open(os.path.join(self._folder, kind), "ab") as file:
                file.write(os.fsencode(path and path + "\0"))
        except OSError:  # a sandbox
            pass

    def find_spec(self, name: str, path: "Sequence[str] | None", target: "Any" = None) -> "Spec":
        """Asked last. The package is the workspace's, but this module may have been built."""
        for folder in path or ():
            if _within(folder, self._workspace):
                spec = _find(name, self._checkout + folder[len(self._workspace) :])
                if spec and spec.loader and self._is_exposed(name.partition(".")[0]):
                    return self.redirected(spec)
        return None

    def redirected(self, spec: "Spec") -> "Spec":
        """None where the point lacks the module."""
        relative = spec and spec.has_location and spec.origin and self._relative(spec.origin)
        if not (spec and spec.origin and relative):
            return spec
        module = os.path.dirname(relative) if spec.submodule_search_locations else relative
        parent, stem = os.path.split(module)
        tracked = self._is_tracked(relative)
        # The project may have had another layout at this point.
        parents = [parent, *_USUAL_ROOTS] if tracked and "." not in spec.name else [parent]
        found = [_find(stem.partition(".")[0], os.path.join(self._workspace, p)) for p in parents]
        if relative == "__init__.py":
            found = [_find(*os.path.split(self._workspace)[::-1])]
        for twin in found:
            if twin and twin.origin and twin.loader:
                from importlib.util import spec_from_file_location

                return spec_from_file_location(spec.name, twin.origin)
        if not tracked:
            self.tell("untracked", relative)
            return spec
        return None

    def _finder_for(self, entry: str) -> "machinery.FileFinder":
        relative = self._relative(entry)
        if not relative or os.path.isfile(entry):
            raise ImportError("not a folder of the checkout")
        return _Twin(self, entry, os.path.normpath(os.path.join(self._workspace, relative)))

    def _wrap(self, finder: "Any") -> None:
        """In place: a finder may look for itself in sys.meta_path."""
        original = finder.find_spec

        def find_spec(name: str, *args: "Any", **options: "Any") -> "Spec":
            spec = original(name, *args, **options)
            # scikit-build-core keeps the compiled half of an editable install in site-packages.
            compiled = spec and isinstance(spec.loader, machinery.ExtensionFileLoader)
            foreign = compiled and "." in name and not _within(spec.origin, self._workspace)
            if foreign and not self._relative(spec.origin) and self._is_exposed(name.split(".")[0]):
                self.tell("compiled", spec.origin)
            return self.redirected(spec)

        self._other_finders.append(original)
        finder.find_spec = staticmethod(find_spec) if isinstance(finder, type) else find_spec

    def _is_exposed(self, package: str) -> bool:
        """Whether the user's environment leads to it in the checkout."""
        specs = [_find(package, entry) for entry in sys.path]
        specs += [find_spec(package, None) for find_spec in self._other_finders]
        places = (
            s.origin or next(iter(s.submodule_search_locations or ()), "") for s in specs if s
        )
        return any(map(self._relative, filter(None, places)))

    def _relative(self, path: str) -> str:
        """From the checkout's root; empty for what is not the project's."""
        path = os.path.realpath(path)
        if not _within(path, self._checkout) or any(_within(path, e) for e in self._exempt):
            return ""
        relative = os.path.relpath(path, self._checkout)
        return "" if "site-packages" in relative.split(os.sep) else relative

    def _is_tracked(self, relative: str) -> bool:
        if relative and not self._tracked:
            self._tracked = frozenset(_read(self._tracked_list))
        return bool(relative) and relative in self._tracked


class _Twin(machinery.FileFinder):
    """Stands for a folder of the checkout: the workspace's, and the user's untracked helpers."""

    def __init__(self, hook: Hook, original: str, twin: str) -> None:
        super().__init__(twin, *_LOADERS)
        self._hook = hook
        self._original = machinery.FileFinder(original, *_LOADERS)

    def find_spec(self, name: str, target: "Any" = None) -> "Spec":
        original = self._original.find_spec(name)
        if original and original.loader:
            return self._hook.redirected(original) or super().find_spec(name)
        return super().find_spec(name) or original


class _Copies:
    """Finds nothing, but tells where one of the project's packages comes from an installed copy."""

    def __init__(self, hook: Hook, workspace: str) -> None:
        self._hook = hook
        self._roots = [os.path.join(workspace, root) for root in _USUAL_ROOTS]

    def find_spec(self, name: str, path: "Sequence[str] | None", target: "Any" = None) -> None:
        if not path and any(os.path.isdir(os.path.join(root, name)) for root in self._roots):
            spec = machinery.PathFinder.find_spec(name)
            if spec and spec.origin and "-packages/" in spec.origin:
                self._hook.tell("installed", spec.origin)


def _find(name: str, folder: str) -> "Spec":
    return machinery.FileFinder(folder, *_LOADERS).find_spec(name)


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _read(file: str) -> "list[str]":
    with open(file, "rb") as opened:
        return os.fsdecode(opened.read()).split("\0")


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    Hook(folder).install()
    ours = sys.modules.pop(__name__)
    try:
        import_module(__name__)  # the user's own, which ours has hidden
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
