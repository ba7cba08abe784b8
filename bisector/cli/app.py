"""The program: its commands and its exit statuses."""

import atexit
import gc
import os
import shutil
import sys
from typing import Annotated, NoReturn

import typer

from bisector import __version__, redaction, text
from bisector.cli import searches, tools
from bisector.cli.shared_options import CheckCommand, FollowUpCommand, SearchCommand
from bisector.errors import Fault, UsageError

# Git sets these for its hooks. They would point each of our checkouts at the user's own index.
_GIT_LOCATIONS = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY"

app = typer.Typer(
    name="bisector",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(cls=SearchCommand)(searches.commits)
app.command(cls=SearchCommand)(searches.drivers)
app.command(cls=SearchCommand)(searches.env)
app.command(cls=SearchCommand)(searches.order)
app.command(cls=SearchCommand)(searches.triage)
app.command(cls=SearchCommand)(searches.compiler)
app.command(cls=SearchCommand)(searches.passes)
app.command(cls=FollowUpCommand)(searches.shrink)
app.command(cls=SearchCommand)(searches.watch)
app.command(cls=SearchCommand)(searches.run)
app.command(cls=FollowUpCommand)(searches.verify)
app.command()(tools.status)
app.command()(tools.mark)
app.command()(tools.report)
app.command()(tools.init)
app.command(cls=CheckCommand)(tools.check)
app.command()(tools.clean)
app.command()(tools.demo)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bisector {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the commit, driver version or package that broke or fixed a test."""
    if not shutil.which("git"):
        raise UsageError("git is not on the PATH; install it")


_program = typer.main.get_command(app)


def run() -> None:
    """Runs the command that was typed, and turns our errors into a message and an exit status."""
    # Imports and long histories make many objects and little garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in _GIT_LOCATIONS.split():
        os.environ.pop(name, None)
    try:
        try:
            _program(prog_name="bisector")
        finally:
            sys.stdout.flush()  # so that a failure to write is reported below
    except UsageError as error:
        _exit(2, f"error: {error}")
    except (Fault, OSError) as error:
        _exit(3, f"infrastructure fault: {error}\nOnce that is fixed, the same command resumes.")


def _exit(status: int, message: str) -> NoReturn:
    print(text.inert(redaction.redact(message)), file=sys.stderr)
    sys.exit(status)
