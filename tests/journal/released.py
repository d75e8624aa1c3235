"""Oracles and jobs that both version 0.1.0 and today's code can build.

Run under 0.1.0, this file wrote keys-0.1.0.json and the format-1-*.db journals beside it. They are
never written again: whatever changes them would make users buy their verdicts a second time.
"""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rmo_adapters import (
    Bernoulli,
    ExecutorOracle,
    HumanQueue,
    LLMCandidate,
    LLMJudge,
    Replay,
    Scorer,
)
from rmo_async import Budget, Dataset, FunctionOracle, Query, rank
from rmo_async.data.dataset import Prompt
from rmo_async.testing import FaultyOracle, ScriptedOracle

HERE = Path(__file__).parent
PORT = 18431
LOCAL = {"base_url": f"http://127.0.0.1:{PORT}/v1", "usd_per_call": 0.01}


def data(**candidates):
    prompts = {
        "1": Prompt("1", ("Why is the sky blue?",), "science"),
        "2": Prompt(
            "2", ("Où est Zürich?", "And Bern?"), "places", ("In Switzerland.", "There too.")
        ),
        "3": Prompt("3", ("Name a prime.",)),
    }
    answers = {
        model: {id: tuple(f"{words} ({turn})" for turn in one.turns) for id, one in prompts.items()}
        for model, words in (
            ("a", "Short"),
            ("b", "Somewhat longer 🙂"),
            ("c", "By far the longest one"),
        )
    }
    return Dataset(prompts, answers, candidates)


def shorter(query):
    return float(len(query.left) < len(query.right))


def lengths(batch):
    return [len(answer) for _, answer in batch]


def oracles():
    hosted = {"model": "gpt-4o-mini"}
    judges = {
        "hosted": hosted,
        "local": {"model": "some-judge", **LOCAL},
        "json": {**hosted, "verdict": "json"},
        "logprobs": {**hosted, "verdict": "logprobs"},
        "criterion": {**hosted, "criterion": "accuracy", "version": "7"},
        "template": {
            **hosted,
            "template": "{{ task }}: {{ question }} A: {{ answer_a }} B: {{ answer_b }}",
            "system": "Be fair.",
            "pattern": r"Winner: (\w)",
            "labels": {"A": 1, "B": 0},
        },
        "parameters": {**hosted, "temperature": 0.3, "max_tokens": 500, "parameters": {"seed": 1}},
        "openrouter": {"model": "openai/gpt-4o-mini", "base_url": "https://openrouter.ai/api/v1"},
    }
    return {
        **{f"judge, {name}": LLMJudge("judge", data(), **one) for name, one in judges.items()},
        "people": HumanQueue("people", data(), question="Which is clearer?"),
        "people, plain": HumanQueue("people"),
        "bernoulli": Bernoulli("coin", "ab", [[0.5, 0.7], [0.3, 0.5]], ties=0.1),
        "replay, votes": Replay.from_votes("votes", [("a", "b", 1.0, "1"), ("a", "b", 0.5, "2")]),
        "replay, scores": Replay.from_scores("scores", ["a", "b"], [[1, 2], [2, 1]]),
        "function": FunctionOracle(shorter),
        "function, named": FunctionOracle(shorter, name="short", cases=[1, "two"], version="2"),
        "executor": ExecutorOracle(shorter, ThreadPoolExecutor),
        "scripted": ScriptedOracle(["a", "b"]),
        "faulty": FaultyOracle(shorter, try_again=0.5),
    }


class Shop:
    """A context that notes the key of each text that is bought."""

    items = ("a", "b", "live")

    def __init__(self, text_key):
        self.text_key, self.keys = text_key, []

    async def buy(self, service, key, worst_case, send):
        self.keys.append(self.text_key(service, key).hex())
        return "1.0"

    def spawn(self, task):
        pass


async def keys(keys_of, text_key):
    found = {}
    for name, oracle in oracles().items():
        cases = oracle.cases("a", "b")
        pair = ("b", "a") if cases is not None and not len(cases) else ("a", "b")
        cases = oracle.cases(*pair)
        queries = [Query(*pair, case, seed=5) for case in ([None] if cases is None else cases)]
        of = keys_of(oracle)
        found[name] = [of.of(query).hex() for query in queries] + [of.unprepared(queries[0]).hex()]
    for name, options in {"plain": {}, "set up": {"system": "Be brief.", "max_tokens": 50}}.items():
        shop, live = Shop(text_key), LLMCandidate("live", model="gpt-4o-mini", **options)
        for prompt in data().prompts.values():
            await live.answer(shop, prompt)
        found[f"candidate, {name}"] = shop.keys
    shop, scorer = Shop(text_key), Scorer("reward", data(), lengths)
    await scorer.open(shop)
    await scorer.prepare(Query("a", "b", "2"))
    return found | {"scorer": shop.keys}


def llm_run(journal, calls=500):
    texts = data(live=LLMCandidate("live", model="some-model", **LOCAL))
    judge = LLMJudge("judge", texts, model="some-judge", **LOCAL)
    return rank(texts.models, [judge], tolerance=0, budget=Budget(calls=calls), journal=journal)


async def peoples_run(journal):
    """Returns the ranking, and how many votes were cast."""
    queue = HumanQueue("people", data(), usd_per_call=0.25)
    run = rank(list("abc"), [queue], tolerance=0, budget=Budget(usd=20), journal=journal)

    async def vote(name, reason):
        votes = 0
        while task := await queue.take(name):
            choice = "left" if len(task.left[0]) > len(task.right[0]) else "right"
            votes += await queue.vote(name, task.id, choice, reason=reason) == "counted"
        return votes

    ranking, *votes = await asyncio.gather(run, vote("ana", None), vote("ben", "More: detail."))
    return ranking, sum(votes)


def favours(item, query):
    if os.environ.get("DIE_AT") == repr(query[:3]):
        os._exit(9)
    return float(query.left == item)


def crashing_run(journal):
    oracle = FunctionOracle(partial(favours, "a"), cases=range(6), concurrency=1, usd_per_call=0.5)
    return rank(["a", "b"], [oracle], tolerance=0, budget=Budget(usd=20), journal=journal)


if __name__ == "__main__":
    from rmo_async.scheduler.ticket import Keys, hashed

    from tests.llm import server

    found = asyncio.run(keys(Keys, lambda service, key: hashed("text", str(service.version), key)))
    (HERE / "keys-0.1.0.json").write_text(json.dumps(found, indent=1) + "\n")
    server.web.TCPSite = partial(
        lambda site, runner, host, _, **kw: site(runner, host, PORT, **kw), server.web.TCPSite
    )
    with server.JudgeServer():
        print(asyncio.run(llm_run(HERE / "format-1-llm.db")))
    print(asyncio.run(peoples_run(HERE / "format-1-people.db")))
    sys.stdout.flush()
    os.environ["DIE_AT"] = "('a', 'b', 3)"
    asyncio.run(crashing_run(HERE / "format-1-crashed.db"))
