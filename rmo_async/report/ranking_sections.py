"""The sections of a leaderboard's page that are about its items."""

from collections.abc import Iterator, Sequence

from rmo_async.ranking import Ranking
from rmo_async.report import boards, charts, grids, table, views, wording
from rmo_async.report.claims import PROVEN, SEPARATED, claim_kind
from rmo_async.report.document import EVERY_VERDICT, Footnote, Linked, Table, Target
from rmo_async.report.evidence import Evidence
from rmo_async.report.sections import (
    Bullets,
    Definitions,
    Folded,
    PageBlock,
    Section,
    SideBySide,
    Standings,
)
from rmo_async.text import dollars

MOST_ROWS = 1000
_MOST_ROWS_OF_A_BOARD = 24
_ROWS_ON_A_SCREEN = 15
_MOST_LEADERS, _MOST_OPPONENTS = 5, 6


def ranking_sections(
    ranking: Ranking, evidence: Evidence, history: Sequence[Section]
) -> list[Section]:
    remarks = views.remarks(ranking)
    notes = Section("notes", "", [Bullets(remarks)] if remarks else [])
    if ranking.nothing_judged or not ranking.order:
        return [notes]
    items = grids.items_shown(ranking)
    ranked = len(ranking.rank_ranges) - len(ranking.unranked)
    cut = f"This shows the first {len(items)} of {ranked:,} items." if ranked > len(items) else ""
    return [
        Section("leaderboard", "", [*_leaderboard(ranking)]),
        notes,
        Section("criteria", "By criterion", [*_boards(ranking, "criterion", items, cut)]),
        Section("open", "Unsettled pairs", [*_open_pairs(ranking, items, cut)]),
        Section("value", "Quality against cost", [*_quality_against_cost(ranking, items, cut)]),
        *history,
        Section("tasks", "By task", [*_boards(ranking, "task", items, cut)]),
        Section("oracles", "By judge", [*_boards(ranking, "judge", items, cut)]),
        Section("head-to-head", "Head to head", [*_head_to_head(ranking, items, evidence, cut)]),
        Section("style", "Length and Markdown", [*_style(ranking)]),
        Section("proven", "What “proven” means", [*_proven(ranking)]),
    ]


def _standings(ranking: Ranking, most_rows: int, within: Target = EVERY_VERDICT) -> Standings:
    rows = table.rows(ranking, most_rows)
    bars = charts.bars(rows, len(ranking.rank_ranges))
    return Standings(table.leaderboard(ranking, rows, within), rows, bars)


def _leaderboard(ranking: Ranking) -> Iterator[PageBlock]:
    yield (standings := _standings(ranking, MOST_ROWS))
    dot = (
        "The win rate (the dot) is how often an item beats the others, with a tie counting as "
        "half. Ratings are on the Elo scale."
        if ranking.standings
        else "The dot is the estimated rank, and the bar covers the ranks that the proofs allow."
    )
    caption = wording.caption(ranking, standings.rows)
    yield Footnote(f"{dot} {wording.scales(ranking)} {wording.how_sure(ranking)} {caption}")
    if ranking.stopped:
        yield wording.summary(ranking)


def _boards(ranking: Ranking, kind: str, items: Sequence[str], cut: str) -> Iterator[PageBlock]:
    if not (found := boards.boards_of(ranking, kind)):
        return
    which = ", with length and Markdown left in" if ranking.style_control else ""
    words = [f"Estimated win rates in percent{which}. Each column's highest is in bold."]
    if counts := [one.board.prompts for one in found if one.board.prompts]:
        words.append("Under each name is its number of prompts.")
        if min(counts) < (few := grids.FEW_VERDICTS):
            words.append(f"With fewer than {few}, much is luck, so there is no colour.")
    if len(found) > grids.MOST_BOARDS:
        words.append(f"Further {boards.KINDS[kind]} are in leaderboard.json.")
    yield Footnote(" ".join([*words, cut, _scrolls(items)]))
    yield from grids.by_board(found, items)
    if not boards.have_standings(ranking):
        return
    yield Footnote(f"{boards.scope(ranking)} Open one for its intervals and ranks.")
    for one in found[: grids.MOST_BOARDS]:
        if len(one.board.order) < 2:
            yield one.title
        else:
            yield Folded(one.title, [_standings(one.ranking, _MOST_ROWS_OF_A_BOARD, one.target)])


