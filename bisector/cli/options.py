"""The arguments and options that several commands share, as Typer wants them."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from bisector.config.options import Options
from bisector.errors import UsageError

_TESTS = "Test IDs, files, names or patterns. Default: the recipe's, or all."
TestsArgument = Annotated[list[str] | None, Argument(metavar="[TEST]...", help=_TESTS)]
CommitOption = Annotated[str | None, Option("--commit", metavar="REV", help="Default: HEAD.")]
DriverOption = Annotated[
    str | None, Option("--driver", metavar="V", help="The driver version to use.")
]
RangeArgument = Annotated[
    str, Argument(metavar="GOOD..BAD", help="The older commit, if known, and the newer one.")
]
OptionalRangeArgument = Annotated[
    str | None,
    Argument(
        metavar="[GOOD..BAD]",
        help="The older commit, if known, and the newer one. Default: the `git bisect` under way.",
    ),
]
SearchId = Annotated[
    str | None, Argument(metavar="[ID]", help="A search's ID. Default: the latest.")
]
OldDriver = Annotated[str, Argument(metavar="OLD", help="The older driver version.")]
NewDriver = Annotated[str, Argument(metavar="NEW", help="The newer driver version.")]


def with_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Offers these fields of `Options`, or all, and hands them over as the first argument."""
    shared = [field for field in fields(Options) if field.name in names or not names]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def wrapper(**given: Any) -> None:
            command(Options(**{f.name: _parse(f, given.pop(f.name)) for f in shared}), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, *map(_parameter, shared)]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate


def _parameter(field: Field[Any]) -> inspect.Parameter:
    metavar, help, short, parse, least = field.metadata["spelling"]
    names = filter(None, (short, f"--{field.name.replace('_', '-')}"))
    option = Option(*names, metavar=metavar, help=help, min=least, show_default=False)
    kind = str | None if parse else list[str] | None if field.default == () else field.type
    parameter = inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY)
    return parameter.replace(default=None if metavar else False, annotation=Annotated[kind, option])


def _parse(field: Field[Any], typed: Any) -> Any:
    if typed is None or isinstance(typed, list):
        return tuple(typed) if typed else field.default
    try:
        return parse(typed) if (parse := field.metadata["spelling"].parse) else typed
    except ValueError as error:
        raise UsageError(f"--{field.name.replace('_', '-')}: {error}") from error
