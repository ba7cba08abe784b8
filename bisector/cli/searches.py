"""The commands that build and test."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bisector.cli.options import (
    CommitOption,
    DriverOption,
    NewDriver,
    OldDriver,
    OptionalRangeArgument,
    RangeArgument,
    SearchId,
    TestsArgument,
    with_options,
)
from bisector.config.options import VERIFY_OPTIONS, Options


@with_options()
def commits(
    options: Options,
    span: OptionalRangeArgument = None,
    tests: TestsArgument = None,
    driver: DriverOption = None,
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
    since: Annotated[
        str | None, Option(metavar="DATE", help="With ..BAD: go back no further.")
    ] = None,
) -> None:
    """Find the commit that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.commands.commits import bisect_commits

    flags = first_parent, path or (), skip or (), suspect or (), since
    raise Exit(search(options, tests, lambda each: bisect_commits(each, span, driver, *flags)))


@with_options()
def drivers(
    options: Options,
    old: OldDriver,
    new: NewDriver,
    tests: TestsArgument = None,
    commit: CommitOption = None,
    every: Annotated[
        bool, Option("--all", help="Test every version, and report each change.")
    ] = False,
    skip: Annotated[list[str] | None, Option(metavar="V", help="Never test this version.")] = None,
) -> None:
    """Find the driver version that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.commands.drivers import bisect_drivers

    command = partial(bisect_drivers, old=old, new=new, commit=commit, every=every, skip=skip or ())
    raise Exit(search(options, tests, command))


@with_options()
def env(
    options: Options,
    good: Annotated[str, Argument(metavar="GOOD", help="Packages, NAME=value lines, or an image.")],
    bad: Annotated[str, Argument(metavar="BAD", help="The same, of the other environment.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the package or variable that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.commands.env import bisect_environments

    command = partial(bisect_environments, good=good, bad=bad, commit=commit, driver=driver)
    raise Exit(search(options, tests, command))


@with_options()
def order(
    options: Options,
    victim: Annotated[str, Argument(metavar="VICTIM", help="A test that passes by itself.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the earlier test that makes this one fail."""
    from bisector.cli.output import search
    from bisector.commands.order import find_spoilers

    command = partial(find_spoilers, victim=victim, commit=commit, driver=driver)
    raise Exit(search(options, tests, command))


@with_options()
def compiler(
    options: Options,
    good: Annotated[
        str, Argument(metavar="GOOD", help="A command such as 'clang-14 -O2', or a driver version.")
    ],
    bad: Annotated[str, Argument(metavar="BAD", help="The same, of the compiler that fails.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the source file, flag, pass and function that a compiler gets wrong."""
    from bisector.cli.output import search
    from bisector.commands.compiler import bisect_compilers

    command = partial(bisect_compilers, good=good, bad=bad, commit=commit, driver=driver)
    raise Exit(search(options, tests, command))


@with_options()
def passes(
    options: Options,
    tests: TestsArgument = None,
    of: Annotated[
        str | None, Option(metavar="llvm|xla|inductor", help="Default: the recipe's `passes`.")
    ] = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the pass of a compiler that runs inside the build or the tests."""
    from bisector.cli.output import search
    from bisector.commands.passes import bisect_passes

    raise Exit(search(options, tests, partial(bisect_passes, of=of, commit=commit, driver=driver)))


@with_options()
def triage(
    options: Options,
    span: RangeArgument,
    old: OldDriver,
    new: NewDriver,
    tests: TestsArgument = None,
) -> None:
    """Both moved: find whether the commit or the driver is to blame."""
    from bisector.cli.output import search
    from bisector.commands.triage import triage

    raise Exit(search(options, tests, partial(triage, span=span, old=old, new=new)))


@with_options()
def watch(
    options: Options,
    state: Annotated[Path, Option(metavar="DIR", help="The folder that goes from tick to tick.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
    write_skiplist: Annotated[
        Path | None, Option(metavar="FILE", help="Write the skip list without its cleared entries.")
    ] = None,
) -> None:
    """One tick of scheduled CI: test the tip, and trace what changed."""
    from bisector.cli.output import search
    from bisector.commands.watch.tick import watch

    command = partial(watch, folder=state, commit=commit, driver=driver, write_to=write_skiplist)
    raise Exit(search(options, tests, command))


@with_options()
def run(
    options: Options,
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
    env: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="Packages and variables to use."),
    ] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Run the tests N times.")] = 1,
    reference: Annotated[
        str | None, Option(metavar="ID", help="With --compare: the search whose reference to use.")
    ] = None,
    shell: Annotated[
        bool, Option("--shell", help="Open a shell in the built point instead.")
    ] = False,
) -> None:
    """Build one point and run the tests there."""
    from bisector.cli.output import invoked, search
    from bisector.commands.run import open_shell, run_point

    if not shell or options.dry_run:
        raise Exit(
            search(
                options, tests, lambda each: run_point(each, commit, driver, env, repeat, reference)
            )
        )
    with invoked(options, (), live=False) as invocation:
        status = open_shell(invocation, commit, driver, env)
    raise Exit(1 if status else 0)


@with_options(*VERIFY_OPTIONS)
def verify(options: Options, search_id: SearchId = None) -> None:
    """Revert a search's culprit on its newer end, and see whether that cures the test."""
    from bisector.cli.output import search
    from bisector.commands.verify import verify

    raise Exit(search(options, (), partial(verify, search_id=search_id)))
