"""Through the scheduler, the journal and the command line."""

import json
import runpy
from itertools import combinations, count
from pathlib import Path

import pytest

from rmo_adapters import Replay, families
from rmo_async import (
    Budget,
    FunctionOracle,
    Instance,
    NoVerdict,
    OracleDead,
    Query,
    rank,
    simulate,
)
from rmo_async.cli.main import main
from rmo_async.methods.papers import ActiveRanking, Iir, ProbeRank, RmoWst
from rmo_async.methods.registry import METHODS
from tests.papers.cases import PROVING, each_of, every_method, run, truth

NAMES = [name for name, place in METHODS.items() if place.startswith("papers:")]
EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_method.py"


@every_method
async def test_rank_agrees_with_the_simulation(method):
    instance = families.uniform_noise(3, 0.95)
    ranking = await rank(instance.items, instance.oracles, method=method, top=3)
    simulated = run(method, instance, top=3)
    assert ranking.order == truth(instance)
    assert (ranking.proven, ranking.spent.calls) == (simulated.proven, simulated.spent.calls)


async def test_a_larger_budget_goes_on_from_where_the_first_stopped(tmp_path):
    instance = families.paper(6, 2)
    first, second = [
        await rank(
            instance.items,
            instance.oracles,
            method="probe-rank",
            budget=Budget(calls=calls),
            journal=tmp_path / "run.db",
        )
        for calls in (600, 100_000)
    ]
    assert (first.stopped, second.stopped) == ("budget", "done")
    assert second.spent.reused == first.spent.calls > 0
    assert second.proven == set(combinations(truth(instance), 2))


@pytest.mark.parametrize("name", NAMES)
async def test_a_run_against_the_clock_spreads_its_first_calls_over_the_pairs(name):
    calls = count()

    async def judge(query):
        if next(calls) >= 60:
            raise OracleDead("as abrupt as a deadline")
        return float(query.left < query.right)

    ranking = await rank(list("dfaebc"), judge, method=name, budget=Budget(seconds=600))
    assert (ranking.order[0], ranking.order[-1]) == ("a", "f")


@each_of([RmoWst(), Iir(), ProbeRank(), ActiveRanking()])
async def test_a_later_run_asks_again_for_failed_cells(method, tmp_path):
    failing = {0, 1}

    async def judge(query):
        if query.case in failing:
            raise NoVerdict("unreadable")
        return float((query.left == "b") == (query.case != 2))

    async def attempt():
        oracle = FunctionOracle(judge, cases=range(5), repeatable=True)
        oracle.identity = dict
        return await rank(["a", "b"], [oracle], method=method, journal=tmp_path / "run.db")

    first = await attempt()
    failing.clear()
    second, third = await attempt(), await attempt()
    assert (first.proven, first.undecidable) == (set(), {("a", "b")})
    assert second.proven == {("b", "a")} and 0 < second.spent.calls <= 4
    assert (third.proven, third.spent.calls) == ({("b", "a")}, 0)


def write_settings(folder, name, options=""):
    path = folder / "rmo.toml"
    path.write_text(
        f'method = "{name}"\ntop = 3\n[method_options]\n{options}\n'
        '[[oracles]]\ntype = "simulated"\nratings = { c = 1000, a = 1500, b = 2000 }\n'
    )
    return str(path)


@pytest.mark.parametrize("name", NAMES)
def test_rmo_run_warns_and_then_ranks(name, tmp_path, capsys):
    command = ["run", write_settings(tmp_path, name), "--out", str(tmp_path / "out")]
    assert main([*command, "--dry-run"]) == 0
    assert f"Warning: {name} needs" in capsys.readouterr().out
    if name == "rmo-wst":
        write_settings(tmp_path, name, "practical = true\nn0 = 128")
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["order"] == ["b", "a", "c"]
    assert name != "rmo-wst" or not result["proven"]


@each_of(PROVING)
def test_proves_only_what_a_real_table_shows(method, shared_data):
    (judge,) = Replay.from_file(shared_data / "vicuna80_prd" / "battles.csv.gz", judge="bard")
    rates = judge.win_rates()
    ranking = run(method, Instance(judge.items, [judge], rates, rates), tolerance=0)
    assert (ranking.stopped, ranking.order[0]) == ("done", max(rates, key=rates.get))
    assert 0 < ranking.spent.calls <= 1_600
    assert len(ranking.proven) >= 4
    for better, worse in ranking.proven:
        if ranking.basis == "win-rate":
            assert rates[better] > rates[worse]
        else:
            assert margin(judge, better, worse) > 0


def margin(judge, one, other):
    def lead(left, right):
        queries = (Query(left, right, case) for case in judge.cases(left, right))
        return sum(judge.compare_now(query) - 0.5 for query in queries)

    return lead(one, other) - lead(other, one)


def test_the_example_runs_and_sorts(capsys):
    quicksort = runpy.run_path(str(EXAMPLE), run_name="__main__")["quicksort"]
    assert "success_rate=1.000" in capsys.readouterr().out
    biased = families.equal(9, 2, gap=0.5, position_bias=0.2)
    assert simulate(quicksort, biased, seeds=5).success_rate == 1
    assert len(run(quicksort, biased, budget=Budget(calls=100)).order) == 9
