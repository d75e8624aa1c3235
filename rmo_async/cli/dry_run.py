"""`--dry-run`: checks the inputs and shows the cost. It calls nothing and writes nothing."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rmo_async.budget import Spend
from rmo_async.check.method import Check
from rmo_async.cli.costs import Amount, Costs, costs_of
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.plan import Plan
from rmo_async.cli.printing import print_as_asked
from rmo_async.journal import JOURNAL
from rmo_async.report.document import Alert, Block, Heading, Subheading, Table
from rmo_async.report.spending import bill
from rmo_async.text import counted, dollars, roughly


def dry_run(plan: Plan, out: Path, args: argparse.Namespace) -> Exit:
    costs = costs_of(plan, out / JOURNAL, retry_failed=args.retry_failed)
    size = counted(len(costs.items), "item")
    if costs.prompts > 1:
        size += f" on {counted(costs.prompts, 'prompt')}"
    if isinstance(plan.method, Check):
        title = f"A check on {counted(len(plan.method.pairs), 'pair')} of answers, in both orders"
    else:
        title = f"{size}, by the method {costs.method!r}"
    blocks = [
        Heading(title),
        *_this_run(costs),
        *_warnings(costs),
        *_limits(costs),
        *_what_it_can_show(costs),
        *_judging_everything(costs),
        *_call_sizes(costs),
        *(f"Note: {note}" for note in costs.notes),
        "Nothing was called.",
    ]
    print_as_asked(args, asdict(costs), blocks)
    # Last, so that someone choosing a budget has seen the costs.
    plan.job.check_money()
    return Exit.OK


def _money(usd: float | None) -> str:
    return "unknown" if usd is None else dollars(usd)


def _price(usd: float | None) -> str:
    if usd is None:
        return "at an unknown price"
    return f"for about {dollars(usd)}" if usd else "at no cost"


def _this_run(costs: Costs) -> Iterator[str]:
    if (spent := Spend(**costs.spent_in_journal)).calls:
        yield f"Earlier runs took {bill(spent)}."
    if costs.reusable:
        yield f"This run can reuse {counted(costs.reusable, 'stored verdict')}."
    if not (likely := costs.likely):
        if not costs.appetite:
            yield "How soon it stops depends on the verdicts, so its calls can't be forecast."
    elif not likely.calls:
        yield "It will probably need few new calls, or none."
    elif costs.method == Check.name:
        yield f"This check will take about {counted(likely.calls, 'call')}, {_price(likely.usd)}."
    else:
        calls = counted(roughly(likely.calls), "new call" if costs.reusable else "call")
        yield (
            f"This run will probably take about {calls}, {_price(likely.usd)}. "
            "It takes fewer if the items are far apart."
        )


def _warnings(costs: Costs) -> Iterator[Alert]:
    if costs.likely and _exceeds(costs.likely, costs.at_most):
        yield Alert("The budget will probably end it before then.")
    if tight := costs.tight_cap:
        yield Alert(
            f"Under this cap, the run will need at least {tight.rounds} rounds of batches, and "
            "each can take a day. That is because the cap must cover the worst case of every "
            f"request that is under way. A cap of {dollars(tight.roomy_usd)} would avoid most "
            "of these rounds. A run spends only what it needs."
        )
    if costs.appetite:
        yield Alert(f"Warning: {costs.appetite}")


def _exceeds(likely: Amount, most: Amount) -> bool:
    both = (likely.calls, most.calls), (likely.usd, most.usd)
    return any(wanted and allowed is not None and wanted > allowed for wanted, allowed in both)


def _limits(costs: Costs) -> Iterator[str]:
    """The bound in dollars if there is one, and otherwise that in calls."""
    most = costs.at_most
    if most.usd:
        yield f"It can spend at most {dollars(most.usd)}."
    elif most.calls is None:
        yield "Nothing caps this run's calls."
    else:
        yield f"It can make at most {counted(most.calls, 'call')}, counting retries."
    if most.usd is None:
        priced = all(one.usd_per_call is not None for one in costs.oracles.values())
        advice = f"{'' if priced else 'give prices and '}set usd under [budget]"
        yield f"The most it can spend is not known. To cap it, {advice}."
    elif not most.usd and costs.everything.usd:
        yield Alert("The budget has no dollars left.")


def _what_it_can_show(costs: Costs) -> Iterator[str]:
    if (gap := costs.smallest_gap or 0) >= 1:
        yield Alert("There are probably too few prompts to tell any two items apart.")
    elif gap:
        yield (
            f"These prompts can tell apart win rates that differ by about {100 * gap:.2g} points "
            "or more."
        )


def _judging_everything(costs: Costs) -> Iterator[Block]:
    rows = [
        [name, "unlimited", _money(one.usd_per_call), ""]
        if one.calls is None
        else [name, f"{one.calls:,}", _money(one.usd_per_call), _money(one.usd)]
        for name, one in costs.oracles.items()
    ]
    yield Table(["Paid for", "Calls to judge everything", "Each", "In all"], rows)
    if (calls := costs.everything.calls) is not None:
        yield f"Judging everything takes {counted(calls, 'call')}, {_price(costs.everything.usd)}."
    for name, one in costs.oracles.items():
        if one.usd_direct:
            yield (
                f"For {name}, that is {_money(one.usd_in_batches)} with batch = true, "
                f"and {dollars(one.usd_direct)} without."
            )
    replies = [one.output_tokens for one in costs.oracles.values() if one.output_tokens]
    if replies and costs.images:
        yield f"These prices include the tokens of {counted(costs.images, 'image')}."
    if replies:
        yield (
            f"The prices assume replies of about {counted(max(replies), 'token')}. A model that "
            "thinks before it replies can cost several times as much."
        )


def _call_sizes(costs: Costs) -> Iterator[Block]:
    if not costs.answers_per_call:
        return
    rows = []
    for one in costs.answers_per_call:
        remark = {1: " (each answer is graded alone)", 2: " (pairs, as now)"}
        size = f"{one.answers_per_call}{remark.get(one.answers_per_call, '')}"
        rows.append([size, f"{roughly(one.calls):,}", dollars(one.usd)])
    yield Subheading("What a whole run's judging would cost with other settings")
    yield Table(["answers_per_call", "Calls", "About"], rows)
    yield "A judge may be less accurate with other sizes. `rmo check` measures that for yours."
