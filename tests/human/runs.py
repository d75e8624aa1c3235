"""Small data sets, and a run that goes on in the background while a test plays the annotators."""

import asyncio
import re
import socket
from contextlib import asynccontextmanager
from itertools import permutations

import aiohttp

from rmo_adapters import HumanQueue
from rmo_async import rank
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.journal.reader import read_votes
from rmo_async.methods.steps import ask
from rmo_async.protocol import Estimate, Request

MODELS = ["heron", "plover", "wren"]


def dataset(prompts=1, models=MODELS):
    """Each answer states its own quality. The first model is the best."""
    ids = [f"case-{n}" for n in range(prompts)]
    answers = {
        model: {id: (f"Answer to {n}, of quality {9 - place}.",) for n, id in enumerate(ids)}
        for place, model in enumerate(models)
    }
    return Dataset({id: Prompt(id, (f"Question {n}?",)) for n, id in enumerate(ids)}, answers)


def better(left, right):
    quality = [int(re.search(r"quality (\d)", str(text))[1]) for text in (left, right)]
    return "left" if quality[0] > quality[1] else "right"


def every_cell(problem):
    """A method that asks for everything at once, so that a test knows which tasks are open."""
    wins = [0.0] * problem.size
    requests = [
        Request(0, left, right, case)
        for left, right in permutations(range(problem.size), 2)
        for case in range(len(problem.oracles[0].cases(left, right)))
    ]
    for reply in (yield from ask(requests)):
        wins[reply.request.left] += reply.total
        wins[reply.request.right] += reply.verdicts - reply.total
    return Estimate(sorted(range(problem.size), key=lambda item: -wins[item]))


@asynccontextmanager
async def running(queue, **options):
    """Yields the run's task. A run that is still going at the end is cancelled."""
    options.setdefault("method", every_cell)
    run = asyncio.create_task(rank(queue.items, [queue], **options))
    try:
        async with asyncio.timeout(60):
            yield run
    finally:
        run.cancel()
        await asyncio.wait([run])


async def work(queue, annotator):
    """Vote for the better answer until the run ends. Returns the tasks that were counted."""
    counted = []
    while task := await queue.take(annotator):
        if await queue.vote(annotator, task.id, better(task.left, task.right)) == "counted":
            counted.append(task)
    return counted


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def votes_in(journal, kind="leaderboard"):
    return [vote for vote in read_votes(journal, kind=kind) if vote.score is not None]


class Site:
    """A queue's page, spoken to as its script does."""

    def __init__(self, queue, run, links, session):
        self.queue, self.run, self.links, self.session = queue, run, links, session
        self.url = next(iter(links.values())).partition("#")[0]

    def secret(self, annotator):
        return self.links[annotator].partition("#")[2]

    async def send(self, action, secret, headers=(), **options):
        headers = dict(headers) | ({"Authorization": f"Bearer {secret}"} if secret else {})
        async with self.session.post(
            f"{self.url}api/{action}", headers=headers, **options
        ) as reply:
            return reply.status, await (reply.json() if reply.ok else reply.text())

    async def post(self, annotator, action, **body):
        status, reply = await self.send(action, self.secret(annotator), json=body)
        assert status == 200, reply
        return reply

    async def take(self, annotator):
        while not (task := (await self.post(annotator, "take"))["task"]):
            await asyncio.sleep(0.01)
        return task

    async def vote(self, annotator, task, choice=None):
        choice = choice or better(*task["turns"][0]["answers"])
        return (await self.post(annotator, "vote", task=task["id"], choice=choice))["outcome"]


@asynccontextmanager
async def served(data=None, *, annotators=("ana", "ben"), queue_options=(), **options):
    links = asyncio.get_running_loop().create_future()
    queue = HumanQueue(
        "people",
        data or dataset(),
        annotators=annotators,
        on_links=links.set_result,
        **{"undo_seconds": 0, **dict(queue_options)},
    )
    async with running(queue, **options) as run, aiohttp.ClientSession() as session:
        await asyncio.wait([links, run], return_when="FIRST_COMPLETED")
        if run.done():
            run.result()
        yield Site(queue, run, links.result(), session)
