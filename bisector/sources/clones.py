"""Opens repositories. A local one is read in place, and a remote one is copied to the cache."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import RLock

from git import Git

from bisector import faults, redaction, text
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import ALL_REFS, NO_REPOSITORY, REMOTE, git_with_credentials
from bisector.sources.partial import PartialCopy, is_partial
from bisector.sources.repository import GitError, Repository, git
from bisector.storage import cache, keys

_NO_SUCH_REPOSITORY = re.compile(r"not found|does not exist|not appear to be a git repository")
_FETCH = ("fetch", "-q", "--no-recurse-submodules")
_OLDEST_GIT = (2, 30)  # for `rev-parse --end-of-options`


class Clones:
    """The repositories that a search has opened.

    Each remote is fetched once, and its copy cannot be evicted from the cache until `close`.
    """

    def __init__(self) -> None:
        self._entries: list[cache.CacheEntry] = []
        self._opened: dict[str, Repository] = {}
        self._lock = RLock()

    def open(
        self,
        location: str,
        base: Path,
        parent: Repository | None = None,
        clone: Repository | None = None,
    ) -> Repository:
        """Returns the repository at `location`, which is a URL or a path relative to `base`.

        A URL is fetched with the credentials of `clone`, the user's own clone of it, and with those
        of `parent`. Without a parent, the current folder's repository takes that role.
        """
        _require_recent_git()
        is_url = bool(REMOTE.match(location))
        name = location if is_url else str((base / Path(location).expanduser()).resolve())
        with self._lock:
            if name not in self._opened:
                if is_url:
                    outer = parent.lineage if parent else _current_repository()
                    self._opened[name] = self._open_remote(name, clone, outer)
                else:
                    self._opened[name] = self._open_local(Path(name))
            return self._opened[name]

    def submodule(self, parent: Repository, commit: str, path: str, *revs: str) -> Repository:
        """Returns a repository that has `revs` of the submodule at `path` in `commit` of `parent`.

        The user's own clone of the submodule is used if it has them and is not shallow. Otherwise
        the submodule is fetched from its URL.
        """
        name, url, _ = parent.declared_submodules(commit)[path]
        if url.startswith(("./", "../")):
            scheme = REMOTE.match(parent.url)
            prefix = scheme[0] if scheme else ""  # normpath would spoil its "//"
            url = prefix + posixpath.normpath(f"{parent.url.removeprefix(prefix)}/{url}")
        own = None
        for folder in (parent.clone.git_dir, parent.clone.common_dir):
            if (git_dir := folder / "modules" / name).is_dir():
                with self._lock:
                    if str(git_dir) not in self._opened:
                        found = Repository(git_dir, outer=parent.lineage)
                        self._opened[str(git_dir)] = self._safe_to_read(found)
                    own = self._opened[str(git_dir)]
                if not own.shallow_commits and all(map(own.find, revs)):
                    return own
        try:
            repository = self.open(url, parent.git_dir, parent, own.clone if own else None)
        except UsageError as error:
            raise Untestable(f"submodule {path}: {error}") from error
        for rev in revs:
            if not self.obtain(repository, rev):
                raise Untestable(f"submodule {path}: {redaction.redact(url)} has no commit {rev}")
        return repository

    def obtain(self, repository: Repository, rev: str) -> str | None:
        """Returns the commit that `rev` names, or None if the repository cannot provide it.

        A copy in the cache also tries to fetch a full hash that no branch leads to.
        """
        if commit := repository.find(rev):
            return commit
        is_our_copy = any(entry.path == repository.git_dir for entry in self._entries)
        is_full_hash = re.fullmatch(r"[0-9a-f]{40,64}", rev)
        if is_our_copy and is_full_hash and not isinstance(repository, PartialCopy):
            with waiting(f"commit {text.short(rev)} from {repository.url}"), suppress(GitError):
                _fetch(repository, f"+{rev}:refs/kept/{rev}")
        return repository.find(rev)

    def close(self) -> None:
        for entry in self._entries:
            entry.close()

    def _open_local(self, path: Path) -> Repository:
        try:
            if not path.is_dir():
                raise GitError("no such folder")
            # safe.bareRepository guards against a bare repository that the user merely happens to
            # be in. A repository that the user has named is trusted.
            trust = {"safe.bareRepository": "all"} if path != Path.cwd() else {}
            facts = "--absolute-git-dir", "--is-inside-work-tree", "--show-cdup"
            found = git(path, "rev-parse", *facts, config=trust)
        except GitError as error:
            raise UsageError(
                f"{path} is not in a git repository ({error}); "
                "run from one, or set `repo` or `folder` in the recipe"
            ) from error
        git_dir, inside, *up = found.split("\n")
        worktree = (path / "".join(up)).resolve() if inside == "true" else None
        repository = self._safe_to_read(Repository(Path(git_dir), worktree=worktree))
        if repository.shallow_commits and not isinstance(repository, PartialCopy):
            lacking = f"the history that this clone lacks, from {repository.url}"
            with waiting(lacking), suppress(GitError):
                return self._copy_with_history(repository)
        # A clone that is still shallow may hold the whole range. Listing the range checks that.
        return repository

    def _safe_to_read(self, local: Repository) -> Repository:
        """Returns the repository itself, or a stand-in if it is a partial clone.

        Reading a partial clone directly would make git fetch objects into it.
        """
        if not is_partial(local):
            return local
        return PartialCopy(self._mirror(f"partial {local.git_dir}", local.resolve("HEAD")), local)

    def _open_remote(
        self, url: str, clone: Repository | None, outer: Sequence[Repository]
    ) -> Repository:
        """Returns an up-to-date copy of the repository at `url`, retrying if the fetch fails."""
        try:
            with waiting(f"a fetch of {url}"):
                return faults.retry_on_fault(lambda: self._fetch_copy(url, clone, outer))
        except GitError as error:
            raise GitError(f"cannot fetch {redaction.redact(url)}: {error}") from error

    def _fetch_copy(
        self, url: str, clone: Repository | None, outer: Sequence[Repository]
    ) -> Repository:
        head = _remote_head(url, [clone, *outer] if clone else outer)
        entry = self._mirror(url, head)
        copy = Repository(entry.path, url=url, clone=clone, outer=outer)
        with entry.exclusive():
            _fetch(copy, *ALL_REFS, prune=True)
            _fetch(copy, f"+{head}:refs/kept/{head}")
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _copy_with_history(self, local: Repository) -> Repository:
        """Returns a copy of a shallow clone that also has the history which the clone lacks."""
        head = local.resolve("HEAD")
        entry = self._mirror(str(local.git_dir), head)
        copy = Repository(entry.path, worktree=local.worktree, url=local.url, clone=local)
        with entry.exclusive():
            _fetch(copy, *ALL_REFS)
            if not copy.find(head):  # a pull request's merge commit, or one not pushed yet
                with suppress(GitError):
                    _fetch(copy, head)
            own_refs = (
                "+HEAD:refs/kept/HEAD",
                "+refs/heads/*:refs/heads/*",
                "+refs/tags/*:refs/tags/*",
            )
            # The user's safe.directory names the working tree, which git has already accepted. A
            # fetch checks the git directory instead, and does not pass its -c options on to
            # upload-pack, so upload-pack needs an option of its own.
            trusting = ["git", "-c", f"safe.directory={local.git_dir}", "upload-pack"]
            options = "--no-prune", f"--upload-pack={shlex.join(trusting)}"
            copy.git(*_FETCH, *options, "--", str(local.git_dir), *own_refs)
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _mirror(self, name: str, some_commit: str) -> cache.CacheEntry:
        """Returns the cache entry of the bare repository called `name`, creating it if needed."""

        def create(path: Path) -> None:
            initialise(path, some_commit, "--bare")
            Repository(path).git("config", "gc.auto", "0")  # checkouts borrow its objects

        entry = cache.CacheEntry("repos", keys.digest(name))
        self._entries.append(entry)
        entry.ensure(create)
        return entry


def initialise(folder: Path, some_commit: str, *options: str) -> None:
    """Creates an empty repository with the same hash algorithm as `some_commit`.

    It keeps its refs in plain files, so that we can write `packed-refs` directly.
    """
    hashes = f"--object-format={'sha256' if len(some_commit) == 64 else 'sha1'}"
    env = {"GIT_DEFAULT_REF_FORMAT": "files"}
    git(folder, "init", "-q", "--template=", hashes, *options, env=env)


def _require_recent_git() -> None:
    if (version := Git().version_info) < _OLDEST_GIT:
        oldest = ".".join(map(str, _OLDEST_GIT))
        found = ".".join(map(str, version))
        raise UsageError(f"bisector needs git {oldest} or later, and this is git {found}")


def _fetch(copy: Repository, *refspecs: str, prune: bool = False) -> None:
    pruning = "--prune" if prune else "--no-prune"
    git_with_credentials(copy.git_dir, copy.lineage, *_FETCH, pruning, "--", copy.url, *refspecs)


def _remote_head(url: str, clones: Sequence[Repository]) -> str:
    """Returns the commit at the remote's HEAD, or at its first branch if it has no HEAD."""
    try:
        refs = git_with_credentials(
            NO_REPOSITORY, clones, "ls-remote", "--", url, "HEAD", "refs/heads/*"
        ).split()
    except GitError as error:
        if _NO_SUCH_REPOSITORY.search(str(error)):
            raise UsageError(f"no repository at {redaction.redact(url)}: {error}") from error
        raise
    if not refs:
        raise UsageError(f"the repository at {redaction.redact(url)} is empty")
    return refs[0]


def _current_repository() -> list[Repository]:
    """Returns a list that holds the current folder's repository, or an empty list."""
    try:
        return [Repository(Path(git(Path.cwd(), "rev-parse", "--absolute-git-dir")))]
    except GitError:
        return []
