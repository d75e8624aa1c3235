"""The result of a run."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal, TypeAlias

from rmo_async.budget import TotalSpend
from rmo_async.results.findings import Findings, Interval, Voter

Stopped: TypeAlias = Literal["done", "budget", "interrupted", "oracle-failed", "waiting"]


@dataclass(frozen=True)
class Health:
    """How one oracle behaved, over the verdicts of this run, reused ones included."""

    verdicts: int
    ties: int
    failures: int
    first_wins: Interval | None
    """The first answer's share of decided votes, on pairs shown both ways. Fair is 0.5.
    Under `win-rate` it is an estimate for all cells, judged or not."""
    longer_wins: Interval | None
    """The longer answer's mean score over all cells, judged or not. Longer may also be better.
    None if the run chose its cells and could not estimate the rest."""
    errors: dict[str, int]
    """The commonest reasons for failures, with their counts."""
    voters: dict[str, Voter] = field(default_factory=dict)
    """If people gave the verdicts."""
    recovered: int = 0
    """Verdicts that came after a failure or a time-out. `errors` keeps the failures' causes."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(Findings):
    order: list[str]
    """Best first: the best estimate, whenever the run stopped. The best K, with `top=K`."""
    proven: set[tuple[str, str]]
    """(better, worse), true of this table of verdicts. All hold, except with chance `delta`."""
    rank_ranges: dict[str, tuple[int, int]]
    """For every item, the best and worst rank that `proven` allows, from 1."""
    separated: set[tuple[str, str]] = field(default_factory=set)
    """(better, worse) on new prompts like these. All hold, except with a chance near `delta`."""
    separated_ranks: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For every item, the best and worst rank that `separated` allows, from 1."""
    too_close: set[tuple[str, str]] = field(default_factory=set)
    undecidable: set[tuple[str, str]] = field(default_factory=set)
    spent: TotalSpend = field(default_factory=TotalSpend)
    """By this run."""
    spent_in_journal: TotalSpend = field(default_factory=TotalSpend)
    """By this run and all earlier ones on its journal."""
    stopped: Stopped | None = None
    """None only in a progress report."""
    cause: str | None = None
    """Why it stopped, if it is not done."""
    health: dict[str, Health] = field(default_factory=dict)
    method: str = ""
    delta: float = 0.05
    top: int | None = None
    cells: int | None = None
    """The calls that judging everything would take. None with an unlimited oracle."""
    usd_for_all_cells: float | None = None
    seconds: float = 0.0

    @property
    def share_proven(self) -> float:
        return self._share(self.proven)

    @property
    def claims(self) -> set[tuple[str, str]]:
        """`separated` or `proven`, as `leads_with` says."""
        return self.separated if self.leads_with == "separated" else self.proven

    @property
    def share_claimed(self) -> float:
        return self._share(self.claims)

    def _share(self, pairs: set[tuple[str, str]]) -> float:
        size = len(self.rank_ranges)
        return len(pairs) / (size * (size - 1) / 2) if size > 1 else 1.0

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as in `leaderboard.json`."""
        from pydantic_core import to_jsonable_python

        values = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in vars(self).items()
        }
        return {"order": self.order, **to_jsonable_python(values)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Ranking":
        from pydantic import TypeAdapter

        return TypeAdapter(cls).validate_python(values)

    def to_markdown(self) -> str:
        return str(self._shown("to_markdown"))

    def to_dataframe(self) -> Any:
        """A pandas DataFrame, with a row for each item in `order`."""
        return self._shown("to_dataframe")

    def _repr_html_(self) -> str:
        return str(self._shown("to_html"))

    def _shown(self, view: str) -> Any:
        # By name, because the report package imports this module, and is slow to load.
        return resolve_name(f"rmo_async.report.views:{view}")(self)

    def __str__(self) -> str:
        return str(self._shown("to_text"))

    def __repr__(self) -> str:
        return (
            f"Ranking(order={self.order}, {self.leads_with}={self.share_claimed:.0%} of pairs, "
            f"calls={self.spent.calls}, usd={self.spent.usd:g}"
            + (f" of which usd_unknown={unknown:g}" if (unknown := self.spent.usd_unknown) else "")
            + f", stopped={self.stopped!r}"
            + (f", cause={self.cause!r})" if self.cause else ")")
        )
