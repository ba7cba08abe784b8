"""A stand-in for a partial clone, which borrows the clone's objects and fetches the rest.

In a partial clone, any git command may fetch missing objects into the user's repository. The
stand-in's configuration names no promisor remote, so git never fetches by itself there. Callers say
in advance what they need, and it is fetched in one batch.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from bisector import text
from bisector.errors import Untestable, UsageError
from bisector.progress import waiting
from bisector.sources.access import ALL_REFS, GitSetting, git_with_credentials, remote_settings
from bisector.sources.repository import GitError, Repository
from bisector.storage import cache, home

_NO_BLOBS = "blob:none"
_REMOTE = "bisector-promisor"
# Errors which show that the remote cannot provide an object. Any other error may be temporary, or
# come from bad credentials.
_CANNOT_SEND = re.compile(
    r"not our ref|unadvertised object|bad (tree )?object|unable to read [0-9a-f]{40}"
    r"|from promisor remote|not send all necessary|not appear to be a git repository"
)


class MissingFiles(Untestable, UsageError):
    """A partial clone lacks an object, and no remote has it.

    In a probe, this makes the point untestable. Anywhere else, it stops the search.
    """


def is_partial(repository: Repository) -> bool:
    """Returns whether the repository may lack objects because of a partial clone.

    The packs are checked as well as the settings: a local clone of a partial clone copies or
    borrows the packs, but not the settings.
    """
    packs = (pack for each in repository.object_dirs for pack in each.glob("pack/*.promisor"))
    return any(packs) or bool(_promisors(repository))


class PartialCopy(Repository):
    """The stand-in for one partial clone.

    It takes over the refs that the clone has now, and keeps what it fetches in `entry`.
    """

    def __init__(self, entry: cache.CacheEntry, clone: Repository) -> None:
        outer = clone.lineage[1:]
        super().__init__(
            entry.path, worktree=clone.worktree, url=clone.url, clone=clone, outer=outer
        )
        self._entry = entry
        self._commits_with_trees: set[str] = set()
        self._commits_with_files: set[str] = set()
        self._remotes = _promisors(clone)
        if not self._remotes and clone.ask("config", f"remote.{clone.remote}.url"):
            self._remotes = [clone.remote]
        with entry.exclusive():
            self._write("objects/info/alternates", str(clone.object_dirs[0]))
            self._write("HEAD", clone.resolve("HEAD"))
            self._set_refs(clone)
            self._deepen()

    def fetch_trees(self, *commits: str) -> None:
        if new := set(commits) - self._commits_with_trees:
            self._fetch(self._missing_objects_of(new, f"--filter={_NO_BLOBS}"))
            self._commits_with_trees |= new

    def fetch_files(self, commit: str) -> None:
        if commit not in self._commits_with_files:
            self.fetch_trees(commit)
            self._fetch(self._missing_objects_of([commit]))
            self._commits_with_files.add(commit)

    def fetch_objects(self, hashes: Iterable[str]) -> None:
        self._fetch(self._absent(hashes))

    def _missing_objects_of(self, commits: Iterable[str], *options: str) -> list[str]:
        """Returns the hashes of the objects that the commits refer to and that are not here."""
        walk = "--objects", "--no-walk", "--missing=print", "--quiet", "--stdin"
        return re.findall(r"(?m)^\?(\w+)", self.git("rev-list", *walk, *options, lines=commits))

    def _absent(self, hashes: Iterable[str]) -> list[str]:
        """Returns those of `hashes` whose objects are not here."""
        rows = self.git("cat-file", "--batch-check", lines=hashes)
        return re.findall(r"(?m)^(\w+) missing$", rows)

    def _fetch(self, hashes: Sequence[str]) -> None:
        """Fetches the objects in one batch from each remote in turn. A tree brings its subtrees."""
        if not hashes:
            return
        errors = []
        with waiting(f"files that this clone lacks, from {self.url}"), self._entry.exclusive():
            for remote in self._remotes:
                if hashes := self._absent(hashes):
                    try:
                        self._fetch_from(remote, _NO_BLOBS, "--stdin", wanted=hashes)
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
        """Tries to fetch the commits that a shallow clone lacks.

        A failure is ignored, because the range may not need those commits.
        """
        cut_off = self.clone.shallow_commits
        shallow = self.git_dir / "shallow"
        # An earlier search may have fetched the whole history into this copy.
        if not cut_off or self.ask("--shallow-file", "", "rev-list", *cut_off) is not None:
            shallow.unlink(missing_ok=True)
        else:
            self._write("shallow", "\n".join(sorted(cut_off)))
        if cut_off and self._remotes:
            remote = self._remotes[0]
            unshallow = ["--unshallow"] if shallow.exists() else []
            # The server sends deltas against any object that the filter lets through. So if the
            # clone was made without trees, this fetch must use the same filter.
            clone_filter = self.clone.ask("config", f"remote.{remote}.partialclonefilter") or ""
            filter_spec = clone_filter if "tree:" in clone_filter else _NO_BLOBS
            with waiting(f"the history that this clone lacks, from {self.url}"), suppress(GitError):
                self._fetch_from(remote, filter_spec, *unshallow, *ALL_REFS)
            self.git("pack-refs", "--all")
            self._set_refs(self, self.clone)
            self._entry.measure()

    def _fetch_from(
        self, remote: str, filter_spec: str, *args: str, wanted: Sequence[str] = ()
    ) -> None:
        """Fetches from one of the clone's remotes, which is a promisor for this command only."""
        # With both of these keys set, git adds neither to our configuration.
        promisor = {"promisor": "true", "partialclonefilter": filter_spec}
        keys = remote_settings(self.clone, remote) | promisor
        settings = [GitSetting(f"remote.{_REMOTE}.{key}", value) for key, value in keys.items()]
        if wanted:
            # After negotiating, the server would assume that we have every file of our commits.
            settings.append(GitSetting("fetch.negotiationAlgorithm", "noop"))
        options = "-q", "--no-tags", "--no-prune", "--no-recurse-submodules"
        command = "fetch", *options, f"--filter={filter_spec}", _REMOTE, *args
        git_with_credentials(self.git_dir, self.lineage, *command, extra=settings, lines=wanted)

    def _set_refs(self, *sources: Repository) -> None:
        """Replaces our refs with those of `sources`. If several have a ref, the last one wins."""
        refs = {}
        for source in sources:
            rows = source.git("for-each-ref", "--format=%(refname) %(objectname)")
            for row in filter(None, rows.split("\n")):
                name, target = row.split(" ")
                refs[name] = target
        self._write("packed-refs", "\n".join(f"{target} {name}" for name, target in refs.items()))
        for loose in self.git_dir.glob("refs/*"):
            home.remove_tree(loose)

    def _write(self, name: str, content: str) -> None:
        home.write_atomically(self.git_dir / name, os.fsencode(f"{content}\n" if content else ""))


def _promisors(clone: Repository) -> list[str]:
    """Returns the names of the remotes from which a partial clone fetches missing objects."""
    rows = clone.ask("config", "--type=bool", "--get-regexp", r"^remote\..*\.promisor$") or ""
    names = re.findall(r"(?m)^remote\.(.*)\.promisor true$", rows)
    first = clone.ask("config", "extensions.partialClone")
    return list(dict.fromkeys([first, *names] if first else names))
