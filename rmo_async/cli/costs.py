"""What judging everything would cost, and what a run may and can spend. It calls nothing."""

import math

from rmo_async.api import Preview
from rmo_async.budget import Budget, Spend, TotalSpend
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Prompt
from rmo_async.oracles.service import Quote
from rmo_async.scheduler.job import Job


def quotes(job: Job) -> list[Quote]:
    """One for each oracle and supplier that is paid."""
    found = {}
    answers: dict[str, dict[str, Prompt]] = {}
    for oracle in job.oracles:
        items = job.known_to(oracle)
        quote = oracle.quote(items)
        found[quote.service.name] = quote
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


def likely_spent(
    job: Job, lines: list[Quote], verdicts: int, journal: Preview
) -> tuple[int, float | None]:
    """The calls and dollars for a run that needs so many verdicts, whatever its caps."""
    to_buy = max(verdicts - journal.reusable, 0)
    judges = [line for line in lines if line.service in job.oracles]
    endless = any(math.isinf(line.calls) for line in judges)
    total = len(judges) if endless else sum(line.calls for line in judges)
    calls = [
        to_buy * (1 if endless else line.calls) / (total or 1)
        if line in judges
        # A run that stops early has still looked at nearly every answer.
        else min(max(line.calls - journal.answers.get(line.service.name, 0), 0), 2 * to_buy)
        for line in lines
    ]
    prices = [line.service.price for line in lines]
    usd = sum(count * (price or 0) for count, price in zip(calls, prices, strict=True))
    return round(sum(calls)), None if None in prices else usd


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
