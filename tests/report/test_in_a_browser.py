import io
import re
from dataclasses import replace
from itertools import combinations

import pypdfium2
import pytest

from rmo_async import Verdict, rank_sync
from rmo_async.cli.main import main
from rmo_async.journal.records import Vote
from rmo_async.ranking import Health
from rmo_async.report.outputs import write_outputs
from rmo_async.results.findings import Board
from tests.browser import DESKTOP, PHONE, needs_chromium
from tests.llm.server import DROP, JudgeServer, longer_wins
from tests.report.rankings import AWKWARD, on_new_prompts, report

pytestmark = needs_chromium

TASKS = ["coding", "math", "reasoning", "writing", "extraction", "roleplay", "stem", "humanities"]
REASON = "\n".join(f"Step {n} of the judge's reasoning." for n in range(40)) + " So B wins."
BOXES = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
CLIPPED = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).length"


def models(size):
    return [f"an-organisation/llama-3.1-70b-lr{n:02}-instruct-2027-checkpoint" for n in range(size)]


def report_on(size):
    items = models(size)
    ranking = on_new_prompts(items, prompts_needed={items[1]: 400})
    rates = {item: standing.win_rate.value for item, standing in ranking.standings.items()}
    judges = ["helpfulness", "accuracy"]
    ranking = replace(
        ranking,
        tasks=dict.fromkeys([*TASKS, *judges], rates),
        boards={x: Board(kind="judge" if x in judges else "task") for x in (*TASKS, *judges)},
        usd_per_answer={item: rates[item] ** 4 / 20 for item in items[1:]},
        health=dict.fromkeys(judges, Health(900, 9, 0, None, None, {})),
    )
    votes = [Vote("accuracy", *pair, "q", None, 1.0, 12, None) for pair in combinations(items, 2)]
    return report(ranking, [*votes, Vote("accuracy", *items[:2], "q", None, 0.0, 1, REASON)])


def show(page, html, screen, **media):
    page.set_viewport_size(screen)
    page.emulate_media(**{"media": "screen", "color_scheme": "light", **media})
    page.set_content(html)


@pytest.fixture(scope="module")
def awkward_report(tmp_path_factory):
    async def judge(query):
        return Verdict(float(query.left < query.right), reason="\n".join(AWKWARD))

    folder = tmp_path_factory.mktemp("awkward")
    ranking = rank_sync(AWKWARD, [judge], journal=folder / "journal.db")
    write_outputs(folder)
    return ranking, (folder / "report.html").as_uri()


def test_the_report_fetches_nothing_and_runs_nothing(awkward_report, page):
    (ranking, address), fetched = awkward_report, []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(address)
    assert page.title().startswith("Leaderboard")
    assert page.locator("#leaderboard bdi").all_inner_texts() == ranking.order
    assert page.locator("blockquote").first.inner_text() == "\n".join(AWKWARD)
    assert fetched == [address]


@pytest.mark.parametrize("size", [6, 23])
def test_on_a_phone_a_name_and_its_figures_are_on_screen_together(page, size):
    show(page, report_on(size), PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("section").evaluate_all(CLIPPED) == 0
    for box in page.locator(".rows tbody :is(th, td)").evaluate_all(BOXES):
        assert box["left"] >= 0 and box["right"] <= PHONE["width"]
    first = page.locator("#leaderboard tbody tr").first.bounding_box()
    assert first["y"] + first["height"] / 2 < PHONE["height"]
    # A grid scrolls sideways, under its names.
    panel = page.locator("#head-to-head .panel").first
    panel.evaluate("node => node.scrollLeft = node.scrollWidth")
    name, *_, last = panel.locator("tbody tr:first-child > *").evaluate_all(BOXES)
    assert 0 <= name["left"] < name["right"] <= last["left"] < last["right"] <= PHONE["width"]


@pytest.mark.parametrize("size", [6, 48])
def test_on_a_desktop_no_table_is_clipped_and_every_cell_has_its_number(page, size):
    show(page, report_on(size), DESKTOP)
    assert page.locator("html, section, .panel, .grid td").evaluate_all(CLIPPED) == 0
    cells = page.locator("#head-to-head tbody td:not(.self)").all_inner_texts()
    assert len(cells) == size * (size - 1)
    assert all(score.isdigit() and int(count) >= 12 for score, count in map(str.split, cells))
    assert len(set(page.locator("#head-to-head th").all_inner_texts())) == size


def test_a_cell_is_coloured_only_on_enough_verdicts_and_shows_their_number(page):
    votes = [Vote("judge", "a", x, "q", None, 1.0, n, None) for x, n in (("b", 3), ("c", 30))]
    show(page, report(on_new_prompts([*"abcd"], head_to_head={}), votes), DESKTOP)
    cells = page.locator("#head-to-head tbody tr").first.locator("td:not(.self)")
    assert [text.split() for text in cells.all_inner_texts()] == [
        ["100", "3"],
        ["100", "30"],
        ["–"],
    ]
    few, many, none = cells.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)")
    assert few == none == "rgba(0, 0, 0, 0)" != many


