"""One line of what `bisector check` prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bisector.errors import Fault, Untestable, UsageError


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    status: Literal["ok", "warning", "error", "fault"]
    message: str


def attempt(subject: str, examine: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(subject, "ok", examine())
    except UsageError as error:
        return Diagnosis(subject, "error", str(error))
    except Untestable as error:
        return Diagnosis(subject, "warning", str(error))
    except Fault as error:
        return Diagnosis(subject, "fault", str(error))
