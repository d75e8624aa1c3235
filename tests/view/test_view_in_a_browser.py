import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import PIL.Image
import pytest
from playwright.sync_api import expect

from benchmarks.view import Scripted, every_cell, prd_run, serving, viewing
from rmo_async import Dataset, Gate, Verdict, load_dataset, rank_sync
from rmo_async.cli.main import main
from rmo_async.data import Answer, Message, Prompt, ToolCall
from rmo_async.report.outputs import write_outputs
from tests.browser import DESKTOP, PHONE, TOO_WIDE, needs_chromium
from tests.report.rankings import AWKWARD
from tests.view.runs import MODELS, small_data, small_run, weighted_judges

pytestmark = needs_chromium
expect.set_options(timeout=30_000)

# The front page waits two seconds between its questions.
HASTE = """{
    const later = setTimeout;
    window.setTimeout = (act, ms) => later(act, ms === 2000 ? 250 : ms);
}"""
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"


@pytest.fixture
def hasty_page(browser):
    """Under the pages' own content policy, which must let their script and images through."""
    with browser.new_context() as context:
        context.add_init_script(HASTE)
        yield context.new_page()


def follow(page, selector):
    page.goto(page.locator(selector).first.evaluate("link => link.href"))


def rows(page, table):
    return {name: cells for name, *cells in page.locator(f"{table} tbody tr").evaluate_all(CELLS)}


def count(page):
    return int(page.inner_text("#count").split()[0])


def test_two_clicks_lead_from_prds_leaderboard_to_the_reason_for_a_loss(
    page, tmp_path, shared_data
):
    prd_run(tmp_path)
    with serving(tmp_path) as url:
        page.set_viewport_size(PHONE)
        page.goto(url)
        for link in "#leaderboard a:has-text('bard')", ".matches a":
            assert not page.evaluate(TOO_WIDE)
            follow(page, link)
        verdict = page.locator(".verdict").first.inner_text()
        assert re.search("chose (gpt-4|claude)", verdict) and "Assistant" in verdict
        assert not page.evaluate(TOO_WIDE)
        page.set_viewport_size(DESKTOP)
        page.reload()
        left, right = (one.bounding_box() for one in page.locator(".answer").all())
        assert left["y"] == right["y"] and left["x"] < right["x"]


def test_the_figures_are_those_of_the_report_the_terminal_and_the_files(page, tmp_path):
    ranking = rank_sync(MODELS, weighted_judges(), until="proven", journal=tmp_path / "journal.db")
    write_outputs(tmp_path)
    saved = json.loads((tmp_path / "leaderboard.json").read_text())
    [good] = (
        x for x in csv.DictReader((tmp_path / "leaderboard.csv").open()) if x["item"] == "good"
    )
    page.set_viewport_size(DESKTOP)
    page.goto((tmp_path / "report.html").as_uri())
    page.locator("#further, a[href='#further']").evaluate_all("all => all.map(x => x.remove())")
    report = page.inner_text(".report").split()

    def shown(board, model="good"):
        return f"{board['standings'][model]['win_rate']['value']:.1%}"

    with viewing(tmp_path) as url:
        page.goto(url)
        assert page.inner_text(".report").split() == report
        follow(page, "#leaderboard a:has-text('good')")
        win_rate = page.inner_text("#win-rate b")
        assert win_rate == shown(saved) == f"{float(good['win_rate']):.1%}"
        assert re.search(f"good +{win_rate}", str(ranking))
        for table, names in ("task", {"math", "prose"}), ("criterion", {"accuracy", "tone"}):
            found = {
                name: cells[0].split()[0] for name, cells in rows(page, f"#by-{table}").items()
            }
            assert found == {name: shown(saved["boards"][name]) for name in names}

        battles = pandas.read_json(tmp_path / "battles.jsonl", lines=True)
        pair = battles[(battles.model_a != "fair") & (battles.model_b != "fair")]
        ours = pair.assign(score=pair.score_a.where(pair.model_a == "good", 1 - pair.score_a))
        by_order = ours.groupby(["question_id", "judge", "model_a"]).score.mean()
        by_judge = by_order.groupby(["question_id", "judge"]).mean().unstack()
        weights = by_judge.notna() * [3, 1]
        scores = ((by_judge * weights).sum(axis=1) / weights.sum(axis=1)).round(9)
        outcomes = [str(x.sum()) for x in (scores < 0.5, scores == 0.5, scores > 0.5)]
        assert rows(page, "#by-opponent")["poor"][1:] == outcomes and outcomes[2] != "0"

        page.goto(url)
        follow(page, "#head-to-head td a[href*='model=good&opponent=poor']")
        assert page.inner_text("#win-rate b") == f"{saved['head_to_head']['good']['poor']:.1%}"
        assert count(page) == len(scores) and rows(page, "#by-task").keys() == {"math", "prose"}
        follow(page, ".matches a")
        assert page.inner_text("#summary .score") == f"{scores.min():.0%}"


