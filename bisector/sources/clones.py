"""Opens repositories: local ones where they lie, and others as copies in the cache."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import RLock

from bisector import faults, text
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import NO_REPOSITORY, reach
from bisector.sources.repository import GitError, Repository, git
from bisector.storage import cache, keys

_REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:")
_NO_SUCH_REPOSITORY = re.compile(r"not found|does not exist|not appear to be a git repository")
_FETCH = ("fetch", "-q", "--no-recurse-submodules")
_ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_AS_ORIGIN = "+refs/heads/*:refs/remotes/origin/*"


class Clones:
    """Fetches each remote once, and keeps it from eviction until closed."""

    def __init__(self) -> None:
        self._entries: list[cache.Entry] = []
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
        remote = bool(_REMOTE.match(location))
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
            prefix = match[0] if (match := _REMOTE.match(parent.url)) else ""
            url = prefix + posixpath.normpath(f"{parent.url.removeprefix(prefix)}/{url}")
        own = None
        for folder in (parent.clone.git_dir, parent.clone.common_dir):
            if (git_dir := folder / "modules" / name).is_dir():
                found = Repository(git_dir, outer=parent.lineage)
                with self._lock:
                    own = self._opened.setdefault(str(git_dir), found)
                if not own.cut_off and all(map(own.find, revs)):
                    return own
        try:
            repository = self.open(url, parent.git_dir, parent, own)
        except UsageError as error:
            raise Untestable(f"submodule {path}: {error}") from error
        for rev in revs:
            if not self.obtain(repository, rev):
                raise Untestable(f"submodule {path}: {text.redact(url)} has no commit {rev}")
        return repository

    def obtain(self, repository: Repository, rev: str) -> str | None:
        """Resolve `rev`. Our own copies also fetch a commit that no branch leads to."""
        if commit := repository.find(rev):
            return commit
        ours = any(entry.path == repository.git_dir for entry in self._entries)
        if ours and re.fullmatch(r"[0-9a-f]{40,64}", rev):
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
        repository = Repository(Path(git_dir), worktree=worktree)
        partial = any((repository.common_dir / "objects/pack").glob("*.promisor"))
        if repository.cut_off or partial:
            try:
                with waiting(f"the history that this clone lacks, from {repository.url}"):
                    return self._completed(repository)
            except GitError:
                if partial:
                    raise
        return repository  # if shallow, it may still hold the range; if not, the range says so

    def _remote(
        self, url: str, clone: Repository | None, outer: Sequence[Repository]
    ) -> Repository:
        try:
            with waiting(f"a fetch of {url}"):
                return faults.persist(lambda: self._fetched(url, clone, outer))
        except GitError as error:
            raise GitError(f"cannot fetch {text.redact(url)}: {error}") from error

    def _fetched(
        self, url: str, clone: Repository | None, outer: Sequence[Repository]
    ) -> Repository:
        head = _remote_head(url, [clone, *outer] if clone else outer)
        entry = self._mirror(url, head)
        copy = Repository(entry.path, url=url, clone=clone, outer=outer)
        with entry.exclusive():
            _fetch(copy, *_ALL_REFS, _AS_ORIGIN, prune=True)
            _fetch(copy, f"+{head}:refs/kept/{head}")
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _completed(self, local: Repository) -> Repository:
        """A copy with the history and files that a shallow or partial clone lacks."""
        head = local.resolve("HEAD")
        entry = self._mirror(str(local.git_dir), head)
        copy = Repository(entry.path, worktree=local.worktree, url=local.url, clone=local)
        with entry.exclusive():
            _fetch(copy, *_ALL_REFS, _AS_ORIGIN)
            if not copy.find(head):  # a pull request's merge commit, or one not pushed yet
                with suppress(GitError):
                    _fetch(copy, head)
            own_refs = "+HEAD:refs/kept/HEAD", *_ALL_REFS
            copy.git(*_FETCH, "--no-prune", "--", str(local.git_dir), *own_refs)
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _mirror(self, name: str, some_commit: str) -> cache.Entry:
        def create(path: Path) -> None:
            git(path, "init", "-q", "--bare", "--template=", object_format_option(some_commit))
            Repository(path).git("config", "gc.auto", "0")  # checkouts borrow its objects

        entry = cache.Entry("repos", keys.digest(name))
        self._entries.append(entry)
        entry.ensure(create)
        return entry


def object_format_option(commit: str) -> str:
    return f"--object-format={'sha256' if len(commit) == 64 else 'sha1'}"


def _fetch(copy: Repository, *refspecs: str, prune: bool = False) -> None:
    pruning = "--prune" if prune else "--no-prune"
    reach(copy.git_dir, copy.lineage, *_FETCH, pruning, "--", copy.url, *refspecs)


def _remote_head(url: str, clones: Sequence[Repository]) -> str:
    try:
        refs = reach(NO_REPOSITORY, clones, "ls-remote", "--", url, "HEAD", "refs/heads/*").split()
    except GitError as error:
        if _NO_SUCH_REPOSITORY.search(str(error)):
            raise UsageError(f"no repository at {text.redact(url)}: {error}") from error
        raise
    if not refs:
        raise UsageError(f"the repository at {text.redact(url)} is empty")
    return refs[0]


def _here() -> list[Repository]:
    """The current folder's repository, if it has one."""
    try:
        return [Repository(Path(git(Path.cwd(), "rev-parse", "--absolute-git-dir")))]
    except GitError:
        return []