def test_a_finished_top_reads_as_an_answer_and_can_be_repeated(page, tmp_path):
    def reply(call):
        return DROP if call.number == 1 else longer_wins(call)

    rows = [
        f"Q{n},{TASKS[n % 2]},m{m},{m}{'!' * min(m, 3) * 2}" for m in range(5) for n in range(16)
    ]
    (tmp_path / "answers.csv").write_text("\n".join(["prompt,category,model,response", *rows]))
    with JudgeServer(reply) as server:
        judges = "".join(
            f'[[oracles]]\ntype = "llm"\nname = "{name}"\nmodel = "{name}"\n'
            f'base_url = "{server.url}"\nusd_per_call = 0\nretry.first_delay = 0.01\n'
            for name in ("strict", "kind")
        )
        (tmp_path / "rmo.toml").write_text(f'top = 3\ndata.answers = "answers.csv"\n{judges}')
        assert main(["run", str(tmp_path)]) == 0
    show(page, (tmp_path / "rmo-out" / "report.html").read_text("utf-8"), DESKTOP)
    assert page.inner_text("h1").startswith("The best 3 of 5")
    assert page.locator("#tasks .grid thead bdi").all_inner_texts() == ["coding", "math"]
    assert page.locator("#oracles .grid thead bdi").all_inner_texts() == ["strict", "kind"]
    assert re.search(r"m[34]\s+can't be told apart from m[34]", page.inner_text("#open"))
    assert re.search(r"answers.csv.*template\s+default", page.inner_text("#settings"), re.S)
    retried = page.locator("#health [data-label='Failed, then retried']").all_inner_texts()
    assert sorted(retried) == ["0", "1"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_both_themes(page, scheme):
    show(page, report_on(23), DESKTOP, color_scheme=scheme)
    pairs = page.locator("h1, .quiet, .grid tbody td:not(.self)").evaluate_all("""nodes => {
        const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
        const page = getComputedStyle(document.body).backgroundColor;
        const light = colour => {
            for (canvas.fillStyle of [page, colour]) canvas.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
                .map(value => ((value / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        return nodes.map(node => getComputedStyle(node))
            .map(style => [light(style.color), light(style.backgroundColor)]);
    }""")
    assert all((ink > paper) == (scheme == "dark") for ink, paper in pairs)
    assert min(max(pair) / min(pair) for pair in pairs) >= 4.5


def test_in_print_no_row_column_or_reason_is_lost(page):
    html = report_on(30)
    # The width inside the margins of A4. What overflows it would be cut off, or shrink the page.
    show(page, html, {"width": 703, "height": 1000}, media="print", color_scheme="dark")
    assert page.locator("html, .panel, .grid td").evaluate_all(CLIPPED) == 0
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    # Each bar is drawn in its own row, so it goes wherever a page break sends the row.
    rows = page.locator("#leaderboard tbody tr")
    dots = rows.locator(".track b").evaluate_all(BOXES)
    for row, dot in zip(rows.evaluate_all(BOXES), dots, strict=True):
        assert row["top"] < dot["top"] < dot["bottom"] < row["bottom"]
    assert [dot["x"] for dot in dots] == sorted((dot["x"] for dot in dots), reverse=True)
    sheets = pypdfium2.PdfDocument(io.BytesIO(page.pdf(format="A4")))
    printed = " ".join(" ".join(one.get_textpage().get_text_bounded() for one in sheets).split())
    assert all(line in printed for line in REASON.split("\n"))


def test_a_tall_grid_keeps_its_columns_names_and_japanese_ones_stand_upright(page):
    show(page, report_on(30), DESKTOP)
    panel = page.locator("#head-to-head .panel").first
    panel.evaluate("node => { node.scrollIntoView(); node.scrollTop = node.scrollHeight }")
    name, last = panel.locator("thead th").first, panel.locator("tbody tr").last
    assert 0 <= name.bounding_box()["y"] + 1 < last.bounding_box()["y"] < DESKTOP["height"]
    style = name.locator("bdi").evaluate(
        "x => (({rotate, writingMode}) => [rotate, writingMode])(getComputedStyle(x))"
    )
    assert style == ["none", "vertical-rl"]
    page.click(".contents >> text=Settings")
    assert page.locator("#settings h2").bounding_box()["y"] < DESKTOP["height"]
