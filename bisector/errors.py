"""The exceptions with which a command or a probe stops early."""


class UsageError(Exception):
    """Bad arguments or a bad recipe: the user has something to correct."""


class Fault(Exception):
    """The engine, network, disk or machine failed. This says nothing about any point."""


class Untestable(Exception):
    """The point itself cannot be prepared, and trying again would not help."""


class BuildFailed(Untestable):
    """The point's build command failed."""

    def __init__(self, message: str, *, signature: str) -> None:
        super().__init__(message)
        self.signature = signature  # the kind of failure, for telling two failed builds apart


class NotFetched(Exception):
    """The point's prebuilt artifact could not be fetched, so the point has to be built."""


class Cancelled(Exception):
    """Nobody is waiting for the probe any more."""


class TryAgain(Exception):
    """The probe must be repeated, because another point may have affected its result.

    The cause has already been removed.
    """
