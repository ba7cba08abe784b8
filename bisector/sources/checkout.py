"""Writes private checkouts, which borrow a repository's objects and change nothing in it.

Writing every file of a large project is slow. So where a used checkout is spare, it is moved to the
new commit instead, and git writes only the files that differ.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from bisector import faults
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import GitSetting, config_text, git_with_credentials, lfs_settings
from bisector.sources.clones import Clones, initialise
from bisector.sources.repository import GitError, Repository, git
from bisector.sources.spare import Pristine, Spare
from bisector.storage import cache, keys
from bisector.storage.inventory import Inventory, wait_for_tick

# A commit's files must not depend on who checks it out: builds are cached by the commit alone.
AS_COMMITTED = {
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.symlinks": "true",
    "core.attributesFile": os.devnull,
    "core.fsmonitor": "false",
}
# Moving a checkout needs an index that is a single file, and a git that finds edits by their ctime.
_DETECT_CHANGES = {
    "core.trustCtime": "true",
    "core.checkStat": "default",
    "core.ignoreStat": "false",
    "core.splitIndex": "false",
}
_ALL_CORES = {"checkout.workers": "0"}
_ATTRIBUTES = ".gitattributes"
_INDEX = ".git/index"


class Checkouts:
    """Writes the checkouts of one point below `root`, reusing those in `spare` where it can."""

    def __init__(self, clones: Clones, root: Path, spare: Spare | None) -> None:
        self.borrowed: list[Path] = []  # the git object folders that the checkouts read
        self.movable: dict[Path, Pristine] = {}  # the reusable checkouts, by path from the root
        self._clones = clones
        self._root = root
        self._spare = spare

    def add(
        self, repository: Repository, commit: str, folder: Path, holds: Mapping[str, str]
    ) -> None:
        """Checks `commit` out into `folder`, with its submodules and LFS files.

        `holds` maps the paths of submodules, nested ones too, to the commits to use instead of the
        recorded ones.
        """
        repository.fetch_files(commit)
        self.borrowed += repository.object_dirs
        relative = folder.relative_to(self._root)
        pristine = self._move_spare(repository, commit, relative)
        if not pristine:
            pristine = _write_in_full(repository, commit, folder)
        if pristine:
            self.movable[relative] = pristine
        if (folder / ".gitmodules").exists():
            self._add_submodules(repository, commit, folder, holds)

    def _move_spare(self, repository: Repository, commit: str, relative: Path) -> Pristine | None:
        """Turns the spare checkout at this path into one of `commit`. Returns None on failure."""
        spare = self._spare
        if not spare:
            return None
        old = spare.checkouts.get(relative)
        if not old or old.repository is not repository:
            return None
        changed = repository.git("diff-tree", "-r", "-z", "--name-only", old.commit, commit)
        # New attributes can change how any file is written, even one whose content is the same.
        if _ATTRIBUTES in map(os.path.basename, changed.split("\0")):
            return None
        folder = self._root / relative
        if not spare.take(relative, folder):
            return None
        _initialise(repository, commit, folder)
        (folder / _INDEX).write_bytes(old.git_index)
        # Git reads every file that is as new as the index, in case it has been edited. Dating the
        # index in the future avoids that.
        future = time.time() + 2
        os.utime(folder / _INDEX, (future, future))
        _check_out(commit, folder)
        inventory = Inventory.take(str(folder), old.inventory)
        # Touch every file, as a full checkout would, so that no old output looks up to date.
        if not spare.keep_times:
            for path in inventory.paths(str(folder)):
                os.utime(path, follow_symlinks=False)
            git(folder, "update-index", "-q", "--refresh", config=_DETECT_CHANGES)
            inventory = Inventory.take(str(folder))
        return _record_pristine(folder, repository, commit, inventory, old.seconds)

    def _add_submodules(
        self, repository: Repository, commit: str, folder: Path, holds: Mapping[str, str]
    ) -> None:
        declared = repository.declared_submodules(commit)
        for path, recorded in repository.submodules(commit).items():
            if path not in declared:  # not in .gitmodules, so its folder stays empty
                continue
            wanted = holds.get(path, recorded)
            nested = {
                held_path.removeprefix(f"{path}/"): held_commit
                for held_path, held_commit in holds.items()
                if held_path.startswith(f"{path}/")
            }
            # Builds often run `git submodule update`, which must find nothing to fetch or undo.
            if declared[path].skipped and not (path in holds or nested):
                git(folder, "config", f"submodule.{declared[path].name}.update", "none")
                continue
            with waiting(f"the submodule {path}"):
                inner = self._clones.submodule(repository, commit, path, wanted)
                self.add(inner, wanted, folder / path, nested)
                git(folder, "update-index", "--cacheinfo", f"160000,{wanted},{path}")


def commit_changes(checkout: Path, submodule: str, message: str) -> None:
    """Commits all changes in `submodule`, and then in each repository that contains it.

    If `submodule` is empty, only the checkout itself gets a commit.
    """
    innermost = checkout / submodule
    for folder in (innermost, *innermost.parents):
        if folder.is_relative_to(checkout) and (folder / ".git").exists():
            _commit_all(folder, message)


def make_self_contained(folder: Path) -> None:
    """Replaces borrowed objects with a copy of the one commit, so that the folder can travel."""
    for alternates in list(folder.glob("**/.git/objects/info/alternates")):
        git_dir = alternates.parents[2]
        (git_dir / "shallow").write_text(git(git_dir.parent, "rev-parse", "HEAD") + "\n")
        (git_dir / "packed-refs").unlink(missing_ok=True)
        (git_dir / "logs/HEAD").unlink(missing_ok=True)  # after a revert, it names the parent
        # `git repack` would also copy all that a partial clone has.
        pack = str(git_dir / "objects/pack/pack")
        git(git_dir.parent, "pack-objects", "-q", "--revs", pack, lines=["HEAD"])
        alternates.unlink()


def _write_in_full(repository: Repository, commit: str, folder: Path) -> Pristine | None:
    """Writes every file of the commit, and returns a record of the checkout for later reuse.

    Returns None if it cannot be reused, because a filter such as LFS may have written anything.
    """
    started = time.monotonic()
    _initialise(repository, commit, folder)
    _check_out(commit, folder)
    if git(folder, "ls-files", "--", ":(attr:filter=lfs)"):
        with waiting(f"the LFS files of {repository.url}"):
            _pull_lfs_files(repository, folder)
        return None
    inventory = Inventory.take(str(folder))
    attributes = map(Path, inventory.paths(str(folder), _ATTRIBUTES))
    if any(file.is_symlink() or b"filter=" in file.read_bytes() for file in attributes):
        return None
    return _record_pristine(folder, repository, commit, inventory, time.monotonic() - started)


def _record_pristine(
    folder: Path, repository: Repository, commit: str, inventory: Inventory, seconds: float
) -> Pristine:
    index = (folder / _INDEX).read_bytes()
    return Pristine(repository, commit, inventory, index, seconds, wait_for_tick(folder / ".git"))


def _check_out(commit: str, folder: Path) -> None:
    env = {"GIT_LFS_SKIP_SMUDGE": "1"}  # LFS files are pulled afterwards, with credentials
    config = AS_COMMITTED | _DETECT_CHANGES | _ALL_CORES
    git(folder, "checkout", "-q", "--force", "--detach", commit, env=env, config=config)


def _commit_all(folder: Path, message: str) -> None:
    """Commits all changes, with the parent's date so that the same change gets the same hash."""
    date = git(folder, "log", "-1", "--format=%cI")
    identity = {"NAME": "bisector", "EMAIL": "bisector@localhost", "DATE": date}
    env = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in identity.items()
    }
    git(folder, "add", "--all", "--force", config=_DETECT_CHANGES | {"core.safecrlf": "false"})
    tree = git(folder, "write-tree", "--missing-ok")
    commit = git(folder, "commit-tree", "-p", "HEAD", "-m", message, tree, env=env)
    git(folder, "update-ref", "HEAD", commit, env=env)


