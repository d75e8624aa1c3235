"""A dry run's figures: what judging everything costs, and what this run will and can spend."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rmo_async.api import preview
from rmo_async.budget import Budget, Spend, TotalSpend
from rmo_async.check.method import Check
from rmo_async.check.prices import calls_by_payer, payers
from rmo_async.cli.plan import Plan
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.data.messages import answer_images
from rmo_async.errors import InputError
from rmo_async.journal.reader import read_spend
from rmo_async.methods.registry import describe
from rmo_async.oracles.service import Quote, Service
from rmo_async.protocol import Problem
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.text import rounded_up

_GROUP_SIZES = 4, 8
_MOST_ROUNDS = 100


@dataclass(frozen=True)
class Amount:
    """None is unlimited or unknown."""

    calls: int | None
    usd: float | None


@dataclass(frozen=True)
class PaidFor(Amount):
    """One judge's or live model's part of judging everything."""

    usd_per_call: float | None
    usd_direct: float | None
    usd_in_batches: float | None
    input_tokens: int | None
    """Of a typical call, if it is priced by the token."""
    output_tokens: int | None


@dataclass(frozen=True)
class CallSize:
    answers_per_call: int
    calls: int
    usd: float


@dataclass(frozen=True)
class TightCap:
    """The cap splits the run into at least this many rounds of batches. `roomy_usd` would not."""

    rounds: int
    roomy_usd: float


@dataclass(frozen=True)
class Costs:
    """The fields are the keys of `--dry-run --json`."""

    method: str
    items: list[str]
    prompts: int
    oracles: dict[str, PaidFor]
    everything: Amount
    likely: Amount | None
    answers_per_call: list[CallSize]
    tight_cap: TightCap | None
    images: int
    reusable: int
    smallest_gap: float | None
    spent_in_journal: dict[str, Any]
    at_most: Amount
    appetite: str | None
    notes: list[str]


def costs_of(plan: Plan, journal: Path, *, retry_failed: bool) -> Costs:
    job, method, (name, _) = plan.job, plan.method, describe(plan.method)
    stored = preview(job, method, journal, retry_failed=retry_failed, reuse=plan.reuse)
    problem, spent, in_pairs = stored.problem, read_spend(journal), _quotes(job)
    # On the way to its first step, a method checks its inputs and looks at the stored verdicts.
    first_step = MethodStepper(method, problem, name).advance([])
    # A method may forecast its calls as a figure, or only in words.
    forecast_for = getattr(method, "forecast", lambda problem: None)
    appetite = getattr(method, "appetite", lambda problem: None)(problem)
    forecast = forecast_for(problem)

    to_buy: Mapping[str, float] | None
    if isinstance(method, Check):
        asked = calls_by_payer(job, method.requests)
        quotes = [one._replace(calls=asked.get(one.service.name, one.calls)) for one in in_pairs]
        to_buy = calls_by_payer(job, method.unjudged(problem))
    else:
        quotes = [_in_groups(job, one) for one in in_pairs]
        to_buy = forecast and _shared_out(job, quotes, forecast.calls, stored.answers)
    if not any(one.calls for one in quotes) and len(job.items) > 1:
        raise InputError("There is nothing to judge: no two items have answered the same prompt.")
    likely = None if to_buy is None else _likely(job, quotes, to_buy, stored.answers)
    if stored.finished or (stored.reusable and first_step is None):
        likely = Amount(0, 0)
    return Costs(
        method=name,
        items=list(job.items),
        prompts=len(plan.data.prompts),
        oracles={one.service.name: _paid_for(one) for one in quotes},
        everything=_total(quotes),
        likely=likely,
        answers_per_call=list(_other_call_sizes(job, problem, forecast_for)) if forecast else [],
        tight_cap=_tight_cap(job, quotes, spent, likely.usd or 0) if likely else None,
        images=_count_images(plan.data),
        reusable=stored.reusable,
        smallest_gap=forecast and forecast.smallest_gap,
        spent_in_journal={
            key: getattr(spent, key) for key in ("calls", "usd", "calls_unknown", "usd_unknown")
        },
        # A group that proves too long is split, so the most calls are those of pairs.
        at_most=_at_most(job.budget, in_pairs, spent),
        appetite=appetite,
        notes=[*plan.notes, *stored.notes],
    )


def _quotes(job: Job) -> list[Quote]:
    """One for each judge and live model that is paid. A judge quotes a call for each pair."""
    found = {}
    answers: dict[str, dict[str, Prompt]] = {}
    for oracle, sharing in zip(job.oracles, job.sharing, strict=True):
        items = job.known_to(oracle)
        quote = oracle.quote(items)
        # Of the judges that share their calls, the first is charged.
        found[quote.service.name] = quote if oracle is sharing[0] else quote._replace(calls=0)
        if isinstance(oracle, AnswerOracle):
            # Oracles share a live model's answers, so each is counted once.
            for model in oracle.data.candidates:
                judged = oracle.prompts_judged(model, items)
                answers.setdefault(model, {}).update((prompt.id, prompt) for prompt in judged)
    for supplier in job.suppliers:
        calls = math.inf
        if supplier.name in answers:
            calls = sum(len(prompt.turns) for prompt in answers[supplier.name].values())
        worst = supplier.usd_per_call if supplier.price else supplier.price
        found.setdefault(supplier.name, Quote(supplier, calls, worst))
    return list(found.values())


def _in_groups(job: Job, quote: Quote) -> Quote:
    """One call that shows a group judges all its pairs."""
    if math.isinf(quote.calls):
        return quote
    return quote._replace(calls=math.ceil(quote.calls / math.comb(_shown(job, quote.service), 2)))


def _shown(job: Job, service: Service) -> int:
    return max(2, min(getattr(service, "answers_per_call", 2), len(job.items)))


def _shared_out(
    job: Job, quotes: list[Quote], calls: float, stored: Mapping[str, int]
) -> dict[str, float]:
    """Each judge's part of a run's calls.

    A judge that grades needs a call for each answer with no stored grade. The others split the
    rest by the sizes of their tables.
    """
    to_buy, sizes, paying = {}, {}, payers(job)
    for service, whole_table, _ in quotes:
        if service in job.oracles:
            sizes[service.name] = whole_table
        elif service in paying:
            to_buy[service.name] = min(max(whole_table - stored.get(service.name, 0), 0), calls)
    if math.inf in sizes.values():
        sizes = dict.fromkeys(sizes, 1)
    rest = max(calls - sum(to_buy.values()), 0) / (sum(sizes.values()) or 1)
    return to_buy | {name: rest * size for name, size in sizes.items()}


def _likely(
    job: Job, quotes: list[Quote], to_buy: Mapping[str, float], stored: Mapping[str, int]
) -> Amount:
    """The judges' calls, and the live answers that they need, whatever the caps."""
    answers_shown = sum(to_buy.values()) * max(_shown(job, oracle) for oracle in job.oracles)
    likely = []
    for quote in quotes:
        name = quote.service.name
        # A run that stops early has still looked at nearly every answer.
        answers = min(max(quote.calls - stored.get(name, 0), 0), answers_shown)
        likely.append(quote._replace(calls=to_buy.get(name, answers)))
    return _total(likely)