def test_a_gate_leads_to_its_own_prompts_and_its_worst_ones(page, tmp_path):
    small_run(tmp_path)
    method, journal = Gate("good", "poor"), tmp_path / "journal.db"
    gate = rank_sync(MODELS, weighted_judges(), method=method, journal=journal).gate
    with viewing(tmp_path) as url:
        page.goto(url)
        follow(page, ".report a:has-text('Question')")
        assert page.inner_text("#summary .score") == f"{gate.worst_prompts[0].score:.0%}" == "25%"
        assert "good slips" in page.locator(".answer").first.inner_text()
        follow(page, "nav a:text('Prompts')")
        assert count(page) == gate.judged
        assert page.inner_text("#win-rate b") == f"{gate.win_rate.value:.1%}"
        for task, (win_rate, *outcomes) in rows(page, "#by-task").items():
            assert win_rate == f"{gate.tasks[task].win_rate:.1%}"
            assert sum(map(int, outcomes)) == gate.tasks[task].prompts
        follow(page, "nav a:text('Last leaderboard')")
        assert page.title().startswith("Leaderboard")


def test_a_check_of_recorded_judges_shows_the_labels_beside_their_verdicts(
    page, tmp_path, monkeypatch
):
    def recorded(judge, n, a, b):
        return {
            "judge": judge,
            "prompt_id": n,
            "prompt": f"Question {n}",
            "model_a": a,
            "model_b": b,
            "response_a": f"{a} answers",
            "response_b": f"{b} answers",
            "winner": "poor" if n == 4 else "good",
            "reason": "My view.",
        }

    orders = ("good", "poor"), ("poor", "good")
    cells = [(judge, n, *x) for judge in ("one", AWKWARD[0]) for n in range(10) for x in orders]
    labels = [f"{n},poor,good,good,{voter}" for n in range(10) for voter in "ab"]
    files = {
        "recorded.jsonl": [json.dumps(recorded(*cell)) for cell in cells],
        "labels.csv": ["prompt_id,model_a,model_b,winner,voter", *labels, "4,good,poor,tie,c"],
        "rmo.toml": [
            "[budget]",
            "usd = 1",
            "[[oracles]]",
            "type = 'replay'",
            "file = 'recorded.jsonl'",
            "usd_per_call = 0.003",
        ],
    }
    monkeypatch.chdir(tmp_path)
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines))
    assert main(["check", "--labels", "labels.csv"]) == 0
    saved = json.loads(Path("rmo-out/check.json").read_text())
    with viewing(tmp_path / "rmo-out") as url:
        page.goto(url)
        assert f"{saved['judges']['one']['agreement']['value']:.0%}" in page.inner_text(".report")
        assert (
            "$3.00" in page.inner_text(".report") and "3.00" in Path("rmo-out/check.md").read_text()
        )
        follow(page, "nav a:text('Disagreements')")
        assert "sample=" in page.get_attribute(".matches a", "href")
        assert count(page) == len(saved["disagreements"]) == 2
        follow(page, ".choices a:has-text('script')")
        assert count(page) == 1 and "Question 4" in page.inner_text(".matches")
        follow(page, ".matches a")
        assert page.inner_text(".labels") == "Labels: 2 for good, 1 for a tie"
        assert page.locator(".verdict:has-text('one chose poor'):has-text('My view.')").count() == 2
        assert "good answers" in page.locator(".answer").first.inner_text()
        follow(page, "nav a:text('Prompts')")
        assert page.inner_text(".matches").count("2 for good") == 10


def test_a_live_run_updates_itself_until_it_is_killed(hasty_page, tmp_path):
    page = hasty_page
    small_run(tmp_path, method="win-rate")
    start = "import sys; from tests.view.runs import slow_run; slow_run(sys.argv[1])"
    with viewing(tmp_path) as url:
        page.goto(url)
        finished = page.inner_text("h1")
        with subprocess.Popen([sys.executable, "-c", start, str(tmp_path)]) as run:
            try:
                expect(page.locator("#state")).to_contain_text("under way")
                expect(page.locator("#newest")).to_contain_text("Slow question")
                expect(page.locator("#leaderboard tbody tr")).to_have_count(3)
                page.focus("nav a")
                spent = re.search(r"\$[\d.]+ of \$50", page.inner_text(".report"))[0]
                expect(page.locator(".report")).not_to_contain_text(spent)
                expect(page.locator("nav a").first).to_be_focused()
            finally:
                run.kill()
        expect(page.locator("#state")).to_contain_text("stopped before it could finish")
        assert "under way" not in page.inner_text("body").lower()
        follow(page, "#newest a")
        assert "A coin decided." in page.inner_text(".verdict")
        follow(page, "#state a")
        assert page.inner_text("h1") == finished
    page.goto("about:blank")


