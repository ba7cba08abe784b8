"""What the files of each point are: commit or folder, dependencies, patches and overlays."""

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

DRIVER = "driver-src"  # beside `src` and `tests`, where the driver is built from its commits
_COMMIT_VARIABLE = "BISECTOR_COMMIT"
_ASKS_GIT = re.compile(r"\bgit\b.*\b(rev-parse|rev-list|describe|log|show)\b")


class Layout(NamedTuple):
    patched: tuple[str, ...] = ()
    borrowed: tuple[Path, ...] = ()  # the git object folders that the checkout reads
    movable: Mapping[Path, Pristine] = {}  # the checkouts that another layout can start from


class Additions(NamedTuple):
    """All that goes into a point's files besides its commit."""

    overlays: list[OverlayFile]
    patches: list[tuple[bytes, str | None]]
    tests_commit: str | None
    folder: list[tuple[str, str]]


class Sources:
    """Owns the project's repositories, overlays and patches. Makes points, and checks them out."""

    def __init__(
        self,
        recipe: Recipe,
        recipe_dir: Path,
        expand: Callable[[str], str],
        outputs: Sequence[Path],
        only: Sequence[Path] | None = None,  # of a folder's files
    ) -> None:
        self.clones = Clones()
        self.holds: tuple[Hold, ...] = ()
        self.scratch: Path | None = None  # a folder that goes when the search ends
        self._reverts: dict[tuple[str, tuple[Culprit, ...]], Revert] = {}
        self._reverting = Lock()
        self._after: tuple[str, ...] | None = None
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
        # The overlays that nobody asked for, each with whether it is needed before the build ends.
        self.carried: dict[str, bool] = {}
        for spec in recipe.overlay:
            self.overlays += read_overlay(expand(spec), self.repository, self.worktree)
        self._patches = [self._load(patch) for patch in recipe.patches]

    @property
    def history(self) -> Repository:
        if self.repository is None:
            raise UsageError(
                "the recipe names a `folder`, which has no commits; set `repo` instead"
            )
        return self.repository

    def files(self, point: Point) -> list[str]:
        """The paths in a point's checkout, submodules aside."""
        tracked = self.history.entries(point.commit) if point.commit else []
        laid_over = (file.path for file in self.overlays)
        return [*(entry.path for entry in tracked), *laid_over, *map(str, self._folder_files)]

    @cached_property
    def additions(self) -> Additions:
        return Additions(
            self.overlays,
            [(patch.diff, patch.folder) for patch in self._patches],
            self._tests and self._tests[1],
            [(str(path), keys.file_digest(file)) for path, file in self._folder_files.items()],
        )

    def snapshot(self, store: Path) -> "Sources":
        """With a copy of the plain folder, so that edits to it do not reach later points."""
        self._copy_folder(store)
        copied = copy(self)
        copied._folder_files = {path: store / path for path in self._folder_files}
        return copied

    def hold(self, path: str, rev: str, commit: str) -> None:
        """Keep a submodule of `commit` at `rev` in every point."""
        self.holds += (Hold(path, self.submodule_at(path, commit, rev).resolve(rev)),)

    def point(self, revision: Revision | None, driver: str | None) -> Point:
        commit, tree = revision or (None, "")
        patches = self._patches_at(commit) if self._patches else ()
        tree = commit or "" if self._by_commit else tree
        return Point(commit, driver, tree, patches, self.holds, after=self._after)

    def revert(self, point: Point) -> Revert:
        """The change that a point's `reverts` make to its commit. They are of one repository."""
        commit, submodule = point.commit or "", point.reverts[0].submodule
        with self._reverting:
            if (commit, point.reverts) not in self._reverts:
                commits = [each.commit for each in point.reverts]
                owner = self.history
                if submodule:
                    owner = self.submodule_at(submodule, commit, commits[0])
                for each in commits:
                    owner.patch(each)  # a partial clone fetches the files of both sides
                with TemporaryDirectory(prefix="revert-", dir=self.scratch) as folder:
                    checkout = Path(folder, "src")
                    Checkouts(self.clones, Path(folder), None).add(
                        self.history, commit, checkout, {}
                    )
                    self._reverts[commit, point.reverts] = revert(checkout, point.reverts)
            return self._reverts[commit, point.reverts]

    def read(self, point: Point, path: str) -> bytes | None:
        """A plain file as the point has it, whether from a submodule, a patch or an overlay."""
        with TemporaryDirectory(prefix="read-", dir=self.scratch) as folder:
            root = Path(folder).resolve()
            self.lay_out(point, root)
            file = root / "src" / path
            return file.read_bytes() if file.is_file() and file.resolve() == file else None

    def input(self, path: str, content: bytes) -> Input:
        """For points at which that file has this content. It is kept until the search ends."""
        made = Input(path, sha256(content).hexdigest())
        if not (stored := self._stored(made)).exists():
            stored.write_bytes(content)
        return made

    def behind(self, tests: Sequence[str]) -> "Sources":
        """With points at which these tests run first."""
        copied = copy(self)
        copied._after = tuple(tests)
        return copied

    @property
    def builds_per_driver(self) -> bool:
        return self._recipe.build.per_driver

    @property
    def has_driver_history(self) -> bool:
        return self._recipe.driver.source is not None

    def release(self, version: str) -> str:
        """The commit of a version of the driver."""
        driver, history = self._recipe.driver, self.driver_history
        if driver.source and driver.source.tag:
            own = {"BISECTOR_DRIVER": version, **driver.versions.get(version, {})}
            tag = expand_variables(driver.source.tag, {**os.environ, **own})
            return self.clones.obtain(history, tag) or history.resolve(tag)
        names = [name.partition("[")[0] for name in driver.package[:1]]
        prefixes = [*(f"{n}{joint}" for n in names for joint in ("-v", "-", "_")), "release-"]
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
        build = self._recipe.build
        files: object = point.tree
        if build.inputs and point.commit:
            with suppress(MissingFiles):  # its probe will say so
                entries = self.history.entries(point.commit)
                files = [e for e in entries if any(_within(e.path, each) for each in build.inputs)]
        changes = point.patches, point.holds, point.reverts, point.in_place, point.without
        variant = point.compiling, point.input
        return keys.digest(files, changes, variant, built_against(point, build))

    def check_inputs(self, commits: Sequence[str]) -> None:
        """A misspelt input would let commits share a build that they must not."""
        for wanted in self._recipe.build.inputs:
            if not any(_within(e.path, wanted) for c in commits for e in self.history.entries(c)):
                raise UsageError(f"build.inputs: {wanted!r} matches no tracked file")

    def lay_out(self, point: Point, root: Path, spare: Spare | None = None) -> Layout:
        """The files are the same with or without a spare layout to start from."""
        checkout, checkouts = root / "src", Checkouts(self.clones, root, spare)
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
        patches = (self._patches[position] for position in point.patches)
        patched = tuple(patch.name for patch in patches if patch.apply(checkout))
        for file in self.overlays:
            if file.path not in self.carried:
                file.write(checkout)
            elif self.carried[file.path]:
                file.carry(checkout)
        if point.input:
            self._lay_input(point.input, checkout)
        return Layout(patched, tuple(dict.fromkeys(checkouts.borrowed)), checkouts.movable)

    def dependency(self, pin: Pin) -> Repository:
        return self.clones.open(self._expand(pin.repo), self._recipe_dir, self.repository)

    def pinned(self, pin: Pin, commit: str) -> dict[str, str]:
        """The commits of its repository that a pin's files name: as spelled, and in full."""
        dependency = self.dependency(pin)
        contents = (self.history.read(commit, file) or b"" for file in pin.files)
        spelled = [word for data in contents for word in HASH.findall(text.decode(data))]
        found = {word: self.clones.obtain(dependency, word) for word in spelled}
        return {word: full for word, full in found.items() if full}

    @cached_property
    def _by_commit(self) -> bool:
        """Whether a step seems to tell commits apart even where their files are the same.

        This only saves time. Where it is wrong, the proof finds out.
        """
        recipe = self._recipe
        steps = "\n".join(filter(None, (recipe.build.scripts, recipe.test.run)))
        if _COMMIT_VARIABLE in recipe.model_dump_json() or _ASKS_GIT.search(steps):
            return True
        with suppress(FileNotFoundError):  # a missing Dockerfile is reported where it is needed
            outside = scripts.recipe_files(recipe, self._recipe_dir)
            if any(_COMMIT_VARIABLE.encode() in file.read_bytes() for file in outside):
                return True
        # The files that the steps name, and those at the top, where make and pip look.
        words = (
            os.path.normpath(word) for word in scripts.words(steps) if "." in word or "/" in word
        )
        named = [word for word in words if word != "." and not word.startswith(("..", "/"))]
        if not (repository := self.repository):
            return False

        def files() -> Iterator[TreeEntry]:  # not listed unless some may be missing
            yield from (entry for entry in repository.entries("HEAD") if "/" not in entry.path)
            yield from repository.entries("HEAD", *paths) if paths else ()

        paths = [f":(literal){word}" for word in named]
        try:
            repository.fetch_entries(files())
        except (MissingFiles, GitError):
            return True  # it costs a build at most
        return bool(
            repository.ask("grep", "-lIF", _COMMIT_VARIABLE, "HEAD", "--", ":(glob)*", *paths)
        )

    def _apply_revert(self, point: Point, checkout: Path) -> None:
        made = self.revert(point)
        if made.is_refused:
            raise Untestable(
                f"the revert conflicts in {', '.join(text.abridged(made.conflicts, 3))}"
            )
        if made.diff:
            LoadedPatch("revert", made.diff, None).force(checkout)
            # A step may ask git for the files, or whether they are dirty.
            commit_changes(checkout, point.reverts[0].submodule, f"Revert {point.reverted}")

    def _stored(self, input: Input) -> Path:
        assert self.scratch, "the search has not started"
        return self.scratch / f"input-{input.digest}"

    def _lay_input(self, input: Input, checkout: Path) -> None:
        is_executable = os.access(checkout / input.path, os.X_OK)
        OverlayFile(input.path, self._stored(input).read_bytes(), is_executable).write(checkout)

    def _patches_at(self, commit: str | None) -> tuple[int, ...]:
        ranges = enumerate(patch.commits for patch in self._patches)
        return tuple(number for number, commits in ranges if commits is None or commit in commits)

    def _repin(self, pin: Pin, commit: str, held: str, checkout: Path) -> None:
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
        """`path` may lead through other submodules, or be the first file of a pin."""
        for pin in self._recipe.pins:
            if pin.files[0] == path:
                return self.dependency(pin)
        repository, rest = self.history, path
        try:
            while rest not in (links := repository.submodules(commit)):
                outer = next(link for link in links if rest.startswith(f"{link}/"))
                repository = self.clones.submodule(repository, commit, outer, links[outer])
                commit, rest = links[outer], rest.removeprefix(f"{outer}/")
            return self.clones.submodule(repository, commit, rest, rev)
        except (StopIteration, LookupError):
            raise UsageError(
                f"{path} is not a submodule; there are: {', '.join(links) or 'none'}"
            ) from None
        except Untestable as error:
            raise UsageError(str(error)) from error

    def _load(self, patch: Patch) -> LoadedPatch:
        span = self._expand(patch.range or "")
        commits = frozenset(self.history.resolve_range(span)) if patch.range else None
        if patch.file:
            diff = LoadedPatch.read(self._recipe_dir / self._expand(patch.file))
            return LoadedPatch(patch.file, diff, commits, patch.submodule)
        rev, source = self._expand(patch.commit or ""), self.history
        if patch.submodule:
            source = self.submodule_at(patch.submodule, source.resolve("HEAD"), rev)
        return LoadedPatch(rev, source.patch(source.resolve(rev)), commits, patch.submodule)


def built_against(point: Point, build: Build) -> object:
    """What goes into a build besides its files. A build system does not see it change."""
    installed = build.per_driver and point.driver, point.source, point.changes, point.release
    # Only then does BAD also answer the checks with which the build configures itself.
    is_all_by_bad = bool(point.compiling and point.compiling.guilty == WHOLE_BUILD)
    return installed, is_all_by_bad, [each for each in point.settings if each.for_build]


def _within(path: str, wanted: str) -> bool:
    wanted = wanted.removeprefix("./").rstrip("/")
    return wanted in (".", path) or path.startswith(f"{wanted}/") or fnmatchcase(path, wanted)
