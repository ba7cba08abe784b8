"""A stand-in for a partial clone. It borrows the clone's objects, and fetches others on request.

Its configuration names no promisor remote, so no git command in it fetches unasked.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from bisector import text
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import ALL_REFS, GitSetting, reach, remote_settings
from bisector.sources.repository import GitError, Repository
from bisector.storage import cache, home

_NO_BLOBS = "blob:none"
_REMOTE = "bisector-promisor"
# The remote's own word. Any other failure may pass, or be the fault of the credentials.
_CANNOT_SEND = re.compile(
    r"not our ref|unadvertised object|bad (tree )?object|unable to read [0-9a-f]{40}"
    r"|from promisor remote|not send all necessary|not appear to be a git repository"
)


class MissingFiles(Untestable, UsageError):
    """It makes a point untestable. Outside a probe, it stops the search."""


def is_partial(repository: Repository) -> bool:
    """A local clone of a partial clone has its packs, or borrows them, without its settings."""
    packs = (pack for each in repository.object_dirs for pack in each.glob("pack/*.promisor"))
    return any(packs) or bool(_promisors(repository))


class PartialCopy(Repository):
    """It has the clone's refs as of now, and keeps what it fetches in `entry`."""

    def __init__(self, entry: cache.CacheEntry, clone: Repository) -> None:
        outer = clone.lineage[1:]
        super().__init__(
            entry.path, worktree=clone.worktree, url=clone.url, clone=clone, outer=outer
        )
        self._entry = entry
        self._with_trees: set[str] = set()
        self._with_files: set[str] = set()
        self._remotes = _promisors(clone)
        if not self._remotes and clone.ask("config", f"remote.{clone.remote}.url"):
            self._remotes = [clone.remote]
        with entry.exclusive():
            self._write("objects/info/alternates", str(clone.object_dirs[0]))
            self._write("HEAD", clone.resolve("HEAD"))
            self._set_refs(clone)
            self._deepen()

    def fetch_trees(self, *commits: str) -> None:
        if new := set(commits) - self._with_trees:
            self._fetch(self._missing_from(new, f"--filter={_NO_BLOBS}"))
            self._with_trees |= new

    def fetch_files(self, commit: str) -> None:
        if commit not in self._with_files:
            self.fetch_trees(commit)
            self._fetch(self._missing_from([commit]))
            self._with_files.add(commit)

    def fetch_objects(self, hashes: Iterable[str]) -> None:
        self._fetch(self._absent(hashes))

    def _missing_from(self, commits: Iterable[str], *options: str) -> list[str]:
        walk = "--objects", "--no-walk", "--missing=print", "--quiet", "--stdin"
        return re.findall(r"(?m)^\?(\w+)", self.git("rev-list", *walk, *options, lines=commits))

    def _absent(self, hashes: Iterable[str]) -> list[str]:
        rows = self.git("cat-file", "--batch-check", lines=hashes)
        return re.findall(r"(?m)^(\w+) missing$", rows)

    def _fetch(self, hashes: Sequence[str]) -> None:
        """In one batch. A tree comes with the trees below it."""
        if not hashes:
            return
        errors = []
        with waiting(f"files that this clone lacks, from {self.url}"), self._entry.exclusive():
            for remote in self._remotes:
                if hashes := self._absent(hashes):
                    try:
                        self._ask_remote(remote, _NO_BLOBS, "--stdin", wanted=hashes)
                    except GitError as error:
                        errors.append(str(error))
            self._entry.measure()
        if hashes := self._absent(hashes):
            lack = f"this partial clone lacks the object {text.short(hashes[0])}"
            for message in errors:
                if not _CANNOT_SEND.search(message):
                    raise GitError(f"{lack}, and {message}")
            raise MissingFiles("\n".join([f"{lack}, and no remote has it", *errors]))

    def _deepen(self) -> None:
        """Get the commits that a shallow clone lacks. The range may well do without them."""
        cut_off, shallow = self.clone.cut_off, self.git_dir / "shallow"
        if not cut_off or self.ask("--shallow-file", "", "rev-list", *cut_off) is not None:
            shallow.unlink(missing_ok=True)
        else:
            self._write("shallow", "\n".join(sorted(cut_off)))
        if cut_off and self._remotes:
            remote, deeper = self._remotes[0], ["--unshallow"] * shallow.exists()
            # The server sends deltas against whatever the clone's own filter lets through.
            own = self.clone.ask("config", f"remote.{remote}.partialclonefilter") or ""
            spec = own if "tree:" in own else _NO_BLOBS
            with waiting(f"the history that this clone lacks, from {self.url}"), suppress(GitError):
                self._ask_remote(remote, spec, *deeper, *ALL_REFS)
            self.git("pack-refs", "--all")
            self._set_refs(self, self.clone)
            self._entry.measure()

    def _ask_remote(
        self, remote: str, filter_spec: str, *args: str, wanted: Sequence[str] = ()
    ) -> None:
        # With both of these keys set, git adds neither to our configuration.
        own = {"promisor": "true", "partialclonefilter": filter_spec}
        keys = remote_settings(self.clone, remote) | own
        settings = [GitSetting(f"remote.{_REMOTE}.{key}", value) for key, value in keys.items()]
        if wanted:  # or else the server takes it that we have all files of the commits that we have
            settings.append(GitSetting("fetch.negotiationAlgorithm", "noop"))
        options = "-q", "--no-tags", "--no-prune", "--no-recurse-submodules"
        command = "fetch", *options, f"--filter={filter_spec}", _REMOTE, *args
        reach(self.git_dir, self.lineage, *command, extra=settings, lines=wanted)

    def _set_refs(self, *sources: Repository) -> None:
        """Where several of them have a ref, the last decides."""
        listings = (
            each.git("for-each-ref", "--format=%(refname) %(objectname)") for each in sources
        )
        refs = dict(row.split(" ") for rows in listings for row in rows.split("\n") if row)
        self._write("packed-refs", "\n".join(f"{target} {name}" for name, target in refs.items()))
        for loose in self.git_dir.glob("refs/*"):
            home.remove_tree(loose)

    def _write(self, name: str, content: str) -> None:
        home.write_atomically(self.git_dir / name, os.fsencode(content and f"{content}\n"))


def _promisors(clone: Repository) -> list[str]:
    rows = clone.ask("config", "--type=bool", "--get-regexp", r"^remote\..*\.promisor$") or ""
    names = re.findall(r"(?m)^remote\.(.*)\.promisor true$", rows)
    first = clone.ask("config", "extensions.partialClone")
    return list(dict.fromkeys([first, *names] if first else names))
