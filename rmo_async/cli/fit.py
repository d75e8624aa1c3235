"""`rmo fit`: a leaderboard from recorded votes alone."""

import argparse
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rmo_async.cli.arguments import add_columns_argument, add_json_argument, own_columns
from rmo_async.cli.exit_codes import Exit

if TYPE_CHECKING:
    from rmo_async.data.fitting import Fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="votes, counts or scores: CSV, TSV, JSON, Parquet"
    )
    parser.add_argument(
        "--judge", action="append", metavar="NAME", help="only this judge's votes; may be repeated"
    )
    add_columns_argument(parser)
    parser.add_argument(
        "--prior",
        type=float,
        default=1.0,
        metavar="TIES",
        help="imaginary ties of each model with an average one; 0 for none (default: 1)",
    )
    parser.add_argument(
        "--confidence", type=float, default=0.95, help="of each interval (default: 0.95)"
    )
    parser.add_argument(
        "--style", action="store_true", help="take out the effect of length and Markdown"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.data.fitting import fit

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


def _lines(result: "Fit") -> Iterator[str]:
    from rmo_async.text import printable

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
