"""The ways in which work stops early."""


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
        self.signature = signature


class NotFetched(Exception):
    """The point's artifact cannot be had, so it has to be built."""


class Cancelled(Exception):
    """Nobody is waiting for the probe any more."""


class TryAgain(Exception):
    """Another point may have had a hand in the probe's result. The cause has been removed."""
