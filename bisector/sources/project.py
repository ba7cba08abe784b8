"""Assembles the files of each point from a commit or folder, dependencies, patches and overlays."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import NamedTuple

from bisector import redaction, text
from bisector.errors import Untestable, UsageError
from bisector.model import WHOLE_BUILD, Culprit, Hold, Input, Point
from bisector.recipe import scripts
from bisector.recipe.schema import Build, Patch, Pin, Recipe
from bisector.recipe.variables import expand as expand_variables
from bisector.sources.build_names import commit_named, tagged
from bisector.sources.checkout import Checkouts, commit_changes
from bisector.sources.clones import Clones
from bisector.sources.overlays import LoadedPatch, OverlayFile, plain_files, read_overlay
from bisector.sources.partial import MissingFiles
from bisector.sources.repository import HASH, GitError, Repository, Revision, TreeEntry
from bisector.sources.revert import Revert, revert
from bisector.sources.spare import Pristine, Spare
from bisector.storage import keys

DRIVER = "driver-src"  # the folder beside `src` and `tests` for the driver's own checkout
_COMMIT_VARIABLE = "BISECTOR_COMMIT"
# A command that asks git about the commit, such as `git describe --tags`.
_ASKS_GIT = re.compile(r"\bgit\b.*\b(rev-parse|rev-list|describe|log|show)\b")


class Layout(NamedTuple):
    """What `Sources.lay_out` has written for a point."""

    patched: tuple[str, ...] = ()  # the names of the patches that changed something
    borrowed: tuple[Path, ...] = ()  # the git object folders that the checkout reads
    movable: Mapping[Path, Pristine] = {}  # the checkouts that another layout can start from


class Additions(NamedTuple):
    """Everything that goes into a point's files besides its commit. It is digested into keys."""

    overlays: list[OverlayFile]
    patches: list[tuple[bytes, str | None]]  # the diff and the submodule of each
    tests_commit: str | None  # if the tests have a repository of their own
    folder: list[tuple[str, str]]  # the path and digest of each file of a plain folder


