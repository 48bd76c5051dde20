"""The exceptions. Each has the cause, and where one is known the remedy."""

import builtins


class Error(Exception):
    """A failure of a transfer, a collective or their set-up."""

    def __init__(self, cause: str, remedy: str | None = None, rank: int | None = None) -> None:
        # OSError would take two arguments for an errno and its text.
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.rank = rank

    def __str__(self) -> str:
        return f"{self.cause}\n  try: {self.remedy}" if self.remedy else self.cause


class InvalidInputError(Error, ValueError):
    """An argument is wrong on any hardware."""


class PeerLostError(Error, ConnectionError):
    """A peer or a rank left, ended, stalled or could not be reached."""


class CancelledError(Error):
    """One end of a transfer cancelled it."""


class TimeoutError(Error, builtins.TimeoutError):
    """A wait has outlasted its timeout."""
