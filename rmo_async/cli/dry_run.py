"""`--dry-run`: checks the inputs and shows the cost. It calls nothing and writes nothing."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rmo_async.api import preview
from rmo_async.budget import Spend, TotalSpend
from rmo_async.cli.arguments import check_writable
from rmo_async.cli.costs import (
    in_groups,
    likely_spent,
    most_spent,
    other_call_sizes,
    quotes,
    rounds_under_a_cap,
)
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.plan import Plan
from rmo_async.cli.printing import print_document, print_json
from rmo_async.data.messages import answer_images
from rmo_async.data.parts import Image
from rmo_async.errors import InputError
from rmo_async.journal import JOURNAL
from rmo_async.journal.reader import read_spend
from rmo_async.methods.registry import describe
from rmo_async.oracles.service import Quote
from rmo_async.report.document import Alert, Block, Heading, Subheading, Table
from rmo_async.report.spending import bill
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.text import counted, dollars, roughly, rounded_up


def dry_run(plan: Plan, out: Path, args: argparse.Namespace) -> int:
    job, (name, _) = plan.job, describe(plan.method)
    check_writable(out)
    journal = preview(
        job, plan.method, out / JOURNAL, retry_failed=args.retry_failed, reuse=plan.reuse
    )
    problem = journal.problem
    # On the way to its first step, a method checks its inputs and looks at the stored verdicts.
    first_step = MethodStepper(plan.method, problem, name).advance([])
    spent = read_spend(out / JOURNAL)
    in_pairs = quotes(job)
    lines = [in_groups(job, line) for line in in_pairs]
    if not any(line.calls for line in lines) and len(job.items) > 1:
        raise InputError("There is nothing to judge: no two items share a case.")
    costs = [line.usd for line in lines]
    most_calls, most_usd = most_spent(job.budget, in_pairs, spent)
    appetite = getattr(plan.method, "appetite", None)
    forecast_of = getattr(plan.method, "forecast", lambda problem: None)
    expected = forecast_of(problem)
    likely = expected and likely_spent(job, lines, expected.calls, journal)
    if journal.finished or (journal.reusable and first_step is None):
        likely = 0, 0.0
    sizes = other_call_sizes(job, problem, lambda one: (run := forecast_of(one)) and run.calls)
    forecast = {
        "method": name,
        "items": list(job.items),
        "prompts": len(plan.data.prompts),
        "oracles": {
            line.service.name: {
                "calls": _finite(line.calls),
                "usd_per_call": line.service.price,
                "usd": _finite(line.usd),
                **_both_prices(line),
                **_typical_tokens(line),
            }
            for line in lines
        },
        "everything": {
            "calls": _finite(sum(line.calls for line in lines)),
            "usd": None if None in costs else _finite(sum(filter(None, costs))),
        },
        "likely": likely and {"calls": likely[0], "usd": _finite(likely[1])},
        "answers_per_call": [one._asdict() for one in sizes] if expected else [],
        "tight_cap": _tight_cap(job, lines, spent, likely[1] or 0.0) if likely else None,
        "images": len(_images(plan)),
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


def _typical_tokens(line: Quote) -> dict[str, int]:
    by_token = line.service.price and line.service.usd_per_call is None
    tokens = getattr(line.service, "typical_tokens", ()) if by_token else ()
    return dict(zip(("input_tokens", "output_tokens"), tokens, strict=False))


def _images(plan: Plan) -> set[Image]:
    data = plan.data
    answers = (answer for model in data.answers.values() for answer in model.values())
    return set().union(*(one.images for one in data.prompts.values()), *map(answer_images, answers))


def _tight_cap(
    job: Job, lines: list[Quote], spent: TotalSpend, usd: float
) -> dict[str, Any] | None:
    """If the cap will split the run into more batches: their least number, and a cap that won't."""
    for line in sorted(lines, key=lambda line: -(line.usd or 0)):
        service = line.service
        reserves = getattr(service, "batch_reservations", lambda: None)()
        if not (reserves and service.price):
            continue
        own = service.budget.left(spent.oracles.get(service.name, Spend()))[1]
        left = min(own, job.budget.left(spent)[1])
        first, later = (reserved / service.price for reserved in reserves)
        if usd < left and (rounds := rounds_under_a_cap(usd, left, first, later)) > 2:
            return {"rounds": rounds, "roomy_usd": rounded_up(100 * usd * later) / 100}
    return None


def _finite(amount: float | None) -> float | None:
    if amount is None or math.isinf(amount):
        return None
    return int(amount) if amount == int(amount) else round(amount, 12)


