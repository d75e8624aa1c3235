import asyncio
import math
import threading
from collections import Counter

import numpy as np
import pytest

from rmo_adapters import Scorer
from rmo_async import Budget, Cost, Dataset, InputError, OracleDead, Retry, TryAgain, rank
from rmo_async.data.dataset import Candidate, Prompt
from rmo_async.errors import BadVerdict
from rmo_async.journal.reader import read_votes
from rmo_async.testing import check_oracle
from tests.kit.methods import ask_everything

QUICK = Retry(first_delay=0.001, max_delay=0.001)


def dataset(models=3, prompts=10):
    """Model n's answers are the number n."""
    ids = [str(n) for n in range(prompts)]
    return Dataset(
        {id: Prompt(id, (f"question {id}",)) for id in ids},
        {f"m{n}": dict.fromkeys(ids, (str(n),)) for n in range(models)},
    )


class Model:
    def __init__(self):
        self.batches, self.threads = [], set()

    def __call__(self, batch):
        self.batches.append(batch)
        self.threads.add(threading.get_ident())
        return np.array([float(answer) for _, answer in batch], dtype=np.float32)

    @property
    def scored(self):
        return Counter(pair for batch in self.batches for pair in batch)


async def run(data, score, journal=None, total=None, method=ask_everything, **options):
    scorer = Scorer("reward", data, score, **options)
    return await rank(data.models, [scorer], method=method, journal=journal, budget=total)


async def test_each_answer_is_scored_once_in_batches_off_the_event_loop():
    model = Model()
    ranking = await run(
        dataset(4, 40), model, batch_size=16, usd_per_call=0.01, total=Budget(usd=9)
    )
    assert ranking.order == ["m3", "m2", "m1", "m0"]
    assert list(model.scored.values()) == [1] * 160
    assert max(map(len, model.batches)) == 16
    assert len(model.batches) <= 40
    assert threading.get_ident() not in model.threads
    assert (ranking.spent.calls, ranking.spent.usd) == (160, pytest.approx(1.6))
    assert ranking.health["reward"].verdicts == 4 * 3 * 40


async def test_a_later_run_scores_only_new_and_edited_answers(tmp_path):
    await run(dataset(3), Model(), tmp_path / "j.db")
    data, model = dataset(4), Model()
    data.answers["m0"]["4"] = ("9",)
    ranking = await run(data, model, tmp_path / "j.db", batch_size=7, scale=2.0)
    assert set(model.scored) == {("question 4", "9"), *((f"question {n}", "3") for n in range(10))}
    assert ranking.spent.calls == 11


async def test_two_scorers_do_not_share_scores():
    data = dataset()
    scorers = [Scorer("one", data, Model()), Scorer("other", data, lambda b: -Model()(b), weight=9)]
    assert (await rank(data.models, scorers)).order == ["m0", "m1", "m2"]


async def test_a_new_version_scores_again(tmp_path):
    await run(dataset(), Model(), tmp_path / "j.db")
    assert (await run(dataset(), Model(), tmp_path / "j.db", version="2")).spent.calls == 30


@pytest.mark.parametrize("whose", ["total", "budget"])
async def test_the_budget_caps_answers_scored_and_a_raised_one_goes_on(tmp_path, whose):
    model, journal = Model(), tmp_path / "j.db"
    ranking = await run(dataset(), model, journal, usd_per_call=1, **{whose: Budget(usd=13)})
    assert (ranking.stopped, ranking.spent.usd, model.scored.total()) == ("budget", 13, 13)
    ranking = await run(dataset(), model, journal, usd_per_call=1, **{whose: Budget(usd=30)})
    assert (ranking.stopped, list(model.scored.values())) == ("done", [1] * 30)


async def test_a_paid_scorer_needs_a_budget():
    with pytest.raises(InputError, match="no budget"):
        await run(dataset(), Model(), usd_per_call=0.01)


async def test_scale_gives_soft_verdicts(tmp_path):
    await run(dataset(2, 1), Model(), tmp_path / "j.db", scale=0.5)
    scores = {vote.left: vote.score for vote in read_votes(tmp_path / "j.db")}
    assert scores == pytest.approx({"m1": 1 / (1 + math.exp(-2)), "m0": 1 / (1 + math.exp(2))})


