"""Files and patches that are laid over every checkout. Each is read once, as the search starts."""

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

_LONG_AGO = 10**9  # in 2001, since a zip file cannot hold a time before 1980


class OverlayFile(NamedTuple):
    path: str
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

    def carry(self, checkout: Path) -> None:
        """Write it as an old file, so that a build that has a rule for it makes it anew."""
        self.write(checkout)
        os.utime(checkout / self.path, (_LONG_AGO, _LONG_AGO))

    def remove(self, checkout: Path) -> None:
        target = checkout / self.path
        if target.parent.resolve().is_relative_to(checkout):  # a step may have linked a folder
            target.unlink(missing_ok=True)

    def is_in(self, checkout: Path) -> bool:
        """As `carry` left it."""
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
    """PATH from the working tree, or REV:PATH. Either may be a folder."""
    rev, _, path = ("", "", spec) if (worktree / spec).exists() else spec.rpartition(":")
    path = os.path.normpath(path)
    if PurePosixPath(path).is_absolute() or path.startswith(".."):
        raise UsageError(f"overlay {spec}: the path must lie inside the repository")
    if rev and repository:
        entries = repository.entries(repository.resolve(rev), path)
        repository.fetch_entries(entries)
        blob = partial(repository.git_bytes, "cat-file", "blob")
        regular = (entry for entry in entries if entry.mode.startswith("100"))
        files = [OverlayFile(e.path, blob(e.hash), e.mode == "100755") for e in regular]
    else:
        found = (str(file.relative_to(worktree)) for file in plain_files(worktree / path))
        files = [OverlayFile.read(worktree, each) for each in found]
    if not files:
        raise UsageError(f"overlay {spec}: no {path} in {rev or worktree}")
    return files


def plain_files(root: Path, without: Sequence[Path] = (), venvs: bool = True) -> Iterator[Path]:
    """The files at or below `root`, but for git's, Python's and our own."""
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
    commits: frozenset[str] | None  # None: every commit
    folder: str | None = None

    @staticmethod
    def read(file: Path) -> bytes:
        try:
            diff = file.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read the patch {file}: {error.strerror}") from error
        if not re.search(rb"(?m)^(\+\+\+|diff --git) ", diff):
            raise UsageError(
                f"{file} is not a patch; make one with `git diff --output={file.name}`"
            )
        # A carriage return on a header line is an editor's; elsewhere it may be the content's.
        return diff.replace(b"\r\n", b"\n") if re.search(rb"(?m)^\+\+\+ .*\r$", diff) else diff

    def apply(self, checkout: Path) -> bool:
        """False if the checkout has it already."""
        if self._refusal(checkout, "--reverse", "--check") is None:
            return False
        self.force(checkout)
        return True

    def force(self, checkout: Path) -> None:
        if refusal := self._refusal(checkout):
            raise Untestable(f"the patch {self.name} conflicts: {refusal}")

    def _refusal(self, checkout: Path, *options: str) -> str | None:
        place = [f"--directory={self.folder}"] if self.folder else []
        ceiling = {"GIT_CEILING_DIRECTORIES": str(checkout.parent)}
        command = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace", *place, *options)
        with tempfile.TemporaryFile() as diff:
            diff.write(self.diff)
            diff.seek(0)
            try:
                git_bytes(checkout, *command, stdin=diff, env=ceiling, config=AS_COMMITTED)
            except GitError as error:
                return str(error)
        return None
