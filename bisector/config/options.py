"""The options that commands share. `cli/shared_options.py` describes and parses each of them."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_RECIPE = Path("bisector.yaml")
# These say how a point is built and tested, so `check` takes them too.
POINT_OPTIONS = ("recipe", "run", "runner", "build", "image", "no_container")
# `verify` and `shrink` take only these. They copy the others from the search that they follow.
VERIFY_OPTIONS = ("min_rate", "max_time", "max_runs", "jobs", "cluster", "fresh", "json")


@dataclass(frozen=True)
class Options:
    """The shared options, each in a field of its name. A journal stores those that were given."""

    recipe: Path | None = None
    run: str | None = None
    runner: str | None = None
    build: str | None = None
    image: str | None = None
    no_container: bool = False
    package: str | None = None
    source: str | None = None
    overlay: tuple[str, ...] = ()
    submodule: tuple[str, ...] = ()
    tests_from: tuple[str, ...] = ()
    timeout: str | None = None
    match: str | None = None
    any_failure: bool = False
    build_only: bool = False
    ask: bool = False
    metric: str | None = None
    better: str | None = None
    compare: tuple[str, ...] = ()
    rtol: str | None = None
    atol: str | None = None
    confidence: float = 0.99
    min_rate: float | None = None
    max_time: float | None = None  # in seconds
    max_runs: int | None = None
    trust_ends: bool = False
    jobs: int | None = None
    cluster: str | None = None
    fresh: bool = False
    dry_run: bool = False
    json: bool = False