def _total(quotes: list[Quote]) -> Amount:
    prices = [one.usd for one in quotes]
    usd = math.inf if None in prices else sum(filter(None, prices))
    return _amount(sum(one.calls for one in quotes), usd)


def _amount(calls: float, usd: float | None) -> Amount:
    return Amount(None if math.isinf(calls) else round(calls), _dollars(usd))


def _dollars(usd: float | None) -> float | None:
    return round(usd, 12) if usd is not None and math.isfinite(usd) else None


def _paid_for(quote: Quote) -> PaidFor:
    service = quote.service
    direct, batched = service.prices_by_mode or (math.inf, math.inf)
    by_token = service.price and service.usd_per_call is None
    read, written = getattr(service, "typical_tokens", (None, None)) if by_token else (None, None)
    return PaidFor(
        **vars(_amount(quote.calls, quote.usd)),
        usd_per_call=service.price,
        usd_direct=_dollars(direct * quote.calls),
        usd_in_batches=_dollars(batched * quote.calls),
        input_tokens=read,
        output_tokens=written,
    )


def _count_images(data: Dataset) -> int:
    answers = (answer for model in data.answers.values() for answer in model.values())
    in_prompts = (prompt.images for prompt in data.prompts.values())
    return len(set().union(*in_prompts, *map(answer_images, answers)))


