"""The options that several commands share, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bisector.errors import UsageError
from bisector.text import parse_duration
from bisector.workflows.options import Options

Tests = Annotated[
    list[str] | None,
    Argument(
        metavar="[TEST]...",
        help="Test IDs, files, names or patterns. Default: the recipe's, or all.",
    ),
]
Commit = Annotated[
    str | None, Option("--commit", metavar="REV", help="The commit to use. Default: HEAD.")
]
Driver = Annotated[str | None, Option("--driver", metavar="V", help="The driver version to use.")]
Span = Annotated[str, Argument(metavar="GOOD..BAD", help="The older commit and the newer one.")]
OldDriver = Annotated[str, Argument(metavar="OLD", help="The older driver version.")]
NewDriver = Annotated[str, Argument(metavar="NEW", help="The newer driver version.")]


def _text(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


def _flag(name: str, help: str) -> Any:
    return Option(name, help=help)


def _point_options(
    recipe: Annotated[
        Path | None, _text("FILE", "The recipe. Default: bisector.yaml.", "-r", "--recipe")
    ] = None,
    run: Annotated[str | None, _text("CMD", "The test command.")] = None,
    runner: Annotated[str | None, _text("NAME", "pytest, gtest, ctest, junit or command.")] = None,
    build: Annotated[str | None, _text("CMD", "The build command.")] = None,
    image: Annotated[str | None, _text("IMAGE", "Run the steps in this image.", "--image")] = None,
    no_container: Annotated[bool, _flag("--no-container", "Run the steps on the host.")] = False,
) -> None: ...


def _run_options(
    overlay: Annotated[list[str] | None, _text("[REV:]PATH", "Lay this over every point.")] = None,
    submodule: Annotated[
        list[str] | None, _text("PATH=REV", "Hold a submodule there at every point.")
    ] = None,
    tests_from: Annotated[
        list[str] | None, _text("FILE", "Read IDs from a log, report or list; - is stdin.")
    ] = None,
    timeout: Annotated[str | None, _text("90s", "The time that each test gets.")] = None,
    match: Annotated[
        str | None, _text("REGEX", "Count only failures whose output matches.")
    ] = None,
    any_failure: Annotated[bool, _flag("--any-failure", "Count every kind of failure.")] = False,
    build_only: Annotated[
        bool, _flag("--build-only", "Judge the build, and run no tests.")
    ] = False,
    metric: Annotated[
        str | None, _text("REGEX|duration", "Find where this number shifted.")
    ] = None,
    better: Annotated[
        str | None, _text("lower|higher", "The metric's good direction. Default: lower.")
    ] = None,
    confidence: Annotated[float, _text("P", "How sure a verdict must be. Default: 0.99.")] = 0.99,
    min_rate: Annotated[
        str | None, _text("RATE", "The rarest failure to rule out. Default: 0.05.")
    ] = None,
    max_time: Annotated[str | None, _text("2h", "Stop, undecided, after this long.")] = None,
    max_runs: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop, undecided, at N runs in all.")
    ] = None,
    trust_ends: Annotated[
        bool, _flag("--trust-ends", "Assume a steady regression; skip the ends.")
    ] = False,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", min=1, metavar="N", help="Probe N points at once.")
    ] = None,
    cluster: Annotated[
        str | None, _text("ADDRESS", "Send the probes to this Dask scheduler.")
    ] = None,
    fresh: Annotated[
        bool, _flag("--fresh", "Start again, although a search could be resumed.")
    ] = False,
    dry_run: Annotated[
        bool, _flag("--dry-run", "Show the tests and the number of points.")
    ] = False,
    json: Annotated[bool, _flag("--json", "Print the report as JSON.")] = False,
) -> None: ...


def _taking(
    *declarations: Callable[..., None],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A decorator that offers the declared options, and hands them over as `options`."""
    shared = {
        name: p for each in declarations for name, p in inspect.signature(each).parameters.items()
    }

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**given: Any) -> None:
            command(_parse({name: given.pop(name) for name in shared}), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, *shared.values()]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_options

    return decorate


with_point_options = _taking(_point_options)
with_all_options = _taking(_point_options, _run_options)


def _parse(given: dict[str, Any]) -> Options:
    values: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None
    }
    for name, parse in (("max_time", parse_duration), ("min_rate", _rate)):
        try:
            values |= {name: parse(values[name])} if name in values else {}
        except ValueError as error:
            raise UsageError(f"--{name.replace('_', '-')}: {error}") from error
    options = Options(**values)
    if not 0.5 < options.confidence < 1:
        raise UsageError(
            f"--confidence must lie between 0.5 and 1, such as 0.99, not {options.confidence:g}"
        )
    return options


def _rate(spelled: str) -> float:
    rate = float(spelled[:-1]) / 100 if spelled.endswith("%") else float(spelled)
    if not 0 < rate < 1:
        raise ValueError(f"{spelled} is not between 0 and 1; write it like 0.05 or 5%")
    return rate
