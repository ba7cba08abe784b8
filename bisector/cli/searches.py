"""The commands that build and test. `context.obj` holds the shared options that each was given."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from bisector.cli.arguments import (
    CommitOption,
    DriverOption,
    NewDriverArgument,
    OldDriverArgument,
    SearchIdArgument,
    TestsArgument,
)
from bisector.config.options import Options


def commits(
    context: Context,
    span: Annotated[
        str | None,
        Argument(
            metavar="GOOD..BAD",
            help="The older commit and the newer one. Leave GOOD out if you know none. "
            "Default: the range of the `git bisect` that is under way.",
        ),
    ] = None,
    tests: TestsArgument = None,
    driver: DriverOption = None,
    first_parent: Annotated[
        bool, Option("--first-parent", help="Do not enter merged branches.")
    ] = False,
    path: Annotated[
        list[str] | None, Option(metavar="P", help="Try the commits that touch P first.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="REV|RANGE", help="Never test these commits.")
    ] = None,
    suspect: Annotated[
        list[str] | None, Option(metavar="REV", help="Try this commit first.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="With ..BAD, look no further back than DATE.")
    ] = None,
) -> None:
    """Find the commit that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.commands.commits import bisect_commits

    command = partial(
        bisect_commits,
        span=span,
        driver=driver,
        first_parent=first_parent,
        paths=path or (),
        skip=skip or (),
        suspects=suspect or (),
        since=since,
    )
    raise Exit(search(context.obj, tests, command))


def drivers(
    context: Context,
    old: OldDriverArgument,
    new: NewDriverArgument,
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
    raise Exit(search(context.obj, tests, command))


def env(
    context: Context,
    good: Annotated[
        str, Argument(metavar="GOOD", help="A list of packages or variables, or an image.")
    ],
    bad: Annotated[str, Argument(metavar="BAD", help="The same for the newer environment.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the package or variable that broke or fixed each test."""
    from bisector.cli.output import search
    from bisector.commands.env import bisect_environments

    command = partial(bisect_environments, good=good, bad=bad, commit=commit, driver=driver)
    raise Exit(search(context.obj, tests, command))


def order(
    context: Context,
    victim: Annotated[str, Argument(metavar="VICTIM", help="A test that passes by itself.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the earlier test that makes another test fail."""
    from bisector.cli.output import search
    from bisector.commands.order import find_spoilers

    command = partial(find_spoilers, victim=victim, commit=commit, driver=driver)
    raise Exit(search(context.obj, tests, command))


def compiler(
    context: Context,
    good: Annotated[
        str, Argument(metavar="GOOD", help="A command such as 'clang-14 -O2', or a driver version.")
    ],
    bad: Annotated[str, Argument(metavar="BAD", help="The same for the compiler that fails.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the file, flag and pass that a compiler gets wrong."""
    from bisector.cli.output import search
    from bisector.commands.compiler import bisect_compilers

    command = partial(bisect_compilers, good=good, bad=bad, commit=commit, driver=driver)
    raise Exit(search(context.obj, tests, command))


def passes(
    context: Context,
    tests: TestsArgument = None,
    of: Annotated[
        str | None,
        Option(metavar="llvm|xla|inductor", help="The compiler. Default: the one in the recipe."),
    ] = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
) -> None:
    """Find the pass at fault in a JIT or another compiler."""
    from bisector.cli.output import search
    from bisector.commands.passes import bisect_passes

    raise Exit(
        search(context.obj, tests, partial(bisect_passes, of=of, commit=commit, driver=driver))
    )


def triage(
    context: Context,
    span: Annotated[str, Argument(metavar="GOOD..BAD", help="The older commit and the newer one.")],
    old: OldDriverArgument,
    new: NewDriverArgument,
    tests: TestsArgument = None,
) -> None:
    """Find out whether a commit or the driver is to blame."""
    from bisector.cli.output import search
    from bisector.commands.triage import triage

    raise Exit(search(context.obj, tests, partial(triage, span=span, old=old, new=new)))


def watch(
    context: Context,
    state: Annotated[Path, Option(metavar="DIR", help="A folder that you keep between runs.")],
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
    write_skiplist: Annotated[
        Path | None, Option(metavar="FILE", help="Write the skip list without the tests that pass.")
    ] = None,
) -> None:
    """Test the tip from scheduled CI, and trace what changed."""
    from bisector.cli.output import search
    from bisector.commands.watch.tick import watch

    command = partial(watch, folder=state, commit=commit, driver=driver, write_to=write_skiplist)
    raise Exit(search(context.obj, tests, command))


def run(
    context: Context,
    tests: TestsArgument = None,
    commit: CommitOption = None,
    driver: DriverOption = None,
    env: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="Packages and variables to use."),
    ] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Run the tests N times.")] = 1,
    reference: Annotated[
        str | None, Option(metavar="ID", help="With --compare, use this search's reference.")
    ] = None,
    shell: Annotated[bool, Option("--shell", help="Open a shell there, and run no tests.")] = False,
) -> None:
    """Build one point and run the tests there."""
    from bisector.cli.output import invoked, search
    from bisector.commands.run import open_shell, run_point

    options: Options = context.obj
    if not shell or options.dry_run:
        raise Exit(
            search(
                options, tests, lambda each: run_point(each, commit, driver, env, repeat, reference)
            )
        )
    with invoked(options, (), live=False) as invocation:
        status = open_shell(invocation, commit, driver, env)
    raise Exit(1 if status else 0)


def verify(context: Context, search_id: SearchIdArgument = None) -> None:
    """Check that reverting a search's culprit fixes the test."""
    from bisector.cli.output import search
    from bisector.commands.verify import verify

    raise Exit(search(context.obj, (), partial(verify, search_id=search_id)))


def shrink(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="An input of the test. It is only read.")],
    search_id: Annotated[
        str | None, Option("--search", metavar="ID", help="A search's ID. Default: the latest.")
    ] = None,
    reducer: Annotated[
        str | None,
        Option(
            "--with",
            metavar="cvise|llvm-reduce",
            help="The reducer. By default, lines are deleted.",
        ),
    ] = None,
) -> None:
    """Find the smallest input that still shows a search's culprit."""
    from bisector.cli.output import search
    from bisector.commands.shrink.command import shrink

    command = partial(shrink, file=file, search_id=search_id, reducer=reducer)
    raise Exit(search(context.obj, (), command))
