"""What judging everything would cost, and what a run may and can spend. It calls nothing."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from rmo_async.api import Preview
from rmo_async.budget import Budget, Spend, TotalSpend
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Prompt
from rmo_async.oracles.service import Quote, Service
from rmo_async.protocol import Problem
from rmo_async.scheduler.job import Job

_GROUP_SIZES = 4, 8
_MOST_ROUNDS = 100


def quotes(job: Job) -> list[Quote]:
    """One for each oracle and supplier that is paid."""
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


def in_groups(job: Job, line: Quote) -> Quote:
    """An oracle quotes a call for each pair, but one call that shows a group judges several."""
    pairs = math.comb(_shown(job, line.service), 2)
    return line if math.isinf(line.calls) else line._replace(calls=math.ceil(line.calls / pairs))


def _shown(job: Job, service: Service) -> int:
    return max(2, min(getattr(service, "answers_per_call", 2), len(job.items)))


def likely_spent(
    job: Job, lines: list[Quote], whole_run: int, journal: Preview
) -> tuple[int, float | None]:
    """The calls and dollars that are left of a run of so many calls, whatever its caps."""
    verdicts_in_a_call = fmean(
        math.comb(_shown(job, oracle), 2) * len(sharing)
        for oracle, sharing in zip(job.oracles, job.sharing, strict=True)
    )
    to_buy = max(whole_run - journal.reusable / verdicts_in_a_call, 0)
    judges = [line for line in lines if line.service in job.oracles]
    answers_to_see = to_buy * max(_shown(job, oracle) for oracle in job.oracles)
    endless = any(math.isinf(line.calls) for line in judges)
    total = len(judges) if endless else sum(line.calls for line in judges)
    calls = [
        to_buy * (1 if endless else line.calls) / (total or 1)
        if line in judges
        # A run that stops early has still looked at nearly every answer.
        else min(max(line.calls - journal.answers.get(line.service.name, 0), 0), answers_to_see)
        for line in lines
    ]
    prices = [line.service.price for line in lines]
    usd = sum(count * (price or 0) for count, price in zip(calls, prices, strict=True))
    return round(sum(calls)), None if None in prices else usd


class Alternative(NamedTuple):
    answers_per_call: int
    calls: int
    usd: float


def other_call_sizes(
    job: Job, problem: Problem, calls_for: Callable[[Problem], int | None]
) -> Iterator[Alternative]:
    """What a whole run would cost if its pairwise judges saw one answer in a call, or several."""
    judges = job.oracles
    if len(job.items) < 3 or not all(
        hasattr(one, "price_with") and one.answers_per_call == 2 and one.price for one in judges
    ):
        return
    paying: list[Any] = list({sharing[0].name: sharing[0] for sharing in job.sharing}.values())
    answers = [
        sum(len(one.prompts_judged(model, job.items)) for model in job.known_to(one))
        for one in paying
    ]
    in_pairs = calls_for(problem) or 0
    for size in sorted({1, 2, *(min(size, len(job.items)) for size in _GROUP_SIZES)}):
        views = [replace(view, answers_per_call=size) for view in problem.oracles]
        calls = sum(answers) if size == 1 else calls_for(replace(problem, oracles=views))
        # A method that asks for no groups would gain nothing from them.
        if calls and (size <= 2 or calls < in_pairs):
            prices = [one.price_with(size) for one in paying]
            yield Alternative(size, calls, calls * fmean(prices, answers))


def rounds_under_a_cap(usd: float, left: float, first: float, later: float) -> int:
    """The fewest rounds of batches that can spend `usd`, when the caps leave `left`.

    What is under way must fit in what is left, at its worst case. That is `first` times its
    likely cost in the first round, and `later` times from then on.
    """
    rounds = 0
    while usd > 0 and rounds < _MOST_ROUNDS:
        spent = left / (later if rounds else first)
        usd, left, rounds = usd - spent, left - spent, rounds + 1
    return rounds


def most_spent(budget: Budget, lines: list[Quote], spent: TotalSpend) -> tuple[float, float]:
    """The most calls and dollars, if every call is at its dearest and uses all its retries."""
    calls_left, usd_left = _left(budget, spent)
    all_calls = all_usd = 0.0
    prices = [math.inf if line.worst_usd is None else line.worst_usd for line in lines]
    for price, line in sorted(zip(prices, lines, strict=True), key=lambda pair: -pair[0]):
        service = line.service
        own_calls, own_usd = _left(service.budget, spent.oracles.get(service.name, Spend()))
        calls = min(own_calls, line.calls * service.retry.attempts)
        all_calls += calls
        if price and (charged := min(calls, calls_left)):
            all_usd += min(own_usd, charged * price)
            # One that its own dollar cap may stop early can leave its calls to the next.
            calls_left -= charged if charged * price <= own_usd and charged < math.inf else 0
    return min(all_calls, _left(budget, spent)[0]), min(all_usd, usd_left)


def _left(budget: Budget, spent: Spend) -> tuple[float, float]:
    calls, usd = budget.left(spent)
    return max(calls, 0), max(usd, 0)
