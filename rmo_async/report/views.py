"""A ranking as Markdown, as a data frame, and as HTML for a notebook."""

import re
from html import escape
from typing import Any

from rmo_async.errors import RmoError
from rmo_async.ranking import Ranking
from rmo_async.report.table import ITEM_COLUMN, columns, leaderboard, records
from rmo_async.report.text import printable
from rmo_async.report.wording import meaning_of_proven, remarks, summary

_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#@]|:(?=//|\w+:)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")


def to_markdown(ranking: Ranking) -> str:
    header, rows = leaderboard(ranking)
    for row in rows:
        row[ITEM_COLUMN] = _as_text(row[ITEM_COLUMN])
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    rule[ITEM_COLUMN] = "-" * widths[ITEM_COLUMN]

    def line(row: list[str]) -> str:
        cells = (
            text.ljust(width) if column == ITEM_COLUMN else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        )
        return f"| {' | '.join(cells)} |"

    table = "\n".join(map(line, [header, rule, *rows]))
    return "\n\n".join([table, *map(_as_text, _paragraphs(ranking))]) + "\n"


def to_dataframe(ranking: Ranking) -> Any:
    try:
        import pandas
    except ImportError:
        raise RmoError("to_dataframe() needs pandas: pip install pandas") from None
    return pandas.DataFrame(records(ranking), columns=columns(ranking))


def to_html(ranking: Ranking) -> str:
    header, rows = leaderboard(ranking)

    def line(tag: str, row: list[str]) -> str:
        sides = ("left" if column == ITEM_COLUMN else "right" for column in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'
            for side, text in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    words = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in _paragraphs(ranking))
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>{words}</div>"
    )


def _paragraphs(ranking: Ranking) -> list[str]:
    return [f"{summary(ranking)} {printable(meaning_of_proven(ranking))}", *remarks(ranking)]


def _as_text(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text))
