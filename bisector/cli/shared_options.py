"""The options that several commands share.

Typer reads a command's options from its function, and cannot share them between functions. So
`shared_options` declares them once, and the command classes below add them to a command. Such a
command finds the parsed `Options` in its context's `obj`.
"""

from pathlib import Path
from typing import Annotated, Any, get_args

from typer import BadParameter, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from bisector import text
from bisector.config.options import DEFAULT_RECIPE, POINT_OPTIONS, VERIFY_OPTIONS, Options
from bisector.model import RunnerName

_app = Typer(add_completion=False, rich_markup_mode=None)


def _rate(typed: str) -> float:
    rate = float(typed[:-1]) / 100 if typed.endswith("%") else float(typed)
    if not 0 < rate <= 1:
        raise BadParameter(f"{typed} is not between 0 and 1; write it like 0.05 or 5%")
    return rate


def _confidence(typed: str) -> float:
    if not 0.5 < float(typed) < 1:
        raise BadParameter(f"it must lie between 0.5 and 1, such as 0.99, not {typed}")
    return float(typed)


def _duration(typed: str) -> float:
    try:
        return text.parse_duration(typed)
    except ValueError as error:
        raise BadParameter(str(error)) from error


@_app.command()
def shared_options(
    recipe: Annotated[
        Path | None,
        Option("-r", "--recipe", metavar="FILE", help=f"The recipe. Default: {DEFAULT_RECIPE}."),
    ] = None,
    run: Annotated[str | None, Option(metavar="CMD", help="The test command.")] = None,
    runner: Annotated[
        str | None,
        Option(metavar="NAME", help=f"The test runner: {', '.join(get_args(RunnerName))}."),
    ] = None,
    build: Annotated[str | None, Option(metavar="CMD", help="The build command.")] = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="Build and test in this image.")
    ] = None,
    no_container: Annotated[
        bool, Option("--no-container", help="Build and test on the host, whatever the recipe says.")
    ] = False,
    package: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="Use this Python package as the driver.")
    ] = None,
    source: Annotated[
        str | None,
        Option(
            metavar="URL", help="The driver's repository, so that its commits are searched too."
        ),
    ] = None,
    overlay: Annotated[
        list[str] | None,
        Option(metavar="[REV:]PATH", help="Copy this file or folder into every checkout."),
    ] = None,
    submodule: Annotated[
        list[str] | None,
        Option(metavar="PATH=REV", help="Keep this submodule at REV, whatever the commit says."),
    ] = None,
    tests_from: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Read test IDs from a log or a list. - is standard input."),
    ] = None,
    timeout: Annotated[
        str | None, Option(metavar="90s", help="Count a test as failed after this long.")
    ] = None,
    match: Annotated[
        str | None, Option(metavar="REGEX", help="Count only failures whose output matches.")
    ] = None,
    any_failure: Annotated[
        bool, Option("--any-failure", help="Treat every kind of failure as the same one.")
    ] = False,
    build_only: Annotated[
        bool, Option("--build-only", help="Find where the build broke, and run no tests.")
    ] = False,
    ask: Annotated[
        bool, Option("--ask", help="Ask you whether each point is good or bad.")
    ] = False,
    metric: Annotated[
        str | None,
        Option(metavar="REGEX|duration|benchmark|memory", help="Find where this number changed."),
    ] = None,
    better: Annotated[
        str | None,
        Option(metavar="lower|higher", help="Which values of --metric are better. Default: lower."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(metavar="stdout|PATH", help="Fail where this output differs from the older end's."),
    ] = None,
    rtol: Annotated[
        str | None, Option(metavar="X", help="The relative tolerance of --compare. Default: 0.")
    ] = None,
    atol: Annotated[
        str | None, Option(metavar="X", help="The absolute tolerance of --compare. Default: 0.")
    ] = None,
    confidence: Annotated[
        float, Option(metavar="P", parser=_confidence, help="How sure a verdict must be.")
    ] = Options.confidence,
    min_rate: Annotated[
        float | None,
        Option(
            metavar="RATE",
            parser=_rate,
            help="The lowest failure rate to rule out before the verdict is 'no change'. "
            "Give 1 for a deterministic test. Default: 5%.",
        ),
    ] = None,
    max_time: Annotated[
        float | None,
        Option(metavar="2h", parser=_duration, help="Stop after this long. You can resume."),
    ] = None,
    max_runs: Annotated[
        int | None, Option(metavar="N", min=1, help="Stop when the search has made N test runs.")
    ] = None,
    trust_ends: Annotated[
        bool,
        Option(
            "--trust-ends",
            help="Assume that the test always passes at the older end and always fails at the "
            "newer one. This skips both ends, and the proof.",
        ),
    ] = False,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", min=1, help="Test N points at once.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Build and test on this Dask cluster.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Start again, even if a search could be resumed.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the tests, and how many builds to expect.")
    ] = False,
    json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> Options:
    return Options(
        recipe=recipe,
        run=run,
        runner=runner,
        build=build,
        image=image,
        no_container=no_container,
        package=package,
        source=source,
        overlay=tuple(overlay or ()),
        submodule=tuple(submodule or ()),
        tests_from=tuple(tests_from or ()),
        timeout=timeout,
        match=match,
        any_failure=any_failure,
        build_only=build_only,
        ask=ask,
        metric=metric,
        better=better,
        compare=tuple(compare or ()),
        rtol=rtol,
        atol=atol,
        confidence=confidence,
        min_rate=min_rate,
        max_time=max_time,
        max_runs=max_runs,
        trust_ends=trust_ends,
        jobs=jobs,
        cluster=cluster,
        fresh=fresh,
        dry_run=dry_run,
        json=json,
    )


_shared = get_command(_app)


class SearchCommand(TyperCommand):
    """A command that takes the shared options besides its own."""

    offered = tuple(option.name for option in _shared.params)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [option for option in _shared.params if option.name in self.offered]

    def invoke(self, ctx: Any) -> Any:
        assert _shared.callback
        ctx.obj = _shared.callback(**{name: ctx.params.pop(name) for name in self.offered})
        return super().invoke(ctx)


class FollowUpCommand(SearchCommand):
    """A command that goes on from an earlier search, and so takes most options from there."""

    offered = VERIFY_OPTIONS


class CheckCommand(SearchCommand):
    """A command that takes only the options that say how a point is built and tested."""

    offered = POINT_OPTIONS
