"""Packs folders into tar archives and back, for machines that share no file system."""

import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisector.errors import Fault
from bisector.probe.job import Setup
from bisector.recipe import scripts
from bisector.sources.overlays import plain_files
from bisector.storage import references

MAX_LOG_BYTES = 4 << 20
MAX_RECIPE_DIR_BYTES = 32 << 20


def pack(root: Path, members: Iterable[Path]) -> bytes:
    """Returns an archive of `members`, which are named by their paths from `root`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member in members:
            archive.add(member, str(member.relative_to(root)))
    return buffer.getvalue()


def pack_recipe(setup: Setup) -> bytes:
    """Packs the files that the recipe names, and the recipe's whole folder if that is small.

    The archive names each file by its absolute path.
    """
    files = {
        Path(os.path.abspath(file)) for file in scripts.recipe_files(setup.recipe, setup.recipe_dir)
    }
    neighbours = []
    size = 0
    for file in plain_files(setup.recipe_dir):
        neighbours.append(file)
        size += file.stat().st_size
        if size > MAX_RECIPE_DIR_BYTES:
            neighbours = []
            break
    return pack(Path("/"), sorted({*files, *neighbours}))


def pack_logs(folder: Path) -> bytes:
    """Packs a probe's logs. A long log loses its start, but reference outputs stay whole."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in folder.rglob("*"):
            if not path.is_file() or path.is_symlink():
                continue
            member = archive.gettarinfo(path, str(path.relative_to(folder)))
            with path.open("rb") as file:
                if not path.is_relative_to(folder / references.FOLDER):
                    skipped = file.seek(max(0, member.size - MAX_LOG_BYTES))
                    member.size -= skipped
                archive.addfile(member, file)
    return buffer.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    """Extracts an archive into `folder`, and refuses any member that would land outside it."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        # tarfile's own filters will not do: they exist only from Python 3.11.4, and the one that
        # is the default from 3.14 refuses a project's links.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder, _checked_members(archive, folder.resolve()))


def _checked_members(members: Iterable[tarfile.TarInfo], folder: Path) -> Iterator[tarfile.TarInfo]:
    """Yields the members as the current user's files, and raises `Fault` at an unsafe one.

    Each is checked just before it is extracted, since its path may lead through an earlier link.
    """
    for member in members:
        names = [member.name, member.linkname] if member.islnk() else [member.name]
        paths = (Path(os.path.realpath(folder / name)) for name in names)
        if member.isdev() or not all(path.is_relative_to(folder) for path in paths):
            raise Fault(
                f"an archive from the cluster has {member.name}, which is a device or leads "
                "outside the archive's folder"
            )
        member.uid, member.gid = os.getuid(), os.getgid()
        member.uname = member.gname = ""
        member.mode &= 0o755
        yield member
