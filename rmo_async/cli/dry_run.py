"""`--dry-run`: checks the inputs and shows the cost. It calls nothing and writes nothing."""

import math
from pathlib import Path
from typing import Any

from rmo_async.cli.arguments import JOURNAL, check_writable
from rmo_async.cli.costs import most_spent, quotes
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.plan import Plan
from rmo_async.cli.results import print_document, print_json
from rmo_async.errors import InputError
from rmo_async.journal.reader import read_spend
from rmo_async.methods.registry import describe
from rmo_async.report.document import Table
from rmo_async.report.text import counted, dollars
from rmo_async.scheduler.conversation import Conversation


def dry_run(plan: Plan, out: Path, *, as_json: bool) -> int:
    job, (name, _) = plan.job, describe(plan.method)
    check_writable(out)
    problem = job.problem(job.affordable_calls, timed=job.seconds is not None)
    # A method checks its own inputs on the way to its first step.
    Conversation(plan.method, problem, name).advance([])
    spent = read_spend(out / JOURNAL)
    lines = quotes(plan)
    if not any(line.calls for line in lines) and len(job.items) > 1:
        raise InputError("There is nothing to judge: no two items share a case.")
    costs = [line.usd for line in lines]
    most_calls, most_usd = most_spent(job.budget, lines, spent)
    appetite = getattr(plan.method, "appetite", None)
    forecast = {
        "method": name,
        "items": list(job.items),
        "oracles": {
            line.service.name: {
                "calls": _finite(line.calls),
                "usd_per_call": line.service.price,
                "usd": _finite(line.usd),
            }
            for line in lines
        },
        "everything": {
            "calls": _finite(sum(line.calls for line in lines)),
            "usd": None if None in costs else _finite(sum(filter(None, costs))),
        },
        "spent_in_journal": {"calls": spent.calls, "usd": spent.usd},
        "at_most": {"calls": _finite(most_calls), "usd": _finite(most_usd)},
        "appetite": appetite(problem) if appetite else None,
        "notes": list(plan.notes),
    }
    if as_json:
        print_json(forecast)
    else:
        _print(forecast)
    # Last, so that someone choosing a budget has seen the costs.
    job.check_money()
    return Exit.OK


def _finite(amount: float | None) -> float | None:
    if amount is None or math.isinf(amount):
        return None
    return int(amount) if amount == int(amount) else round(amount, 12)


def _print(forecast: dict[str, Any]) -> None:
    def money(usd: float | None) -> str:
        return "unknown" if usd is None else dollars(usd)

    rows = [
        [name, "unlimited", money(line["usd_per_call"]), ""]
        if line["calls"] is None
        else [name, f"{line['calls']:,}", money(line["usd_per_call"]), money(line["usd"])]
        for name, line in forecast["oracles"].items()
    ]
    table = Table(["Oracle", "Calls for everything", "A call", "Everything"], rows)
    everything, spent, most = (forecast[x] for x in ("everything", "spent_in_journal", "at_most"))
    lines = [f"{counted(len(forecast['items']), 'item')}, by the method {forecast['method']!r}."]
    if everything["calls"] is not None:
        usd = everything["usd"]
        price = "at an unknown price" if usd is None else f"for about {dollars(usd)}"
        lines.append(f"Judging everything takes {counted(everything['calls'], 'call')}, {price}.")
    if spent["calls"]:
        lines.append(
            f"Earlier runs made {counted(spent['calls'], 'call')}, for {dollars(spent['usd'])}."
        )
    priced = all(line["usd_per_call"] is not None for line in forecast["oracles"].values())
    lines.append(
        "Nothing caps this run's calls."
        if most["calls"] is None
        else f"This run can make at most {counted(most['calls'], 'call')}, counting retries."
    )
    lines.append(
        "The most it can spend is not known. To cap it, "
        f"{'' if priced else 'give prices and '}set usd under [budget]."
        if most["usd"] is None
        else f"It can spend at most {dollars(most['usd'])}."
    )
    if forecast["appetite"]:
        lines.append(f"Warning: {forecast['appetite']}")
    print_document(
        [table, *lines, *(f"Note: {note}" for note in forecast["notes"]), "Nothing was called."]
    )
