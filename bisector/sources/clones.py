"""Opens repositories: local ones where they lie, and others as copies in the cache."""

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
from bisector.sources.access import ALL_REFS, NO_REPOSITORY, REMOTE, reach
from bisector.sources.partial import PartialCopy, is_partial
from bisector.sources.repository import GitError, Repository, git
from bisector.storage import cache, keys

_NO_SUCH_REPOSITORY = re.compile(r"not found|does not exist|not appear to be a git repository")
_FETCH = ("fetch", "-q", "--no-recurse-submodules")
_LEAST_GIT = (2, 30)  # for `rev-parse --end-of-options`


class Clones:
    """Fetches each remote once, and keeps it from eviction until closed."""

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
        """`location` is a URL, or a path from `base`.

        A URL is fetched with the credentials of `clone`, the user's own clone of it, and those of
        `parent`, or else of the current folder's repository.
        """
        _require_recent_git()
        remote = bool(REMOTE.match(location))
        name = location if remote else str((base / Path(location).expanduser()).resolve())
        with self._lock:
            if name not in self._opened and remote:
                self._opened[name] = self._remote(
                    name, clone, parent.lineage if parent else _here()
                )
            elif name not in self._opened:
                self._opened[name] = self._local(Path(name))
            return self._opened[name]

    def submodule(self, parent: Repository, commit: str, path: str, *revs: str) -> Repository:
        """A repository that has `revs` of the submodule at `path` in `commit` of `parent`."""
        name, url, _ = parent.declared_submodules(commit)[path]
        if url.startswith(("./", "../")):
            prefix = match[0] if (match := REMOTE.match(parent.url)) else ""
            url = prefix + posixpath.normpath(f"{parent.url.removeprefix(prefix)}/{url}")
        own = None
        for folder in (parent.clone.git_dir, parent.clone.common_dir):
            if (git_dir := folder / "modules" / name).is_dir():
                with self._lock:
                    if str(git_dir) not in self._opened:
                        found = Repository(git_dir, outer=parent.lineage)
                        self._opened[str(git_dir)] = self._readable(found)
                    own = self._opened[str(git_dir)]
                if not own.cut_off and all(map(own.find, revs)):
                    return own
        try:
            repository = self.open(url, parent.git_dir, parent, own and own.clone)
        except UsageError as error:
            raise Untestable(f"submodule {path}: {error}") from error
        for rev in revs:
            if not self.obtain(repository, rev):
                raise Untestable(f"submodule {path}: {redaction.redact(url)} has no commit {rev}")
        return repository

    def obtain(self, repository: Repository, rev: str) -> str | None:
        """Resolve `rev`. Our own copies also fetch a commit that no branch leads to."""
        if commit := repository.find(rev):
            return commit
        ours = any(entry.path == repository.git_dir for entry in self._entries)
        if (
            ours
            and not isinstance(repository, PartialCopy)
            and re.fullmatch(r"[0-9a-f]{40,64}", rev)
        ):
            with waiting(f"commit {text.short(rev)} from {repository.url}"), suppress(GitError):
                _fetch(repository, f"+{rev}:refs/kept/{rev}")
        return repository.find(rev)

    def close(self) -> None:
        for entry in self._entries:
            entry.close()

    def _local(self, path: Path) -> Repository:
        try:
            if not path.is_dir():
                raise GitError("no such folder")
            # The setting guards against a bare repository that one is in, not one that is named.
            named = {"safe.bareRepository": "all"} if path != Path.cwd() else {}
            facts = "--absolute-git-dir", "--is-inside-work-tree", "--show-cdup"
            found = git(path, "rev-parse", *facts, config=named)
        except GitError as error:
            raise UsageError(
                f"{path} is not in a git repository ({error}); "
                "run from one, or set `repo` or `folder` in the recipe"
            ) from error
        git_dir, inside, *up = found.split("\n")
        worktree = (path / "".join(up)).resolve() if inside == "true" else None
        repository = self._readable(Repository(Path(git_dir), worktree=worktree))
        if repository.cut_off and not isinstance(repository, PartialCopy):
            lacking = f"the history that this clone lacks, from {repository.url}"
            with waiting(lacking), suppress(GitError):
                return self._completed(repository)
        return repository  # if shallow, it may still hold the range; if not, the range says so

    def _readable(self, local: Repository) -> Repository:
        """Reading a partial clone where it lies would make git fetch into it."""
        if not is_partial(local):
            return local
        return PartialCopy(self._mirror(f"partial {local.git_dir}", local.resolve("HEAD")), local)

    def _remote(
        self, url: str, clone: Repository | None, outer: Sequence[Repository]
    ) -> Repository:
        try:
            with waiting(f"a fetch of {url}"):
                return faults.persist(lambda: self._fetched(url, clone, outer))
        except GitError as error:
            raise GitError(f"cannot fetch {redaction.redact(url)}: {error}") from error

    def _fetched(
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

    def _completed(self, local: Repository) -> Repository:
        """A copy with the history that a shallow clone lacks."""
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
            # The user's safe.directory names the working tree, which git has accepted above. A
            # fetch checks the git directory instead, and does not hand its own settings on.
            trusting = ["git", "-c", f"safe.directory={local.git_dir}", "upload-pack"]
            options = "--no-prune", f"--upload-pack={shlex.join(trusting)}"
            copy.git(*_FETCH, *options, "--", str(local.git_dir), *own_refs)
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _mirror(self, name: str, some_commit: str) -> cache.CacheEntry:
        def create(path: Path) -> None:
            initialise(path, some_commit, "--bare")
            Repository(path).git("config", "gc.auto", "0")  # checkouts borrow its objects

        entry = cache.CacheEntry("repos", keys.digest(name))
        self._entries.append(entry)
        entry.ensure(create)
        return entry


def initialise(folder: Path, some_commit: str, *options: str) -> None:
    """An empty repository that can hold the commit, and whose refs we can write as a file."""
    hashes = f"--object-format={'sha256' if len(some_commit) == 64 else 'sha1'}"
    env = {"GIT_DEFAULT_REF_FORMAT": "files"}
    git(folder, "init", "-q", "--template=", hashes, *options, env=env)


def _require_recent_git() -> None:
    if (version := Git().version_info) < _LEAST_GIT:
        least, found = (".".join(map(str, each)) for each in (_LEAST_GIT, version))
        raise UsageError(f"bisector needs git {least} or later, and this is git {found}")


def _fetch(copy: Repository, *refspecs: str, prune: bool = False) -> None:
    pruning = "--prune" if prune else "--no-prune"
    reach(copy.git_dir, copy.lineage, *_FETCH, pruning, "--", copy.url, *refspecs)


def _remote_head(url: str, clones: Sequence[Repository]) -> str:
    try:
        refs = reach(NO_REPOSITORY, clones, "ls-remote", "--", url, "HEAD", "refs/heads/*").split()
    except GitError as error:
        if _NO_SUCH_REPOSITORY.search(str(error)):
            raise UsageError(f"no repository at {redaction.redact(url)}: {error}") from error
        raise
    if not refs:
        raise UsageError(f"the repository at {redaction.redact(url)} is empty")
    return refs[0]


def _here() -> list[Repository]:
    """The current folder's repository, if it has one."""
    try:
        return [Repository(Path(git(Path.cwd(), "rev-parse", "--absolute-git-dir")))]
    except GitError:
        return []
