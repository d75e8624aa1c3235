import re
from pathlib import Path

import pytest

from tests.cli.samples import SIMULATED
from tests.llm.judging import by_length
from tests.llm.server import JudgeServer

JUDGE = """
from rmo_adapters import Scorer
from rmo_async import Cost
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Candidate
from rmo_async.plugins import LiveSettings

class ByLength(AnswerOracle):
    def worst_case(self, query):
        return Cost(sum(self.lengths(query)) / 100)

    async def compare(self, query):
        raise SystemExit("called")

class Flat(ByLength):
    def worst_case(self, query):
        return Cost(self.usd_per_call)

    def dearest_call(self, items):
        return self.usd_per_call

class Reward(Scorer):
    def __init__(self, name, data, **options):
        super().__init__(name, data, print, **options)

class Live(LiveSettings):
    def build(self):
        return Candidate(self.name, **self.options())
"""
SETTINGS = """
[data]
answers = "answers.csv"
[[oracles]]
type = "mine:ByLength"
usd_per_call = 0.04
retry = { attempts = 2 }
"""


@pytest.fixture(autouse=True)
def files(rmo):
    Path("mine.py").write_text(JUDGE)
    Path("answers.csv").write_text(
        "prompt,model,response\np,a,x\np,b,xx\np,c,xxx\nq,a,xxxxx\nq,b,x\nq,c,xxxx\n"
    )


@pytest.mark.parametrize(
    ("budget", "most"),
    [
        ("calls = 10", {"calls": 10, "usd": 0.9}),
        ("calls = 10\nusd = 0.5", {"calls": 10, "usd": 0.5}),
        ("usd = 100", {"calls": 24, "usd": 2.16}),
    ],
)
def test_it_gives_the_cost_of_everything_and_the_most_a_run_can_spend(rmo, budget, most):
    result = rmo("run", "--dry-run", "--json", settings=f"{SETTINGS}[budget]\n{budget}").json
    assert result["everything"] == {"calls": 12, "usd": 0.48}
    assert result["at_most"] == most
    assert not Path("rmo-out").exists()


def test_without_a_budget_it_shows_the_cost_and_then_refuses(rmo):
    code, out, err = rmo("run", "--dry-run", settings=SETTINGS)
    assert code == 2 and "12 calls, for about $0.48" in out and "no budget" in err


def test_a_live_models_answers_are_counted(rmo):
    live = '[[candidates]]\ntype = "mine:Live"\nname = "d"\nusd_per_call = 1\n[budget]\nusd = 7'
    result = rmo("run", "--dry-run", "--json", settings=SETTINGS + live).json
    assert result["oracles"]["d"]["calls"] == 2
    assert result["everything"] == {"calls": 26, "usd": 2.96}
    assert result["at_most"]["usd"] == 7


@pytest.mark.parametrize(("judge", "usd"), [("Flat", 0.22), ("ByLength", None)])
def test_a_cap_on_calls_bounds_a_live_run_whose_prices_are_flat(rmo, judge, usd):
    live = '[[candidates]]\ntype = "mine:Live"\nname = "d"\nusd_per_call = 0.05\n'
    live += "retry = { attempts = 1 }\n[budget]\ncalls = 5"
    result = rmo("run", "--dry-run", "--json", settings=SETTINGS.replace("ByLength", judge) + live)
    assert result.json["at_most"] == {"calls": 5, "usd": usd}


def test_a_scorer_is_quoted_for_its_scores_and_not_its_comparisons(rmo):
    settings = SETTINGS.replace("ByLength", "Reward") + "[budget]\nusd = 9"
    result = rmo("run", "--dry-run", "--json", settings=settings).json
    assert result["everything"] == {"calls": 6, "usd": 0.24}
    assert result["at_most"] == {"calls": 12, "usd": 0.48}


def test_earlier_runs_come_off_the_caps_and_the_folder_is_untouched(rmo):
    paid = SIMULATED + "usd_per_call = 0.25\n[budget]\n"
    rmo("run", settings=paid + "calls = 4")
    before = {path: path.read_bytes() for path in Path("rmo-out").iterdir()}
    for budget, usd in [("usd = 3", 2), ("calls = 6", 0.5), ("usd = 3\nper = 'run'", 3)]:
        result = rmo("run", "--dry-run", "--json", settings=paid + budget).json
        assert result["at_most"]["usd"] == usd
    assert {path: path.read_bytes() for path in Path("rmo-out").iterdir()} == before


def test_it_warns_of_a_published_algorithms_appetite(rmo):
    assert "Warning:" in rmo("run", "--dry-run", settings='method = "rmo-wst"' + SIMULATED).out


FORECASTER = """
from dataclasses import dataclass
from types import SimpleNamespace

@dataclass(frozen=True)
class Forecaster:
    def forecast(self, problem):
        return SimpleNamespace(calls=6, smallest_gap=0.123)

    def __call__(self, problem):
        yield from ()
        return range(problem.size)
"""


@pytest.mark.parametrize(("cap", "short"), [("usd = 1", False), ("usd = 0.2", True)])
def test_it_prices_the_method_s_forecast_and_says_if_the_budget_falls_short(rmo, cap, short):
    Path("mine.py").write_text(JUDGE + FORECASTER)
    out = rmo(
        "run", "--dry-run", settings=f'method = "mine:Forecaster"{SETTINGS}[budget]\n{cap}'
    ).out
    assert "probably take about 6 calls, for about $0.24" in out and "about 12 points" in out
    assert ("budget will probably end it" in out) == short


