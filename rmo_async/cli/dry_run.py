"""`--dry-run`: checks the inputs and shows the cost. It calls nothing and writes nothing."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rmo_async.api import preview
from rmo_async.budget import Spend
from rmo_async.cli.arguments import check_writable
from rmo_async.cli.costs import likely_spent, most_spent, quotes
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.plan import Plan
from rmo_async.cli.printing import print_document, print_json
from rmo_async.errors import InputError
from rmo_async.journal import JOURNAL
from rmo_async.journal.reader import read_spend
from rmo_async.methods.registry import describe
from rmo_async.oracles.service import Quote
from rmo_async.report.document import Alert, Block, Heading, Table
from rmo_async.report.spending import bill
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.text import counted, dollars, roughly


def dry_run(plan: Plan, out: Path, args: argparse.Namespace) -> int:
    job, (name, _) = plan.job, describe(plan.method)
    check_writable(out)
    journal = preview(job, plan.method, out / JOURNAL, retry_failed=args.retry_failed)
    problem = journal.problem
    # A method checks its own inputs on the way to its first step.
    MethodStepper(plan.method, problem, name).advance([])
    spent = read_spend(out / JOURNAL)
    lines = quotes(job)
    if not any(line.calls for line in lines) and len(job.items) > 1:
        raise InputError("There is nothing to judge: no two items share a case.")
    costs = [line.usd for line in lines]
    most_calls, most_usd = most_spent(job.budget, lines, spent)
    appetite = getattr(plan.method, "appetite", None)
    expected = plan.method.forecast(problem) if hasattr(plan.method, "forecast") else None
    likely = expected and likely_spent(job, lines, expected.calls, journal)
    if journal.finished:
        likely = 0, 0.0
    forecast = {
        "method": name,
        "items": list(job.items),
        "oracles": {
            line.service.name: {
                "calls": _finite(line.calls),
                "usd_per_call": line.service.price,
                "usd": _finite(line.usd),
                **_both_prices(line),
            }
            for line in lines
        },
        "everything": {
            "calls": _finite(sum(line.calls for line in lines)),
            "usd": None if None in costs else _finite(sum(filter(None, costs))),
        },
        "likely": likely and {"calls": likely[0], "usd": _finite(likely[1])},
        "reusable": journal.reusable,
        "smallest_gap": expected and expected.smallest_gap,
        "spent_in_journal": {
            key: getattr(spent, key) for key in ("calls", "usd", "calls_unknown", "usd_unknown")
        },
        "at_most": {"calls": _finite(most_calls), "usd": _finite(most_usd)},
        "appetite": appetite(problem) if appetite else None,
        "notes": [*plan.notes, *journal.notes],
    }
    if args.json:
        print_json(forecast)
    else:
        print_document(_document(forecast), markdown=args.markdown)
    # Last, so that someone choosing a budget has seen the costs.
    job.check_money()
    return Exit.OK


def _both_prices(line: Quote) -> dict[str, float | None]:
    prices = zip(("usd_direct", "usd_in_batches"), line.service.prices_by_mode or (), strict=False)
    return {key: _finite(price * line.calls) for key, price in prices}


def _finite(amount: float | None) -> float | None:
    if amount is None or math.isinf(amount):
        return None
    return int(amount) if amount == int(amount) else round(amount, 12)


def _document(forecast: dict[str, Any]) -> list[Block]:
    def money(usd: float | None) -> str:
        return "unknown" if usd is None else dollars(usd)

    rows = [
        [name, "unlimited", money(line["usd_per_call"]), ""]
        if line["calls"] is None
        else [name, f"{line['calls']:,}", money(line["usd_per_call"]), money(line["usd"])]
        for name, line in forecast["oracles"].items()
    ]
    return [
        Heading(f"{counted(len(forecast['items']), 'item')}, by the method {forecast['method']!r}"),
        Table(["Oracle", "Calls for everything", "A call", "Everything"], rows),
        *_expectations(forecast),
        *_limits(forecast),
        *(f"Note: {note}" for note in forecast["notes"]),
        "Nothing was called.",
    ]


def _expectations(forecast: dict[str, Any]) -> Iterator[str]:
    def price(usd: float | None) -> str:
        if usd is None:
            return "at an unknown price"
        return f"for about {dollars(usd)}" if usd else "at no cost"

    everything, likely = forecast["everything"], forecast["likely"]
    if everything["calls"] is not None:
        calls = counted(everything["calls"], "call")
        yield f"Judging everything takes {calls}, {price(everything['usd'])}."
    for name, line in forecast["oracles"].items():
        if line.get("usd_direct"):
            yield (
                f"For {name}, that is {dollars(line['usd_in_batches'])} with batch = true, "
                f"and {dollars(line['usd_direct'])} without."
            )
    if (spent := Spend(**forecast["spent_in_journal"])).calls:
        yield f"Earlier runs took {bill(spent)}."
    if forecast["reusable"]:
        yield f"This run can reuse {counted(forecast['reusable'], 'stored verdict')}."
    if likely and not likely["calls"]:
        yield "It will probably need few new calls, or none."
    elif likely:
        calls = counted(roughly(likely["calls"]), "call")
        cost = f"{calls}, {price(likely['usd'])}"
        yield f"This run will probably take about {cost}; less if all the gaps are wide."
        most = forecast["at_most"]
        if any(None not in (most[key], likely[key]) and most[key] < likely[key] for key in most):
            yield Alert("The budget will probably end it before then.")
    elif not forecast["appetite"]:
        yield "How soon it stops depends on the verdicts, so its calls can't be forecast."
    if gap := forecast["smallest_gap"]:
        yield (
            f"These prompts can tell apart win rates that differ by about {100 * gap:.2g} points "
            "or more."
            if gap < 1
            else Alert("These prompts are probably too few to tell any two items apart.")
        )
    if forecast["appetite"]:
        yield Alert(f"Warning: {forecast['appetite']}")


def _limits(forecast: dict[str, Any]) -> Iterator[str]:
    most = forecast["at_most"]
    if most["calls"] is None:
        yield "Nothing caps this run's calls."
    else:
        yield f"It can make at most {counted(most['calls'], 'call')}, counting retries."
    if most["usd"] is None:
        priced = all(line["usd_per_call"] is not None for line in forecast["oracles"].values())
        advice = f"{'' if priced else 'give prices and '}set usd under [budget]"
        yield f"The most it can spend is not known. To cap it, {advice}."
    else:
        yield f"It can spend at most {dollars(most['usd'])}."
    if most["calls"] is not None:
        yield "An outage's probes may come on top, but never pass the budget."
