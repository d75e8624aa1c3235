"""`rmo fit`: a leaderboard from recorded votes alone."""

import argparse
import json
from collections.abc import Iterator

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.parser import own_columns
from rmo_async.data.fitting import Fit, fit
from rmo_async.text import printable


def run(args: argparse.Namespace) -> int:
    result = fit(
        args.files,
        judge=args.judge,
        columns=own_columns(args),
        prior=args.prior,
        confidence=args.confidence,
        style=args.style,
    )
    print(json.dumps(result.to_dict(), indent=2) if args.json else "\n".join(_lines(result)))
    return Exit.OK


def _lines(result: Fit) -> Iterator[str]:
    interval = f"{result.confidence * 100:g}% interval"
    split = any(one.group > 1 for one in result.ratings.values())
    plain = f"{'Plain':>6}  " if result.plain else ""
    yield f"{'Rank':>4}  {'Rating':>6}  {interval:>16}  {plain}{'Votes':>10}  Model"
    group = rank = 0
    for name, one in result.ratings.items():
        if one.group != group:
            group, rank = one.group, 0
            if split:
                yield f"Group {group}"
        rank += 1
        span = f"{one.low:.0f} to {one.high:.0f}"
        plain = f"{result.plain[name].rating:>6.0f}  " if result.plain else ""
        figures = f"{one.rating:>6.0f}  {span:>16}  {plain}{one.votes:>10,.0f}"
        yield f"{rank:>4}  {figures}  {printable(name)}"
    yield ""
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
        yield f"Note: {printable(note)}"
