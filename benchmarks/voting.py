"""Kills a run again and again while 50 annotators vote over HTTP, and then counts their votes.

python -m benchmarks.voting
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import tempfile
from collections import Counter
from itertools import permutations
from pathlib import Path

import aiohttp

from rmo_adapters import HumanQueue
from rmo_async import Budget, rank, rank_sync
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.journal.reader import read_run, read_votes
from rmo_async.methods.steps import ask
from rmo_async.protocol import Request

ANNOTATORS, VOTES_PER_TASK, VOTES_BETWEEN_KILLS = 50, 2, 20
SCORES = {"left": 1.0, "tie": 0.5, "right": 0.0}


def every_cell(problem):
    cases = range(len(problem.oracles[0].cases(0, 1)))
    yield from ask([Request(0, *pair, case) for case in cases for pair in permutations((0, 1))])
    return [0, 1]


def two_models(prompts):
    ids = list(map(str, range(prompts)))
    answers = {model: {id: (f"{model}{id}",) for id in ids} for model in "ab"}
    return Dataset({id: Prompt(id, (id,)) for id in ids}, answers)


def serve(folder, prompts):
    def keep_the_first(links):
        if not (folder / "links").exists():
            (folder / "draft").write_text(json.dumps(links))
            (folder / "draft").rename(folder / "links")

    people = HumanQueue(
        "people",
        two_models(prompts),
        annotators=ANNOTATORS,
        votes_per_task=VOTES_PER_TASK,
        undo_seconds=0.5,
        usd_per_call=1,
        on_links=keep_the_first,
    )
    options = {"budget": Budget(usd=10**6), "journal": folder / "journal.db"}
    rank_sync(["a", "b"], [people], method=every_cell, **options)


def cast_votes(votes):
    """This many votes from eight people, through the queue with no page."""
    people = HumanQueue("people", two_models(votes // 2))

    async def work(name):
        while task := await people.take(name):
            await people.vote(name, task.id, "left")

    async def run():
        ranking = rank(["a", "b"], [people], method=every_cell, journal="journal.db")
        done, *_ = await asyncio.gather(ranking, *map(work, "abcdefgh"))
        assert done.spent.calls == votes

    asyncio.run(run())


async def annotate(session, name, link, cast, events):
    """As the page does: send each request until it is answered. One vote in ten is undone."""
    (url, _, secret), dice = link.partition("#"), random.Random(name)

    async def post(action, **body):
        headers = {"Authorization": f"Bearer {secret}"}
        while True:
            try:
                async with session.post(f"{url}api/{action}", json=body, headers=headers) as reply:
                    reply.raise_for_status()
                    return await reply.json()
            except aiohttp.ClientError:
                await asyncio.sleep(0.2)

    while True:
        if not (task := (await post("take")).get("task")):
            await asyncio.sleep(0.3)
            continue
        left = re.sub("<.*?>", "", task["turns"][0]["answers"][0]).strip()
        key, choice = (left, name), dice.choice([*SCORES])
        await asyncio.sleep(0.3 * dice.random())
        outcome = (await post("vote", task=task["id"], choice=choice)).get("outcome")
        events[outcome] += 1
        if outcome in ("counted", "already-counted"):
            assert key not in cast
            cast[key] = SCORES[choice]
            if dice.random() < 0.1 and (await post("undo", task=task["id"])).get("undone"):
                events["undone"] += 1
                del cast[key]


async def main(folder, kills):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["aiohttp", "rmo_async.api", "rmo_adapters.human.app"])
    prompts, cast, events = (kills + 5) * VOTES_BETWEEN_KILLS // 2, {}, Counter()
    async with aiohttp.ClientSession() as session:
        team = []
        for kill in range(kills + 1):
            server = processes.Process(target=serve, args=(folder, prompts))
            server.start()
            while not (folder / "links").exists():
                await asyncio.sleep(0.05)
            team = team or [
                asyncio.create_task(annotate(session, name, link, cast, events))
                for name, link in json.loads((folder / "links").read_text()).items()
            ]
            enough = len(cast) + random.Random(kill).randint(1, VOTES_BETWEEN_KILLS)
            while server.is_alive() and (kill == kills or len(cast) < enough):
                await asyncio.sleep(0.002)
            events["kills"] += server.is_alive()
            server.kill()
            server.join()
        for annotator in team:
            assert not annotator.done(), annotator.exception()
            annotator.cancel()
    stored = Counter(
        (f"{vote.left}{vote.prompt}", ballot.voter, ballot.score)
        for vote in read_votes(folder / "journal.db")
        for ballot in vote.ballots
    )
    acknowledged = Counter((*key, score) for key, score in cast.items())
    paid = read_run(folder / "journal.db").ranking.spent_in_journal.usd
    print(dict(events))
    print(
        f"{acknowledged.total()} votes acknowledged, {paid:.0f} paid for, "
        f"{(acknowledged - stored).total()} lost, {(stored - acknowledged).total()} doubled"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), parser.parse_args().kills))
