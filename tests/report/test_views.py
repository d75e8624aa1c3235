import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rmo_async.budget import Spend, TotalSpend
from rmo_async.ranking import Health
from rmo_async.report import table
from rmo_async.report.conclusion import conclusion
from rmo_async.results.findings import Conflict, Interval
from rmo_async.text import dollars, percent, short_names
from tests.report.rankings import (
    AWKWARD,
    Page,
    on_new_prompts,
    ranking_of,
    report,
    with_chances,
    with_style,
)

ITEMS = ["a", "b", "c", "d"]
DISPLAYS = {
    "terminal": str,
    "markdown": lambda ranking: ranking.to_markdown().replace("|", ""),
    "notebook": lambda ranking: Page(ranking._repr_html_().replace("<", " <")).text,
    "report": lambda ranking: Page(report(ranking).partition("<body>")[2]).text,
}


@pytest.fixture(params=DISPLAYS)
def shown(request):
    return lambda ranking: " ".join(DISPLAYS[request.param](ranking).split())


def leaderboard(ranking):
    return table.leaderboard(ranking, table.rows(ranking))[:2]


def test_new_prompts_lead_and_proofs_about_the_table_are_not_shown(shown):
    text = shown(on_new_prompts(ITEMS, prompts_needed={"b": 396}))
    assert "These 80 prompts can't tell a from b" in text
    assert "need about 400 prompts in all, for a four-in-five chance" in text and "rmo gate" in text
    assert "1 a 80.0% 68.0–92.0% 1–2 1300 2 b 60.0% 48.0–72.0% 1–3 1100" in text
    assert "3 of 6 pairs told apart" in text
    assert "proven" not in text.lower() and "75.0" not in text


def test_proofs_lead_where_they_are_the_question(shown):
    text = shown(on_new_prompts(ITEMS, leads_with="proven", cells=900))
    assert "a is proven best" in text and "1 a 80.0% 75.0–85.0% 1 1300" in text
    assert "true of these prompts and oracles, not new ones, with 95% confidence" in text


def test_an_early_stop_comes_before_the_table_and_the_guarantee(shown):
    ranking = on_new_prompts(ITEMS, stopped="budget", cause="It is $3.", prompts_needed={"b": 396})
    text = shown(ranking).replace("\\", "")
    assert text.index("stopped early. It is $3.") < text.index("80.0%") < text.index("confidence")
    # It may be calls that are lacking, so more prompts are not advised.
    assert "The verdicts so far can't tell a from b" in text and "400" not in text


def test_an_item_with_no_verdict_is_unranked(shown):
    judged = on_new_prompts(["a", "b"], apart=0)
    ranges = {"a": (1, 2), "b": (2, 3), "new": (1, 3)}
    ranking = replace(
        judged, order=[*ranges], unranked=["new"], rank_ranges=ranges, separated_ranks=ranges
    )
    text = shown(ranking)
    assert "a is best of the 2 that were judged" in text and "– new unranked" in text
    assert ranking.to_dataframe()[["rank", "win_rate"]].iloc[-1].isna().all()


def test_near_ties_at_the_edge_of_the_top_are_named_and_listed(shown):
    text = shown(on_new_prompts(ITEMS, order=["a", "b"], top=2, prompts_needed={"c": 1234}))
    assert "b (in) can't be told apart from c (out) on 80 prompts" in text
    assert "about 1,500 prompts in all to tell b from c" in text
    assert "(3) c 40.0%" in text and "(4)" not in text


def test_an_item_that_nearly_surely_belongs_in_the_top_is_not_called_a_near_tie():
    ranking = with_chances(on_new_prompts(ITEMS, apart=2, order=["a", "b"]), [0.99, 0.6, 0.4, 0])
    assert "At the edge, b (in) can't be told apart from c (out)" in conclusion(ranking).detail


def test_a_chance_of_being_in_the_top_is_never_shown_as_certain(shown):
    wide = dict.fromkeys(ITEMS, (1, 4))
    ranking = ranking_of(ITEMS, order=["a", "b"], top=2, proven=set(), rank_ranges=wide)
    text = shown(with_chances(ranking, [1, 0.6, 0.39, 0.01]))
    assert "The best 2 of 4, by estimate: a and b" in text and "In top 2 (est.)" in text
    assert "over 99%" in text and "39%" in text and "(4)" not in text


def test_a_judge_that_always_picks_the_first_answer_is_flagged(shown):
    health = {"judge": Health(300, 0, 0, Interval(1, 0.98, 1), None, {})}
    text = shown(on_new_prompts(ITEMS, health=health))
    assert text.index("judge picks the first answer in 100%") < text.index("80.0%")


def test_a_top_that_position_decided_says_so_in_its_headline():
    health = {"judge": Health(300, 0, 0, Interval(1, 0.98, 1), None, {})}
    headline = conclusion(on_new_prompts(ITEMS, order=["a", "b"], top=2, health=health)).headline
    assert headline == "The best 2 of 4, by estimate: a and b; but position decides most verdicts"


def test_reservations_of_unknown_outcome_stand_apart_from_money_spent(shown):
    spent = TotalSpend.of({"judge": Spend(300, 19.95, calls_unknown=209, usd_unknown=19.15)})
    text = shown(ranking_of(ITEMS, spent=spent, spent_in_journal=spent, cells=900)).replace(
        "\\", ""
    )
    assert "$0.80 (and up to $19.15 more, for 209 calls of unknown outcome)" in text
    assert "19.95" not in text


