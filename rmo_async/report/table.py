"""A ranking as rows: numbers for files and data frames, and text for people.

A row has one win rate, one interval and one range of ranks. They are about new prompts or about
the verdicts at hand, as `claim_kind` says.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from rmo_async.errors import RmoError
from rmo_async.ranking import Ranking
from rmo_async.report.claims import ESTIMATE, PROVEN, SEPARATED, claim_kind
from rmo_async.report.document import EVERY_VERDICT, Linked, Table, Target
from rmo_async.results.findings import Interval, Standing
from rmo_async.text import dollars, percent, shortened

MOST_NEAR_TIES = 5
# A smaller gap in win rate rounds to one point or none.
_LEAST_LEAD = 0.015
# An item that `top` left out is a near-tie if it has at least this estimated chance to belong.
LEAST_CHANCE = 0.05
# In a larger field, ranges that each cover nearly all of it are no use to a reader.
_SMALL_FIELD, _NEARLY_ALL = 20, 0.8
_BASELINE_LENGTH = 20


class Row(NamedTuple):
    item: str
    rank: int | None = None
    """None for an unranked item."""
    ranks: tuple[int, int] | None = None
    win_rate: Interval | None = None
    """From 0 to 1 where there is no interval."""
    rating: Interval | None = None
    other_rating: float | None = None
    """With style control if the ranking has none, and without if it has."""
    tier: int | None = None
    top_chance: float | None = None
    against_baseline: Interval | None = None
    left_out: bool = False
    """By `top`."""


def is_level(standings: Mapping[str, Standing], item: str, other: str) -> bool:
    """Whether their win rates are a point apart or less, which is no lead worth announcing."""
    if item not in standings or other not in standings:
        return False
    return abs(standings[item].win_rate.value - standings[other].win_rate.value) < _LEAST_LEAD


def too_close(ranking: Ranking, item: str, other: str) -> bool:
    return (item, other) in ranking.too_close or (other, item) in ranking.too_close


def rank_ranges(ranking: Ranking) -> dict[str, tuple[int, int]]:
    return ranking.separated_ranks if ranking.leads_with == "separated" else ranking.rank_ranges


def left_out(ranking: Ranking) -> list[str]:
    """The ranked items that `top` kept out of `order`, best first."""
    ranges, placed = rank_ranges(ranking), {*ranking.order, *ranking.unranked}

    def place(item: str) -> tuple[float, int]:
        standing = ranking.standings.get(item)
        return -standing.win_rate.value if standing else 1, sum(ranges[item])

    return sorted((item for item in ranges if item not in placed), key=place)


def near_ties(ranking: Ranking) -> list[str]:
    """The items left out that may well belong in the top, best first."""
    ranges = rank_ranges(ranking)

    def may_belong(item: str) -> bool:
        standing = ranking.standings.get(item)
        chance = standing.top_chance if standing else None
        return ranges[item][0] <= len(ranking.order) and (chance is None or chance >= LEAST_CHANCE)

    return list(filter(may_belong, left_out(ranking)))


def rows(ranking: Ranking, limit: int | None = None) -> list[Row]:
    """For the first `limit` items of `order`. If that is all of them, near-ties follow."""
    found = _rows_of(ranking, ranking.order[:limit])
    if len(found) == len(ranking.order) < len(ranking.rank_ranges):
        places = {item: n for n, item in enumerate(left_out(ranking), len(found) + 1)}
        # With no win rates, nothing says which of the items left out came nearest.
        ties = [item for item in near_ties(ranking) if item in ranking.standings]
        found += [
            row._replace(rank=places[row.item], left_out=True)
            for row in _rows_of(ranking, ties[:MOST_NEAR_TIES])
        ]
    return found


def _rows_of(ranking: Ranking, items: Sequence[str]) -> list[Row]:
    ranges, unranked = rank_ranges(ranking), set(ranking.unranked)
    style, kind = ranking.style, claim_kind(ranking)
    others = {} if not style else style.plain if ranking.style_control else style.controlled

    def row(rank: int, item: str) -> Row:
        if item in unranked:
            return Row(item)
        if not (standing := ranking.standings.get(item)):
            return Row(item, rank, ranges[item])
        rate = standing.win_rate
        if kind is SEPARATED:
            rate = standing.new_prompts or Interval(rate.value, 0, 1)
        return Row(
            item,
            rank,
            ranks=standing.likely_ranks or ranges[item],
            win_rate=rate,
            rating=standing.rating,
            other_rating=others[item].rating.value if item in others else None,
            tier=standing.tier,
            top_chance=standing.top_chance,
            against_baseline=standing.against_baseline if item != ranking.baseline else None,
        )

    return [row(rank, item) for rank, item in enumerate(items, 1)]


def records(ranking: Ranking) -> tuple[list[str], list[dict[str, Any]]]:
    """Column names, and a record for each item in `order`. No column is empty throughout."""
    found, other = [], "plain_rating" if ranking.style_control else "controlled_rating"
    kind = claim_kind(ranking)
    for row in _rows_of(ranking, ranking.order):
        best, worst = row.ranks or (None, None)
        record: dict[str, Any] = {"rank": row.rank, "item": row.item}
        record |= {"best_rank": best, "worst_rank": worst, "tier": row.tier}
        record |= _spread("win_rate", row.win_rate) | _spread("rating", row.rating)
        if kind is SEPARATED and not ranking.baseline:
            # A rating's interval is about these verdicts, and would be misread beside the rest.
            record |= {"rating_low": None, "rating_high": None}
        record |= {other: _rounded(row.other_rating), "top_chance": _rounded(row.top_chance)}
        record |= _spread("against_baseline", row.against_baseline)
        record["usd_per_answer"] = _significant(ranking.usd_per_answer.get(row.item))
        record["seconds_per_answer"] = _significant(ranking.seconds_per_answer.get(row.item))
        found.append({**record, "ranges": kind.name})
    always = ["rank", "item", "best_rank", "worst_rank"]
    others = [key for key in (found[0] if found else ()) if key not in always]
    return always + [key for key in others if any(one[key] is not None for one in found)], found


def data_frame(records: Iterable[Mapping[str, Any]], columns: list[str] | None = None) -> Any:
    try:
        import pandas
    except ImportError:
        raise RmoError("A data frame needs pandas: pip install pandas") from None
    return pandas.DataFrame(records, columns=columns)


def _spread(name: str, interval: Interval | None) -> dict[str, float | None]:
    values = (interval.value, interval.low, interval.high) if interval else (None,) * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(_rounded, values), strict=True))


def _rounded(value: float | None) -> float | None:
    # Adding zero turns -0.0 into 0.0.
    return None if value is None else round(value, 6) + 0.0


def _significant(value: float | None) -> float | None:
    """A cheap model's price is far below a millionth of a dollar, and must not round to zero."""
    return None if value is None else float(f"{value:.6g}")


