"""Small runs whose every verdict is known."""

from contextlib import contextmanager

import anyio
import httpx2

from benchmarks.view import Scripted, every_cell, viewing
from rmo_async import Budget, Dataset, NoVerdict, Verdict, load_dataset, rank_sync
from rmo_async.data import Prompt
from rmo_async.view.runs import Runs

MODELS = ["good", "fair", "poor"]


def small_data():
    prompts = {
        str(n): Prompt(str(n), (f"Question {n}",), "math" if n % 2 else "prose", given_id=n)
        for n in range(10)
    }
    return Dataset(prompts, {x: {id: (f"**{x}** on {id}",) for id in prompts} for x in MODELS})


def small_run(folder, **options):
    """`good` wins but on prompt 0. On 1 the first answer wins, and on 2 `poor` gets no verdict."""

    def decide(query):
        if query.case == "2" and "poor" in query[:2]:
            raise NoVerdict("too long to judge")
        won = (MODELS.index(query.left) < MODELS.index(query.right)) != (query.case == "0")
        reason = "ÉTRANGE" if query.case == "3" else f"A is {query.left}."
        return Verdict(float(won or query.case == "1"), reason=reason)

    options.setdefault("method", every_cell)
    judge = Scripted("judge", small_data(), decide)
    return rank_sync(MODELS, [judge], journal=folder / "journal.db", **options)


def weighted_judges():
    """Two criteria of weights 3 and 1, on three samples of each of 12 prompts.

    For accuracy `good` loses the last two samples of every third prompt, and wins all else. For
    tone it always loses. So unweighted it would never win a prompt, and weighted it wins 8.
    """
    rows = [
        {
            "prompt_id": f"q{n}",
            "prompt": f"Question {n}",
            "category": "math" if n % 2 else "prose",
            "model": model,
            "sample": sample,
            "response": f"{model} {'slips' if n % 3 == 0 and sample else 'holds'} {n}.{sample}",
        }
        for n in range(12)
        for sample in range(3)
        for model in MODELS
    ]
    data = load_dataset(rows)

    def ahead(query):
        return MODELS.index(query.left) < MODELS.index(query.right)

    def accuracy(query):
        return float(ahead(query) != ("slips" in data.answers["good"][query.case][0]))

    judges = [
        Scripted("accuracy", data, accuracy, weight=3),
        Scripted("tone", data, lambda query: float(not ahead(query))),
    ]
    for judge in judges:
        judge.criterion = judge.name
    return judges


def newest(folder):
    runs = Runs(folder / "journal.db")
    return runs.open(runs.listed()[-1])


@contextmanager
def client_of(folder):
    with viewing(folder) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        yield client


def slow_run(folder):
    """It takes minutes, at a cent for each call."""

    class Slow(Scripted):
        async def compare(self, query):
            await anyio.sleep(0.03)
            return Verdict(query.seed % 2, reason="A coin decided.")

    prompts = {str(n): Prompt(str(n), (f"Slow question {n}",)) for n in range(999)}
    data = Dataset(prompts, {x: {id: (x + id,) for id in prompts} for x in MODELS})
    judge = Slow("slow", data, None, usd_per_call=0.01, concurrency=1)
    rank_sync(
        MODELS, [judge], until="proven", budget=Budget(usd=50), journal=f"{folder}/journal.db"
    )
