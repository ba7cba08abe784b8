"""Private checkouts. They borrow a repository's objects, and change nothing in it."""

import os
from collections.abc import Mapping
from pathlib import Path

from bisector import faults
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import Setting, config_text, lfs_settings, reach
from bisector.sources.clones import Clones, object_format_option
from bisector.sources.repository import GitError, Repository, git
from bisector.storage import cache

# A commit's files must not depend on who checks it out: builds are cached by the commit alone.
AS_COMMITTED = {
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.symlinks": "true",
    "core.attributesFile": os.devnull,
    "core.fsmonitor": "false",
}


def check_out(
    clones: Clones, repository: Repository, commit: str, folder: Path, holds: Mapping[str, str]
) -> list[Path]:
    """Check out with submodules and LFS files. Returns the object folders that it leans on.

    `holds` maps the paths of submodules, nested ones too, to the commits to use instead.
    """
    _initialise(repository, commit, folder)
    git(folder, "checkout", "-q", "--detach", commit, env={"GIT_LFS_SKIP_SMUDGE": "1"})
    if git(folder, "ls-files", "--", ":(attr:filter=lfs)"):
        with waiting(f"the LFS files of {repository.url}"):
            _pull_lfs_files(repository, folder)

    borrowed = list(repository.object_dirs)
    if not (folder / ".gitmodules").exists():
        return borrowed
    declared = repository.declared_submodules(commit)
    for path, recorded in repository.submodules(commit).items():
        if path not in declared:  # it stays empty
            continue
        wanted = holds.get(path, recorded)
        nested = {p[len(path) + 1 :]: c for p, c in holds.items() if p.startswith(f"{path}/")}
        # Builds often run `git submodule update`, which must find nothing to fetch or undo.
        if declared[path].skipped and not (path in holds or nested):
            git(folder, "config", f"submodule.{declared[path].name}.update", "none")
            continue
        with waiting(f"the submodule {path}"):
            inner = clones.submodule(repository, commit, path, wanted)
            borrowed += check_out(clones, inner, wanted, folder / path, nested)
            git(folder, "update-index", "--cacheinfo", f"160000,{wanted},{path}")
    return borrowed


def make_self_contained(folder: Path) -> None:
    """Replace borrowed objects with a copy of the one commit, so that the folder can travel."""
    for alternates in list(folder.glob("**/.git/objects/info/alternates")):
        git_dir = alternates.parents[2]
        (git_dir / "shallow").write_text(git(git_dir.parent, "rev-parse", "HEAD") + "\n")
        (git_dir / "packed-refs").unlink(missing_ok=True)
        git(git_dir.parent, "repack", "-a", "-d", "-q")
        alternates.unlink()


def _initialise(repository: Repository, commit: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    options = ("-q", "--template=", object_format_option(commit))
    git(folder, "init", *options, env={"GIT_DEFAULT_REF_FORMAT": "files"})
    git_dir = folder / ".git"
    with (git_dir / "config").open("a") as config:  # a build's own git commands must agree
        config.write(config_text(Setting(*item) for item in AS_COMMITTED.items()))
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(repository.object_dirs[0]))
    if repository.tags:  # builds take their version from `git describe`
        (git_dir / "packed-refs").write_bytes(os.fsencode(repository.tags + "\n"))
    if repository.cut_off:
        (git_dir / "shallow").write_text("\n".join(repository.cut_off) + "\n")


def _pull_lfs_files(repository: Repository, folder: Path) -> None:
    """git-lfs looks beside the borrowed objects first, and asks the remote for the rest."""
    try:
        git(folder, "lfs", "install", "--local", "--skip-repo")
    except GitError as error:
        raise UsageError("this repository uses Git LFS; install git-lfs") from error
    with cache.Entry("repos", "lfs") as store:
        store.ensure(lambda _: None)
        # Not on the command line, from where it would reach a file:// remote's side too.
        git(folder, "config", "lfs.storage", str(store.path))
        settings = lfs_settings(repository)
        try:
            reach(folder / ".git", repository.lineage, "lfs", "pull", "origin", extra=settings)
        except GitError as error:
            faults.raise_if_network_down(str(error))
            faults.raise_if_disk_full(str(error), folder)
            raise Untestable(f"LFS files are missing: {error}") from error
        git(folder, "config", "--unset", "lfs.storage")  # a container cannot see it
        store.measure()
