"""What a run may spend, what a call costs, and what was spent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, NamedTuple

from rmo_async.errors import InputError

# Money is counted in whole picodollars, so that sums neither drift nor depend on their order.
UNITS_PER_USD = 10**12


def to_units(usd: float | None) -> int:
    return round(usd * UNITS_PER_USD) if usd else 0


def check_amount(name: str, value: object, *, positive: bool = False, whole: bool = False) -> None:
    """Refuse anything but None or a finite number that is at least 0."""
    if value is None:
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    in_range = (number > 0 if positive else number >= 0) and math.isfinite(number)
    if not in_range or (whole and not number.is_integer()):
        kind = "a whole number" if whole else "a number"
        bound = "above 0" if positive else "of 0 or more"
        raise InputError(f"{name} must be {kind} {bound}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Hard caps. Every attempt counts as a call.

    `calls` and `usd` cover the journal's whole life, so that a crash loop can't overspend;
    `per="run"` counts from zero at each start. `seconds` always covers one run.
    """

    calls: int | None = None
    usd: float | None = None
    seconds: float | None = None
    per: Literal["journal", "run"] = "journal"

    def __post_init__(self) -> None:
        check_amount("The budget's calls", self.calls, whole=True)
        check_amount("The budget's usd", self.usd)
        check_amount("The budget's seconds", self.seconds)
        for name, plain in (("calls", int), ("usd", float), ("seconds", float)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, plain(value))
        if self.per not in ("journal", "run"):
            raise InputError(f"The budget's per must be 'journal' or 'run', not {self.per!r}.")

    def left(self, spent: "Spend") -> tuple[float, float]:
        """The calls and dollars for a new run, after a journal's spend. Below 0 if overdrawn."""
        used = spent if self.per == "journal" else Spend()
        return (
            math.inf if self.calls is None else self.calls - used.calls,
            math.inf if self.usd is None else self.usd - used.usd,
        )


class Cost(NamedTuple):
    """What one call cost, or can cost at worst. `usd=None` means unknown."""

    usd: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0


FREE = Cost(0.0)


@dataclass
class Spend:
    calls: int = 0
    usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    retries: int = 0
    failures: int = 0
    """Draws that ended with no verdict."""
    reused: int = 0
    """Verdicts taken from earlier runs in the journal."""
    calls_unknown: int = 0
    """The part of `calls` that is charged its worst case, since the outcome is not known."""
    usd_unknown: float = 0.0
    """The part of `usd` that those reserved. The provider may have billed less, or nothing."""

    @property
    def usd_known(self) -> float:
        return round(self.usd - self.usd_unknown, 12)

    def __add__(self, other: "Spend") -> "Spend":
        sums = {key: getattr(self, key) + getattr(other, key) for key in vars(Spend())}
        return Spend(**{key: round(value, 12) for key, value in sums.items()})


@dataclass
class TotalSpend(Spend):
    oracles: dict[str, Spend] = field(default_factory=dict)
    """The same for each oracle and live candidate."""

    @classmethod
    def of(cls, oracles: Mapping[str, Spend]) -> "TotalSpend":
        return cls(**vars(sum(oracles.values(), Spend())), oracles=dict(oracles))
