import re
from dataclasses import replace

import pytest

from benchmarks.view import Scripted, every_cell
from rmo_async import Gate, NoVerdict, Verdict, load_dataset, rank_sync
from rmo_async.budget import Spend, TotalSpend
from rmo_async.journal.reader import read_pair_totals
from rmo_async.journal.records import Checkpoint, Vote
from rmo_async.ranking import Health
from rmo_async.report.charts import end_to_end
from rmo_async.report.document import Target
from rmo_async.report.evidence import Evidence, read_evidence
from rmo_async.report.grids import head_to_head
from rmo_async.report.page import body
from rmo_async.report.savings import savings
from rmo_async.results.findings import Board, Conflict, Interval, OracleInsight
from rmo_async.testing import ScriptedOracle
from tests.report.rankings import (
    AWKWARD,
    Page,
    board_of,
    evidence_of,
    on_new_prompts,
    ranking_of,
    record_of,
    report,
    section,
)

ITEMS = ["a", "b", "c", "d"]


def cells(ranking, votes=()):
    evidence = evidence_of(ITEMS, votes)
    (panel,) = head_to_head(ranking, ITEMS, evidence)
    return {
        row.name + column: cell
        for row, found in panel.rows
        for column, cell in zip(ITEMS, found, strict=True)
    }


@pytest.fixture(scope="module")
def full():
    ranking = ranking_of(
        ITEMS,
        cells=1200,
        usd_for_all_cells=12.0,
        tasks={"math": {"b": 0.71, "a": 0.62}},
        boards={"math": Board(kind="task")},
        too_close={("c", "d")},
        notes=["Model d lacks 3 answers."],
        insights={"judge": OracleInsight(0.27, 1.0, 3.0)},
        health={
            "judge": Health(
                300, 30, 2, Interval(0.81, 0.76, 0.85), None, {"Cut off.": 2}, recovered=7
            )
        },
    )
    return report(
        ranking,
        [Vote("judge", "c", "a", "q17", "math", 0.0, 1, "B shows its steps.")],
        [Checkpoint(1, 5.0, 100, 100, 1.0, 0.5), Checkpoint(1, 9.0, 300, 300, 3.0, 5 / 6)],
        oracles={"judge": {"model": "some-judge"}},
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("leaderboard", "4 d 20.0% 15.0–25.0% 3–4 700"),
        ("proven", "except with chance 5%"),
        ("proven", "nor that other prompts"),
        ("open", "c is too close to call against d"),
        ("notes", "Model d lacks 3 answers."),
        ("head-to-head", "a – 70 1 –"),
        ("tasks", "a 62 b 71 c –"),
        ("cost", "saves 75% of the calls, or about $9.00, and 83% of the pairs are proven"),
        ("cost", "Pairs proven, by calls"),
        ("cost", "Dollars spent or reserved, over time"),
        ("health", "300 30 2 7 81% (76–85) – 0.27"),
        ("health", "2 failures: Cut off."),
        ("samples", "c lost to a judge · math Prompt q17 B shows its steps."),
        ("settings", "some-judge"),
    ],
)
def test_each_section_says_its_part(full, name, words):
    assert words in section(full, name).text


@pytest.mark.parametrize(
    ("ranking", "pairs"),
    [(ranking_of(ITEMS), "ab ac ad bc bd"), (on_new_prompts(ITEMS), "ac ad bd")],
)
def test_head_to_head_marks_exactly_the_leading_claims(ranking, pairs):
    assert [pair for pair, cell in cells(ranking).items() if "above" in cell.style] == pairs.split()


def test_a_cell_shows_its_evidence_and_is_coloured_only_if_there_is_enough():
    def votes(left, right, score, count):
        return [Vote("judge", left, right, "q", None, score, 1, None)] * count

    cast = votes("a", "b", 1, 3) + votes("a", "c", 1, 9) + votes("c", "a", 1, 3)
    found = cells(ranking_of(ITEMS, head_to_head={}, proven=set()), cast + votes("a", "d", None, 5))
    assert found["ab"][:3] == ("100", "few", "3")
    assert found["ac"][:4] == ("75", "win s2", "12", "12 verdicts")
    assert found["ca"][:2] == ("25", "lose s2")
    assert found["ad"][:4] == ("–", "few", "", "They never met")