def _other_call_sizes(
    job: Job, problem: Problem, forecast_for: Callable[[Problem], Any]
) -> Iterator[CallSize]:
    """What a whole run would cost if its LLM judges saw one answer in a call, or several."""
    if len(job.items) < 3 or not all(
        hasattr(one, "price_with") and one.answers_per_call == 2 and one.price
        for one in job.oracles
    ):
        return

    def calls_with(size: int) -> int:
        views = [replace(view, answers_per_call=size) for view in problem.oracles]
        forecast = forecast_for(replace(problem, oracles=views, stored=(), memos=()))
        return forecast.calls if forecast else 0

    paying: list[Any] = list({sharing[0].name: sharing[0] for sharing in job.sharing}.values())
    answers = [
        sum(len(one.prompts_judged(model, job.items)) for model in job.known_to(one))
        for one in paying
    ]
    calls = {1: sum(answers), 2: calls_with(2)}
    for size in sorted({min(size, len(job.items)) for size in _GROUP_SIZES}):
        # A method that asks for no groups would gain nothing from them.
        if (in_groups := calls_with(size)) < calls[2]:
            calls[size] = in_groups
    for size, count in calls.items():
        if count:
            price = fmean([one.price_with(size) for one in paying], answers)
            yield CallSize(size, count, count * price)


def _tight_cap(job: Job, quotes: list[Quote], spent: TotalSpend, usd: float) -> TightCap | None:
    for service, *_ in sorted(quotes, key=lambda one: -(one.usd or 0)):
        reservations = getattr(service, "batch_reservations", lambda: None)()
        if not (reservations and service.price):
            continue
        _, own = _left(service.budget, spent.oracles.get(service.name, Spend()))
        left = min(own, _left(job.budget, spent)[1])
        first, later = (reserved / service.price for reserved in reservations)
        if usd < left and (rounds := _rounds_under_a_cap(usd, left, first, later)) > 2:
            return TightCap(rounds, rounded_up(100 * usd * later) / 100)
    return None


def _rounds_under_a_cap(usd: float, left: float, first: float, later: float) -> int:
    """The fewest rounds of batches that can spend `usd`, when the caps leave `left`.

    What is under way must fit in what is left, at its worst case. That is `first` times its
    likely cost in the first round, and `later` times from then on.
    """
    rounds = 0
    while usd > 0 and rounds < _MOST_ROUNDS:
        spent = left / (later if rounds else first)
        usd, left, rounds = usd - spent, left - spent, rounds + 1
    return rounds


def _at_most(budget: Budget, quotes: list[Quote], spent: TotalSpend) -> Amount:
    """If every call is at its dearest and uses all its retries."""
    calls_left, usd_left = _left(budget, spent)
    all_calls = all_usd = 0.0
    prices = [math.inf if one.worst_usd is None else one.worst_usd for one in quotes]
    for price, quote in sorted(zip(prices, quotes, strict=True), key=lambda pair: -pair[0]):
        service = quote.service
        own_calls, own_usd = _left(service.budget, spent.oracles.get(service.name, Spend()))
        calls = min(own_calls, quote.calls * service.retry.attempts)
        all_calls += calls
        if price and (charged := min(calls, calls_left)):
            all_usd += min(own_usd, charged * price)
            # One that its own dollar cap may stop early can leave its calls to the next.
            if charged * price <= own_usd and charged < math.inf:
                calls_left -= charged
    return _amount(min(all_calls, _left(budget, spent)[0]), min(all_usd, usd_left))


def _left(budget: Budget, spent: Spend) -> tuple[float, float]:
    calls, usd = budget.left(spent)
    return max(calls, 0), max(usd, 0)