def _document(forecast: dict[str, Any]) -> list[Block]:
    def money(usd: float | None) -> str:
        return "unknown" if usd is None else dollars(usd)

    size = counted(len(forecast["items"]), "item")
    if forecast["prompts"] > 1:
        size += f" on {counted(forecast['prompts'], 'prompt')}"
    rows = [
        [name, "unlimited", money(line["usd_per_call"]), ""]
        if line["calls"] is None
        else [name, f"{line['calls']:,}", money(line["usd_per_call"]), money(line["usd"])]
        for name, line in forecast["oracles"].items()
    ]
    return [
        Heading(f"{size}, by the method {forecast['method']!r}"),
        *_this_run(forecast),
        *_limits(forecast),
        *_what_it_can_show(forecast),
        Table(["Paid for", "Calls to judge everything", "Each", "In all"], rows),
        *_prices(forecast),
        *_call_sizes(forecast),
        *(f"Note: {note}" for note in forecast["notes"]),
        "Nothing was called.",
    ]


def _price(usd: float | None) -> str:
    if usd is None:
        return "at an unknown price"
    return f"for about {dollars(usd)}" if usd else "at no cost"


def _this_run(forecast: dict[str, Any]) -> Iterator[str]:
    likely, most = forecast["likely"], forecast["at_most"]
    if (spent := Spend(**forecast["spent_in_journal"])).calls:
        yield f"Earlier runs took {bill(spent)}."
    if forecast["reusable"]:
        yield f"This run can reuse {counted(forecast['reusable'], 'stored verdict')}."
    if likely and not likely["calls"]:
        yield "It will probably need few new calls, or none."
    elif likely:
        calls = counted(roughly(likely["calls"]), "call")
        yield (
            f"This run will probably take about {calls}, {_price(likely['usd'])}. "
            + (
                "It can take far fewer, if the stored verdicts nearly settle it."
                if forecast["reusable"]
                else "It takes fewer if the items are far apart."
            )
        )
        if any(None not in (most[key], likely[key]) and most[key] < likely[key] for key in most):
            yield Alert("The budget will probably end it before then.")
    elif not forecast["appetite"]:
        yield "How soon it stops depends on the verdicts, so its calls can't be forecast."
    if tight := forecast["tight_cap"]:
        yield Alert(
            f"Under this cap, the run will need at least {tight['rounds']} rounds of batches, and "
            "each can take a day. That is because the cap must cover the worst case of every "
            f"request that is under way. A cap of {dollars(tight['roomy_usd'])} would avoid most "
            "of these rounds. A run spends only what it needs."
        )
    if forecast["appetite"]:
        yield Alert(f"Warning: {forecast['appetite']}")


def _limits(forecast: dict[str, Any]) -> Iterator[str]:
    """The bound in dollars if there is one, and otherwise that in calls."""
    most = forecast["at_most"]
    if most["usd"]:
        yield f"It can spend at most {dollars(most['usd'])}."
    elif most["calls"] is None:
        yield "Nothing caps this run's calls."
    else:
        yield f"It can make at most {counted(most['calls'], 'call')}, counting retries."
    if most["usd"] is None:
        priced = all(line["usd_per_call"] is not None for line in forecast["oracles"].values())
        advice = f"{'' if priced else 'give prices and '}set usd under [budget]"
        yield f"The most it can spend is not known. To cap it, {advice}."
    elif not most["usd"] and forecast["everything"]["usd"]:
        yield Alert("The budget has no dollars left.")


def _what_it_can_show(forecast: dict[str, Any]) -> Iterator[str]:
    if (gap := forecast["smallest_gap"] or 0) >= 1:
        yield Alert("These prompts are probably too few to tell any two items apart.")
    elif gap:
        yield (
            f"These prompts can tell apart win rates that differ by about {100 * gap:.2g} points "
            "or more."
        )


def _prices(forecast: dict[str, Any]) -> Iterator[str]:
    everything, lines = forecast["everything"], forecast["oracles"]
    if everything["calls"] is not None:
        calls = counted(everything["calls"], "call")
        yield f"Judging everything takes {calls}, {_price(everything['usd'])}."
    for name, line in lines.items():
        if line.get("usd_direct"):
            yield (
                f"For {name}, that is {dollars(line['usd_in_batches'])} with batch = true, "
                f"and {dollars(line['usd_direct'])} without."
            )
    by_token = [line for line in lines.values() if "output_tokens" in line]
    if by_token and forecast["images"]:
        yield f"These prices include the tokens of {counted(forecast['images'], 'image')}."
    if written := max((line["output_tokens"] for line in by_token), default=0):
        yield (
            f"The prices assume replies of about {counted(written, 'token')}. A model that thinks "
            "before it replies can cost several times as much."
        )


def _call_sizes(forecast: dict[str, Any]) -> Iterator[Block]:
    if not (sizes := forecast["answers_per_call"]):
        return
    shows = {1: "1 (each answer is graded alone)", 2: "2 (pairs, as now)"}
    yield Subheading("What a whole run's judging would cost with other settings")
    yield Table(
        ["answers_per_call", "Calls", "About"],
        [
            [shows.get(size, str(size)), f"{roughly(calls):,}", dollars(usd)]
            for size, calls, usd in map(dict.values, sizes)
        ],
    )
    yield "A judge may be less accurate with other sizes. `rmo check` measures that for yours."
