"""A small draw of the random worlds. `python -m benchmarks.win_rate worlds` makes a large one."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.win_rate.families import SABOTAGE, sabotaged
from benchmarks.win_rate.populations import ranked, recorded
from benchmarks.win_rate.trials import in_random_world, mean_of, trial
from benchmarks.win_rate.worlds import FAMILIES, Features, population
from rmo_async.methods.win_rate import filled
from rmo_async.methods.win_rate.calibration import Correction

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SMALL = {"models": (3, 7), "prompts": (20, 70)}


def test_runs_are_right_in_every_family():
    runs = {
        name: in_random_world(seed, **SMALL | fixed)
        for seed, (name, fixed) in enumerate(FAMILIES.items())
    }
    every, whole = mean_of(runs.values()), [x for name, x in runs.items() if "budget" not in name]
    assert every.covered >= 0.9 and every.false_pair <= 0.1
    assert mean_of(whole).extra_variance <= 0.35
    assert mean_of(whole).separated >= 0.8 * mean_of(whole).separable
    assert every.share < 0.6


def test_soft_verdicts_take_about_one_call_an_answer():
    world = population(Features(6, 100, verdicts="soft", noise=0), 0)
    mean = mean_of(trial(world, 100, seed) for seed in range(3))
    assert mean.calls_an_answer < 1.2 and mean.extra_variance < 0.35


def test_a_good_helper_saves_dear_calls_and_a_useless_one_is_dropped():
    def runs(helper):
        world = population(Features(6, 100, helper=helper, noise=0.3), 3)
        alone = replace(world, scores=world.scores[:, :1], weights=world.weights[:1])
        return (mean_of(trial(one, 100, seed) for seed in range(2)) for one in (world, alone))

    helped, alone = runs("good")
    assert helped.calls_an_answer < 0.85 * alone.calls_an_answer
    hindered, alone = runs("useless")
    bill = hindered.calls_an_answer + hindered.helper_calls_an_answer / 20
    assert bill < 1.15 * alone.calls_an_answer


def test_a_helpers_verdicts_alone_never_end_a_run():
    world = population(Features(4, 50, helper="good", verdicts="soft", noise=0), 0)
    assert all(trial(world, 50, seed).calls_an_answer > 0.3 for seed in range(8))


def coverage_under(spoil, runs=4):
    world = population(Features(5, 60, spread=0.8), 2)
    with sabotaged(spoil):
        return mean_of(trial(world, 60, seed, budget=1.0) for seed in range(runs))


@pytest.mark.parametrize("name", SABOTAGE)
def test_the_check_mends_spoiled_predictions(name, monkeypatch):
    mean = coverage_under(SABOTAGE[name])
    assert mean.covered >= 0.85 and not mean.wrong_winner
    unchecked = Correction(np.zeros((5, 5)), np.zeros((5, 5)), 1.0)
    monkeypatch.setattr(filled, "calibrate", lambda *_: unchecked)
    assert coverage_under(SABOTAGE[name]).extra_variance > 2 * mean.extra_variance


def test_five_real_judges_with_their_categories(shared_data):
    world = recorded("vicuna80_prd/gpt4+claude+gpt35+bard+vicuna-13b")
    ranking = ranked(world.oracles(), 0)
    found = np.array([ranking.standings[str(item)].win_rate.value for item in range(5)])
    assert np.abs(found - world.win_rates).max() < 0.02
    assert ranking.spent.calls < 0.4 * np.isfinite(world.scores).sum()
    assert all(world.win_rates[int(a)] > world.win_rates[int(b)] for a, b in ranking.separated)
    assert {board.kind for board in ranking.boards.values()} == {"task", "judge"}
