"""Files and patches that are added to every checkout. Each is read once, as the search starts."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bisector.errors import Untestable, UsageError
from bisector.sources.checkout import AS_COMMITTED
from bisector.sources.repository import GitError, Repository, git_bytes
from bisector.storage import home

_LONG_AGO = 10**9  # a time in 2001; not zero, since a zip file cannot hold one before 1980


class OverlayFile(NamedTuple):
    """A file that is written into the checkout of every point."""

    path: str  # from the root of the checkout
    data: bytes
    executable: bool

    @classmethod
    def read(cls, folder: Path, path: str) -> "OverlayFile":
        try:
            return cls(path, (folder / path).read_bytes(), os.access(folder / path, os.X_OK))
        except MemoryError:
            raise UsageError(
                f"{path} is too large to lay over each checkout, since overlays are held in "
                "memory. Let the test read it by its full path, or mount it."
            ) from None

    def write_backdated(self, checkout: Path) -> None:
        """Writes the file with an old date, so that a build with a rule for it makes it again."""
        self.write(checkout)
        os.utime(checkout / self.path, (_LONG_AGO, _LONG_AGO))

    def remove(self, checkout: Path) -> None:
        """Deletes the file, unless a step has turned its folder into a link out of the checkout."""
        target = checkout / self.path
        if target.parent.resolve().is_relative_to(checkout):
            target.unlink(missing_ok=True)

    def is_backdated_in(self, checkout: Path) -> bool:
        """Returns whether the checkout's file is still the one that `write_backdated` wrote."""
        return (checkout / self.path).lstat().st_mtime == _LONG_AGO

    def write(self, checkout: Path) -> None:
        target = checkout / self.path
        if not target.parent.resolve().is_relative_to(checkout):
            raise Untestable(f"the overlay {self.path} would be written outside the checkout")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
        except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise Untestable(
                f"the overlay {self.path} does not fit this commit: {error}"
            ) from error
        target.write_bytes(self.data)
        target.chmod(0o755 if self.executable else 0o644)


def read_overlay(spec: str, repository: Repository | None, worktree: Path) -> list[OverlayFile]:
    """Returns the files that an overlay names.

    `spec` is a PATH in the working tree, or REV:PATH. The path may be a file or a folder.
    """
    if (worktree / spec).exists():  # even if its name has a colon
        rev, path = "", spec
    else:
        rev, _, path = spec.rpartition(":")
    path = os.path.normpath(path)
    if PurePosixPath(path).is_absolute() or path.startswith(".."):
        raise UsageError(f"overlay {spec}: the path must lie inside the repository")
    if rev and repository:
        entries = repository.entries(repository.resolve(rev), path)
        repository.fetch_entries(entries)
        read_blob = partial(repository.git_bytes, "cat-file", "blob")
        regular = (entry for entry in entries if entry.mode.startswith("100"))  # no links
        files = [
            OverlayFile(entry.path, read_blob(entry.hash), executable=entry.mode == "100755")
            for entry in regular
        ]
    else:
        found = (str(file.relative_to(worktree)) for file in plain_files(worktree / path))
        files = [OverlayFile.read(worktree, each) for each in found]
    if not files:
        raise UsageError(f"overlay {spec}: no {path} in {rev or worktree}")
    return files


def plain_files(root: Path, without: Sequence[Path] = (), venvs: bool = True) -> Iterator[Path]:
    """Yields the files at or below `root`, except those in the folders `without`.

    .git, __pycache__ and bisector's own folders are always left out. Virtual environments are left
    out unless `venvs` is true.
    """
    if root.is_file():
        yield root
    unwanted = {*without, home.cache_dir(), home.searches_dir(), home.work_dir()}
    for parent, folders, names in os.walk(root):
        folders[:] = sorted({*folders} - {".git", "__pycache__"})
        folders[:] = [name for name in folders if Path(parent, name) not in unwanted]
        if not venvs:
            folders[:] = [name for name in folders if not Path(parent, name, "pyvenv.cfg").exists()]
        yield from (file for name in sorted(names) if (file := Path(parent, name)).is_file())


@dataclass(frozen=True)
class LoadedPatch:
    """A patch of the recipe, with its text and the commits that it applies to."""

    name: str
    diff: bytes
    commits: frozenset[str] | None  # None means every commit
    folder: str | None = None  # the submodule that the patch's paths start from

    @staticmethod
    def read(file: Path) -> bytes:
        """Returns the content of a patch file, after checking that it is one."""
        try:
            diff = file.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read the patch {file}: {error.strerror}") from error
        if not re.search(rb"(?m)^(\+\+\+|diff --git) ", diff):
            raise UsageError(
                f"{file} is not a patch; make one with `git diff --output={file.name}`"
            )
        # A carriage return on a "+++" header shows that an editor has converted the line endings.
        # On other lines, it may belong to the patched file.
        if re.search(rb"(?m)^\+\+\+ .*\r$", diff):
            return diff.replace(b"\r\n", b"\n")
        return diff

    def apply(self, checkout: Path) -> bool:
        """Applies the patch unless the checkout has it already. Returns whether it was applied."""
        if self._git_apply(checkout, "--reverse", "--check") is None:
            return False
        self.force(checkout)
        return True

    def force(self, checkout: Path) -> None:
        """Applies the patch without checking whether the checkout has it already."""
        if error := self._git_apply(checkout):
            raise Untestable(f"the patch {self.name} conflicts: {error}")

    def _git_apply(self, checkout: Path, *options: str) -> str | None:
        """Runs `git apply` on the patch. Returns its error message, or None if it succeeds."""
        directory = [f"--directory={self.folder}"] if self.folder else []
        ceiling = {"GIT_CEILING_DIRECTORIES": str(checkout.parent)}
        command = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace", *directory, *options)
        with tempfile.TemporaryFile() as diff:
            diff.write(self.diff)
            diff.seek(0)
            try:
                git_bytes(checkout, *command, stdin=diff, env=ceiling, config=AS_COMMITTED)
            except GitError as error:
                return str(error)
        return None
