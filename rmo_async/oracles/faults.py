"""The ways in which a call can fail. Raise them from `compare`."""

from rmo_async.budget import FREE, Cost


class Fault(Exception):
    """`cost` is what the failed call is known to have cost.

    Left out, the outcome is unknown, and the call is charged its worst case.
    """

    def __init__(self, message: str = "", *, cost: Cost | None = None) -> None:
        super().__init__(message)
        self.cost = cost or Cost()


class NoVerdict(Fault):
    """This cell has no verdict. It is counted and shown, and `retry_failed` asks for it again.

    With `final`, the same call would always fail, as at a content filter, and is never repeated.
    """

    def __init__(self, message: str = "", *, cost: Cost | None = None, final: bool = False) -> None:
        super().__init__(message, cost=cost)
        self.final = final


class TooLong(NoVerdict):
    """The answers don't fit in one call. A group is split into smaller ones, and a pair fails."""


class TryAgain(Fault):
    """This attempt failed, and may have hidden a verdict. The same call may work later.

    `after` is the server's own delay in seconds, which pauses every call to that endpoint.
    """

    def __init__(
        self, message: str = "", *, cost: Cost | None = None, after: float | None = None
    ) -> None:
        super().__init__(message, cost=cost)
        self.after = None if after is None else float(after)


class Unavailable(TryAgain):
    """The endpoint is busy or down, as with HTTP 429 or 503. It pauses, and no cell fails."""


class Unreachable(Unavailable):
    """No connection was made. Nothing was sent, so it costs nothing and is not a call."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message, cost=FREE)


class OracleDead(Fault):
    """No call can work: a bad key, no credit, an unknown model. It ends the run."""