def _initialise(repository: Repository, commit: str, folder: Path) -> None:
    """Creates a repository in `folder` that borrows the objects and tags of `repository`."""
    folder.mkdir(parents=True, exist_ok=True)
    initialise(folder, commit)
    git_dir = folder / ".git"
    with (git_dir / "config").open("a") as config:  # for the git commands that a build runs
        config.write(config_text(GitSetting(*item) for item in AS_COMMITTED.items()))
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(repository.object_dirs[0]))
    if repository.shared_refs:
        (git_dir / "packed-refs").write_bytes(os.fsencode(repository.shared_refs + "\n"))
    if repository.shallow_commits:
        (git_dir / "shallow").write_text("\n".join(repository.shallow_commits) + "\n")


def _pull_lfs_files(repository: Repository, folder: Path) -> None:
    """Replaces the checkout's LFS pointers with their files.

    git-lfs looks beside the borrowed objects first, and asks the remote for the rest.
    """
    try:
        git(folder, "lfs", "install", "--local", "--skip-repo")
    except GitError as error:
        raise UsageError("this repository uses Git LFS; install git-lfs") from error
    with cache.CacheEntry("repos", keys.digest("lfs")) as store:
        store.ensure(lambda _: None)
        # This is not passed in `settings`, because a file:// remote would inherit it and look for
        # its own files in our store.
        git(folder, "config", "lfs.storage", str(store.path))
        settings = lfs_settings(repository)
        try:
            git_with_credentials(
                folder / ".git", repository.lineage, "lfs", "pull", "origin", extra=settings
            )
        except GitError as error:
            faults.raise_if_disk_full(folder)
            raise Untestable(f"LFS files are missing: {error}") from error
        git(folder, "config", "--unset", "lfs.storage")  # a container cannot see the store
        store.measure()
