"""The program: its commands and its exit statuses."""

import atexit
import gc
import os
import shutil
import sys
from typing import Annotated, NoReturn

import typer

from bisector import __version__, redaction, text
from bisector.cli import searches, shrink, tools
from bisector.errors import Fault, UsageError

# Set when we run from a git hook, they would point every checkout at the user's own index.
_GIT_LOCATIONS = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY"

app = typer.Typer(
    name="bisector",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(searches.commits, searches.drivers, searches.env, searches.order, searches.triage),
    *(searches.compiler, searches.passes, shrink.shrink),
    *(searches.watch, searches.run, searches.verify),
    *(tools.status, tools.mark, tools.report, tools.init, tools.check, tools.clean, tools.demo),
):
    app.command()(command)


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
    # Imports and long histories make many objects and little garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in _GIT_LOCATIONS.split():
        os.environ.pop(name, None)
    try:
        try:
            _program(prog_name="bisector")
        finally:
            sys.stdout.flush()  # while a failure can still be told
    except UsageError as error:
        _exit(2, f"error: {error}")
    except (Fault, OSError) as error:
        _exit(3, f"infrastructure fault: {error}\nOnce that is mended, the same command resumes.")


def _exit(status: int, message: str) -> NoReturn:
    print(text.inert(redaction.redact(message)), file=sys.stderr)
    sys.exit(status)
