"""What a run tells its listener while it works."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rmo_async.ranking import Ranking


class Pause(NamedTuple):
    """An endpoint's outage. Times are in seconds, from its start."""

    cause: str
    seconds: float
    gives_up_after: float


@dataclass(frozen=True)
class Progress:
    ranking: Ranking
    """The best answer so far, with the spend up to now."""
    in_flight: int
    retrying: int
    """Calls that are waiting to be tried again."""
    last_fault: str | None
    replaying: bool
    """True while every reply so far has come from the journal."""
    stopping: bool = False
    """True once nothing more will be sent, while the calls in flight finish."""
    paused: dict[str, Pause] = field(default_factory=dict)
    """The oracles and live models whose endpoint is down or busy."""
    batches: dict[str, str] = field(default_factory=dict)
    """Each outstanding batch's state."""
