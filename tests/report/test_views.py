import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rmo_async.budget import Spend, TotalSpend
from rmo_async.ranking import Health, Ranking
from rmo_async.report import table
from rmo_async.report.boards import boards_of
from rmo_async.report.conclusion import conclusion
from rmo_async.results.findings import Board, Conflict, Interval
from rmo_async.text import dollars, percent, rounded_up, short_names
from tests.report.rankings import (
    AWKWARD,
    Page,
    board_of,
    on_new_prompts,
    ranking_of,
    report,
    with_chances,
    with_style,
    with_win_rates,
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
    assert "about 400 prompts in all would probably show it (an 80% chance)" in text
    assert "rmo gate" in text
    assert "1 a 80.0% 68.0–92.0% 1–2 1300 2 b 60.0% 48.0–72.0% 1–3 1100" in text
    assert "3 of 6 pairs told apart" in text
    assert "proven" not in text.lower() and "75.0" not in text


def test_proofs_lead_where_they_are_the_question(shown):
    text = shown(on_new_prompts(ITEMS, leads_with="proven", cells=900))
    assert "a is proven best" in text and "1 a 80.0% 75.0–85.0% 1 1300" in text
    assert "true of these prompts and judges, not new ones, with 95% confidence" in text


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
    assert "These 80 prompts can't tell whether c should take the place of b." in text
    assert "about 1,500 prompts in all would probably tell b from c" in text
    assert "(3) c 40.0%" in text and "(4)" not in text


def test_an_item_that_nearly_surely_belongs_in_the_top_is_not_called_a_near_tie():
    ranking = with_chances(on_new_prompts(ITEMS, apart=2, order=["a", "b"]), [0.99, 0.6, 0.4, 0])
    assert "whether c should take the place of b." in conclusion(ranking).detail


def test_a_chance_of_being_in_the_top_is_never_shown_as_certain(shown):
    wide = dict.fromkeys(ITEMS, (1, 4))
    ranking = ranking_of(ITEMS, order=["a", "b"], top=2, proven=set(), rank_ranges=wide)
    text = shown(with_chances(ranking, [1, 0.6, 0.39, 0.01]))
    assert "The best 2 of 4, by estimate: a and b" in text and "In top 2 (est.)" in text
    assert "each has an estimated chance of 80% of truly being in the top 2" in text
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


@pytest.mark.parametrize(("score", "said"), [(0.32, True), (0.42, False)])
def test_a_winner_that_clearly_loses_head_to_head_is_not_just_called_best(score, said):
    ranking = on_new_prompts(ITEMS, apart=0)
    ranking.head_to_head["a"]["b"] = score
    headline, detail = conclusion(ranking)
    loses = "a has the best win rate, but loses to b head to head"
    assert headline == (loses if said else "a is best")
    assert ("b scores 68% against a" in detail) == said


@pytest.mark.parametrize("size", [3, 20])
def test_among_equal_models_a_loss_head_to_head_is_told_in_at_most_delta_of_the_runs(size):
    """Each pair tosses one coin on each of 80 prompts, which is as noisy as verdicts can be."""
    items, random = [f"model-{n}" for n in range(size)], np.random.default_rng(0)
    ranking, told = on_new_prompts(items), 0
    for _ in range(400):
        leads = np.triu(random.binomial(80, 0.5, (size, size)) / 80 - 0.5, 1)
        scores = 0.5 + leads - leads.T
        leader = scores.sum(axis=1).argmax()
        against = np.delete(scores[leader], leader)
        ranking.head_to_head[items[0]] = dict(zip(items[1:], against, strict=True))
        told += "head to head" in conclusion(ranking).headline
    assert told <= 0.05 * 400


@pytest.mark.parametrize(
    ("stopped", "failures", "nothing"),
    [("interrupted", 0, True), ("done", 9, True), ("done", 0, False)],
)
def test_ties_between_identical_answers_alone_make_no_ranking(stopped, failures, nothing):
    health = {"judge": Health(6, 6, failures, None, None, {}, free_ties=6)}
    ranking = on_new_prompts(ITEMS, health=health, stopped=stopped)
    assert (conclusion(ranking).headline == "No verdicts, so no ranking") == nothing


def test_a_board_leads_to_its_own_verdicts_whatever_its_name():
    kinds = {"task 1": "task", "math": "task", "judge math": "judge", "judge b": "judge"}
    ranking = on_new_prompts(ITEMS, boards={x: board_of(kind, ITEMS) for x, kind in kinds.items()})
    assert [board.target.task for board in boards_of(ranking, "task")] == ["task 1", "math"]
    assert [board.target.judge for board in boards_of(ranking, "judge")] == ["math", "judge b"]


def test_votes_on_unfinished_tasks_show_their_dollars(shown):
    spent = TotalSpend.of({"judge": Spend(usd=12)})
    text = shown(on_new_prompts(ITEMS, spent=spent, spent_in_journal=spent, cells=960))
    text = text.replace("\\$", "$")
    assert "pairs told apart, for $12.00." in text and "No verdict was bought" not in text


def test_a_leader_that_is_not_separated_also_has_its_loss_told():
    ranking = on_new_prompts(ITEMS)
    ranking.head_to_head["a"]["c"] = 0.3
    headline, detail = conclusion(ranking)
    assert headline.endswith("a from b in win rate, though c beats a head to head")
    assert "c scores 70% against a" in detail


@pytest.mark.parametrize(
    ("ranking", "words"),
    [
        (on_new_prompts(ITEMS), "a and b score within about a point of each other"),
        (ranking_of(["a", "b"]), "a and b are level at the top, by estimate"),
        (on_new_prompts(ITEMS, apart=0), "a is best, but only by 1.2 points"),
    ],
)
def test_no_leader_is_announced_on_a_gap_of_one_point_unless_it_holds(ranking, words):
    said = " ".join(conclusion(with_win_rates(ranking, a=0.612, b=0.6)))
    assert words in said and "leads" not in said and "first" not in said


def test_style_control_names_its_win_rate_and_no_leader_on_a_gap_of_one_point(shown):
    ranking = on_new_prompts(ITEMS)
    level = with_win_rates(ranking_of(["b", "a", "c", "d"]), b=0.61, a=0.6).standings
    ranking = with_style(ranking, ITEMS, style_control=True)
    text = shown(replace(ranking, style=replace(ranking.style, controlled=level)))
    assert "Controlled win rate" in text and "effect of length and Markdown taken out" in text
    assert "taken out, b and a are level. With them left in, a leads." in text


def test_a_lead_that_only_the_guard_withholds_is_not_called_luck(shown):
    text = shown(on_new_prompts(ITEMS, withheld=[("a", "b"), ("c", "d")]))
    assert "The lead of a over b is steady on these prompts" in text and "luck" not in text
    assert "The lead of c over d is steady on these prompts, but small." in text


def test_a_forecast_is_round_and_never_below_what_is_needed():
    assert [rounded_up(n) for n in (7, 81, 97, 101, 396, 1234)] == [10, 100, 100, 150, 400, 1500]
    detail = conclusion(on_new_prompts(ITEMS, prompts_needed={"b": 80})).detail
    assert "More verdicts on these same prompts" in detail and "in all" not in detail


def test_texts_on_one_prompt_are_not_proven_best():
    for top in (None, 2):
        said = conclusion(ranking_of(ITEMS, order=ITEMS[:top], top=top, prompts=1, cells=12))
        assert "on these verdicts" in said.headline and "proven" not in " ".join(said)


def test_a_method_with_no_win_rates_names_its_open_pairs():
    ranking = ranking_of(ITEMS, standings=False)
    ranking.proven.discard(("a", "b"))
    text = str(replace(ranking, too_close={("c", "d")}))
    assert "either way round: a and b; c and d (too close to call)." in text


@pytest.mark.parametrize(
    ("apart", "usd", "ending"),
    [
        (1, {"a": 0.017, "b": 0.001, "d": 0.0}, "from b, and b is cheaper"),
        (2, {"a": 0.017, "b": 0.002, "c": 0.0}, "from b or c, and c is the cheapest of them"),
        (2, {"a": 0.017, "b": 0.002}, "and b is the cheapest of them with a known cost"),
        (1, {"a": 0.017, "b": 0.0169}, "a from b"),
        (1, {"a": 0.017}, "a from b"),
        (0, {"a": 0.017, "b": 0.001}, "a is best"),
    ],
)
def test_the_cheapest_is_named_only_among_those_that_could_be_best(apart, usd, ending):
    headline = conclusion(on_new_prompts(ITEMS, apart=apart, usd_per_answer=usd)).headline
    assert headline.endswith(ending)


def test_cost_and_latency_stand_beside_quality_and_unknown_is_blank(shown):
    usd, seconds = {"a": 0.017, "b": 2e-7, "d": 0.0}, {"a": 2.5}
    ranking = on_new_prompts(ITEMS, usd_per_answer=usd, seconds_per_answer=seconds)
    text = shown(ranking).replace("\\", "")
    assert "1–2 $0.017 2.5 s 1300" in text and "2–4 900" in text and "3–4 $0.00 700" in text
    costs = ranking.to_dataframe()["usd_per_answer"]
    assert list(costs.fillna(-1)) == [0.017, 2e-7, -1, 0]


def test_a_baseline_gives_ratings_their_intervals_and_each_row_its_win_rate_against_it(shown):
    ranking = on_new_prompts(ITEMS, baseline="b")
    against = Interval(0.61, 0.52, 0.7)
    ranking.standings["a"] = replace(ranking.standings["a"], against_baseline=against)
    text = shown(ranking)
    assert "Against b" in text and "1300 (1250 to 1350) 61% (52–70)" in text
    row = ranking.to_dataframe().iloc[0]
    assert (row.against_baseline_low, row.rating_high) == (0.52, 1350)


BOARDS = {
    "correctness": board_of("criterion", ["c", "a", "b", "d"]),
    "safety": board_of("criterion", ["a", "b", "d", "c"]),
    "tone": Board(kind="criterion"),
    "math": board_of("task", ITEMS, apart=1, prompts=40),
    "poems": board_of("task", ["d", "c", "b", "a"], apart=9, prompts=3),
}


def test_first_on_one_criterion_and_last_on_another_is_said_above_the_table(shown):
    text = shown(on_new_prompts(ITEMS, boards=BOARDS))
    said = "c is first on correctness but last on safety. It is 3rd overall."
    assert text.index(said) < text.index("80.0%") and text.count(" but last on ") == 1


def test_each_board_says_what_it_can_and_no_more(shown):
    text = shown(on_new_prompts(ITEMS, boards=BOARDS))
    assert "correctness (80 prompts): c is best" in text and "1 c 80.0% 68.0–92.0% 1 1300" in text
    assert "tone: no verdicts" in text and "Each is a separate test" in text
    assert "a or b could be best" in text and "too few prompts to tell" in text


def test_the_boards_of_an_estimate_claim_nothing_either(shown):
    ranking = ranking_of(ITEMS, proven=set())
    rows = {item: replace(row, likely_ranks=(1, 3)) for item, row in ranking.standings.items()}
    boards = {"tone": Board(kind="criterion", order=ITEMS, standings=rows)}
    text = shown(replace(ranking, standings=rows, boards=boards))
    assert "tone: a comes first, by estimate" in text and "Its figures are estimates" in text


def test_a_lean_towards_a_place_in_a_group_is_reported(shown):
    scores = {"judge": [0.62, 0.5, 0.38], "fair": [0.56, 0.5, 0.44]}
    health = dict.fromkeys(scores, Health(300, 0, 0, None, None, {}))
    text = shown(on_new_prompts(ITEMS, place_scores=scores, health=health))
    assert "shown 1st scores 62% and the one shown 3rd scores 38%" in text
    assert "When fair orders" not in text


def test_many_rivals_with_long_names_are_counted_and_get_one_forecast():
    items = [f"an-organisation/a-model-with-a-long-name-{n}" for n in range(6)]
    needed = dict(zip(items[1:], [None, 900, 300, 120], strict=False))
    headline, detail = conclusion(on_new_prompts(items, apart=4, prompts_needed=needed))
    assert headline == f"These 80 prompts can't tell {items[0]} from 4 others"
    assert f"gap to {items[1]} is too small" in detail
    assert "about 1,000 prompts" in detail and "300" not in detail
    assert f"from {items[2]} (" in detail


def test_a_result_is_brief_in_a_repr_and_reads_back_as_its_own_kind():
    ranking = ranking_of(["a", "b"])
    assert repr(ranking) == (
        "Ranking(order=['a', 'b'], proven=0% of pairs, calls=300, usd=3, stopped='done')"
    )
    # As the first release saved a gate: a ranking with a decision, and no word of its kind.
    old = ranking.to_dict() | {"decision": "better"}
    del old["kind"]
    gate = Ranking.from_dict(old)
    assert (gate.kind, gate.decision, gate.spent.calls) == ("gate", "better", 300)
    assert Ranking.from_dict(gate.to_dict()) == gate and str(gate).startswith("BETTER")


def test_votes_that_were_paid_for_are_shown_even_if_no_task_was_finished():
    spent = TotalSpend.of({"people": Spend(calls=0, usd=0.8)})
    assert "$0.80" in str(on_new_prompts(ITEMS, spent=spent, spent_in_journal=spent))
