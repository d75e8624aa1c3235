"""Rank through a server that fails in every way, and compare our bill with its own tally."""

import random
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import anyio
from aiohttp import web

from rmo_async import Budget, Ranking, Retry, rank
from rmo_async.journal.reader import read_votes
from tests.llm.judging import RATES, graded, judge_at
from tests.llm.server import DROP, Call, JudgeServer, error, longer_wins

FAULTS = {"429": 8, "500": 4, "503": 3, "drop": 4, "hang": 1, "html": 2, "cut": 2, "empty": 2}
GOOD = {"verdict": 70, "verdict without usage": 4}
"""Shares of the attempts, in percent."""


class FlakyJudge:
    """Bills every attempt but a 429 or a 503, at lengths up to the limit that it is sent."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.usd = 0.0
        self.outcomes = Counter[str]()
        self.verdicts = Counter[str]()
        self._attempts = Counter[str]()

    async def __call__(self, call: Call) -> object:
        self._attempts[call.prompt] += 1
        chance = random.Random(f"{self.seed} {self._attempts[call.prompt]} {call.prompt}")
        shares = FAULTS | GOOD
        (outcome,) = chance.choices(list(shares), list(shares.values()))
        self.outcomes[outcome] += 1
        if outcome in ("429", "503"):
            return error(int(outcome), headers={"retry-after-ms": "5"})
        usage = len(call.prompt) // chance.choice((1, 4)), chance.choice((10, 200, call.limit))
        self.usd += (usage[0] * RATES["input"] + usage[1] * RATES["output"]) / 1e6
        await anyio.sleep(3600 if outcome == "hang" else chance.random() / 100)
        reply = longer_wins(call, usage=usage)
        self.verdicts[call.prompt] += outcome in GOOD
        return {
            "verdict": reply,
            "verdict without usage": {**reply, "usage": None},
            "500": error(500),
            "drop": DROP,
            "html": web.Response(text="<html>Sign in</html>"),
            "cut": web.Response(text='{"choices": [{"message": {"content": "[[A]]'),
            "empty": {**reply, "choices": []},
        }[outcome]


class Stage(NamedTuple):
    cap: float
    ranking: Ranking
    tally: float
    requests: int
    verdicts_served: int
    verdicts_stored: int


async def run(
    journal: Path, caps: list[float], *, models: int, prompts: int, seed: int, timeout: float
) -> tuple[list[Stage], FlakyJudge]:
    """One run for each cap, all on one journal."""
    data, flaky, stages = graded(models, prompts), FlakyJudge(seed), []
    with JudgeServer(flaky, keep_calls=False) as server:
        for cap in caps:
            judge = judge_at(
                server,
                data,
                usd_per_million_tokens=RATES,
                max_tokens=500,
                concurrency=256,
                repeatable=True,
                timeout=timeout,
                retry=Retry(attempts=12, first_delay=0.005, max_delay=0.02),
            )
            ranking = await rank(
                data.models, [judge], budget=Budget(usd=cap), tolerance=0, journal=journal
            )
            stored = sum(vote.score is not None for vote in read_votes(journal))
            served = flaky.verdicts.total()
            stages.append(Stage(cap, ranking, flaky.usd, server.count, served, stored))
    return stages, flaky


async def main() -> None:
    print("seed    cap  our bill  its tally  requests  verdicts served  stored  stopped")
    for seed in range(1, 6):
        with tempfile.TemporaryDirectory() as folder:
            journal = Path(folder, "journal.db")
            stages, flaky = await run(
                journal, [0.5, 2, 100], models=12, prompts=80, seed=seed, timeout=3
            )
        for cap, ranking, tally, requests, served, stored in stages:
            bill = ranking.spent_in_journal.usd
            print(
                f"{seed:4} {cap:6.2f} {bill:9.4f} {tally:10.4f} {requests:9} {served:16} "
                f"{stored:7}  {ranking.stopped}"
            )
        twice = sum(count > 1 for count in flaky.verdicts.values())
        print(f"     bought twice: {twice}; {dict(flaky.outcomes)}")


if __name__ == "__main__":
    anyio.run(main)
