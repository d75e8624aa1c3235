"""The CPU that a rerun of a finished job takes, and that a large job takes to resume."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rmo_async import Budget, Dataset, rank_sync
from rmo_async.data import AnswerOracle, Prompt
from rmo_async.protocol import Request, Step
from rmo_async.stats.seeds import nth_uniform

STORED = 100_000
KERNELS = ("Nehalem", "Haswell")


class Judge(AnswerOracle):
    """It answers at once, so all the CPU is the run's own. Longer answers tend to win."""

    first_call: float | None = None

    def identity(self):
        return {}

    async def compare(self, query):
        self.first_call = self.first_call or time.process_time()
        left, right = self.lengths(query)
        return float(nth_uniform(query.seed, 0) < 1 / (1 + 2 ** ((right - left) / 100)))


def judge(models: int, prompts: int) -> Judge:
    random = np.random.default_rng(0)
    lengths = 1000 + 100 * (random.normal(size=(models, 1)) + random.normal(size=(models, prompts)))
    asked = {str(n): Prompt(str(n), (f"Question {n}?",)) for n in range(prompts)}
    answers = {
        f"model-{m}": {id: (f"{m} {id} ".ljust(int(row[int(id)]), "x"),) for id in asked}
        for m, row in enumerate(lengths)
    }
    return Judge("judge", Dataset(asked, answers), usd_per_call=0.001)


def timed(oracle: Judge, journal: Path, calls: int = 10**6, **options):
    started = time.process_time()
    ranking = rank_sync(
        oracle.items, oracle, budget=Budget(calls=calls), journal=journal, **options
    )
    return ranking, started, time.process_time() - started


def random_cells(problem):
    random = np.random.default_rng(0)
    lefts, steps, cases = (random.integers(n, size=STORED).tolist() for n in (50, 49, 500))
    cells = zip(lefts, steps, cases, strict=True)
    yield Step([Request(0, i, (i + 1 + step) % 50, case) for i, step, case in cells], STORED)
    return range(problem.size)


def run_the_small_job(journal: Path) -> None:
    timed(judge(2, 5), journal.with_suffix(".warm"))  # Imports are no part of either figure.
    ranking, _, seconds = timed(judge(7, 200), journal)
    claims = f"{len(ranking.proven)} proven and {len(ranking.separated)} separated pairs"
    print(f"{ranking.spent.calls:,} calls, {seconds:.2f} s of CPU, {claims}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for kernel in ("", "", *KERNELS):
            print(f"7 models, 200 prompts, {kernel or 'own'} kernels: ", end="", flush=True)
            command = [sys.executable, "-m", "benchmarks.resume", f"{scratch}/small.db"]
            chosen = {"OPENBLAS_CORETYPE": kernel} if kernel else {}
            subprocess.run(command, env=os.environ | chosen, check=True)
        large = Path(scratch, "large.db")
        stored = timed(judge(50, 500), large, method=random_cells)[0].spent.calls
        _, started, _ = timed(oracle := judge(50, 500), large, calls=stored + 1)
        seconds = oracle.first_call - started
        print(
            f"50 models, 500 prompts, {stored:,} verdicts: a new call after {seconds:.1f} s of CPU"
        )


if __name__ == "__main__":
    run_the_small_job(Path(sys.argv[1])) if sys.argv[1:] else main()