def test_an_address_keeps_its_meaning_and_the_printed_one_follows_the_folder(
    page, hasty_page, tmp_path
):
    def run(winner, loser):
        prompts = small_data().prompts
        data = Dataset(
            prompts, {x: {id: (f"{x} says {id}",) for id in prompts} for x in (winner, loser)}
        )
        judge = Scripted(f"for {winner}", data, lambda query: float(query.left == winner))
        rank_sync([winner, loser], [judge], journal=folder / "journal.db")

    (folder := tmp_path / "out").mkdir()
    run("ant", "bee")
    with viewing(folder) as url:
        hasty_page.goto(url)
        page.goto(url)
        follow(page, "#leaderboard a:has-text('bee')")
        follow(page, ".matches a")
        before = page.inner_text("main")
        run("cat", "bee")
        page.reload()
        assert page.inner_text("main") == before and "earlier" in page.inner_text("#earlier")

        shutil.rmtree(folder)
        expect(hasty_page.locator("h1")).to_have_text("No run yet")
        folder.mkdir()
        run("bee", "ant")
        expect(hasty_page.locator("#leaderboard tbody tr").first).to_contain_text("bee")
        assert page.reload().status == 404 and "ant says" not in page.content()
        follow(hasty_page, "#leaderboard a:has-text('ant')")
        follow(hasty_page, ".matches a")
        assert re.match(r"ant\s+ant says", hasty_page.locator(".answer").first.inner_text())
        hasty_page.goto(url)
    expect(hasty_page.locator("#lost")).to_be_visible()


def test_a_conversation_is_in_order_with_its_tools_marked(page, tmp_path):
    call = ToolCall("look_up", '{"city":"**Oslo**"}', "1")
    result = Message("tool", ("# row\n" * 40,), call)
    used = Message("assistant", (call,)), result, Message("assistant", ("It rains.",))
    answers = {
        "x": {"1": Answer([used, [Message("assistant", ("x2",))]])},
        "y": {"1": ("y1", "y2")},
    }
    data = Dataset({"1": Prompt("1", ("first?", "second?"))}, answers)
    judge = Scripted("judge", data, lambda query: 1.0)
    rank_sync(["x", "y"], [judge], method=every_cell, journal=tmp_path / "journal.db")
    with viewing(tmp_path) as url:
        page.goto(url + "match?model=x&opponent=y&prompt=1")
        text = page.inner_text("main")
        assert re.search(
            r"first\?.*The model's answer\s+It rains.*y1.*second\?.*x2.*y2", text, re.S
        )
        assert '{\n  "city": "**Oslo**"\n}' in text and "# row" not in text
        page.click("summary:has-text('Tool result: look_up')")
        assert page.inner_text("details pre").count("# row") == 40


def test_images_come_from_the_journal_alone(hasty_page, tmp_path):
    PIL.Image.new("RGB", (900, 30), "red").save(picture := tmp_path / "red.png")
    lines = [f"What is it?,red.png,{model},{model}\n" for model in "xy"]
    (answers := tmp_path / "a.csv").write_text("".join(["prompt,image,model,response\n", *lines]))
    judge = Scripted("judge", load_dataset(answers), lambda query: 1.0)
    rank_sync(["x", "y"], [judge], method=every_cell, journal=tmp_path / "journal.db")
    picture.unlink()
    with viewing(tmp_path) as url:
        hasty_page.set_viewport_size(PHONE)
        hasty_page.goto(url + "prompts")
        assert "[image]" in hasty_page.inner_text(".prompt")
        follow(hasty_page, ".matches a")
        assert hasty_page.locator(".asked img").evaluate("image => image.naturalWidth") == 900
        assert not hasty_page.evaluate(TOO_WIDE)


def test_markup_stays_text_and_every_name_survives_in_an_address(page, tmp_path):
    names, text = [AWKWARD[0], AWKWARD[-1], "a&b=c #?/日"], "\n\n".join(AWKWARD)
    prompts = {id: Prompt(id, (text + id,), AWKWARD[-(n % 2)]) for n, id in enumerate(AWKWARD)}
    call = ToolCall(AWKWARD[-1], text, "1")
    used = Message("assistant", (call,)), Message("tool", (text,), call)
    answers = {
        name: dict.fromkeys(prompts, Answer([[*used, Message("assistant", (text + name,))]]))
        for name in names
    }
    judges = [
        Scripted(name, Dataset(prompts, answers), lambda query: Verdict(1.0, reason=text))
        for name in names[:2]
    ]
    for method in Gate(*names[:2]), "win-rate":
        rank_sync(names, judges, method=method, journal=tmp_path / "journal.db")

    def check():
        assert page.locator("body script, img").count() == 0
        assert AWKWARD[0] in page.text_content("#page")

    with viewing(tmp_path) as url:
        page.goto(url)
        for link in (
            "nav a:text('Last gate')",
            "nav a:text('Last leaderboard')",
            "#head-to-head td a",
        ):
            follow(page, link)
            check()
        follow(page, "#by-task a")
        page.fill("[name=search]", AWKWARD[0])
        with page.expect_navigation():
            page.click("button")
        assert page.input_value("[name=search]") == AWKWARD[0]
        assert {page.input_value("[name=model]"), page.input_value("[name=opponent]")} < set(names)
        for link in ".matches a", "a:text('as typed')", ".choices a":
            check()
            follow(page, link)
        assert count(page) > 0
