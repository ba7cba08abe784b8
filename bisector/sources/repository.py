"""Questions to a git repository. Nothing here writes to one.

Only GitPython's command wrapper is used: its object model fails on SHA-256 and reftable.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from git import Git

from bisector import text
from bisector.errors import Fault, UsageError
from bisector.model import Commit
from bisector.sources.build_names import commit_named

GITLINK, _NO_FILE = "160000", "000000"
HASH = re.compile(r"\b[0-9a-f]{7,64}\b")  # whole or abbreviated, among other words
FORGE_REMOTE = re.compile(
    r"(?:(?:https?|ssh|git)://(?:[^@/]+@)?|[^@/]+@)([\w.-]+)(?::\d+)?[:/](.+)"
)

# A bare #12 may be an issue.
_PULL_REQUEST = re.compile(r"\([#!](\d+)\)|(?i:pull request) #(\d+)")
_PAGES = {  # of a commit and of a pull request, by a word in the forge's name
    "github": ("commit", "pull"),
    "gitlab": ("commit", "-/merge_requests"),
    "bitbucket": ("commits", "pull-requests"),
}

# The user's settings that would change what our commands do, or leave processes behind.
_CONFIG = {
    "core.hooksPath": os.devnull,
    "submodule.recurse": "false",
    "maintenance.auto": "false",
    "i18n.logOutputEncoding": "UTF-8",
    "log.showSignature": "false",
}
_ENV = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    **{f"GIT_{mode}_PATHSPECS": "0" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")},
}


class GitError(Fault):
    """A git command failed where it had no reason to."""


def git_bytes(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    config: Mapping[str, str] | None = None,
    stdin: BinaryIO | None = None,
) -> bytes:
    settings = {**_CONFIG, **(config or {})}
    options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
    status, out, err = Git(folder).execute(
        ["git", *options, *args],
        istream=stdin,
        env={**_ENV, **(env or {})},
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
        strip_newline_in_stdout=False,
    )
    if status:
        raise GitError(f"git {args[0]} failed: {text.excerpt(err)}")
    return out


def git(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    config: Mapping[str, str] | None = None,
    lines: Iterable[str] | None = None,  # for its standard input
) -> str:
    if lines is None:
        out = git_bytes(folder, *args, env=env, config=config)
    else:
        with tempfile.TemporaryFile() as stdin:
            stdin.writelines(os.fsencode(f"{line}\n") for line in lines)
            stdin.seek(0)
            out = git_bytes(folder, *args, env=env, config=config, stdin=stdin)
    return os.fsdecode(out).removesuffix("\n")


class Revision(NamedTuple):
    commit: str
    tree: str


class TreeEntry(NamedTuple):
    mode: str
    hash: str
    path: str


class Submodule(NamedTuple):
    name: str
    url: str  # may be relative
    skipped: bool  # by `update = none`


class Repository:
    """A git directory, with the working tree that the user has of it, if any.

    `clone` is the user's own clone, where this is a copy that stands in for it. `outer` are the
    repositories that led to it, such as a submodule's parents, nearest first.
    """

    def __init__(
        self,
        git_dir: Path,
        *,
        worktree: Path | None = None,
        url: str | None = None,
        clone: "Repository | None" = None,
        outer: Sequence["Repository"] = (),
    ):
        self.git_dir = git_dir
        self.worktree = worktree
        self.clone: Repository = clone or self
        self.lineage: tuple[Repository, ...] = (self.clone, *outer)
        self._url = url

    def git(self, *args: str, lines: Iterable[str] | None = None) -> str:
        return git(self.git_dir, *args, env={"GIT_DIR": str(self.git_dir)}, lines=lines)

    def git_bytes(self, *args: str) -> bytes:
        return git_bytes(self.git_dir, *args, env={"GIT_DIR": str(self.git_dir)})

    def ask(self, *args: str) -> str | None:
        """For commands that say "no" by failing."""
        try:
            return self.git(*args)
        except GitError:
            return None

    def fetch_trees(self, *commits: str) -> None:
        """Only the copy of a partial clone has anything to fetch, and only these three do so."""

    def fetch_files(self, commit: str) -> None:
        """All that a checkout needs."""

    def fetch_objects(self, hashes: Iterable[str]) -> None:
        """Single files."""

    @cached_property
    def common_dir(self) -> Path:
        """Differs from `git_dir` in a linked worktree."""
        return (self.git_dir / self.git("rev-parse", "--git-common-dir")).resolve()

    @cached_property
    def remote(self) -> str:
        """`origin`, unless it has only remotes of other names."""
        names = (self.ask("remote") or "").split()
        return "origin" if "origin" in names or not names else names[0]

    @cached_property
    def url(self) -> str:
        """Where it came from, or else where it is."""
        origin = self._url or self.ask("config", f"remote.{self.remote}.url")
        return origin or str(self.worktree or self.git_dir)

    @cached_property
    def object_dirs(self) -> tuple[Path, ...]:
        own = self.common_dir / "objects"
        if not (own / "info/alternates").exists():
            return (own,)
        counts = self.git("-c", "core.quotePath=false", "count-objects", "-v")
        return (own, *map(Path, re.findall(r"(?m)^alternate: (.*)$", counts)))

    @cached_property
    def shared_refs(self) -> str:
        """Those that a checkout needs: `git describe` reads tags, and `git replace` swaps files."""
        form = "--format=%(objectname) %(refname)"
        return self.git("for-each-ref", form, "refs/replace", "refs/tags")

    @cached_property
    def cut_off(self) -> frozenset[str]:
        """The commits whose parents a shallow clone lacks."""
        shallow = self.common_dir / "shallow"
        return frozenset(shallow.read_text().split() if shallow.exists() else ())

    def find(self, rev: str) -> str | None:
        return self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{rev}^{{commit}}")

    def resolve(self, rev: str) -> str:
        if commit := self.find(rev) or commit_named(self, rev):
            return commit
        advice = "this is a shallow clone: run `git fetch --unshallow --tags`"
        if not self.cut_off:
            advice = "check the spelling, or `git fetch --tags`"
        raise UsageError(f"no commit {rev!r} in {self.worktree or self.url}; {advice}")

    def resolve_range(self, spec: str) -> list[str]:
        """The commits of A..B, or the one commit that a plain revision names."""
        if ".." not in spec:
            return [self.resolve(spec)]
        old, new = (self.resolve(rev or "HEAD") for rev in spec.split("..", 1))
        return self.between(old, new)

    def between(self, old: str, new: str) -> list[str]:
        return self.git("rev-list", "--reverse", "--topo-order", f"{old}..{new}", "--").split()

    def revision(self, commit: str) -> Revision:
        return Revision(commit, next(self.rows("-1", commit))[1])

    def revisions(self, commits: Sequence[str]) -> list[Revision]:
        trees = self.git(
            "cat-file", "--batch-check=%(objectname)", lines=(f"{c}^{{tree}}" for c in commits)
        )
        return list(map(Revision, commits, trees.split()))

    def rows(self, *selection: str) -> Iterator[list[str]]:
        """For each commit, newest first: its hash, its tree and its parents.

        There may be a million, so each hash is kept only once, however often it is listed.
        """
        listed = self.git_bytes("rev-list", "--format=%H %T %P", *selection, "--")
        for row in islice(BytesIO(listed), 1, None, 2):
            yield list(map(sys.intern, row.decode().split()))

    def parents(self, commit: str) -> list[str]:
        return self.git("rev-parse", f"{commit}^@").split()

    def merge_base(self, one: str, other: str) -> str | None:
        return self.ask("merge-base", one, other)

    def first_parents(self, old: str, new: str) -> tuple[str | None, list[Revision]]:
        """The first-parent commits of old..new, oldest first, and the commit they start from."""
        chain, oldest = [], None
        for oldest in self.rows("--first-parent", f"{old}..{new}"):
            chain.append(Revision(*oldest[:2]))
        if not oldest:
            return None, []
        if oldest[0] in self.cut_off:
            raise UsageError(
                f"this shallow clone ends at {oldest[0][:12]}, inside the range, and the rest "
                "could not be fetched; run `git fetch --unshallow --tags`"
            )
        start = oldest[2] if len(oldest) > 2 else None
        return start, chain[::-1]

    def path(self, ancestor: str, new: str) -> list[Revision]:
        """A chain of commits after `ancestor` up to `new`, by first parents wherever they lead."""
        start, chain = self.first_parents(ancestor, new)
        if start == ancestor:
            return chain
        rows = self.rows("--ancestry-path", f"{ancestor}..{new}")
        descendants = {commit: (tree, parents) for commit, tree, *parents in rows}
        chain = []
        while new != ancestor:
            tree, parents = descendants[new]
            chain.append(Revision(new, tree))
            new = next(p for p in parents if p == ancestor or p in descendants)
        return chain[::-1]

    def ancestors(self, tip: str) -> list[str]:
        """It and its first parents, newest first."""
        return self.git("rev-list", "--first-parent", tip, "--").split()

    def releases(self) -> set[str]:
        """The commits that have a tag like v1.2."""
        rows = self.git(
            "for-each-ref", "--format=%(refname) %(*objectname) %(objectname)", "refs/tags"
        )
        tags = (row.split() for row in rows.splitlines())
        return {commit for name, commit, *_ in tags if re.search(r"\d\.\d+$", name)}

    def descendants(self, commit: str, tip: str) -> set[str]:
        return {commit, *self.git("rev-list", "--ancestry-path", f"{commit}..{tip}", "--").split()}

    def touching(self, old: str, new: str, paths: Sequence[str]) -> set[str]:
        start, chain = self.first_parents(old, new)
        self.fetch_trees(old, start or old, *(revision.commit for revision in chain))
        return set(self.git("rev-list", "--first-parent", f"{old}..{new}", "--", *paths).split())

    def entries(self, commit: str, *paths: str) -> list[TreeEntry]:
        self.fetch_trees(commit)
        rows = self.git("ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths).split("\0")
        cells = [row.split("\t", 1) for row in rows if row]
        return [TreeEntry(info.split()[0], info.split()[2], path) for info, path in cells]

    def submodules(self, commit: str) -> dict[str, str]:
        return {e.path: e.hash for e in self.entries(commit) if e.mode == GITLINK}

    def declared_submodules(self, commit: str) -> dict[str, Submodule]:
        """Those in .gitmodules, by path. The user's settings override it, as they do for git."""
        self._fetch_file(commit, ".gitmodules")
        declared = _table(self.ask("config", "-z", "--list", "--blob", f"{commit}:.gitmodules"))
        settings = declared | _table(self.clone.ask("config", "-z", "--get-regexp", "^submodule"))
        return {
            path: Submodule(
                section[1],
                settings.get(f"submodule.{section[1]}.url", ""),
                settings.get(f"submodule.{section[1]}.update") == "none",
            )
            for key, path in declared.items()
            if (section := re.fullmatch(r"submodule\.(.+)\.path", key))
        }

    def moved_submodules(self, before: str, after: str) -> dict[str, tuple[str, str]]:
        """Without those that are skipped, since no test has seen them."""
        self.fetch_trees(before, after)
        diff = self.git("diff-tree", "-r", "-z", "--ignore-submodules=none", before, after)
        cells = diff.split("\0")
        changes = zip(map(str.split, cells[0::2]), cells[1::2], strict=False)
        moved = {path: (c[2], c[3]) for c, path in changes if c[:2] == [f":{GITLINK}", GITLINK]}
        declared = self.declared_submodules(after) if moved else {}
        skipped = {path for path, submodule in declared.items() if submodule.skipped}
        return {path: move for path, move in moved.items() if path not in skipped}

    def read(self, commit: str, path: str) -> bytes | None:
        self._fetch_file(commit, path)
        try:
            return self.git_bytes("cat-file", "blob", f"{commit}:{path}")
        except GitError:
            return None

    def patch(self, commit: str) -> bytes:
        """What it changes against its first parent."""
        sides = f"{commit}^", commit
        self.fetch_trees(*sides)
        rows = (row.split() for row in self.git("diff-tree", "-r", *sides).split("\n") if row)
        files = ((mode.lstrip(":"), blob) for r in rows for mode, blob in (r[0:3:2], r[1:4:2]))
        self.fetch_objects(blob for mode, blob in files if mode not in (GITLINK, _NO_FILE))
        return self.git_bytes("diff-tree", "-p", "--binary", *sides)

    def fetch_entries(self, entries: Iterable[TreeEntry]) -> None:
        self.fetch_objects(entry.hash for entry in entries if entry.mode != GITLINK)

    def is_tracked(self, path: str) -> bool:
        """Also true of a file in a submodule."""
        self.fetch_trees("HEAD")
        prefixes = [path, *map(str, Path(path).parents[:-1])]
        kinds = (self.ask("ls-tree", "--full-tree", "HEAD", "--", each) for each in prefixes)
        return any(kind and not kind.startswith("040000") for kind in kinds)

    def is_ignored(self, path: str) -> bool:
        return self._ask_worktree("check-ignore", "--", path) is not None

    def is_edited(self, path: str) -> bool:
        self.fetch_trees("HEAD")
        tracked = self.ask("rev-parse", "-q", "--verify", f"HEAD:{path}")
        return tracked not in (None, self._ask_worktree("hash-object", "--", path))

    def describe(self, commit: str) -> Commit:
        row = self.git_bytes("rev-list", "-1", "--format=%aN%x00%s", commit, "--")
        author, subject = row.decode(errors="replace").split("\n", 1)[1].rstrip("\n").split("\0")
        link = request = None
        if remote := FORGE_REMOTE.fullmatch(self.url):
            forge = next((name for name in _PAGES if name in remote[1]), "github")
            project = f"https://{remote[1]}/{remote[2].rstrip('/').removesuffix('.git')}"
            link = f"{project}/{_PAGES[forge][0]}/{commit}"
            if numbers := _PULL_REQUEST.findall(subject):
                request = f"{project}/{_PAGES[forge][1]}/{''.join(numbers[-1])}"
        return Commit(commit, author, subject, link, request)

    def changed_files(self, commit: str) -> list[str]:
        """Against its first parent."""
        sides = *self.parents(commit)[:1], commit
        self.fetch_trees(*sides)
        options = "-r", "-z", "--root", "--name-only", "--no-commit-id"
        return [path for path in self.git("diff-tree", *options, *sides).split("\0") if path]

    def differing_files(self, old: str, new: str) -> list[str]:
        """Those that `new` has."""
        self.fetch_trees(old, new)
        options = "-r", "-z", "--name-only", "--diff-filter=d", "--ignore-submodules=none"
        return [path for path in self.git("diff-tree", *options, old, new).split("\0") if path]

    def _fetch_file(self, commit: str, path: str) -> None:
        def entry() -> Iterator[TreeEntry]:  # not looked up unless something may be missing
            yield from (e for e in self.entries(commit, path) if e.path == os.path.normpath(path))

        self.fetch_entries(entry())

    def _ask_worktree(self, *args: str) -> str | None:
        return self.ask("-C", str(self.worktree), "--work-tree=.", *args)


def _table(listing: str | None) -> dict[str, str]:
    return dict(row.partition("\n")[::2] for row in (listing or "").split("\0"))