def test_a_curve_of_proofs_is_not_shown_where_new_prompts_lead():
    points = [Checkpoint(1, 5.0, 100, 100, 1.0, 0.5), Checkpoint(1, 9.0, 300, 300, 3.0, 0.8)]
    assert section(report(on_new_prompts(ITEMS), checkpoints=points), "cost").count("svg") == 1


def test_the_open_pairs_of_a_large_field_are_those_of_its_leaders():
    pairs = section(report(on_new_prompts([f"m{n}" for n in range(55)], apart=9)), "open")
    assert pairs.count("dt") == 5 and "marked corners" in pairs.text


def test_an_item_of_which_nothing_is_known_gets_the_widest_bar():
    ranking = on_new_prompts(ITEMS)
    ranking.standings["a"] = replace(ranking.standings["a"], new_prompts=Interval(0.8, 0, 1))
    html = report(ranking)
    assert "a 80.0% 0.0–100.0%" in section(html, "leaderboard").text
    assert "left:0.0%;right:0.0%" in html


def test_tasks_and_judges_have_a_table_each():
    health = dict.fromkeys(["x", "y"], Health(9, 0, 0, None, None, {}))
    rates = {"math": {"a": 0.61}, "x": {"a": 0.62}, "y": {"a": 0.63}}
    boards = {name: Board(kind="judge" if name in health else "task") for name in rates}
    html = report(ranking_of(ITEMS, health=health, tasks=rates, boards=boards))
    assert "math a 61 b" in section(html, "tasks").text
    assert "a 62 63 b" in section(html, "oracles").text


def test_users_text_stays_text_everywhere():
    script, formula, *_ = AWKWARD
    ranking = ranking_of(
        AWKWARD,
        stopped="budget",
        cause=script,
        method=script,
        guarantee=script,
        notes=AWKWARD,
        conflicts=[Conflict("disagreement", AWKWARD, AWKWARD)],
        boards={name: board_of("task", AWKWARD) for name in AWKWARD},
        baseline=formula,
        usd_per_answer={name: price for price, name in enumerate(AWKWARD)},
        place_scores={name: [0.9, 0.1] for name in AWKWARD},
        health={name: Health(1, 0, 1, None, None, {name: 1}) for name in AWKWARD},
    )
    votes = [
        Vote(name, name, script * 3, name, name, 1.0, 1, name + "\x00\ud800") for name in AWKWARD
    ]
    html = report(ranking, votes, items=AWKWARD, oracles={n: {n: n} for n in AWKWARD})
    page = Page(html.encode().decode())
    assert page.count("script") == page.count("img") == 0
    assert not [key for _, a in page.tags for key in a if key.startswith(("on", "src"))]
    assert all(re.fullmatch("#[a-z-]+", a["href"]) for _, a in page.tags if "href" in a)
    assert set(AWKWARD) <= set(section(html, "leaderboard").pieces)
    assert set(AWKWARD[1:]) <= set(section(html, "head-to-head").pieces)


def test_a_stop_and_a_conflict_come_before_the_table():
    conflict = Conflict("disagreement", ["a", "b"], ["x", "y"])
    ranking = ranking_of(ITEMS, stopped="budget", cause="The cap is $3.", conflicts=[conflict])
    top = Page(report(ranking).partition("</header>")[0]).text
    assert "The run stopped early. The cap is $3." in top
    assert "(x, y) disagree about a, b" in top


@pytest.mark.parametrize(("share", "flagged"), [(0.36, True), (0.515, False), (0.6, True)])
def test_only_a_clear_position_bias_is_flagged(share, flagged):
    health = Health(9, 0, 0, Interval(share, share - 0.01, share + 0.01), None, {})
    assert ('class="flag"' in report(ranking_of(["a"], health={"judge": health}))) == flagged


