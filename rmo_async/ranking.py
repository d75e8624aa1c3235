"""What a run returns: a leaderboard or a gate's decision, each with the record of the run."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, Self, TypeAlias

from rmo_async.budget import TotalSpend
from rmo_async.results.findings import (
    Decision,
    GateResult,
    Interval,
    LeaderboardFindings,
    RunFindings,
    Voter,
)

Stopped: TypeAlias = Literal["done", "budget", "interrupted", "oracle-failed", "waiting"]
Kind: TypeAlias = Literal["leaderboard", "gate", "check"]

_CLASSES: dict[Kind, str] = {
    "leaderboard": "rmo_async.ranking:Ranking",
    "gate": "rmo_async.ranking:GateDecision",
    "check": "rmo_async.results.check:CheckResult",
}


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
    free_ties: int = 0
    """The ties on which no judge was asked, as between identical answers."""


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult(RunFindings):
    """The record of a run: what it spent, how its oracles behaved, and why it stopped.

    Each kind of run has a subclass, which adds the answer to that run's question.
    """

    kind: ClassVar[Kind]

    spent: TotalSpend = field(default_factory=TotalSpend)
    """By this run."""
    spent_in_journal: TotalSpend = field(default_factory=TotalSpend)
    """By this run and all earlier ones on its journal."""
    spent_on_kind: TotalSpend | None = None
    """The part of that which went to runs of this kind. None if they are not told apart."""
    stopped: Stopped | None = None
    """None while the run is under way."""
    cause: str | None = None
    """Why it stopped, if it is not done."""
    health: dict[str, Health] = field(default_factory=dict)
    method: str = ""
    delta: float = 0.05
    cells: int | None = None
    """The calls that judging everything would take. None with an unlimited oracle."""
    usd_for_all_cells: float | None = None
    seconds: float = 0.0

    @property
    def spent_to_date(self) -> TotalSpend:
        """By this run and the earlier ones of its kind, as far as kinds are told apart."""
        return self.spent_on_kind or self.spent_in_journal

    @property
    def share_proven(self) -> float:
        """How much of the run's question is settled, from 0 to 1."""
        return 0.0

    @property
    def longer_scores(self) -> dict[str, float]:
        """For each oracle, the longer answer's estimated mean score, if the method gives one."""
        return {}

    @property
    def nothing_judged(self) -> bool:
        """Whether the run ended without a single verdict.

        Ties between identical answers count only if there was nothing else to judge.
        """
        oracles = self.health.values()
        verdicts = sum(one.verdicts for one in oracles)
        if self.stopped != "done" or any(one.failures for one in oracles):
            verdicts -= sum(one.free_ties for one in oracles)
        return bool(self.stopped) and not verdicts

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as in `leaderboard.json`, `gate.json` or `check.json`."""
        from pydantic_core import to_jsonable_python

        values = {
            # Strings sort several times faster than tuples, and there can be a million pairs.
            name: sorted(value, key="\0".join) if isinstance(value, set) else value
            for name, value in vars(self).items()
        }
        # The answer comes first, and the record of the run after it.
        answer_first = dict.fromkeys(type(self).__annotations__)
        return answer_first | {"kind": self.kind, **to_jsonable_python(values)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The result that `to_dict` saved, in the class of its own kind."""
        from pydantic import TypeAdapter

        # The first release's leaderboard.json and gate.json do not name their kind.
        kind = values.get("kind") or ("gate" if values.get("decision") else "leaderboard")
        if kind not in _CLASSES:
            raise ValueError(f"{kind!r} is not a kind of result.")
        result: Self = TypeAdapter(resolve_name(_CLASSES[kind])).validate_python(values)
        return result

    def to_markdown(self) -> str:
        return str(self._shown("to_markdown"))

    def _repr_html_(self) -> str:
        return str(self._shown("to_html"))

    def _shown(self, view: str) -> Any:
        # By name, because the report package imports this module, and is slow to load.
        return resolve_name(f"rmo_async.report.views:{view}")(self)

    def __str__(self) -> str:
        return str(self._shown("to_text"))

    def _in_brief(self) -> str:
        """The answer, for `repr`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self._in_brief()}, "
            f"calls={self.spent.calls}, usd={self.spent.usd:g}"
            + (f" of which usd_unknown={unknown:g}" if (unknown := self.spent.usd_unknown) else "")
            + f", stopped={self.stopped!r}"
            + (f", cause={self.cause!r})" if self.cause else ")")
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(RunResult, LeaderboardFindings):
    """A leaderboard."""

    kind: ClassVar[Kind] = "leaderboard"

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
    top: int | None = None
    usd_per_answer: dict[str, float] = field(default_factory=dict)
    """What one of an item's answers costs on average. An item is absent if that is unknown."""
    seconds_per_answer: dict[str, float] = field(default_factory=dict)
    """How long one takes on average, likewise."""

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

    @property
    def longer_scores(self) -> dict[str, float]:
        return self.style.longer_scores if self.style else {}

    @property
    def nothing_judged(self) -> bool:
        """A single item needs no verdict."""
        return len(self.rank_ranges) > 1 and super().nothing_judged

    def to_dataframe(self) -> Any:
        """A pandas DataFrame, with a row for each item in `order`."""
        return self._shown("to_dataframe")

    def _in_brief(self) -> str:
        return f"order={self.order}, {self.leads_with}={self.share_claimed:.0%} of pairs"


@dataclass(frozen=True, kw_only=True, repr=False)
class GateDecision(RunResult):
    """Whether a candidate beats a baseline on new prompts."""

    kind: ClassVar[Kind] = "gate"

    decision: Decision
    gate: GateResult | None = None
    """The figures behind the decision. Journals of format 1 did not keep them."""
    order: list[str]
    """The two items, with the one that leads first."""
    proven: set[tuple[str, str]] = field(default_factory=set)
    """(better, worse), if the decision shows that. A pass with a margin does not."""
    prompts: int | None = None
    """How many prompts the test has read. None if every oracle is unlimited."""
    prompts_needed: dict[str, int | None] = field(default_factory=dict)
    """If it is undecided, about how many prompts in all would decide it four times in five, under
    the name of the item that trails. None if the gap is too small to say."""
    guarantee: str = ""

    @property
    def share_proven(self) -> float:
        return float(self.decision != "undecided")

    @property
    def incomplete(self) -> bool:
        """Whether it is undecided for a reason that could be hiding a worse candidate."""
        gate = self.gate
        if gate is None or self.decision != "undecided":
            return False
        untested = self.prompts == 0 or not gate.judged
        hidden = gate.failures_hide_worse or gate.position_hides_worse
        return self.stopped != "done" or hidden or untested

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        asked = ("candidate", "baseline", "margin") if self.gate else ()
        question = {key: values["gate"][key] for key in asked}
        return {"decision": self.decision, "incomplete": self.incomplete, **question, **values}

    def _in_brief(self) -> str:
        return f"decision={self.decision!r}"
