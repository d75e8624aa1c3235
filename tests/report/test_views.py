import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from rmo_async.findings import Conflict, Interval, Standing
from rmo_async.report.table import leaderboard
from rmo_async.report.text import dollars, percent
from tests.report.rankings import AWKWARD, Page, ranking_of


def test_the_table_has_a_row_for_each_item():
    header, rows = leaderboard(ranking_of(["a", "b", "c"]))
    assert header == ["#", "Item", "Proven rank", "Win rate", "Rating"]
    assert rows == [
        ["1", "a", "1", "80.0% (75.0–85.0)", "1300 (1250–1350)"],
        ["2", "b", "2–3", "50.0% (45.0–55.0)", "1000 (950–1050)"],
        ["3", "c", "2–3", "20.0% (15.0–25.0)", "700 (650–750)"],
    ]


def test_a_method_with_no_standings_gets_no_empty_columns():
    table = leaderboard(ranking_of(["a", "b", "c"], standings=False), limit=1)
    assert table == (["#", "Item", "Proven rank"], [["1", "a", "1"]])


def test_a_figure_that_only_some_items_have_is_blank_for_the_rest():
    ranking = ranking_of(["a", "b"], standings=False)
    half = Interval(0.5, 0.4, 0.6)
    ranking.standings["a"] = Standing(half, Interval(10, -30, 50), new_prompts=half, tier=1)
    header, rows = leaderboard(ranking)
    assert header[3:] == ["Tier", "Win rate", "On new prompts", "Rating"]
    assert rows[0][-1] == "10 (-30 to 50)"
    assert rows[1][3:] == ["", "", "", ""]


def test_control_characters_cannot_drive_a_terminal():
    _, rows = leaderboard(ranking_of(["\x1b[2Jwipe\n", "b\u202e"]))
    assert [row[1] for row in rows] == ["\\x1b[2Jwipe\\n", "b\\u202e"]


@pytest.mark.parametrize("view", ["markdown", "notebook"])
def test_names_and_notes_stay_text(view):
    notes = ["# <b>bold</b>", "- [a](b)", "12. twelve"]
    ranking = ranking_of(AWKWARD, notes=notes)
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = markdown.render(ranking.to_markdown()) if view == "markdown" else ranking._repr_html_()
    page = Page(html)
    assert {*AWKWARD, *notes} <= set(page.pieces)
    assert {tag for tag, _ in page.tags} <= {
        "div",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "p",
    }
    assert page.count("td") == 5 * len(AWKWARD)


@pytest.mark.parametrize("view", ["to_markdown", "_repr_html_"])
def test_a_view_tells_what_limits_the_ranking(view):
    ranking = ranking_of(
        ["a", "b", "c"],
        stopped="oracle-failed",
        cause="No credit.",
        decision="undecided",
        conflicts=[Conflict("cycle", ["a", "b", "c"])],
    )
    shown = getattr(ranking, view)()
    for words in ("2 of 3 pairs proven", "chance 5%", "No credit.", "cycle: a, b, c", "undecided"):
        assert words in shown


def test_the_data_frame_holds_numbers():
    frame = ranking_of(["NA", "007", "=1"]).to_dataframe()
    assert list(frame["item"]) == ["NA", "007", "=1"]
    assert list(frame["worst_rank"]) == [1, 3, 3]
    assert list(frame["win_rate_low"]) == pytest.approx([0.75, 0.45, 0.15])


def test_no_items_still_have_views():
    ranking = ranking_of([])
    assert list(ranking.to_dataframe().columns) == ["rank", "item", "best_rank", "worst_rank"]
    assert "0 of 0 pairs" in ranking.to_markdown()


def test_rounding_hides_nothing():
    assert [percent(x) for x in (0, 0.001, 0.5, 0.999, 1)] == [
        *("0%", "under 1%", "50%", "over 99%", "100%")
    ]
    assert [dollars(x) for x in (0, 0.00042, 1234.5)] == ["$0.00", "$0.00042", "$1,234.50"]


def test_the_views_load_no_heavy_library():
    code = (
        "import sys, rmo_async.report.views\n"
        "assert not {'matplotlib', 'jinja2', 'pandas', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