def open_pairs(ranking: Ranking, items: Sequence[str]) -> dict[str, dict[str, list[str]]]:
    """For each of `items`, the later ones that it is not shown to be above, by reason."""
    found: dict[str, dict[str, list[str]]] = {}
    if (kind := claim_kind(ranking)) is ESTIMATE:
        return found
    for one, other in combinations(items, 2):
        either, reason = {(one, other), (other, one)}, kind.not_above
        if either & ranking.claims:
            continue
        if kind is PROVEN and either & ranking.too_close:
            reason = "is too close to call against"
        elif kind is PROVEN and either & ranking.undecidable:
            reason = "lacks the verdicts to be settled against"
        found.setdefault(one, {}).setdefault(reason, []).append(other)
    return found


def leaderboard(ranking: Ranking, shown: Sequence[Row], within: Target = EVERY_VERDICT) -> Table:
    """The least needed columns come last, since a narrow display drops them first."""
    size = len(ranking.rank_ranges)
    informative = size <= _SMALL_FIELD or any(_is_narrow(row.ranks, size) for row in shown)
    intervals, sure = have_intervals(shown), confidence(ranking)
    win_rate, rating, other_rating = (
        ("Controlled win rate", "Controlled rating", "Plain rating")
        if ranking.style_control
        else ("Win rate", "Rating", "Style-controlled")
    )
    usd, seconds = ranking.usd_per_answer, ranking.seconds_per_answer
    columns: dict[str, list[str]] = {
        "#": [_rank(row) for row in shown],
        "Item": [Linked(row.item, within._replace(model=row.item)) for row in shown],
        win_rate: [f"{row.win_rate.value:z.1%}" if row.win_rate else "" for row in shown],
        f"{sure} interval": [interval(x.win_rate) if intervals else "" for x in shown],
        f"In top {len(ranking.order)} (est.)": [chance(row.top_chance) for row in shown],
        claim_kind(ranking).ranks: [_span(row.ranks) if informative else "" for row in shown],
        # A baseline is set for the sake of its scale, so the rating then comes before the costs.
        **({rating: []} if ranking.baseline else {}),
        f"Against {shortened(ranking.baseline or '', _BASELINE_LENGTH)}": [
            _against_baseline(ranking, row) for row in shown
        ],
        "Cost/answer": [dollars(usd[x.item]) if x.item in usd else "" for x in shown],
        "Time/answer": [latency(seconds[x.item]) if x.item in seconds else "" for x in shown],
        rating: [_rating(ranking, row) for row in shown],
        other_rating: ["" if x.other_rating is None else f"{x.other_rating:z.0f}" for x in shown],
    }
    body = list(map(list, zip(*columns.values(), strict=True)))
    table = Table(list(columns), body, text_columns=(1,)).without_empty_columns()
    for row, cells in zip(shown, table.rows, strict=True):
        if row.rank is None and len(cells) > 2:
            cells[2] = "unranked"
    return table