class Sources:
    """Owns the project's repositories, overlays and patches. Makes points, and checks them out."""

    def __init__(
        self,
        recipe: Recipe,
        recipe_dir: Path,
        expand: Callable[[str], str],
        outputs: Sequence[Path],  # folders to leave out of a plain folder
        only: Sequence[Path] | None = None,  # the files to take from a plain folder, if not all
    ) -> None:
        self.clones = Clones()
        self.holds: tuple[Hold, ...] = ()
        self.scratch: Path | None = None  # a folder that is deleted when the search ends
        self._reverts: dict[tuple[str, tuple[Culprit, ...]], Revert] = {}
        self._revert_lock = Lock()
        self._after: tuple[str, ...] | None = None  # the tests that run first at every point
        self._recipe = recipe
        self._recipe_dir = recipe_dir
        self._expand = expand

        self.repository: Repository | None = None
        self._folder_files: dict[Path, Path] = {}  # path in the checkout -> file to copy
        if recipe.folder:
            self.worktree = (recipe_dir / expand(recipe.folder)).resolve()
            if not self.worktree.is_dir():
                raise UsageError(f"folder: {self.worktree} does not exist")
            files = plain_files(self.worktree, outputs) if only is None else only
            self._folder_files = {file.relative_to(self.worktree): file for file in files}
        else:
            self.repository = self.clones.open(expand(recipe.repo or str(Path.cwd())), recipe_dir)
            self.worktree = self.repository.worktree or recipe_dir

        self._tests: tuple[Repository, str] | None = None
        if recipe.test.repo:
            tests = self.clones.open(expand(recipe.test.repo), recipe_dir, self.repository)
            self._tests = tests, tests.resolve(expand(recipe.test.rev))
        self.overlays: list[OverlayFile] = []
        # The untracked files that became overlays because a command names them. True means that a
        # file is written before the build. The others are written afterwards, unless the build has
        # made them.
        self.carried: dict[str, bool] = {}
        for spec in recipe.overlay:
            self.overlays += read_overlay(expand(spec), self.repository, self.worktree)
        self._patches = [self._load_patch(patch) for patch in recipe.patches]

    @property
    def history(self) -> Repository:
        """The project's repository. Raises UsageError if the project is a plain folder."""
        if self.repository is None:
            raise UsageError(
                "the recipe names a `folder`, which has no commits; set `repo` instead"
            )
        return self.repository

    def files(self, point: Point) -> list[str]:
        """Returns the paths in a point's checkout, without the files inside submodules."""
        tracked = self.history.entries(point.commit) if point.commit else []
        laid_over = (file.path for file in self.overlays)
        return [*(entry.path for entry in tracked), *laid_over, *map(str, self._folder_files)]

    @cached_property
    def additions(self) -> Additions:
        return Additions(
            self.overlays,
            [(patch.diff, patch.folder) for patch in self._patches],
            self._tests[1] if self._tests else None,
            [(str(path), keys.file_digest(file)) for path, file in self._folder_files.items()],
        )

    def snapshot(self, store: Path) -> "Sources":
        """Copies the plain folder to `store`, and returns sources that read the copy.

        Edits that the user makes during the search then cannot reach later points.
        """
        self._copy_folder(store)
        copied = copy(self)
        copied._folder_files = {path: store / path for path in self._folder_files}
        return copied

    def hold(self, path: str, rev: str, commit: str) -> None:
        """Keeps a submodule of `commit` at `rev` in every point."""
        self.holds += (Hold(path, self.submodule_at(path, commit, rev).resolve(rev)),)

    def point(self, revision: Revision | None, driver: str | None) -> Point:
        """Returns the point for a revision and a driver version, with its patches and holds."""
        commit, tree = revision or (None, "")
        patches = self._patches_at(commit) if self._patches else ()
        if self._steps_read_commit:  # commits with the same files must then not share results
            tree = commit or ""
        return Point(commit, driver, tree, patches, self.holds, after=self._after)

    def revert(self, point: Point) -> Revert:
        """Returns the change that a point's `reverts` make to its commit, working it out once.

        The reverted commits must all belong to the same repository.
        """
        commit = point.commit or ""
        submodule = point.reverts[0].submodule
        with self._revert_lock:
            if (commit, point.reverts) not in self._reverts:
                commits = [each.commit for each in point.reverts]
                owner = self.history
                if submodule:
                    owner = self.submodule_at(submodule, commit, commits[0])
                for each in commits:
                    owner.patch(each)  # makes a partial clone fetch the files of both sides
                with TemporaryDirectory(prefix="revert-", dir=self.scratch) as folder:
                    checkout = Path(folder, "src")
                    checkouts = Checkouts(self.clones, Path(folder), spare=None)
                    checkouts.add(self.history, commit, checkout, holds={})
                    self._reverts[commit, point.reverts] = revert(checkout, point.reverts)
            return self._reverts[commit, point.reverts]

    def read(self, point: Point, path: str) -> bytes | None:
        """Returns a file's content at a point, or None if it is missing or behind a link.

        The whole point is laid out, so the file may come from a submodule, a patch or an overlay.
        """
        with TemporaryDirectory(prefix="read-", dir=self.scratch) as folder:
            root = Path(folder).resolve()
            self.lay_out(point, root)
            file = root / "src" / path
            return file.read_bytes() if file.is_file() and file.resolve() == file else None

    def input(self, path: str, content: bytes) -> Input:
        """Stores new content for a file until the search ends, for use as a point's `input`."""
        made = Input(path, sha256(content).hexdigest())
        stored = self._input_file(made)
        if not stored.exists():
            stored.write_bytes(content)
        return made

    def after_tests(self, tests: Sequence[str]) -> "Sources":
        """Returns sources for points at which `tests` run first, in each test's own process."""
        copied = copy(self)
        copied._after = tuple(tests)
        return copied

    @property
    def builds_per_driver(self) -> bool:
        return self._recipe.build.per_driver

    @property
    def has_driver_history(self) -> bool:
        return self._recipe.driver.source is not None

    def driver_commit(self, version: str) -> str:
        """Returns the commit in the driver's repository that a version was built from."""
        driver = self._recipe.driver
        history = self.driver_history
        if driver.source and driver.source.tag:
            variables = {"BISECTOR_DRIVER": version, **driver.versions.get(version, {})}
            tag = expand_variables(driver.source.tag, {**os.environ, **variables})
            return self.clones.obtain(history, tag) or history.resolve(tag)
        prefixes = ["release-"]
        if driver.package:
            name = driver.package[0].partition("[")[0]  # without extras, as in jax[cuda]
            prefixes = [f"{name}-v", f"{name}-", f"{name}_", *prefixes]
        public = version.partition("+")[0]
        if commit := tagged(history, public, prefixes) or commit_named(history, version):
            return commit
        raise UsageError(f"no tag {version} or v{version} in the source; set driver.source.tag")

    @cached_property
    def driver_history(self) -> Repository:
        if not (source := self._recipe.driver.source):
            raise UsageError("the driver has no repository: give --source, or driver.source")
        return self.clones.open(self._expand(source.repo), self._recipe_dir, self.repository)

    def build_key(self, point: Point) -> str:
        """Returns a digest that is equal for points that can share a build."""
        build = self._recipe.build
        files: object = point.tree
        if build.inputs and point.commit:
            with suppress(MissingFiles):  # the point's probe will report this
                entries = self.history.entries(point.commit)
                files = [
                    entry
                    for entry in entries
                    if any(_within(entry.path, wanted) for wanted in build.inputs)
                ]
        changes = point.patches, point.holds, point.reverts, point.in_place, point.without
        variant = point.compiling, point.input
        return keys.digest(files, changes, variant, built_against(point, build))

    def check_inputs(self, commits: Sequence[str]) -> None:
        """Checks that each entry of `build.inputs` matches a file in one of the commits.

        A misspelt entry would let commits share a build although they differ.
        """
        for wanted in self._recipe.build.inputs:
            paths = (entry.path for commit in commits for entry in self.history.entries(commit))
            if not any(_within(path, wanted) for path in paths):
                raise UsageError(f"build.inputs: {wanted!r} matches no tracked file")

    def lay_out(self, point: Point, root: Path, spare: Spare | None = None) -> Layout:
        """Writes all files of a point below `root`.

        Starting from a `spare` layout saves time, and gives the same files.
        """
        checkout = root / "src"
        checkouts = Checkouts(self.clones, root, spare)
        if point.commit:
            holds = dict(point.holds)
            checkouts.add(self.history, point.commit, checkout, holds)
            for pin in self._recipe.pins:
                if pin.files[0] in holds:
                    self._repin(pin, point.commit, holds[pin.files[0]], checkout)
        else:
            self._copy_folder(checkout)
        if point.reverts:
            self._apply_revert(point, checkout)
        if self._tests:
            checkouts.add(*self._tests, root / "tests", {})
        if point.source:
            checkouts.add(self.driver_history, point.source, root / DRIVER, {})
        patched = []
        for position in point.patches:
            patch = self._patches[position]
            if patch.apply(checkout):
                patched.append(patch.name)
        for file in self.overlays:
            if file.path not in self.carried:
                file.write(checkout)
            elif self.carried[file.path]:
                file.write_backdated(checkout)
        if point.input:
            self._write_input(point.input, checkout)
        return Layout(tuple(patched), tuple(dict.fromkeys(checkouts.borrowed)), checkouts.movable)

    def dependency(self, pin: Pin) -> Repository:
        """Returns the repository whose commit a pin's files name."""
        return self.clones.open(self._expand(pin.repo), self._recipe_dir, self.repository)

    def pinned(self, pin: Pin, commit: str) -> dict[str, str]:
        """Maps each hash of the dependency in a pin's files at `commit` to its full form."""
        dependency = self.dependency(pin)
        contents = (self.history.read(commit, file) or b"" for file in pin.files)
        spelled = [word for data in contents for word in HASH.findall(text.decode(data))]
        found = {word: self.clones.obtain(dependency, word) for word in spelled}
        return {word: full for word, full in found.items() if full}

    @cached_property
    def _steps_read_commit(self) -> bool:
        """Whether a step seems to use the commit's identity, and not only its files.

        This is a guess that only saves time. If it is wrong, the proof finds out.
        """
        recipe = self._recipe
        steps = "\n".join(filter(None, (recipe.build.scripts, recipe.test.run)))
        if _COMMIT_VARIABLE in recipe.model_dump_json() or _ASKS_GIT.search(steps):
            return True
        with suppress(FileNotFoundError):  # a missing Dockerfile is reported where it is needed
            outside = scripts.recipe_files(recipe, self._recipe_dir)
            if any(_COMMIT_VARIABLE.encode() in file.read_bytes() for file in outside):
                return True
        return self._tracked_files_read_commit(steps)

    def _tracked_files_read_commit(self, steps: str) -> bool:
        """Returns whether a tracked file that the steps may run mentions $BISECTOR_COMMIT.

        This checks the files that the steps name, and those at the top, where make and pip look.
        """
        words = (
            os.path.normpath(word) for word in scripts.words(steps) if "." in word or "/" in word
        )
        named = [word for word in words if word != "." and not word.startswith(("..", "/"))]
        pathspecs = [f":(literal){word}" for word in named]
        if not (repository := self.repository):
            return False

        def files() -> Iterator[TreeEntry]:  # a generator, so that a full clone never lists them
            yield from (entry for entry in repository.entries("HEAD") if "/" not in entry.path)
            if pathspecs:
                yield from repository.entries("HEAD", *pathspecs)

        try:
            repository.fetch_entries(files())
        except (MissingFiles, GitError):
            return True  # the safe guess, which costs a build at most
        return bool(
            repository.ask("grep", "-lIF", _COMMIT_VARIABLE, "HEAD", "--", ":(glob)*", *pathspecs)
        )

    def _apply_revert(self, point: Point, checkout: Path) -> None:
        made = self.revert(point)
        if made.is_refused:
            raise Untestable(
                f"the revert conflicts in {', '.join(text.abridged(made.conflicts, 3))}"
            )
        if made.diff:
            LoadedPatch("revert", made.diff, None).force(checkout)
            # The revert is committed, since a step may ask git for the files or for their status.
            commit_changes(checkout, point.reverts[0].submodule, f"Revert {point.reverted}")

    def _input_file(self, input: Input) -> Path:
        assert self.scratch, "the search has not started"
        return self.scratch / f"input-{input.digest}"

    def _write_input(self, input: Input, checkout: Path) -> None:
        is_executable = os.access(checkout / input.path, os.X_OK)
        OverlayFile(input.path, self._input_file(input).read_bytes(), is_executable).write(checkout)

    def _patches_at(self, commit: str | None) -> tuple[int, ...]:
        """Returns the positions in the recipe of the patches that apply to a commit."""
        ranges = enumerate(patch.commits for patch in self._patches)
        return tuple(number for number, commits in ranges if commits is None or commit in commits)

    def _repin(self, pin: Pin, commit: str, held: str, checkout: Path) -> None:
        """Rewrites a pin's files in the checkout, so that they name the commit `held`."""
        hashes = self.pinned(pin, commit)
        if not hashes:
            raise Untestable(f"{pin.files[0]} holds no commit of {redaction.redact(pin.repo)}")
        spelled = re.compile(rf"\b({'|'.join(hashes)})\b".encode())
        for file in (checkout / name for name in pin.files):
            if file.is_file():
                file.write_bytes(spelled.sub(held.encode(), file.read_bytes()))

    def _copy_folder(self, target: Path) -> None:
        target.mkdir(parents=True)
        for path, file in self._folder_files.items():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, target / path)

    def submodule_at(self, path: str, commit: str, rev: str) -> Repository:
        """Returns a repository that has `rev` of the dependency at `path` in `commit`.

        `path` is a submodule, which may lie inside other submodules, or the first file of a pin.
        """
        for pin in self._recipe.pins:
            if pin.files[0] == path:
                return self.dependency(pin)
        repository = self.history
        rest = path
        try:
            while rest not in (links := repository.submodules(commit)):
                outer = next(link for link in links if rest.startswith(f"{link}/"))
                repository = self.clones.submodule(repository, commit, outer, links[outer])
                commit = links[outer]
                rest = rest.removeprefix(f"{outer}/")
            return self.clones.submodule(repository, commit, rest, rev)
        except (StopIteration, LookupError):
            raise UsageError(
                f"{path} is not a submodule; there are: {', '.join(links) or 'none'}"
            ) from None
        except Untestable as error:
            raise UsageError(str(error)) from error

    def _load_patch(self, patch: Patch) -> LoadedPatch:
        span = self._expand(patch.range or "")
        commits = frozenset(self.history.resolve_range(span)) if patch.range else None
        if patch.file:
            diff = LoadedPatch.read(self._recipe_dir / self._expand(patch.file))
            return LoadedPatch(patch.file, diff, commits, patch.submodule)
        rev = self._expand(patch.commit or "")
        source = self.history
        if patch.submodule:
            source = self.submodule_at(patch.submodule, source.resolve("HEAD"), rev)
        return LoadedPatch(rev, source.patch(source.resolve(rev)), commits, patch.submodule)


def built_against(point: Point, build: Build) -> object:
    """Returns what goes into a point's build besides its files, as a value to compare or digest.

    A build system does not notice when any of this changes.
    """
    installed = build.per_driver and point.driver, point.source, point.changes, point.release
    # The BAD compiler runs the build's configure checks only when it makes the whole build.
    is_all_by_bad = bool(point.compiling and point.compiling.guilty == WHOLE_BUILD)
    return installed, is_all_by_bad, [each for each in point.settings if each.for_build]


def _within(path: str, wanted: str) -> bool:
    """Returns whether a path matches `wanted`, which is a file, a folder or a glob."""
    wanted = wanted.removeprefix("./").rstrip("/")
    return wanted in (".", path) or path.startswith(f"{wanted}/") or fnmatchcase(path, wanted)
