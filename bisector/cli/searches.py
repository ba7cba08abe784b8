"""The commands that build and test."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from bisector.cli.options import Commit, Driver, NewDriver, OldDriver, Span, Tests, with_all_options
from bisector.workflows.options import Options


@with_all_options
def commits(
    options: Options,
    span: Span,
    tests: Tests = None,
    driver: Driver = None,
    first_parent: Annotated[
        bool, Option("--first-parent", help="Do not enter merged branches.")
    ] = False,
    path: Annotated[
        list[str] | None, Option(metavar="P", help="Search the commits that touch P.")
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="REV|RANGE", help="Never test these.")] = None,
    suspect: Annotated[
        list[str] | None, Option(metavar="REV", help="Try this commit first.")
    ] = None,
) -> None:
    """Find the commit that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.workflows.commits import bisect_commits

    workflow = partial(
        bisect_commits,
        span=span,
        driver=driver,
        first_parent=first_parent,
        paths=path or (),
        skip=skip or (),
        suspects=suspect or (),
    )
    raise Exit(search(options, tests, workflow))


@with_all_options
def drivers(
    options: Options,
    old: OldDriver,
    new: NewDriver,
    tests: Tests = None,
    commit: Commit = None,
    every: Annotated[
        bool, Option("--all", help="Test every version, and report each change.")
    ] = False,
    skip: Annotated[list[str] | None, Option(metavar="V", help="Never test this version.")] = None,
) -> None:
    """Find the driver version that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.workflows.drivers import bisect_drivers

    workflow = partial(
        bisect_drivers, old=old, new=new, commit=commit, every=every, skip=skip or ()
    )
    raise Exit(search(options, tests, workflow))


@with_all_options
def triage(
    options: Options, span: Span, old: OldDriver, new: NewDriver, tests: Tests = None
) -> None:
    """Both moved: find whether the commit or the driver is to blame."""
    from bisector.cli.output import search
    from bisector.workflows.triage import triage

    raise Exit(search(options, tests, lambda plan: triage(plan, span, old, new)))


@with_all_options
def watch(
    options: Options,
    state: Annotated[Path, Option(metavar="DIR", help="The folder that goes from tick to tick.")],
    tests: Tests = None,
    commit: Commit = None,
    driver: Driver = None,
    write_skiplist: Annotated[
        Path | None, Option(metavar="FILE", help="Write the skip list without its cleared entries.")
    ] = None,
) -> None:
    """One tick of scheduled CI: test the tip, and trace what changed."""
    from bisector.cli.output import search
    from bisector.workflows.watch.tick import watch

    workflow = partial(watch, folder=state, commit=commit, driver=driver, write_to=write_skiplist)
    emptied = write_skiplist is not None  # by an earlier tick
    raise Exit(search(options, tests, workflow, state=[state.resolve()], may_be_empty=emptied))


@with_all_options
def run(
    options: Options,
    tests: Tests = None,
    commit: Commit = None,
    driver: Driver = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Run the tests N times.")] = 1,
    shell: Annotated[
        bool, Option("--shell", help="Open a shell in the built point instead.")
    ] = False,
) -> None:
    """Build one point and run the tests there."""
    from bisector.cli.output import search
    from bisector.cli.progress import showing_progress
    from bisector.workflows.plan import Plan
    from bisector.workflows.single import open_shell, run_point

    if not shell or options.dry_run:
        raise Exit(search(options, tests, lambda plan: run_point(plan, commit, driver, repeat)))
    with (
        showing_progress(live=False) as progress,
        closing(Plan(options, (), progress, needs_tests=False)) as plan,
    ):
        status = open_shell(plan, commit, driver)
    raise Exit(1 if status else 0)
