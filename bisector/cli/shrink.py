"""The command line of `bisector shrink`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bisector.cli.options import with_options
from bisector.config.options import VERIFY_OPTIONS, Options


@with_options(*VERIFY_OPTIONS)
def shrink(
    options: Options,
    file: Annotated[Path, Argument(metavar="FILE", help="An input of the test. It is only read.")],
    search_id: Annotated[
        str | None, Option("--search", metavar="ID", help="A search's ID. Default: the latest.")
    ] = None,
    reducer: Annotated[
        str | None,
        Option("--with", metavar="cvise|llvm-reduce", help="Use this reducer. Default: by lines."),
    ] = None,
) -> None:
    """Find the smallest input that still fails at a search's culprit, and passes before it."""
    from bisector.cli.output import search
    from bisector.commands.shrink.command import shrink

    command = partial(shrink, file=file, search_id=search_id, reducer=reducer)
    raise Exit(search(options, (), command))
