"""One line of what `bisector check` prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bisector.errors import Fault, Untestable, UsageError


@dataclass(frozen=True)
class Diagnosis:
    """The result of one check.

    An error is a mistake in the recipe, and a fault is trouble with the machine. A warning is
    something that may or may not stop a search.
    """

    subject: str
    status: Literal["ok", "warning", "error", "fault"]
    message: str


def attempt(subject: str, examine: Callable[[], str]) -> Diagnosis:
    """Runs one check, and turns its message or its exception into a diagnosis.

    A check gives a warning by raising `Untestable`.
    """
    try:
        return Diagnosis(subject, "ok", examine())
    except UsageError as error:
        return Diagnosis(subject, "error", str(error))
    except Untestable as error:
        return Diagnosis(subject, "warning", str(error))
    except Fault as error:
        return Diagnosis(subject, "fault", str(error))
