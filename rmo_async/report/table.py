"""A ranking as rows: numbers for files and data frames, and text for people."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report.text import printable

ITEM_COLUMN = 1

INTERVALS = {"win_rate": "Win rate", "new_prompts": "On new prompts", "rating": "Rating"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def columns(ranking: Ranking) -> list[str]:
    """The keys of `records`. A figure that the method gives for no item has no column."""
    given = [
        name
        for name in ("tier", *INTERVALS)
        if any(getattr(standing, name) is not None for standing in ranking.standings.values())
    ]
    figures = [
        name + end for name in given for end in (("", "_low", "_high") if name != "tier" else ("",))
    ]
    return ["rank", "item", "best_rank", "worst_rank", *figures]


def records(ranking: Ranking, limit: int | None = None) -> list[dict[str, Any]]:
    """One for each item in `order`, or for the first `limit`."""
    keys, found = columns(ranking), []
    for rank, item in enumerate(ranking.order[:limit], 1):
        best, worst = ranking.rank_ranges[item]
        record: dict[str, Any] = dict.fromkeys(keys)
        record.update(rank=rank, item=item, best_rank=best, worst_rank=worst)
        if standing := ranking.standings.get(item):
            if standing.tier is not None:
                record["tier"] = standing.tier
            for name in INTERVALS:
                if interval := getattr(standing, name):
                    record[name] = interval.value
                    record[f"{name}_low"], record[f"{name}_high"] = interval.low, interval.high
        found.append(record)
    return found


def leaderboard(ranking: Ranking, limit: int | None = None) -> Table:
    """`records` as printable text. It is not escaped for any markup."""
    keys = columns(ranking)
    titles = {"rank": "#", "item": "Item", "best_rank": "Proven rank", "tier": "Tier"} | INTERVALS
    shown = [key for key in titles if key in keys]
    rows = [[cell(record, key) for key in shown] for record in records(ranking, limit)]
    return Table([titles[key] for key in shown], rows)


def cell(record: dict[str, Any], key: str) -> str:
    if record[key] is None:
        return ""
    if key == "best_rank":
        return _span(sorted({record["best_rank"], record["worst_rank"]}))
    if key == "new_prompts":
        # Its middle is the win rate again.
        return f"{figure_and_interval(record, key)[1]}%"
    if key in INTERVALS:
        return "{} ({})".format(*figure_and_interval(record, key))
    return printable(str(record[key]))


def figure_and_interval(record: dict[str, Any], key: str) -> tuple[str, str]:
    if record[key] is None:
        return "", ""
    style = ".0f" if key == "rating" else ".1%"
    value, *ends = (format(record[key + end], style) for end in ("", "_low", "_high"))
    return value, _span([end.removesuffix("%") for end in ends])


def _span(ends: Sequence[object]) -> str:
    return (" to " if str(ends[0]).startswith("-") else "–").join(map(str, ends))
