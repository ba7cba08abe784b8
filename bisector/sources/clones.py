"""Opens repositories: local ones where they lie, and others as copies in the cache."""

import posixpath
import re
from pathlib import Path
from threading import RLock

from bisector import faults, text
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.repository import GitError, Repository, git
from bisector.storage import cache, keys

_REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:")
_NO_SUCH_REPOSITORY = re.compile(r"not found|does not exist|not appear to be a git repository")
_ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_AS_ORIGIN = "+refs/heads/*:refs/remotes/origin/*"


class Clones:
    """Fetches each remote once, and keeps it from eviction until closed."""

    def __init__(self) -> None:
        self._entries: list[cache.Entry] = []
        self._opened: dict[str, Repository] = {}
        self._lock = RLock()

    def open(self, location: str, base: Path) -> Repository:
        """`location` is a URL, or a path from `base`."""
        remote = bool(_REMOTE.match(location))
        name = location if remote else str((base / Path(location).expanduser()).resolve())
        with self._lock:
            if name not in self._opened:
                self._opened[name] = self._remote(name) if remote else self._local(Path(name))
            return self._opened[name]

    def submodule(self, parent: Repository, commit: str, path: str, *revs: str) -> Repository:
        """A repository that has `revs` of the submodule at `path` in `commit` of `parent`."""
        name, url = _submodule_source(parent, commit, path)
        for git_dir in (parent.git_dir / "modules" / name, parent.common_dir / "modules" / name):
            if git_dir.is_dir():
                with self._lock:
                    own = self._opened.setdefault(str(git_dir), Repository(git_dir))
                if not own.cut_off and all(map(own.find, revs)):
                    return own
        try:
            repository = self.open(url, parent.git_dir)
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
            with waiting(f"commit {text.short(rev)} from {repository.url}"):
                repository.ask("fetch", "-q", "--", repository.url, f"+{rev}:refs/kept/{rev}")
        return repository.find(rev)

    def close(self) -> None:
        for entry in self._entries:
            entry.close()

    def _local(self, path: Path) -> Repository:
        try:
            if not path.is_dir():
                raise GitError("no such folder")
            found = git(
                path, "rev-parse", "--absolute-git-dir", "--is-inside-work-tree", "--show-cdup"
            )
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

    def _remote(self, url: str) -> Repository:
        try:
            with waiting(f"a fetch of {url}"):
                return faults.persist(lambda: self._fetched(url))
        except GitError as error:
            raise GitError(f"cannot fetch {text.redact(url)}: {error}") from error

    def _fetched(self, url: str) -> Repository:
        head = _remote_head(url)
        entry = self._mirror(url, head)
        copy = Repository(entry.path, url=url)
        with entry.exclusive():
            copy.git("fetch", "-q", "--prune", "--", url, *_ALL_REFS, _AS_ORIGIN)
            copy.git("fetch", "-q", "--", url, f"+{head}:refs/kept/{head}")
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _completed(self, local: Repository) -> Repository:
        """A copy with the history and files that a shallow or partial clone lacks."""
        head = local.resolve("HEAD")
        entry = self._mirror(str(local.git_dir), head)
        copy = Repository(entry.path, worktree=local.worktree, url=local.url)
        with entry.exclusive():
            fetch = ("fetch", "-q", "--", local.url, *_ALL_REFS, _AS_ORIGIN)
            git(entry.path, *fetch, env=_http_settings(local))
            if not copy.find(head):  # a pull request's merge commit, or one not pushed yet
                copy.ask("fetch", "-q", "--", local.url, head)
            copy.git("fetch", "-q", "--", str(local.git_dir), "+HEAD:refs/kept/HEAD", *_ALL_REFS)
            copy.git("update-ref", "--no-deref", "HEAD", head)
            entry.measure()
        return copy

    def _mirror(self, name: str, some_commit: str) -> cache.Entry:
        def create(path: Path) -> None:
            git(path, "init", "-q", "--bare", "--template=", object_format_option(some_commit))
            git(path, "config", "gc.auto", "0")  # checkouts borrow its objects

        entry = cache.Entry("repos", keys.digest(name))
        self._entries.append(entry)
        entry.ensure(create)
        return entry


def object_format_option(commit: str) -> str:
    return f"--object-format={'sha256' if len(commit) == 64 else 'sha1'}"


def _remote_head(url: str) -> str:
    try:
        refs = git(Path.cwd(), "ls-remote", "--", url, "HEAD", "refs/heads/*").split()
    except GitError as error:
        if _NO_SUCH_REPOSITORY.search(str(error)):
            raise UsageError(f"no repository at {text.redact(url)}: {error}") from error
        raise
    if not refs:
        raise UsageError(f"the repository at {text.redact(url)} is empty")
    return refs[0]


def _http_settings(repository: Repository) -> dict[str, str]:
    """CI checkouts keep their token in the clone's own configuration."""
    rows = (repository.ask("config", "-z", "--get-regexp", r"^http\.") or "").split("\0")[:-1]
    env = {"GIT_CONFIG_COUNT": str(len(rows))} if rows else {}
    for number, row in enumerate(rows):
        key, _, value = row.partition("\n")
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def _submodule_source(parent: Repository, commit: str, path: str) -> tuple[str, str]:
    rows = parent.ask("config", "-z", "--list", "--blob", f"{commit}:.gitmodules") or ""
    settings = dict(row.partition("\n")[::2] for row in rows.split("\0"))
    for key, value in settings.items():
        section = key.removesuffix(".path")
        if section != key and value == path:
            url = parent.ask("config", f"{section}.url") or settings.get(f"{section}.url", "")
            if url.startswith(("./", "../")):
                prefix = match[0] if (match := _REMOTE.match(parent.url)) else ""
                url = prefix + posixpath.normpath(f"{parent.url.removeprefix(prefix)}/{url}")
            return section.removeprefix("submodule."), url
    raise LookupError(path)
