"""A ranking as a document, for the terminal, Markdown and notebooks, and as a data frame."""

from typing import Any

from rmo_async.errors import RmoError
from rmo_async.ranking import Ranking
from rmo_async.report import table, wording
from rmo_async.report.conclusion import conclusion
from rmo_async.report.document import Alert, Block, Footnote, Heading, as_html, as_markdown, as_text
from rmo_async.report.gate import gate_document
from rmo_async.report.spending import retries_and_failures, this_runs_spend
from rmo_async.report.voters import EXPLANATION, anonymous, voters_table

MOST_ROWS = 200


def document(ranking: Ranking) -> list[Block]:
    if ranking.gate:
        return gate_document(ranking, ranking.gate)
    headline, detail = conclusion(ranking)
    blocks: list[Block] = [Heading(headline), detail, *map(Alert, wording.alerts(ranking))]
    if not wording.nothing_judged(ranking):
        rows = table.rows(ranking, MOST_ROWS)
        blocks += [table.leaderboard(ranking, rows), Footnote(wording.caption(ranking, rows))]
    blocks += [*wording.notes(ranking), wording.summary(ranking)]
    resumed = ranking.spent.calls != ranking.spent_in_journal.calls
    blocks.append(this_runs_spend(ranking) if resumed else retries_and_failures(ranking.spent))
    blocks.append(Footnote(wording.how_sure(ranking)))
    for voters in (health.voters for health in ranking.health.values() if health.voters):
        blocks += [voters_table(voters), Footnote(EXPLANATION)]
    return [block for block in blocks if block]


def to_text(ranking: Ranking) -> str:
    return as_text(document(ranking))


def to_markdown(ranking: Ranking) -> str:
    return as_markdown(document(anonymous(ranking)))


def to_html(ranking: Ranking) -> str:
    return as_html(document(ranking))


def to_dataframe(ranking: Ranking) -> Any:
    try:
        import pandas
    except ImportError:
        raise RmoError("to_dataframe() needs pandas: pip install pandas") from None
    columns, records = table.records(ranking)
    return pandas.DataFrame(records, columns=columns)