def _scrolls(items: Sequence[str]) -> str:
    """Many systems hide their scroll bars."""
    return "Scroll a grid to see all its rows." if len(items) > _ROWS_ON_A_SCREEN else ""


def _open_pairs(ranking: Ranking, items: Sequence[str], cut: str) -> Iterator[PageBlock]:
    found = table.open_pairs(ranking, items) if ranking.stopped else {}
    if not (leading := [item for item in ranking.order[:_MOST_LEADERS] if item in found]):
        return
    names = wording.Names(ranking)

    def pieces(item: str) -> Iterator[str]:
        for number, (reason, others) in enumerate(found[item].items()):
            yield f"; {reason} " if number else f"{reason} "
            for place, other in enumerate(others[:_MOST_OPPONENTS]):
                yield ", " if place else ""
                yield Linked(names[other], Target(item, other))
            if rest := others[_MOST_OPPONENTS:]:
                yield f" and {len(rest):,} more"

    words = ["In each of these pairs, either could be the better."]
    if claim_kind(ranking) is SEPARATED:
        words.append("Models are compared prompt by prompt, not by whether intervals overlap.")
    if len(leading) < len(found):
        words.append("For the items further down, see the marked corners under Head to head.")
    yield Footnote(" ".join([*words, cut]))
    yield Definitions([(names[item], [*pieces(item)]) for item in leading], "pairs")


def _quality_against_cost(ranking: Ranking, items: Sequence[str], cut: str) -> Iterator[PageBlock]:
    rows = table.rows(ranking, len(items))
    by_cost = charts.scatter("Cost of an answer", rows, ranking.usd_per_answer, dollars)
    by_time = charts.scatter("Time for an answer", rows, ranking.seconds_per_answer, table.latency)
    if not (found := [chart for chart in (by_cost, by_time) if chart]):
        return
    unknown = [row.item for row in rows if by_cost and row.item not in ranking.usd_per_answer]
    unpriced = (
        f"The cost of {wording.Names(ranking).listed(unknown)} is unknown." if unknown else ""
    )
    yield Footnote(
        "A dot's number is the model's rank, and its line is the interval of its win rate. Higher "
        "is better, and further left is cheaper or faster. A filled dot marks a good buy: every "
        f"model ranked above it takes at least as much money (or time). {cut} {unpriced}"
    )
    yield SideBySide(found)


def _head_to_head(
    ranking: Ranking, items: Sequence[str], evidence: Evidence, cut: str
) -> Iterator[PageBlock]:
    # A run buys the close calls, so until it ends the plain means would mislead.
    if len(items) < 2 or not ranking.stopped:
        return
    estimated = ", as estimated from all the verdicts" if ranking.head_to_head else ""
    controlled = ", with length and Markdown taken out" if ranking.style_control else ""
    field = " in overall win rate" if ranking.basis == "win-rate" else ""
    yield Footnote(
        f"How often each row beats each column, in percent{estimated}{controlled}. The small "
        f"figure counts the verdicts on that pair. With fewer than {grids.FEW_VERDICTS} a cell is "
        "not coloured, and a dash means that the two never met. A marked corner means that the "
        f"row {claim_kind(ranking).above} the column{field}. {cut} {_scrolls(items)}"
    )
    yield from grids.head_to_head(ranking, items, evidence)


def _style(ranking: Ranking) -> Iterator[PageBlock]:
    if not (ranking.style and ranking.style.coefficients):
        return
    yield Footnote(
        "Judges often favour long or heavily formatted answers. The style-controlled rating is "
        "what an item would get if both answers always had the same length and Markdown. Longer "
        "answers can be better ones, so neither rating is the truth. The table shows what an "
        "answer gains when a feature rises by one standard deviation."
    )
    rows = [
        [feature.replace("_", " "), f"{x.value:+.0f}", f"{x.low:+.0f} to {x.high:+.0f}"]
        for feature, x in ranking.style.coefficients.items()
    ]
    yield Table(["Feature", "Rating points gained", "Interval"], rows)


def _proven(ranking: Ranking) -> Iterator[PageBlock]:
    if ranking.proven and claim_kind(ranking) is PROVEN:
        yield ranking.guarantee or "The method does not say what its proofs assume."
        yield (
            "A pair that is not proven may lie either way round. Proofs do not show that the "
            "judges are right, nor that other prompts would give the same order."
        )
