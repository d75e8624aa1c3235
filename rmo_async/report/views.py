"""A result of any kind as a document, for the terminal, Markdown and notebooks."""

from typing import Any

from rmo_async.ranking import GateDecision, Ranking, RunResult
from rmo_async.report import boards, table, wording
from rmo_async.report.check import check_document
from rmo_async.report.conclusion import conclusion
from rmo_async.report.document import Alert, Block, Footnote, Heading, as_html, as_markdown, as_text
from rmo_async.report.gate import gate_document
from rmo_async.report.spending import retries_and_failures, this_runs_spend
from rmo_async.report.voters import anonymous, voters_blocks
from rmo_async.results.check import CheckResult

MOST_ROWS = 200
_MOST_ROWS_OF_A_BOARD = 20


def document(result: RunResult) -> list[Block]:
    return [*answer(result), *voters_blocks(result)]


def answer(result: RunResult) -> list[Block]:
    """The answer to the run's question. The first block is its headline."""
    match result:
        case Ranking():
            blocks = _leaderboard_document(result)
        case GateDecision():
            blocks = gate_document(result)
        case CheckResult():
            blocks = check_document(result)
    return [block for block in blocks if block]


def opening(ranking: Ranking) -> list[Block]:
    """All that stands above a leaderboard's table."""
    headline, detail = conclusion(ranking)
    alerts = [*wording.alerts(ranking), *boards.uneven(ranking, "criterion")]
    return [Heading(headline), detail, *map(Alert, alerts)]


def remarks(ranking: Ranking) -> list[str]:
    """The notes under it."""
    uneven = [*boards.uneven(ranking, "judge"), *boards.uneven(ranking, "task")]
    return [*uneven, *wording.notes(ranking)]


def _leaderboard_document(ranking: Ranking) -> list[Block]:
    blocks = opening(ranking)
    if ranking.order and not ranking.nothing_judged:
        rows = table.rows(ranking, MOST_ROWS)
        blocks += [table.leaderboard(ranking, rows), Footnote(wording.caption(ranking, rows))]
        blocks += [Footnote(wording.scales(ranking)), Footnote(wording.how_sure(ranking))]
    blocks += [wording.open_neighbours(ranking), *remarks(ranking), wording.summary(ranking)]
    resumed = ranking.spent.reused or ranking.spent.calls != ranking.spent_to_date.calls
    blocks.append(this_runs_spend(ranking) if resumed else retries_and_failures(ranking.spent))
    return [*blocks, *boards.boards_document(ranking, _MOST_ROWS_OF_A_BOARD)]


def to_text(result: RunResult) -> str:
    return as_text(document(result))


def to_markdown(result: RunResult) -> str:
    return as_markdown(document(anonymous(result)))


def to_html(result: RunResult) -> str:
    return as_html(document(result))


def to_dataframe(ranking: Ranking) -> Any:
    columns, records = table.records(ranking)
    return table.data_frame(records, columns)