@pytest.mark.parametrize("size", [0, 1, 2, 200])
def test_any_number_of_items(size):
    html = report(ranking_of([f"m{n}" for n in range(size)]))
    assert section(html, "leaderboard").count("tr") == (size + 1 if size else 0)
    assert ("first 64 of 200 items" in html) == (size == 200)
    assert not re.search(r"\bnan\b", html)
    assert len(html) < 700_000


def spend(**calls):
    return TotalSpend.of({name: Spend(calls=count) for name, count in calls.items()})


@pytest.mark.parametrize(
    ("changes", "share", "words"),
    [
        ({"spent": spend(judge=1), "spent_in_journal": spend(judge=600)}, 0.6, "saves 40%"),
        ({"stopped": "budget"}, 0.3, "unspent rather than saved"),
        ({"calls": 1100}, 1.1, "No calls were saved"),
        ({"cells": None}, None, "no full cost"),
        ({"spent": spend(a=0), "spent_in_journal": spend(judge=100, a=50)}, 0.1, "took 50 calls"),
        ({"spent_in_journal": spend(judge=100, its_old_name=700)}, 0.8, "saves 20%"),
        (
            {"spent_in_journal": spend(judge=900), "spent_on_kind": spend(judge=200)},
            0.2,
            "Gates and checks in the same journal took 700 more calls",
        ),
        (
            {"spent": spend(grades=5), "spent_in_journal": spend(judge=9, grades=50)},
            None,
            "No saving is claimed",
        ),
    ],
)
def test_a_saving_is_claimed_only_when_there_is_one(changes, share, words):
    found = savings(ranking_of(ITEMS, **{"cells": 1000, **changes}))
    assert found.share == share
    assert words in " ".join(found.sentences)


def test_resumed_runs_lie_end_to_end_without_their_replays():
    first = [Checkpoint(1, 10.0, 50, 50, 0.5, 0.4)]
    second = [Checkpoint(2, 1.0, 10, 50, 0.5, 0.0), Checkpoint(2, 6.0, 90, 90, 0.9, 0.7)]
    points, restarts = end_to_end(first + second)
    assert [(point.seconds, point.share_proven) for point in points] == [
        (0, 0),
        (10, 0.4),
        (16, 0.7),
    ]
    assert restarts == first


def test_samples_cover_the_oracles_and_the_whole_run_and_prefer_reasons(tmp_path):
    rows = [
        {"prompt_id": n, "prompt": f"q{n}", "model": x, "response": x}
        for n in range(150)
        for x in "ab"
    ]

    def judge(name):
        def decide(query):
            if int(query.case) % 9 == 0:
                raise NoVerdict("cut off")
            reason = "why" if name == "talks" and int(query.case) % 2 else None
            return Verdict(float(query.left == "a"), reason=reason)

        return Scripted(name, load_dataset(rows), decide)

    journal = tmp_path / "journal.db"
    rank_sync(["a", "b"], [judge("talks"), judge("silent")], method=every_cell, journal=journal)
    tallies, chosen, _ = read_evidence(journal, 1, read_pair_totals(journal, 1), "ab")
    assert tallies == {("a", "b"): (4 * 133, 4 * 133), ("b", "a"): (0, 4 * 133)}
    assert [(v.oracle, v.text) for v in chosen] == [("silent", None), ("talks", "why")] * 4
    assert max(vote.source_id for vote in chosen) > 75


def targets(result, evidence):
    asked = []
    html = body(record_of(result), evidence, lambda target: asked.append(target) or '?a="<b>')
    assert Page(html).tags.count(("a", {"href": '?a="<b>'})) == len(asked)
    assert "rmo view" not in html
    return set(asked)


def test_the_viewer_gets_a_link_from_each_figure():
    boards = {
        "task safety": board_of("task", ITEMS),
        "safety": board_of("criterion", ITEMS),
        "x": board_of("judge", ITEMS),
    }
    ranking = on_new_prompts(ITEMS, boards=boards, health={"x": Health(9, 0, 2, None, None, {})})
    evidence = evidence_of(ITEMS, [Vote("x", "d", "a", "q17", None, 0.0, 1, None)])
    assert targets(ranking, evidence) >= {
        Target("c"),
        Target("a", "d"),
        Target("d", "a", prompt="q17"),
        Target(task="safety"),
        Target("b", criterion="safety"),
        Target("b", judge="x"),
        Target(judge="x", outcome="failed"),
    }
    assert "rmo view" in section(report(ranking), "further").text


