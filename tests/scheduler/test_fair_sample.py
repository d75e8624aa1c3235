"""Neither free ties nor edits may leave a method with an unfair sample of the table."""

import asyncio

import pytest

from rmo_adapters import HumanQueue
from rmo_async import Budget, load_dataset, rank, rank_sync
from rmo_async.data import AnswerOracle


def answers(best="dddd"):
    """A fifth of the prompts have identical answers. The longest wins the rest: a score of 0.9."""
    return load_dataset(
        {"prompt": f"p{n}", "model": model, "response": f"{n} {'x' * length * (n % 5 > 0)}"}
        for n in range(200)
        for length, model in enumerate(("a", "bb", "ccc", best), 1)
    )


class Longer(AnswerOracle):
    async def compare(self, query):
        left, right = self.lengths(query)
        return float(left > right)


def tie_share(ranking):
    [health] = ranking.health.values()
    return health.free_ties / health.verdicts


@pytest.mark.looptime
async def test_a_person_with_a_small_budget_is_not_outvoted(tmp_path):
    async def vote(people):
        while task := await people.take("ana"):
            await asyncio.sleep(1)
            left, right = (len(turns[0]) for turns in (task.left, task.right))
            await people.vote("ana", task.id, "left" if left > right else "right")

    for _ in range(2):
        people = HumanQueue("people", data := answers(), usd_per_call=1)
        run = rank(data.models, [people], budget=Budget(usd=40), journal=tmp_path / "run.db")
        ranking, _ = await asyncio.gather(run, vote(people))
        best = ranking.standings["dddd"].new_prompts
        assert 0.5 < best.low <= 0.9 <= best.high


@pytest.mark.parametrize(
    ("name", "version", "best", "reuses"),
    [
        ("judge", "2", "dddd", False),
        ("other", "2", "dddd", False),
        ("judge", "1", "renamed", True),
    ],
)
def test_an_edit_leaves_the_ties_their_share(tmp_path, name, version, best, reuses):
    journal, data = tmp_path / "run.db", answers()
    first = rank_sync(data.models, Longer("judge", data, version="1"), journal=journal)
    data, calls = answers(best), first.spent.calls
    # The last of these resumes a job whose journal holds the ties of two judges.
    for more in (60, 120):
        judge, budget = Longer(name, data, version=version), Budget(calls=calls + more)
        ranking = rank_sync(data.models, judge, journal=journal, budget=budget)
        assert (ranking.spent.reused >= calls) == reuses
        assert tie_share(ranking) == pytest.approx(0.2, abs=0.09)


def test_a_renamed_model_keeps_no_ties_from_an_old_judge(tmp_path):
    journal = tmp_path / "run.db"
    for best in ("dddd", "renamed"):
        data = answers(best)
        rank_sync(data.models, Longer("judge", data, version="1"), journal=journal)
    judge, budget = Longer("judge", data, version="2"), Budget(calls=60, per="run")
    ranking = rank_sync(data.models, judge, journal=journal, budget=budget)
    assert tie_share(ranking) == pytest.approx(0.2, abs=0.09)


def rank_lengths(journal, lengths, calls=None, version="1", reuse=()):
    """Ranks "old", whose answers all have length 5, against "new", whose have these `lengths`."""
    data = load_dataset(
        {"prompt": f"p{n}", "model": model, "response": "x" * length}
        for n, own in enumerate(lengths)
        for model, length in (("old", 5), ("new", own))
    )
    judge, budget = Longer("judge", data, version=version), Budget(calls=calls, per="run")
    return rank_sync(data.models, judge, journal=journal, budget=budget, reuse=reuse)


def test_answers_that_become_identical_count_as_ties(tmp_path):
    rank_lengths(tmp_path / "run.db", [9] * 200, calls=60)
    ranking = rank_lengths(tmp_path / "run.db", [9, 5] * 100, calls=0)
    assert tie_share(ranking) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("calls", "name"), [(0, "run"), (10, "run"), (40, "run"), (40, "other")])
def test_the_answers_that_were_left_alone_do_not_speak_for_the_edited(tmp_path, calls, name):
    rank_lengths(first := tmp_path / "run.db", [1, 2] * 100, calls=80)
    ranking = rank_lengths(tmp_path / f"{name}.db", [1, 9] * 100, calls=calls, reuse=[first])
    new = ranking.standings["new"].new_prompts
    assert new.low <= 0.5 <= new.high
    assert not ranking.separated
    if calls == 40:
        assert new.value == pytest.approx(0.5, abs=0.1)


def test_a_resume_does_not_ask_for_the_cells_of_an_old_judge(tmp_path):
    journal, lengths = tmp_path / "run.db", [9, 9, 5, 1] * 50
    rank_lengths(journal, lengths, calls=150)
    first = rank_lengths(journal, lengths, calls=40, version="2")
    again = rank_lengths(journal, lengths, calls=0, version="2")
    before, after = (one.standings["new"].new_prompts for one in (first, again))
    assert after.high - after.low < 1.3 * (before.high - before.low)


def test_groups_that_were_left_alone_do_not_speak_for_the_edited(tmp_path):
    class Longest(AnswerOracle):
        answers_per_call = 3

        async def compare(self, query):
            lengths = [len(turns[0]) for turns in self.answers(query)]
            return lengths if query.shown else float(lengths[0] > lengths[1])

    for edited, calls in ((2, None), (9, 5)):
        data = load_dataset(
            {"prompt": f"p{n}", "model": model, "response": "x" * length}
            for n in range(100)
            for model, length in (("a", 4), ("b", 5), ("new", edited if n % 2 else 1))
        )
        judge, budget = Longest("judge", data), Budget(calls=calls, per="run")
        ranking = rank_sync(data.models, judge, journal=tmp_path / "run.db", budget=budget)
    new = ranking.standings["new"].new_prompts
    assert new.low <= 0.5 <= new.high
