"""The options that commands share. The command line is generated from these fields."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from bisector.model import RunnerName
from bisector.text import parse_duration

DEFAULT_RECIPE = Path("bisector.yaml")
# These say how a point is built and tested. `check` takes them too.
POINT_OPTIONS = ("recipe", "run", "runner", "build", "image", "no_container")
# `verify` takes all others from the search that it is about.
VERIFY_OPTIONS = ("min_rate", "max_time", "max_runs", "jobs", "cluster", "fresh", "json")


class Spelling(NamedTuple):
    metavar: str | None  # None: a flag
    help: str
    short: str | None = None
    parse: Callable[[str], object] | None = None  # raises ValueError
    least: int | None = None


def _option(metavar: str | None, help: str, default: object = None, **more: Any) -> Any:
    return field(default=default, metadata={"spelling": Spelling(metavar, help, **more)})


def _flag(help: str) -> Any:
    return _option(None, help, False)


def _rate(spelled: str) -> float:
    rate = float(spelled[:-1]) / 100 if spelled.endswith("%") else float(spelled)
    if not 0 < rate <= 1:
        raise ValueError(f"{spelled} is not between 0 and 1; write it like 0.05 or 5%")
    return rate


def _confidence(spelled: str) -> float:
    if not 0.5 < float(spelled) < 1:
        raise ValueError(f"it must lie between 0.5 and 1, such as 0.99, not {spelled}")
    return float(spelled)


@dataclass(frozen=True)
class Options:
    recipe: Path | None = _option("FILE", f"Default: {DEFAULT_RECIPE}.", short="-r")  # noqa: RUF009
    run: str | None = _option("CMD", "The test command.")
    runner: str | None = _option("NAME", f"One of {', '.join(get_args(RunnerName))}.")
    build: str | None = _option("CMD", "The build command.")
    image: str | None = _option("IMAGE", "Run the steps in this image.")
    no_container: bool = _flag("Run the steps on the host.")
    package: str | None = _option("NAME[,NAME]", "The driver is this Python package.")
    source: str | None = _option("URL", "The driver's repository, to go on into its commits.")
    overlay: tuple[str, ...] = _option("[REV:]PATH", "Lay this over every point.", ())
    submodule: tuple[str, ...] = _option("PATH=REV", "Hold a submodule there at every point.", ())
    tests_from: tuple[str, ...] = _option("FILE", "Read IDs from a log or list; - is stdin.", ())
    timeout: str | None = _option("90s", "The time that each test gets.")
    match: str | None = _option("REGEX", "Count only failures whose output matches.")
    any_failure: bool = _flag("Count every kind of failure.")
    build_only: bool = _flag("Judge the build, and run no tests.")
    ask: bool = _flag("Judge each point yourself.")
    metric: str | None = _option(
        "REGEX|duration|benchmark|memory", "Find where this number shifted."
    )
    better: str | None = _option("lower|higher", "The metric's good direction. Default: lower.")
    compare: tuple[str, ...] = _option(
        "stdout|PATH", "Fail where this output differs from the older end's.", ()
    )
    rtol: str | None = _option("X", "The relative tolerance of --compare. Default: 0.")
    atol: str | None = _option("X", "Its absolute tolerance. Default: 0.")
    confidence: float = _option("P", "How sure to be. Default: 0.99.", 0.99, parse=_confidence)
    min_rate: float | None = _option(
        "RATE", "Rarest failure to rule out; 1 if steady. Default: 5%.", parse=_rate
    )
    max_time: float | None = _option("2h", "Stop, undecided, after so long.", parse=parse_duration)
    max_runs: int | None = _option("N", "Stop, undecided, at N runs in all.", least=1)
    trust_ends: bool = _flag("Assume a steady regression; skip the ends.")
    jobs: int | None = _option("N", "Probe N points at once.", short="-j", least=1)
    cluster: str | None = _option("ADDRESS", "Send the probes to this Dask scheduler.")
    fresh: bool = _flag("Start again, although a search could be resumed.")
    dry_run: bool = _flag("Show the tests, and the points and builds ahead.")
    json: bool = _flag("Print the report as JSON.")
