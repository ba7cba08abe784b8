"""The values that go into a probe. They can be pickled, so a probe runs the same anywhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import NamedTuple

from bisector.catalogues.artifacts import Artifacts
from bisector.catalogues.mix import Mix
from bisector.compilers.ends import End
from bisector.model import Point, Reference
from bisector.recipe.schema import Recipe
from bisector.sources.overlays import OverlayFile
from bisector.sources.project import Layout
from bisector.sources.spare import Spare


@dataclass(frozen=True)
class Setup:
    """What all probes of a search have in common."""

    recipe: Recipe
    recipe_dir: Path
    project: str  # projects do not share $BISECTOR_CACHE
    caller: Mapping[str, str]  # the caller's variables that the recipe refers to
    scripts: Mapping[str, str]  # the digests of the files that the recipe names, by path
    sources: str  # a digest of what is laid over every point
    build_only: bool = False
    has_history: bool = True  # or else `checkout` is a plain folder
    checkout: Path | None = None  # the user's own, from which no step may take the project's code
    selectors: tuple[str, ...] = ()  # the tests as the user named them
    mix: Mix | None = None
    compilers: tuple[End, End] | None = None
    artifacts: Artifacts = field(default_factory=Artifacts)
    carried: tuple[OverlayFile, ...] = ()  # for the tests, where the build does not make them


@dataclass(frozen=True)
class Job:
    """One probe to make."""

    point: Point
    batch: tuple[str, ...] = ()
    alone: tuple[str, ...] = ()
    selectors: tuple[str, ...] = ()  # to expand to test IDs
    apart: bool = False  # the tests of `alone` have failed, and may be checked in groups
    clean: bool = False  # build nothing on top of another commit's build
    rebuild: bool = False  # make a new clean build, although one is kept or cached
    reinstall: bool = False  # likewise for its driver or packages
    start: Point | None = None  # if a build of this content is kept, change it into the point's
    incremental: bool = False  # it may start from the nearest kept build of another commit
    newest: Point | None = None  # the content to keep a copy of, before its build is moved on
    notes_reads: bool = False  # record which files the build and the tests read
    removed: tuple[str, ...] = ()  # the files that a control goes without
    straight: bool = False  # test straight after its own build, with no other under way
    distrusted: frozenset[str] = frozenset()  # builds and installs to drop from the cache
    reserved: frozenset[Point] = frozenset()  # kept contents that no other build may start from
    keep: frozenset[Point] = frozenset()  # the contents whose builds are still needed
    nearest: tuple[Point, ...] = ()  # built contents, those that need the least rebuilding first
    images: Mapping[str, str] = field(default_factory=dict)  # names that are resolved already
    machine: str | None = None
    reference: Reference | None = None  # with none, the outputs of --compare are saved as one
    for_reference: bool = False  # it must start from the built state, as each point's first does
    # The executor fills these in.
    logs: str = ""
    build_key: str = ""  # points with equal keys can share a build
    prebuilt: bool = False  # fetch its artifact, unless a build of it is kept


@dataclass(frozen=True)
class Context:
    """A probe's link to whoever runs it."""

    lay_out: Callable[[Point, Path, Spare | None], Layout]  # writes `src` and `tests` in a folder
    logs: Path
    cancel: Event
    announce: Callable[[str], None]
    references: Path = Path()  # the files of the job's reference


class KeptBuild(NamedTuple):
    """A build that is kept for repeats."""

    content: Point
    build_key: str
    clean: bool
    id: str  # as in Probe.sample
    straight: bool = True  # a probe on it would be
