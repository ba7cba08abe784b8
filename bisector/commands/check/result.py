"""One line of what `bisector check` prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bisector.errors import Fault, Untestable, UsageError


@dataclass(frozen=True)
class Result:
    subject: str
    status: Literal["ok", "warning", "error", "fault"]
    message: str


def attempt(subject: str, examine: Callable[[], str]) -> Result:
    try:
        return Result(subject, "ok", examine())
    except UsageError as error:
        return Result(subject, "error", str(error))
    except Untestable as error:
        return Result(subject, "warning", str(error))
    except Fault as error:
        return Result(subject, "fault", str(error))
