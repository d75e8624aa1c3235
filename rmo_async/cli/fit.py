"""`rmo fit`: a leaderboard from recorded votes alone."""

import argparse
import json
from collections.abc import Iterator
from itertools import groupby

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.parser import own_columns
from rmo_async.data.fitting import Fit, fit
from rmo_async.report.document import Block, Subheading, Table, as_text


def run(args: argparse.Namespace) -> int:
    result = fit(
        args.files,
        judge=args.judge,
        columns=own_columns(args),
        prior=args.prior,
        confidence=args.confidence,
        style=args.style,
    )
    print(json.dumps(result.to_dict(), indent=2) if args.json else as_text(_blocks(result)))
    return Exit.OK


def _table(result: Fit, names: list[str]) -> Table:
    header = ["Rank", "Model", "Rating", f"{result.confidence * 100:g}% interval", "Votes"]
    rows = []
    for rank, name in enumerate(names, 1):
        one = result.ratings[name]
        interval = f"{one.low:.0f} to {one.high:.0f}"
        rows.append([str(rank), name, f"{one.rating:.0f}", interval, f"{one.votes:,.0f}"])
        if result.plain:
            rows[-1].append(f"{result.plain[name].rating:.0f}")
    return Table([*header, "Plain"] if result.plain else header, rows, text_columns=(1,))


def _blocks(result: Fit) -> Iterator[Block]:
    groups = max(one.group for one in result.ratings.values())
    for group, names in groupby(result.ratings, lambda name: result.ratings[name].group):
        if groups > 1:
            yield Subheading(f"Group {group}")
        yield _table(result, list(names))
    yield (
        f"Bradley-Terry ratings from {result.votes:,.0f} votes. Each interval is for one model, "
        f"and takes the {result.intervals_over} to be a random sample."
    )
    if result.plain:
        yield (
            "Length and Markdown are taken out of the rating, and left in the plain one. Longer "
            "answers can be better ones, so neither is the truth."
        )
    for name, worth in (result.coefficients or {}).items():
        count = "length" if name == "characters" else name.replace("_", " ")
        yield (
            f"One standard deviation more {count} is worth {worth.value:+z.0f} points "
            f"({worth.low:+z.0f} to {worth.high:+z.0f})."
        )
    for note in result.notes:
        yield f"Note: {note}"
