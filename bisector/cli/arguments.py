"""The arguments and options that more than one command declares."""

from typing import Annotated

from typer import Argument, Option

TestsArgument = Annotated[
    list[str] | None,
    Argument(
        metavar="TEST",
        help="Test IDs, files, names or patterns. Default: those of the recipe, or else all.",
    ),
]
SearchIdArgument = Annotated[
    str | None, Argument(metavar="ID", help="A search's ID. Default: the latest one here.")
]
OldDriverArgument = Annotated[str, Argument(metavar="OLD", help="The older driver version.")]
NewDriverArgument = Annotated[str, Argument(metavar="NEW", help="The newer driver version.")]
CommitOption = Annotated[
    str | None, Option("--commit", metavar="REV", help="The commit to test. Default: HEAD.")
]
DriverOption = Annotated[
    str | None, Option("--driver", metavar="V", help="The driver version to use.")
]