def test_the_controlled_rating_stands_beside_the_plain_one(shown):
    text = shown(with_style(on_new_prompts(ITEMS), ["b", "a", "c", "d"]))
    assert "Rating Style-controlled" in text and "1–2 1300 1100" in text
    assert "With length and Markdown taken out, b leads." in text


@pytest.mark.parametrize(
    ("ranking", "headline"),
    [
        (on_new_prompts(ITEMS, apart=0), "a is best"),
        (on_new_prompts(ITEMS), "These 80 prompts can't tell a from b"),
        (on_new_prompts(ITEMS, apart=2), "These 80 prompts can't tell a from b or c"),
        (on_new_prompts(ITEMS, apart=0, order=ITEMS[:3], top=3), "The best 3 of 4: a, b and c"),
        (ranking_of(ITEMS, order=["a", "b"], top=2), "The best 2 of 4: a and b"),
        (ranking_of(["a", "b"], too_close={("a", "b")}), "a and b are too close to call"),
        (ranking_of(["a", "b"]), "a comes first, by estimate"),
        (ranking_of(ITEMS, calls=0), "No verdicts, so no ranking"),
        (ranking_of(["a"]), "Nothing to compare"),
    ],
)
def test_the_headline_says_no_more_than_holds(ranking, headline):
    assert conclusion(ranking).headline == headline


def test_a_method_with_no_standings_gets_no_empty_columns():
    header, rows = leaderboard(ranking_of(["a", "b", "c"], standings=False))
    assert (header, rows[1]) == (["#", "Item", "Proven ranks"], ["2", "b", "2–3"])


def test_an_item_that_never_wins_has_no_minus_sign(shown):
    ranking = ranking_of(["a", "b"])
    never = Interval(-1e-17, -0.0, 0.1)
    ranking.standings["b"] = replace(ranking.standings["b"], win_rate=never)
    assert "b 0.0% 0.0–10.0%" in shown(ranking)
    assert "-0" not in ranking.to_dataframe().to_csv()


def test_control_characters_cannot_drive_a_terminal(shown):
    text = shown(ranking_of(["\x1b[2Jwipe", "b\u202e"], notes=["\x07"]))
    assert "2Jwipe" in text and not {"\x1b", "\u202e", "\x07"} & set(text)


@given(st.sets(st.text("ab\x1b", max_size=4), min_size=2, max_size=6), st.integers(0, 60))
def test_long_names_that_differ_anywhere_get_different_labels(middles, head):
    names = [f"{'x' * head}{middle}{'y' * 60}" for middle in middles]
    found = short_names(names, 24)
    assert len(set(found.values())) == len(names)
    assert max(map(len, found.values())) <= 28


def test_a_label_shows_where_names_differ():
    names = [f"runs/2027/llama-3.1-instruct/lr-{n}e-5/warm-up-500/checkpoint-final" for n in "13"]
    assert ["1e-5" in label for label in short_names(names, 24).values()] == [True, False]


@pytest.mark.parametrize("view", ["markdown", "notebook"])
def test_names_and_notes_stay_text(view):
    notes = ["# <b>bold</b>", "- [a](b)", "12. twelve"]
    ranking = ranking_of(AWKWARD, notes=notes)
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = markdown.render(ranking.to_markdown()) if view == "markdown" else ranking._repr_html_()
    page = Page(html)
    assert {*AWKWARD, *notes} <= set(page.pieces)
    allowed = {"div", "h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert {tag for tag, _ in page.tags} <= allowed
    assert page.count("td") == 6 * len(AWKWARD)


@pytest.mark.parametrize("view", ["to_markdown", "_repr_html_"])
def test_a_view_tells_what_limits_the_ranking(view):
    ranking = ranking_of(
        ["a", "b", "c"],
        stopped="oracle-failed",
        cause="No credit.",
        conflicts=[Conflict("cycle", ["a", "b", "c"])],
    )
    shown = getattr(ranking, view)()
    for words in ("2 of 3 pairs proven", "95%", "No credit.", "cycle: a, b, c"):
        assert words in shown


def test_the_data_frame_holds_numbers():
    frame = ranking_of(["NA", "007", "=1"]).to_dataframe()
    assert list(frame["item"]) == ["NA", "007", "=1"]
    assert list(frame["worst_rank"]) == [1, 3, 3]
    assert list(frame["win_rate_low"]) == pytest.approx([0.75, 0.45, 0.15])


def test_no_items_still_have_views():
    ranking = ranking_of([])
    assert list(ranking.to_dataframe().columns) == ["rank", "item", "best_rank", "worst_rank"]
    assert "Nothing to compare" in ranking.to_markdown()


def test_rounding_hides_nothing():
    assert [percent(x) for x in (0, 0.001, 0.5, 0.999, 1)] == [
        *("0%", "under 1%", "50%", "over 99%", "100%")
    ]
    assert [dollars(x) for x in (0, 0.00042, 1234.5)] == ["$0.00", "$0.00042", "$1,234.50"]


def test_the_views_load_no_heavy_library():
    code = (
        "import sys, rmo_async.report.views\n"
        "assert not {'jinja2', 'pandas', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_name_that_holds_the_word_and_is_quoted_as_it_is():
    items = ["basil", "salt and pepper", "thyme"]
    detail = conclusion(ranking_of(items, order=items[:2], top=2)).detail
    assert detail == "The proofs leave open whether thyme should take the place of salt and pepper."