async def test_equal_scores_tie_and_identical_answers_are_not_scored():
    data = dataset(2, 4)
    data.answers["m0"]["0"] = data.answers["m1"]["0"]
    ranking = await run(data, lambda batch: [1] * len(batch))
    assert (ranking.spent.calls, ranking.health["reward"].ties) == (6, 8)


async def test_ties_between_scores_are_verdicts_even_if_the_run_stops_early():
    data = dataset(3, 10)
    ranking = await run(data, lambda batch: [1] * len(batch), budget=Budget(calls=12))
    assert ranking.stopped == "budget" and ranking.health["reward"].ties
    assert not ranking.nothing_judged


async def test_an_answer_with_no_score_fails_only_its_own_cells():
    def score(batch):
        return [None if pair == ("question 3", "1") else float(pair[1]) for pair in batch]

    ranking = await run(dataset(), score)
    health = ranking.health["reward"]
    assert (health.verdicts, health.failures, ranking.spent.calls) == (56, 4, 30)


async def test_a_failed_batch_is_tried_again_and_its_cost_is_counted_once():
    model, failures = Model(), [TryAgain("busy", cost=Cost(0.5))]

    async def score(batch):
        if failures:
            raise failures.pop()
        return model(batch)

    ranking = await run(dataset(), score, retry=QUICK, usd_per_call=1, total=Budget(usd=99))
    assert (ranking.stopped, model.scored.total()) == ("done", 30)
    assert ranking.spent.usd == pytest.approx(30.5)


async def test_a_hung_batch_times_out_and_is_tried_again():
    model, hangs = Model(), [asyncio.Event()]

    async def score(batch):
        if hangs:
            await hangs.pop().wait()
        return model(batch)

    ranking = await run(dataset(), score, retry=QUICK, timeout=0.3)
    assert (ranking.order, ranking.spent.failures) == (["m2", "m1", "m0"], 0)
    assert ranking.spent.retries > 0


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_concurrency_counts_batches(concurrency):
    running = most = 0

    async def score(batch):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.1)
        running -= 1
        return [0] * len(batch)

    await run(dataset(2, 6), score, batch_size=3, concurrency=concurrency)
    assert most == concurrency


async def test_a_dead_model_ends_the_run():
    def score(batch):
        raise OracleDead("no weights")

    ranking = await run(dataset(), score)
    assert ranking.stopped == "oracle-failed"
    assert "no weights" in ranking.cause


@pytest.mark.parametrize(
    "score",
    [
        lambda batch: [1.0] * (len(batch) + 1),
        lambda batch: 1.0,
        lambda batch: [math.nan] * len(batch),
        lambda batch: ["0.5"] * len(batch),
        lambda batch: dict.fromkeys(range(len(batch)), 0.5),
        lambda batch: np.zeros((len(batch), 2)),
    ],
)
async def test_bad_scores_are_an_error_that_names_the_oracle(score):
    with pytest.raises(BadVerdict, match="'reward'"):
        await run(dataset(), score)


async def test_a_conversation_is_scored_whole():
    prompts = {"1": Prompt("1", ("q1", "q2"), reference=("r1", "r2"))}
    data, seen = Dataset(prompts, {"x": {"1": ("a1", "a2")}, "y": {"1": ("b1", "b2")}}), []
    await run(data, lambda batch: seen.extend(batch) or [0] * len(batch))
    exchange = min(seen)
    assert (exchange, exchange.reference) == (("q1\n\nq2", "a1\n\na2"), "r1\n\nr2")
    assert [tuple(message.values()) for message in exchange.messages] == [
        *(("user", "q1"), ("assistant", "a1"), ("user", "q2"), ("assistant", "a2"))
    ]


async def test_a_live_model_s_answers_are_bought_then_scored():
    class Live(Candidate):
        async def answer(self, context, prompt):
            async def send():
                return "7", Cost(0.0)

            return (await context.buy(self, prompt.id, Cost(0.0), send),)

    files = dataset(2)
    ranking = await run(Dataset(files.prompts, files.answers, {"live": Live("live")}), Model())
    assert ranking.order == ["live", "m1", "m0"]
    calls = {name: spend.calls for name, spend in ranking.spent.oracles.items()}
    assert calls == {"reward": 0, "reward (scores)": 30, "live": 10}


async def test_it_keeps_the_contract():
    await check_oracle(Scorer("reward", dataset(), Model()), better=("m2", "m0"))
