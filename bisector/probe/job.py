"""The values that describe a probe before it is made.

A `Setup` is the same for a whole search, and a `Job` asks for one probe. Both can be pickled, so a
probe runs the same on a cluster as on this machine. A point's "content" is the point without its
commit's hash (`Point.content`), so commits with identical files have the same content.
"""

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
    project: str  # a digest that names the project, so that each has its own $BISECTOR_CACHE
    caller_variables: Mapping[str, str]  # the user's variables that the recipe refers to
    script_digests: Mapping[str, str]  # the digests of the files that the recipe names, by path
    additions_digest: str  # a digest of the overlays, patches and other additions to the commits
    build_only: bool = False  # the build is the only test
    has_history: bool = True  # False if `checkout` is a plain folder and no git repository
    checkout: Path | None = None  # the user's own; no step may take the project's code from there
    selectors: tuple[str, ...] = ()  # the tests as the user named them
    mix: Mix | None = None  # `env`: the two lists of packages that the points mix
    compilers: tuple[End, End] | None = None  # `compiler`: GOOD and BAD
    artifacts: Artifacts = field(default_factory=Artifacts)  # the commits that are prebuilt
    # The user's files that the tests need. They are copied in after a build that did not make them.
    carried: tuple[OverlayFile, ...] = ()


@dataclass(frozen=True)
class Job:
    """A request for one probe: the point, the tests to run there, and which build will do."""

    point: Point

    # What to run.
    batch: tuple[str, ...] = ()  # tests that may share a process
    alone: tuple[str, ...] = ()  # tests that each need a process to themselves
    selectors: tuple[str, ...] = ()  # if given, list the test IDs that these match, and run nothing
    apart: bool = False  # the tests of `alone` failed in a batch, and may be checked in groups

    # Which build will do.
    clean: bool = False  # build nothing on top of another commit's build
    rebuild: bool = False  # make a new build, even if one is kept or cached
    reinstall: bool = False  # install the driver or packages again, even if kept or cached
    start: Point | None = None  # if this content's build is kept, move that build to the point
    incremental: bool = False  # the build may start from the nearest kept build of another commit
    newest: Point | None = None  # save a copy of this content's build before moving that build on
    records_reads: bool = False  # record which files the build and the tests read
    removed: tuple[str, ...] = ()  # the files to delete from the checkout, for a control
    straight: bool = False  # test straight after the point's own build, with no other under way

    # What to do with other builds.
    distrusted: frozenset[str] = frozenset()  # builds and installs to drop from the cache
    reserved: frozenset[Point] = frozenset()  # contents whose builds must not move to other points
    keep: frozenset[Point] = frozenset()  # contents whose builds must not be deleted yet
    nearest: tuple[Point, ...] = ()  # built contents, those that need the least rebuilding first

    images: Mapping[str, str] = field(default_factory=dict)  # each known image's digest, by name
    machine: str | None = None  # the kind of machine that must make the probe, on a cluster

    # For --compare.
    reference: Reference | None = None  # if there is none yet, this probe's outputs are saved
    for_reference: bool = False  # undo what earlier runs left, so that this is like a first run

    # The executor fills these in.
    logs: str = ""  # the name of the folder for the probe's logs
    build_key: str = ""  # points with equal keys can share a build
    prebuilt: bool = False  # fetch the point's artifact, unless a build of the point is kept

    @property
    def expects_build_failures(self) -> bool:
        """Whether a failed incremental build can be believed without trying a clean one.

        Many of the inputs that `shrink` tries cannot build, so a clean build of each would waste
        time. A wrong failure does no harm, since the final input is proved on clean builds.
        """
        return self.point.input is not None

    @property
    def may_fail_incrementally(self) -> bool:
        """Whether a failure to prepare the point may have come from an incremental build alone."""
        return self.expects_build_failures and self.incremental and not self.clean


@dataclass(frozen=True)
class Context:
    """What the executor lends to one probe: the sources, a folder for logs and a way to stop."""

    # Writes a point's `src` and `tests` into a folder, reusing the files of a spare one if given.
    lay_out: Callable[[Point, Path, Spare | None], Layout]
    logs: Path
    cancel: Event  # set once nobody needs the result any more
    announce: Callable[[str], None]  # shows the user which step is under way
    references: Path = Path()  # the folder with the saved outputs of the job's reference


class KeptBuild(NamedTuple):
    """Describes a finished build on which more tests can run without building again."""

    content: Point
    build_key: str
    clean: bool  # nothing of another commit went into it
    id: str  # identifies the build and its install, like the `sample` of the probes made on it
    straight: bool = True  # no other point's steps can have touched what it installed
