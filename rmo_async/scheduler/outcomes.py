"""Checks what an oracle returned, and turns it into plain numbers."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rmo_async.budget import Cost, check_amount
from rmo_async.errors import BadVerdict, InputError
from rmo_async.oracles.oracle import Ballot, Oracle, Ordering, Query, Verdict

_UNKNOWN_COST = Cost()
_ORDERINGS = Ordering, list, tuple, dict, np.ndarray


class CheckedOutcome(NamedTuple):
    """What one call brought: a verdict, an ordering, or a live model's text."""

    scores: Sequence[float | None]
    """For each oracle that shares the call, one for each pair of the items shown, in turn.
    None is no verdict."""
    cost: Cost
    text: str | None = None
    """The judge's reasons, or the text that was bought."""
    ballots: Sequence[Ballot] = ()


def bought_text(text: str, cost: Cost) -> CheckedOutcome:
    """Its score only marks it as no failure."""
    return CheckedOutcome((0.0,), cost, text)


def checked_outcome(
    sharing: Sequence[Oracle], query: Query, outcome: Any, draws: int = 1
) -> CheckedOutcome:
    """`sharing` has the oracles that the call answers for. The first of them was asked."""
    oracle = sharing[0]
    if not query.shown and len(sharing) == 1:
        if type(outcome) is float and 0 <= outcome <= draws:
            return CheckedOutcome((outcome,), _UNKNOWN_COST)
        if not isinstance(outcome, _ORDERINGS):
            verdict = checked_verdict(oracle, query, outcome, draws)
            return CheckedOutcome((verdict.score,), verdict.cost, verdict.reason, verdict.ballots)
    ordering = outcome if isinstance(outcome, Ordering) else Ordering(outcome)
    by_name = ordering.values
    if not isinstance(by_name, Mapping):
        if len(sharing) > 1:
            raise BadVerdict(
                f"Oracle {oracle.name!r} returned {by_name!r:.80}. It answers together with "
                "others, so it must return an Ordering with values for each oracle's name."
            )
        by_name = {oracle.name: by_name}
    scores = [x for one in sharing for x in _pair_scores(one, query, by_name.get(one.name))]
    reason = None if ordering.reason is None else str(ordering.reason)
    return CheckedOutcome(scores, _checked_cost(oracle, ordering.cost), reason)


def _pair_scores(oracle: Oracle, query: Query, values: Any) -> Sequence[float | None]:
    size = len(query.items)
    if values is None:
        return [None] * math.comb(size, 2)
    if size == 2 and _is_number(values):
        return [checked_verdict(oracle, query, values).score]
    listed = isinstance(values, list | tuple) or np.ndim(values) == 1
    if not (listed and len(values) == size and all(map(_is_number, values))):
        raise BadVerdict(
            f"Oracle {oracle.name!r} returned {values!r:.80} for {size} items. It must give a "
            "number for each of query.items, and the better item the higher one."
        )
    return [
        0.5 if left == right else float(left > right) for left, right in combinations(values, 2)
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def checked_verdict(oracle: Oracle, query: Query, outcome: object, draws: int = 1) -> Verdict:
    verdict = outcome if isinstance(outcome, Verdict) else None
    score = verdict.score if verdict else outcome
    if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= draws):
        raise BadVerdict(
            f"Oracle {oracle.name!r} returned {score!r:.80} for {query.left!r} against "
            f"{query.right!r}. A score must be a number from 0 to 1."
        )
    if verdict is None:
        return Verdict(float(score))
    return Verdict(
        float(score),
        *_checked_cost(oracle, verdict.cost),
        None if verdict.reason is None else str(verdict.reason),
        [Ballot(str(voter), float(score), reason) for voter, score, reason in verdict.ballots],
    )


def _checked_cost(oracle: Oracle, cost: Cost) -> Cost:
    try:
        check_amount("usd", cost.usd)
        check_amount("input_tokens", cost.input_tokens, whole=True)
        check_amount("output_tokens", cost.output_tokens, whole=True)
    except InputError as error:
        raise BadVerdict(f"Oracle {oracle.name!r} returned a verdict whose {error}") from None
    usd = None if cost.usd is None else float(cost.usd)
    return Cost(usd, int(cost.input_tokens or 0), int(cost.output_tokens or 0))
