"""The result of `rmo check`: how well each judge agrees with labels. Intervals are at 95%."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from rmo_async.ranking import Kind, RunResult
from rmo_async.results.findings import Interval


@dataclass(frozen=True)
class Agreement:
    """With a label. A figure is None if nothing measures it."""

    pairs: int
    agreement: Interval | None
    agreement_without_ties: Interval | None
    kappa: Interval | None
    longer_wins: Interval | None


@dataclass(frozen=True)
class JudgeAgreement(Agreement):
    consistency: Interval | None
    """The share of pairs with the same winner, or a tie, in both orders."""
    first_wins: Interval | None
    longer_wins_over_labels: Interval | None
    """`longer_wins`, less the labels' on the same pairs."""
    failures: int = 0
    usd_per_call: float | None = None
    """Of the calls that gave a verdict, over the journal's whole life."""
    usd_per_answer: float | None = None
    """That, for each answer that a call shows and each criterion that it judges."""
    billed_as: str = ""
    """The entry in `spent` that pays for its calls."""


@dataclass(frozen=True)
class Comparison:
    judge: str
    other: str
    kappa_gap: Interval
    """Never below 0. All the comparisons' intervals hold together, except with chance delta."""

    @property
    def better(self) -> bool:
        return self.kappa_gap.low > 0


@dataclass(frozen=True)
class PairLabels:
    """The labels on two models' answers to one prompt."""

    question_id: str | int
    prompt_key: str | None
    """As `Vote.prompt` has it."""
    model_a: str
    model_b: str
    a_wins: float
    ties: float
    b_wins: float
    text_ids: tuple[int, int] | None = None
    """Where the journal keeps the two answers. A prompt's samples differ only in these."""


@dataclass(frozen=True)
class Disagreement:
    """The judge, over both orders, prefers one answer, and the labels the other."""

    judge: str
    question_id: str | int
    prompt_key: str | None
    labels_prefer: str
    judge_prefers: str
    labels: float
    label_score: float
    judge_score: float
    """Both scores are those of `labels_prefer`."""
    pair: int
    """Its position in `CheckResult.labelled`."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By the model that was shown earlier."""


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckResult(RunResult):
    kind: ClassVar[Kind] = "check"

    pairs: int
    labels: float
    prompts: int
    close_calls: bool
    """True if a run chose the pairs. The figures are then of pairs like those, not of all."""
    judges: dict[str, JudgeAgreement]
    """The highest kappa first."""
    labellers: Agreement
    comparisons: list[Comparison]
    disagreements: list[Disagreement]
    """The clearest first."""
    labelled: list[PairLabels]
    references: list[str] = field(default_factory=list)
    """If there were no labels, the judges of pairs whose verdicts stood in for them."""

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        for comparison, value in zip(self.comparisons, values["comparisons"], strict=True):
            value["better"] = comparison.better
        for judge in values["judges"].values():
            bill = values["spent"]["oracles"].get(judge["billed_as"], {})
            judge |= {k: bill.get(k, 0) for k in ("calls", "usd", "calls_unknown", "usd_unknown")}
        return values

    def _in_brief(self) -> str:
        return f"judges={list(self.judges)}, pairs={self.pairs}"
