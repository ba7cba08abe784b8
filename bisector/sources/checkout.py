"""Private checkouts. They borrow a repository's objects, and change nothing in it."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from bisector import faults
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import GitSetting, config_text, lfs_settings, reach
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
# A moved checkout relies on an index that is one file, and on git comparing ctimes with it.
_WATCHFUL = {
    "core.trustCtime": "true",
    "core.checkStat": "default",
    "core.ignoreStat": "false",
    "core.splitIndex": "false",
}
_ALL_CORES = {"checkout.workers": "0"}
_ATTRIBUTES = ".gitattributes"
_INDEX = ".git/index"


class Checkouts:
    """Writes the checkouts of one layout below `root`, from those of `spare` where it can."""

    def __init__(self, clones: Clones, root: Path, spare: Spare | None) -> None:
        self.borrowed: list[Path] = []  # the object folders that they lean on
        self.movable: dict[Path, Pristine] = {}  # by their paths from the root
        self._clones = clones
        self._root = root
        self._spare = spare

    def add(
        self, repository: Repository, commit: str, folder: Path, holds: Mapping[str, str]
    ) -> None:
        """Check out with submodules and LFS files.

        `holds` maps the paths of submodules, nested ones too, to the commits to use instead.
        """
        repository.fetch_files(commit)
        self.borrowed += repository.object_dirs
        place = folder.relative_to(self._root)
        pristine = self._move(repository, commit, place) or _write(repository, commit, folder)
        if pristine:
            self.movable[place] = pristine
        if (folder / ".gitmodules").exists():
            self._add_submodules(repository, commit, folder, holds)

    def _move(self, repository: Repository, commit: str, place: Path) -> Pristine | None:
        spare, folder = self._spare, self._root / place
        if not spare or not (old := spare.checkouts.get(place)) or old.repository is not repository:
            return None
        changed = repository.git("diff-tree", "-r", "-z", "--name-only", old.commit, commit).split(
            "\0"
        )
        # Attributes decide how files are written, also those that do not change.
        if _ATTRIBUTES in map(os.path.basename, changed) or not spare.take(place, folder):
            return None
        _initialise(repository, commit, folder)
        (folder / _INDEX).write_bytes(old.git_index)
        # Git would read every file that is as young as the index, in case it has been edited.
        os.utime(folder / _INDEX, (time.time() + 2,) * 2)
        _check_out(commit, folder)
        inventory = Inventory.take(str(folder), old.inventory)
        if not spare.keep_times:
            for path in inventory.paths(str(folder)):
                os.utime(path, follow_symlinks=False)
            git(folder, "update-index", "-q", "--refresh", config=_WATCHFUL)
            inventory = Inventory.take(str(folder))
        return _as_it_is(folder, repository, commit, inventory, old.seconds)

    def _add_submodules(
        self, repository: Repository, commit: str, folder: Path, holds: Mapping[str, str]
    ) -> None:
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
                inner = self._clones.submodule(repository, commit, path, wanted)
                self.add(inner, wanted, folder / path, nested)
                git(folder, "update-index", "--cacheinfo", f"160000,{wanted},{path}")


def commit_changes(checkout: Path, submodule: str, message: str) -> None:
    """In `submodule`, if that is not empty, and then in each repository around it."""
    innermost = checkout / submodule
    for folder in (innermost, *innermost.parents):
        if folder.is_relative_to(checkout) and (folder / ".git").exists():
            _commit_all(folder, message)


def make_self_contained(folder: Path) -> None:
    """Replace borrowed objects with a copy of the one commit, so that the folder can travel."""
    for alternates in list(folder.glob("**/.git/objects/info/alternates")):
        git_dir = alternates.parents[2]
        (git_dir / "shallow").write_text(git(git_dir.parent, "rev-parse", "HEAD") + "\n")
        (git_dir / "packed-refs").unlink(missing_ok=True)
        (git_dir / "logs/HEAD").unlink(missing_ok=True)  # after a revert, it names the parent
        # `git repack` would also copy all that a partial clone has.
        pack = str(git_dir / "objects/pack/pack")
        git(git_dir.parent, "pack-objects", "-q", "--revs", pack, lines=["HEAD"])
        alternates.unlink()


def _write(repository: Repository, commit: str, folder: Path) -> Pristine | None:
    """In full. None if it cannot be moved later: a filter, such as LFS, may write anything."""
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
    return _as_it_is(folder, repository, commit, inventory, time.monotonic() - started)


def _as_it_is(
    folder: Path, repository: Repository, commit: str, inventory: Inventory, seconds: float
) -> Pristine:
    index = (folder / _INDEX).read_bytes()
    return Pristine(repository, commit, inventory, index, seconds, wait_for_tick(folder / ".git"))


def _check_out(commit: str, folder: Path) -> None:
    env, config = {"GIT_LFS_SKIP_SMUDGE": "1"}, AS_COMMITTED | _WATCHFUL | _ALL_CORES
    git(folder, "checkout", "-q", "--force", "--detach", commit, env=env, config=config)


def _commit_all(folder: Path, message: str) -> None:
    """With its parent's date, so that the same change always gets the same hash."""
    date = git(folder, "log", "-1", "--format=%cI")
    identity = {"NAME": "bisector", "EMAIL": "bisector@localhost", "DATE": date}
    env = {
        f"GIT_{role}_{key}": identity[key] for role in ("AUTHOR", "COMMITTER") for key in identity
    }
    git(folder, "add", "--all", "--force", config=_WATCHFUL | {"core.safecrlf": "false"})
    tree = git(folder, "write-tree", "--missing-ok")
    commit = git(folder, "commit-tree", "-p", "HEAD", "-m", message, tree, env=env)
    git(folder, "update-ref", "HEAD", commit, env=env)


def _initialise(repository: Repository, commit: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    initialise(folder, commit)
    git_dir = folder / ".git"
    with (git_dir / "config").open("a") as config:  # a build's own git commands must agree
        config.write(config_text(GitSetting(*item) for item in AS_COMMITTED.items()))
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(repository.object_dirs[0]))
    if repository.shared_refs:
        (git_dir / "packed-refs").write_bytes(os.fsencode(repository.shared_refs + "\n"))
    if repository.cut_off:
        (git_dir / "shallow").write_text("\n".join(repository.cut_off) + "\n")


def _pull_lfs_files(repository: Repository, folder: Path) -> None:
    """git-lfs looks beside the borrowed objects first, and asks the remote for the rest."""
    try:
        git(folder, "lfs", "install", "--local", "--skip-repo")
    except GitError as error:
        raise UsageError("this repository uses Git LFS; install git-lfs") from error
    with cache.CacheEntry("repos", keys.digest("lfs")) as store:
        store.ensure(lambda _: None)
        # Not among `settings`: a file:// remote would inherit it, and look for its files there.
        git(folder, "config", "lfs.storage", str(store.path))
        settings = lfs_settings(repository)
        try:
            reach(folder / ".git", repository.lineage, "lfs", "pull", "origin", extra=settings)
        except GitError as error:
            faults.raise_if_disk_full(folder)
            raise Untestable(f"LFS files are missing: {error}") from error
        git(folder, "config", "--unset", "lfs.storage")  # a container cannot see it
        store.measure()
