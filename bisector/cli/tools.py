"""The commands that run no search of the user's: reports, marks, templates and upkeep."""

from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from bisector import redaction, text
from bisector.cli.arguments import SearchIdArgument
from bisector.config.options import Options
from bisector.errors import UsageError
from bisector.model import MarkKind
from bisector.report import Format

FormatOption = Annotated[Format, Option("--format", help="The format to print.")]
JsonOption = Annotated[bool, Option("--json", help="The same as --format json.")]
_SUFFIXES = {Format.TEXT: "txt", Format.MARKDOWN: "md"}


def report(
    search: SearchIdArgument = None,
    style: FormatOption = Format.TEXT,
    json: JsonOption = False,
    bundle: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write all that a colleague needs into this new folder."),
    ] = None,
) -> None:
    """Print a search's report, or bundle it for a colleague."""
    from bisector.cli.output import for_screen, render
    from bisector.report.view import view_of
    from bisector.storage import journal

    if bundle is None:
        print(for_screen(view_of(journal.find(search)), Format.JSON if json else style))
        return
    if json or style is not Format.TEXT:
        raise UsageError("a bundle has the report in every format: drop --format and --json")
    from bisector.commands.bundle import write_bundle
    from bisector.commands.earlier import require_this_project

    # The user may well have tried the finding with `run` or `verify` since.
    found = journal.find(search, lambda each: each.header.command not in ("run", "verify"))
    if not search:
        require_this_project(found)
    reports = {
        f"report.{_SUFFIXES.get(each, each)}": render(view_of(found), each) for each in Format
    }
    print(text.inert("\n".join(write_bundle(found, reports, bundle))))


def status(
    search: Annotated[str | None, Argument(metavar="ID", help="Leave it out to list all.")] = None,
    style: FormatOption = Format.TEXT,
    json: JsonOption = False,
) -> None:
    """List the recent searches, or show how far one has come."""
    from bisector.report import listing
    from bisector.storage import journal

    if search:
        report(search, style, json)
    else:
        print(listing.render(journal.recent(listing.RECENT), Format.JSON if json else style))


def mark(
    point: Annotated[str, Argument(metavar="POINT", help="A commit, a version, or a label.")],
    verdict: Annotated[MarkKind, Argument(metavar="VERDICT", help="What you say about the point.")],
    search: Annotated[
        str | None, Option(metavar="ID", help="Default: the running search, or else the latest.")
    ] = None,
) -> None:
    """Give your own verdict on a point, or discard its results."""
    from bisector.commands.mark import mark

    print(text.inert(mark(point, verdict, search)))


def init(
    template: Annotated[str | None, Argument(help="Leave it out to list them.")] = None,
) -> None:
    """Write a recipe, and its Dockerfile, from a template."""
    from bisector.commands import init as templates

    if template is None:
        for name, (summary, _) in templates.TEMPLATES.items():
            print(f"{name:<12} {summary}")
        print(f"\nThe files in this folder suggest: bisector init {templates.suggest(Path.cwd())}")
        return
    written = " and ".join(file.name for file in templates.write(template, Path.cwd()))
    print(f"Wrote {written}. Adapt them to your project, and then run: bisector check")


def check(context: Context) -> None:
    """Find mistakes in the recipe and the set-up before a search."""
    from bisector.cli.progress import showing_progress
    from bisector.commands.check import check

    statuses = set()
    with showing_progress(live=False) as progress:
        for result in check(context.obj, progress):
            statuses.add(result.status)
            message = text.inert(redaction.redact(result.message)).replace("\n", "\n" + " " * 20)
            print(f"{result.status:<8} {result.subject:<10} {message}", flush=True)
    if "error" in statuses:
        raise Exit(2)
    if "fault" in statuses:
        raise Exit(3)


def clean(
    searches: Annotated[bool, Option("--searches", help="Remove journals and logs too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what there is.")] = False,
) -> None:
    """Free the caches, and remove what killed searches left."""
    from bisector.cli.progress import showing_progress
    from bisector.commands.clean import clean
    from bisector.progress import waiting

    with showing_progress(live=False), waiting("files and images to be counted or removed"):
        for line in clean(searches=searches, dry_run=dry_run):
            print(line)


def demo() -> None:
    """Bisect commits and drivers in a small generated project."""
    from bisector.cli.output import search
    from bisector.commands import demo
    from bisector.commands.commits import bisect_commits
    from bisector.commands.drivers import bisect_drivers

    folder, span = demo.create_project(), f"{demo.GOOD_TAG}..HEAD"
    old, new = demo.OLD_DRIVER, demo.NEW_DRIVER
    with chdir(folder):
        print(f"$ cd {folder}\n$ bisector commits {span} softmax", flush=True)
        first = search(Options(), ["softmax"], partial(bisect_commits, span=span))
        print(f"\n$ bisector drivers {old} {new} dot_int8", flush=True)
        second = search(Options(), ["dot_int8"], partial(bisect_drivers, old=old, new=new))
    raise Exit(first or second)
