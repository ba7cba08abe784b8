"""Runs git, and answers questions about a repository without writing to it.

Only GitPython's command wrapper is used, because its object model fails on SHA-256 and reftable.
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

from bisector import redaction, text
from bisector.conclusions import Commit
from bisector.errors import Fault, UsageError
from bisector.sources.build_names import commit_named

# The modes that git shows for a submodule, a folder, and the missing side of a diff.
GITLINK = "160000"
_FOLDER = "040000"
_NO_FILE = "000000"

HASH = re.compile(r"\b[0-9a-f]{7,64}\b")  # a full or abbreviated commit hash within a text
# Captures the host and the path from https://github.com/org/repo or git@github.com:org/repo.
FORGE_REMOTE = re.compile(
    r"(?:(?:https?|ssh|git)://(?:[^@/]+@)?|[^@/]+@)([\w.-]+)(?::\d+)?[:/](.+)"
)

# "(#12)", "(!12)" or "pull request #12". A bare "#12" does not count, since it may be an issue.
_PULL_REQUEST = re.compile(r"\([#!](\d+)\)|(?i:pull request) #(\d+)")
# The URL paths of a commit and of a pull request, by a word in the host's name.
_FORGE_PAGES = {
    "github": ("commit", "pull"),
    "gitlab": ("commit", "-/merge_requests"),
    "bitbucket": ("commits", "pull-requests"),
}

# These override user settings that would change what our commands do, or leave processes behind.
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
    """A git command that should have worked has failed."""


def git_bytes(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    config: Mapping[str, str] | None = None,
    stdin: BinaryIO | None = None,
) -> bytes:
    """Runs git in `folder` and returns its raw output. Raises GitError if it fails."""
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
    """Runs git in `folder` and returns its output as text, without the final newline."""
    if lines is None:
        out = git_bytes(folder, *args, env=env, config=config)
    else:
        with tempfile.TemporaryFile() as stdin:
            stdin.writelines(os.fsencode(f"{line}\n") for line in lines)
            stdin.seek(0)
            out = git_bytes(folder, *args, env=env, config=config, stdin=stdin)
    return os.fsdecode(out).removesuffix("\n")


class Revision(NamedTuple):
    """The hashes of a commit and of its tree."""

    commit: str
    tree: str


class TreeEntry(NamedTuple):
    """A file, link or submodule in a commit, as `git ls-tree` lists it."""

    mode: str
    hash: str
    path: str


class Submodule(NamedTuple):
    """A submodule as .gitmodules declares it."""

    name: str
    url: str  # may be relative
    skipped: bool  # by `update = none`


class Repository:
    """A git directory, and the user's working tree of it if there is one.

    If this is a copy that stands in for the user's own clone, `clone` is that clone. `outer` lists
    the repositories that led to this one, such as a submodule's parents, nearest first.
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
        # The clones whose credentials a fetch may use, in order of preference.
        self.lineage: tuple[Repository, ...] = (self.clone, *outer)
        self._url = url

    def git(self, *args: str, lines: Iterable[str] | None = None) -> str:
        return git(self.git_dir, *args, env={"GIT_DIR": str(self.git_dir)}, lines=lines)

    def git_bytes(self, *args: str) -> bytes:
        return git_bytes(self.git_dir, *args, env={"GIT_DIR": str(self.git_dir)})

    def ask(self, *args: str) -> str | None:
        """Runs a git command that says "no" by failing. Returns its output, or None if it fails."""
        try:
            return self.git(*args)
        except GitError:
            return None

    # The next three methods do nothing here, because a full clone has every object. `PartialCopy`
    # overrides them.
    def fetch_trees(self, *commits: str) -> None:
        """Makes sure that the trees of these commits are present."""

    def fetch_files(self, commit: str) -> None:
        """Makes sure that everything which a checkout of the commit needs is present."""

    def fetch_objects(self, hashes: Iterable[str]) -> None:
        """Makes sure that the objects with these hashes are present."""

    @cached_property
    def common_dir(self) -> Path:
        """The git directory that all worktrees share. In a linked one, it is not `git_dir`."""
        return (self.git_dir / self.git("rev-parse", "--git-common-dir")).resolve()

    @cached_property
    def remote(self) -> str:
        """The name of the main remote: `origin`, or else the first one if there are others."""
        names = (self.ask("remote") or "").split()
        return "origin" if "origin" in names or not names else names[0]

    @cached_property
    def url(self) -> str:
        """The URL that the repository came from, or its path if it has no remote."""
        origin = self._url or self.ask("config", f"remote.{self.remote}.url")
        return origin or str(self.worktree or self.git_dir)

    @cached_property
    def object_dirs(self) -> tuple[Path, ...]:
        """The repository's own object folder, followed by those that it borrows from."""
        own = self.common_dir / "objects"
        if not (own / "info/alternates").exists():
            return (own,)
        counts = self.git("-c", "core.quotePath=false", "count-objects", "-v")
        return (own, *map(Path, re.findall(r"(?m)^alternate: (.*)$", counts)))

    @cached_property
    def shared_refs(self) -> str:
        """The refs that a checkout needs, in the format of `packed-refs`.

        `git describe` reads the tags, and the refs of `git replace` can change a commit's files.
        """
        form = "--format=%(objectname) %(refname)"
        return self.git("for-each-ref", form, "refs/replace", "refs/tags")

    @cached_property
    def shallow_commits(self) -> frozenset[str]:
        """The commits whose parents a shallow clone lacks."""
        shallow = self.common_dir / "shallow"
        return frozenset(shallow.read_text().split() if shallow.exists() else ())

    def find(self, rev: str) -> str | None:
        """Returns the hash of the commit that `rev` names, or None if git knows no such commit."""
        return self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{rev}^{{commit}}")

    def resolve(self, rev: str) -> str:
        """Returns the commit that a revision, version or date names, or raises UsageError."""
        if commit := self.find(rev) or commit_named(self, rev):
            return commit
        if self.shallow_commits:
            advice = "this is a shallow clone: run `git fetch --unshallow --tags`"
        else:
            advice = "check the spelling, or `git fetch --tags`"
        raise UsageError(f"no commit {rev!r} in {self.worktree or self.url}; {advice}")

    def resolve_range(self, spec: str) -> list[str]:
        """Returns the commits of A..B, or the one commit that a plain revision names."""
        if ".." not in spec:
            return [self.resolve(spec)]
        old, new = (self.resolve(rev or "HEAD") for rev in spec.split("..", 1))
        return self.between(old, new)

    def between(self, old: str, new: str) -> list[str]:
        """Returns all commits of old..new, parents first."""
        return self.git("rev-list", "--reverse", "--topo-order", f"{old}..{new}", "--").split()

    def revision(self, commit: str) -> Revision:
        return Revision(commit, next(self.rows("-1", commit))[1])

    def revisions(self, commits: Sequence[str]) -> list[Revision]:
        trees = self.git(
            "cat-file",
            "--batch-check=%(objectname)",
            lines=(f"{commit}^{{tree}}" for commit in commits),
        )
        return list(map(Revision, commits, trees.split()))

    def rows(self, *selection: str) -> Iterator[list[str]]:
        """Yields [hash, tree, *parents] for each commit that `git rev-list` selects, newest first.

        There may be a million commits, so the hashes are interned to save memory.
        """
        listed = self.git_bytes("rev-list", "--format=%H %T %P", *selection, "--")
        # Every other line is a "commit <hash>" header.
        for row in islice(BytesIO(listed), 1, None, 2):
            yield list(map(sys.intern, row.decode().split()))

    def parents(self, commit: str) -> list[str]:
        return self.git("rev-parse", f"{commit}^@").split()

    def merge_base(self, one: str, other: str) -> str | None:
        return self.ask("merge-base", one, other)

    def first_parents(self, old: str, new: str) -> tuple[str | None, list[Revision]]:
        """Returns where the first-parent line of old..new starts, and its commits, oldest first.

        The start is the oldest commit's first parent, which need not be `old`. It is None if the
        range is empty or begins with a root commit.
        """
        chain: list[Revision] = []
        start = None
        for commit, tree, *parents in self.rows("--first-parent", f"{old}..{new}"):
            chain.append(Revision(commit, tree))
            start = parents[0] if parents else None
        if chain and chain[-1].commit in self.shallow_commits:
            raise UsageError(
                f"this shallow clone ends at {chain[-1].commit[:12]}, inside the range, and the "
                "rest could not be fetched; run `git fetch --unshallow --tags`"
            )
        return start, chain[::-1]

    def path(self, ancestor: str, new: str) -> list[Revision]:
        """Returns a chain of commits after `ancestor` up to `new`, preferring first parents."""
        start, chain = self.first_parents(ancestor, new)
        if start == ancestor:
            return chain
        rows = self.rows("--ancestry-path", f"{ancestor}..{new}")
        descendants = {commit: (tree, parents) for commit, tree, *parents in rows}
        chain = []
        while new != ancestor:
            tree, parents = descendants[new]
            chain.append(Revision(new, tree))
            new = next(parent for parent in parents if parent == ancestor or parent in descendants)
        return chain[::-1]

    def ancestors(self, tip: str) -> list[str]:
        """Returns `tip` and its line of first parents, newest first."""
        return self.git("rev-list", "--first-parent", tip, "--").split()

    def releases(self) -> set[str]:
        """Returns the commits that have a tag like v1.2."""
        rows = self.git(
            "for-each-ref", "--format=%(refname) %(*objectname) %(objectname)", "refs/tags"
        )
        tags = (row.split() for row in rows.splitlines())
        return {commit for name, commit, *_ in tags if re.search(r"\d\.\d+$", name)}

    def descendants(self, commit: str, tip: str) -> set[str]:
        """Returns `commit` and those of its descendants that lead to `tip`."""
        return {commit, *self.git("rev-list", "--ancestry-path", f"{commit}..{tip}", "--").split()}

    def touching(self, old: str, new: str, paths: Sequence[str]) -> set[str]:
        """Returns the first-parent commits of old..new that change any of `paths`."""
        start, chain = self.first_parents(old, new)
        self.fetch_trees(old, start or old, *(revision.commit for revision in chain))
        return set(self.git("rev-list", "--first-parent", f"{old}..{new}", "--", *paths).split())

    def entries(self, commit: str, *paths: str) -> list[TreeEntry]:
        """Returns the commit's files, links and submodules at or below `paths`, or all of them."""
        self.fetch_trees(commit)
        rows = self.git("ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths).split("\0")
        entries = []
        for row in filter(None, rows):
            info, path = row.split("\t", 1)
            mode, _, object_hash = info.split()
            entries.append(TreeEntry(mode, object_hash, path))
        return entries

    def submodules(self, commit: str) -> dict[str, str]:
        """Returns the commit that `commit` records for each of its submodules, by path."""
        return {entry.path: entry.hash for entry in self.entries(commit) if entry.mode == GITLINK}

    def declared_submodules(self, commit: str) -> dict[str, Submodule]:
        """Returns the submodules in the commit's .gitmodules, by path.

        The user's own settings override that file, as they do for git.
        """
        self._fetch_file(commit, ".gitmodules")
        in_file = self.ask("config", "-z", "--list", "--blob", f"{commit}:.gitmodules")
        of_user = self.clone.ask("config", "-z", "--get-regexp", "^submodule")
        declared = _parse_config(in_file)
        settings = declared | _parse_config(of_user)
        submodules = {}
        for key, path in declared.items():
            if section := re.fullmatch(r"submodule\.(.+)\.path", key):
                name = section[1]
                url = settings.get(f"submodule.{name}.url", "")
                skipped = settings.get(f"submodule.{name}.update") == "none"
                submodules[path] = Submodule(name, url, skipped)
        return submodules

    def moved_submodules(self, before: str, after: str) -> dict[str, tuple[str, str]]:
        """Returns the old and new commit of each submodule that differs, by path.

        Submodules with `update = none` are left out, because no test has seen them.
        """
        self.fetch_trees(before, after)
        diff = self.git("diff-tree", "-r", "-z", "--ignore-submodules=none", before, after)
        cells = diff.split("\0")
        moved = {}
        for change, path in zip(cells[0::2], cells[1::2], strict=False):
            old_mode, new_mode, old_hash, new_hash, *_ = change.lstrip(":").split()
            if old_mode == new_mode == GITLINK:
                moved[path] = old_hash, new_hash
        declared = self.declared_submodules(after) if moved else {}
        skipped = {path for path, submodule in declared.items() if submodule.skipped}
        return {path: move for path, move in moved.items() if path not in skipped}

    def read(self, commit: str, path: str) -> bytes | None:
        """Returns the content of a file at a commit, or None if the commit has no such file."""
        self._fetch_file(commit, path)
        try:
            return self.git_bytes("cat-file", "blob", f"{commit}:{path}")
        except GitError:
            return None

    def patch(self, commit: str) -> bytes:
        """Returns what the commit changes against its first parent, as a patch."""
        sides = f"{commit}^", commit
        self.fetch_trees(*sides)
        files = []
        for row in filter(None, self.git("diff-tree", "-r", *sides).split("\n")):
            old_mode, new_mode, old_blob, new_blob, *_ = row.lstrip(":").split()
            files += [(old_mode, old_blob), (new_mode, new_blob)]
        self.fetch_objects(blob for mode, blob in files if mode not in (GITLINK, _NO_FILE))
        return self.git_bytes("diff-tree", "-p", "--binary", *sides)

    def fetch_entries(self, entries: Iterable[TreeEntry]) -> None:
        """Makes sure that the content of these files is present."""
        self.fetch_objects(entry.hash for entry in entries if entry.mode != GITLINK)

    def is_tracked(self, path: str) -> bool:
        """Returns whether the path is a file at HEAD, or lies inside a submodule."""
        self.fetch_trees("HEAD")
        prefixes = [path, *map(str, Path(path).parents[:-1])]
        rows = (self.ask("ls-tree", "--full-tree", "HEAD", "--", each) for each in prefixes)
        return any(row and not row.startswith(_FOLDER) for row in rows)

    def is_ignored(self, path: str) -> bool:
        return self._ask_worktree("check-ignore", "--", path) is not None

    def is_edited(self, path: str) -> bool:
        """Returns whether the file is tracked, and differs in the working tree from HEAD."""
        self.fetch_trees("HEAD")
        tracked = self.ask("rev-parse", "-q", "--verify", f"HEAD:{path}")
        return tracked not in (None, self._ask_worktree("hash-object", "--", path))

    def describe(self, commit: str) -> Commit:
        """Returns the commit's author and subject, with links to it and to its pull request."""
        row = self.git_bytes("rev-list", "-1", "--format=%aN%x00%s", commit, "--")
        author, subject = row.decode(errors="replace").split("\n", 1)[1].rstrip("\n").split("\0")
        link = request = None
        if remote := FORGE_REMOTE.fullmatch(self.url):
            host, path = remote.groups()
            forge = next((name for name in _FORGE_PAGES if name in host), "github")
            commit_page, request_page = _FORGE_PAGES[forge]
            project = f"https://{host}/{path.rstrip('/').removesuffix('.git')}"
            link = f"{project}/{commit_page}/{commit}"
            if numbers := _PULL_REQUEST.findall(subject):
                request = f"{project}/{request_page}/{''.join(numbers[-1])}"
        return Commit(commit, redaction.redact(author), redaction.redact(subject), link, request)

    def changed_files(self, commit: str) -> list[str]:
        """Returns the paths that the commit changes against its first parent."""
        sides = *self.parents(commit)[:1], commit
        self.fetch_trees(*sides)
        options = "-r", "-z", "--root", "--name-only", "--no-commit-id"
        return [path for path in self.git("diff-tree", *options, *sides).split("\0") if path]

    def differing_files(self, old: str, new: str) -> list[str]:
        """Returns the paths that differ between two commits, except those that `new` lacks."""
        self.fetch_trees(old, new)
        options = "-r", "-z", "--name-only", "--diff-filter=d", "--ignore-submodules=none"
        return [path for path in self.git("diff-tree", *options, old, new).split("\0") if path]

    def _fetch_file(self, commit: str, path: str) -> None:
        def entry() -> Iterator[TreeEntry]:  # a generator, so that a full clone never looks it up
            for each in self.entries(commit, path):
                if each.path == os.path.normpath(path):
                    yield each

        self.fetch_entries(entry())

    def _ask_worktree(self, *args: str) -> str | None:
        return self.ask("-C", str(self.worktree), "--work-tree=.", *args)


def _parse_config(listing: str | None) -> dict[str, str]:
    """Parses the output of `git config -z` into keys and values."""
    rows = (row.partition("\n") for row in (listing or "").split("\0"))
    return {key: value for key, _, value in rows}