def _against_baseline(ranking: Ranking, row: Row) -> str:
    if not (row.against_baseline and ranking.baseline):
        return ""
    return Linked(share(row.against_baseline), Target(row.item, ranking.baseline))


def _rating(ranking: Ranking, row: Row) -> str:
    """Only with a baseline is its interval about new prompts, like the row's other figures."""
    if not (rating := row.rating):
        return ""
    if ranking.baseline in (None, row.item):
        return f"{rating.value:z.0f}"
    return f"{rating.value:z.0f} ({rating.low:z.0f} to {rating.high:z.0f})"


def latency(seconds: float) -> str:
    return f"{seconds:,.{2 if seconds < 1 else 1 if seconds < 100 else 0}f} s"


def share(rate: Interval | None) -> str:
    """With its interval in brackets."""
    return f"{rate.value:z.0%} ({100 * rate.low:z.0f}–{100 * rate.high:z.0f})" if rate else "–"


def confidence(ranking: Ranking) -> str:
    return f"{100 * (1 - ranking.delta):.10g}%"


def have_intervals(shown: Sequence[Row]) -> bool:
    """If any has one, those from 0 to 1 are shown too: a bare figure would look the surest."""
    return any(row.win_rate and (row.win_rate.low, row.win_rate.high) != (0, 1) for row in shown)


def _rank(row: Row) -> str:
    return "–" if row.rank is None else f"({row.rank})" if row.left_out else str(row.rank)


def interval(rate: Interval | None) -> str:
    return f"{100 * rate.low:z.1f}–{rate.high:z.1%}" if rate else ""


def chance(estimate: float | None) -> str:
    """An estimate is never shown as a certainty."""
    return "" if estimate is None else percent(min(max(estimate, 0.001), 0.999))


def _span(ranks: tuple[int, int] | None) -> str:
    return "–".join(map(str, sorted(set(ranks or ()))))


def _is_narrow(ranks: tuple[int, int] | None, size: int) -> bool:
    return ranks is not None and ranks[1] - ranks[0] < _NEARLY_ALL * size
