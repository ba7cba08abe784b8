"""Folders as bytes, for machines that share no file system."""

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
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member in members:
            archive.add(member, str(member.relative_to(root)))
    return buffer.getvalue()


def pack_recipe(setup: Setup) -> bytes:
    """The files that the recipe names and, if it is small, all of its folder; by absolute path."""
    files = {
        Path(os.path.abspath(file)) for file in scripts.recipe_files(setup.recipe, setup.recipe_dir)
    }
    neighbours, size = [], 0
    for file in plain_files(setup.recipe_dir):
        neighbours.append(file)
        if (size := size + file.stat().st_size) > MAX_RECIPE_DIR_BYTES:
            neighbours = []
            break
    return pack(Path("/"), sorted({*files, *neighbours}))


def pack_logs(folder: Path) -> bytes:
    """Only the end of a long log travels. The outputs that are to be the reference stay whole."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in (
            path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
        ):
            member = archive.gettarinfo(path, str(path.relative_to(folder)))
            with path.open("rb") as file:
                if not path.is_relative_to(folder / references.FOLDER):
                    member.size -= file.seek(max(0, member.size - MAX_LOG_BYTES))
                archive.addfile(member, file)
    return buffer.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        # Python has filters only from 3.11.4. From 3.14, its default refuses a project's links.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder, _as_ours(archive, folder.resolve()))


def _as_ours(members: Iterable[tarfile.TarInfo], folder: Path) -> Iterator[tarfile.TarInfo]:
    """One at a time, since a member's path may lead through a link that came before it."""
    for member in members:
        names = [member.name, member.linkname] if member.islnk() else [member.name]
        paths = (Path(os.path.realpath(folder / name)) for name in names)
        if member.isdev() or not all(path.is_relative_to(folder) for path in paths):
            raise Fault(f"{member.name} in an archive from the cluster is no file inside it")
        member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        member.mode &= 0o755
        yield member