LIVE = """
[budget]
usd = 5
[data]
answers = "answers.csv"
[[candidates]]
name = "live"
model = "gpt-4o"
base_url = "{url}"
[[oracles]]
type = "llm"
name = "judge"
model = "gpt-4o"
base_url = "{url}"
"""


def test_the_forecast_leaves_out_what_the_journal_holds(rmo):
    def likely(settings):
        return rmo("run", "--dry-run", "--json", settings=settings).json["likely"]["calls"]

    with JudgeServer() as server:
        settings = LIVE.format(url=server.url)
        afresh = likely(settings)
        assert afresh / 1.5 < rmo("run", "--json").json["spent"]["calls"] < afresh * 1.5
        assert likely(settings) == 0
        assert likely(settings + 'criterion = "honesty"') == afresh - 2


def test_it_warns_of_a_method_that_would_take_many_batches(rmo):
    settings = LIVE.format(url="http://127.0.0.1:1/v1") + "batch = true"
    assert "small rounds" not in rmo("run", "--dry-run", settings=settings).out
    out = rmo("run", "--dry-run", settings=f'method = "rmo-anytime"{settings}').out
    assert "small rounds" in out and "can't be forecast" in out


def llm_settings(url, keys="", usd=50, models=5, prompts=30):
    rows = (
        f"Question {p}?,m{m},{p}{' word' * (30 + (m + 3 * p) % (4 + m))}\n"
        for p in range(prompts)
        for m in range(models)
    )
    Path("answers.csv").write_text("prompt,model,response\n" + "".join(rows))
    judge = f'[[oracles]]\ntype = "llm"\nmodel = "gpt-4o"\nbase_url = "{url}"\n{keys}'
    return f'[budget]\nusd = {usd}\n[data]\nanswers = "answers.csv"\n{judge}'


def test_a_renamed_judge_is_forecast_to_buy_what_it_then_buys(rmo):
    with JudgeServer() as server:
        first = rmo(
            "run", "--json", settings=llm_settings(server.url, 'name = "old"', prompts=10)
        ).json
        renamed = llm_settings(server.url, 'name = "new"', prompts=10)
        likely = rmo("run", "--dry-run", "--json", settings=renamed).json["likely"]
        assert first["spent"]["calls"] > 30
        assert (likely["calls"], rmo("run", "--json").json["spent"]["calls"]) == (0, 0)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_after_an_edit_the_forecast_is_of_the_calls_that_are_left(rmo, size):
    def forecast_and_bought(models, prompts):
        keys = f"answers_per_call = {size}"
        settings = llm_settings(server.url, keys, models=models, prompts=prompts)
        likely = rmo("run", "--dry-run", "--json", settings=settings).json["likely"]
        return likely["calls"], rmo("run", "--json").json["spent"]["calls"]

    with JudgeServer(by_length) as server:
        rmo("run", settings=llm_settings(server.url, f"answers_per_call = {size}", prompts=12))
        for forecast, bought in (forecast_and_bought(6, 12), forecast_and_bought(6, 24)):
            assert bought / 2 < forecast < bought * 2


def test_it_shows_what_other_numbers_of_answers_in_a_call_would_cost(rmo):
    def dry_run(keys):
        settings = llm_settings("http://127.0.0.1:1", keys)
        return rmo("run", "--dry-run", "--json", settings=settings).json

    shown = dry_run("")["answers_per_call"]
    assert [row["answers_per_call"] for row in shown] == [1, 2, 4, 5]
    for row in shown:
        own = dry_run(f"answers_per_call = {row['answers_per_call']}")
        assert own["likely"]["calls"] == row["calls"]
        assert own["likely"]["usd"] == pytest.approx(row["usd"], rel=0.1)
    assert own["everything"]["calls"] == 2 * 30


def test_criteria_that_share_their_calls_are_paid_for_once(rmo):
    keys = 'criterion = ["honesty", "correctness"]\ncriteria_together = true\n'
    for size, calls in ((2, 5 * 4 * 30), (1, 5 * 30)):
        settings = llm_settings("http://127.0.0.1:1", f"{keys}answers_per_call = {size}")
        result = rmo("run", "--dry-run", "--json", settings=settings).json
        assert result["everything"]["calls"] == calls


def test_it_warns_that_a_tight_cap_adds_rounds_of_batches(rmo):
    def dry_run(usd, *words):
        settings = llm_settings("http://127.0.0.1:1", "batch = true", usd)
        return rmo("run", "--dry-run", *words, settings=settings)

    cost = dry_run(50, "--json").json["likely"]["usd"]
    tight = dry_run(1.5 * cost, "--json").json["tight_cap"]
    assert f"at least {tight['rounds']} rounds" in dry_run(1.5 * cost).out
    assert "rounds" not in dry_run(tight["roomy_usd"]).out


def test_the_forecast_covers_the_verdicts_that_edited_answers_have_lost(rmo):
    with JudgeServer(by_length) as server:
        rmo("run", settings=llm_settings(server.url, "", prompts=30))
        answers = Path("answers.csv")
        answers.write_text(re.sub(r",m0,(1?\d) ", r",m0,\1 edited ", answers.read_text()))
        forecast = rmo("run", "--dry-run", "--json").json["likely"]["calls"]
        bought = rmo("run", "--json").json["spent"]["calls"]
    assert 0.8 * bought < forecast < 2 * bought, (forecast, bought)