def test_a_gate_has_a_page_with_links_to_its_worst_prompts():
    judge = ScriptedOracle(["old", "new"], cases=range(20))
    result = rank_sync(judge.items, judge, method=Gate("new", "old"))
    worst = result.gate.worst_prompts[0].prompt
    assert Target("new", "old", prompt=worst) in targets(result, Evidence())
    assert "<h1>WORSE: new is worse than old.</h1>" in body(record_of(result), Evidence())


def test_a_run_under_way_names_no_winner_and_shows_its_budget():
    ranking = on_new_prompts(ITEMS, apart=0, stopped=None, health={})
    text = Page(body(record_of(ranking, budget={"usd": 5}), Evidence())).text
    assert "Standings so far" in text and "is best" not in text
    assert "1 a 80.0%" in text and "So far: 300 calls, $3.00 of $5.00." in text


def test_a_sample_shows_its_prompt_and_not_a_hash():
    vote = Vote("judge", "a", "b", "9f" * 8, None, 1.0, 1, None, "Why?", prompt_text=4)
    votes = [vote, vote._replace(source_id=17)]
    text = section(report(ranking_of(ITEMS), votes, texts={4: {"turns": ["Why?"]}}), "samples").text
    assert "Prompt Why?" in text and "Prompt 17: Why?" in text and "9f9f" not in text


def test_the_chart_of_cost_marks_the_models_that_nothing_beats_on_both_counts():
    html = report(on_new_prompts(ITEMS, usd_per_answer={"a": 0.02, "b": 0.2, "c": 0.0}))
    chart = section(html, "value")
    dots = {a["title"]: a for tag, a in chart.tags if tag == "b" and "title" in a}
    assert {title for title, a in dots.items() if "unbeaten" in a["class"]} == {
        "a: $0.020",
        "c: $0.00",
    }
    lefts = {
        title[0]: float(re.search(r"left:([\d.]+)", a["style"])[1]) for title, a in dots.items()
    }
    assert 0 < lefts["c"] < lefts["a"] < lefts["b"] < 100
    assert "The cost of d is unknown." in chart.text


def test_a_small_task_shows_its_count_and_is_not_coloured():
    boards = {"math": board_of("task", ITEMS), "poems": board_of("task", ITEMS[:3], prompts=3)}
    tasks = section(report(on_new_prompts(ITEMS, boards=boards)), "tasks")
    assert "math 80poems 3 a 80 80" in tasks.text and "d 20 –" in tasks.text
    styles = [a["class"] for tag, a in tasks.tags if tag == "td" and "class" in a]
    assert styles[:2] == ["win s3 highest", "few highest"]


def test_a_judge_is_named_with_its_criterion_unless_its_name_holds_it():
    health = dict.fromkeys(["kind", "gpt safety"], Health(9, 0, 0, None, None, {}))
    oracles = {"kind": {"criterion": "overall"}, "gpt safety": {"criterion": "safety"}}
    text = Page(report(ranking_of(ITEMS, health=health), oracles=oracles)).text
    assert "judged by kind (criterion: overall) and gpt safety ·" in text


def test_the_curve_leaves_out_what_runs_of_other_kinds_spent():
    first = [Checkpoint(2, 0.0, 0, 48, 4.0, 0.0), Checkpoint(2, 5.0, 10, 58, 5.0, 0.0)]
    second = [Checkpoint(4, 0.0, 0, 90, 9.0, 0.0), Checkpoint(4, 5.0, 15, 95, 9.5, 0.0)]
    points, _ = end_to_end(first + second)
    assert [(point.calls, point.usd) for point in points] == [(0, 0), (10, 1), (15, 1.5)]
