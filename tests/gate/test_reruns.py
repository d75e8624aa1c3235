"""What a gate makes of the journal that earlier runs left."""

import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from benchmarks.gate import PAIR, Table, decide
from rmo_async import Budget, Gate, rank
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.methods.steps import ask
from rmo_async.protocol import Request

GATE = Gate("new", "old")


class Keyed(Table):
    """A changed score stands for a changed answer, which has a key of its own."""

    identity = dict

    def key(self, query):
        return f"{query[:3]} {self._scores[query.case]}"


def even_then(score, even=20, more=0):
    return np.repeat([0.0, 1.0] * (even // 2) + [score] * more, 2).reshape(-1, 2)


@pytest.fixture
def gate(tmp_path):
    def run(scores, method=GATE, **settings):
        judge = Keyed("judge", scores)
        return rank(PAIR, [judge], method=method, journal=tmp_path / "run.db", **settings)

    return run


async def test_added_prompts_continue_an_undecided_test(gate):
    assert (await gate(even_then(1))).decision == "undecided"
    second = await gate(even_then(1, more=60))
    assert second.decision == "better"
    assert second.notes[0].startswith("This continues an undecided test")
    again = await gate(even_then(1, more=60))
    assert (again.notes, again.gate, again.spent.calls) == (second.notes, second.gate, 0)


async def test_an_undecided_test_in_a_journal_of_format_2_continues(gate, tmp_path):
    shutil.copy(Path(__file__).with_name("format-2-undecided.db"), tmp_path / "run.db")
    ranking = await gate(even_then(1, more=60))
    assert (ranking.decision, ranking.spent.reused) == ("better", 34)
    assert ranking.notes[0].startswith("This continues an undecided test of 13 prompts")


async def test_prompts_added_after_a_decision_are_judged_in_a_new_test(gate):
    assert (await gate(np.ones((20, 2)))).decision == "better"
    second = await gate(np.concatenate([np.ones((20, 2)), np.zeros((100, 2))]))
    assert second.decision == "worse"
    assert second.notes[0].startswith("This is a new test")


async def test_other_answers_start_a_new_test_with_its_full_power(gate):
    await gate(even_then(1))
    second = await gate(np.full((60, 2), 0.9))
    assert second.notes[0].startswith("This is a new test")
    assert second.prompts == decide([Table("judge", np.full((60, 2), 0.9))]).prompts


def asking_for(cases):
    def method(problem):
        yield from ask([Request(0, *pair, case) for case in cases for pair in ((0, 1), (1, 0))])
        return [0, 1]

    return method


async def test_the_win_rate_uses_a_whole_stored_table(gate):
    scores = even_then(1, more=60)
    await gate(scores, method=asking_for(range(80)))
    ranking = await gate(scores, budget=Budget(calls=0, per="run"))
    assert ranking.prompts < 40 and (ranking.gate.judged, ranking.gate.win_rate.value) == (
        80,
        7 / 8,
    )


async def test_close_calls_that_a_leaderboard_chose_do_not_move_the_win_rate(gate):
    scores = even_then(1, more=60)
    await gate(scores, method=asking_for(range(20)))
    after, alone = (await gate(scores)).gate, decide([Keyed("judge", scores)]).gate
    assert after.win_rate.value == pytest.approx(alone.win_rate.value, abs=0.05)


def test_copies_of_a_prompt_count_once():
    class Coin(AnswerOracle):
        async def compare(self, query):
            won = self.luck[int(query.case) % 10]
            return float(won == (query.left == "new"))

    prompts = {str(n): Prompt(str(n), (f"Question {n % 10}" + " " * (n % 3),)) for n in range(60)}
    answers = {item: {id: (item + id,) for id in prompts} for item in PAIR}
    judge, found = Coin("judge", Dataset(prompts, answers)), []
    for seed in range(40):
        judge.luck = np.random.default_rng(seed).random(10) < 0.5
        found.append(decide([judge], seed=seed))
    assert found[0].gate.available == 10
    assert fmean(ranking.decision != "undecided" for ranking in found) <= 0.05
