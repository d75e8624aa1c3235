"""Kills a run at random moments, resumes it, and compares the journal with the oracle's bill."""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rmo_adapters import Bernoulli, families
from rmo_async import Budget, Ranking, rank_sync

CONCURRENCY = 16
PRICE = 0.001
CAP = 600


class Billing(Bernoulli):
    """Writes down each call before it answers, as a server would."""

    bill: int

    async def compare(self, query):
        os.write(self.bill, b"%016x\n" % query.seed)
        return await super().compare(query)


def run(folder: Path, calls: int = CAP, method: str = "win-rate") -> Ranking:
    source = families.btl([1, 2, 4, 8, 16], seed=3).oracles[0]
    oracle = Billing(
        "judge",
        source.items,
        source.matrix,
        ties=0.1,
        failures=0.01,
        latency=(0, 0.002),
        concurrency=CONCURRENCY,
        usd_per_call=PRICE,
    )
    with (folder / "bill").open("ab", buffering=0) as bill:
        oracle.bill = bill.fileno()
        budget, journal = Budget(calls=calls), folder / "run.db"
        return rank_sync(oracle.items, [oracle], method=method, budget=budget, journal=journal)


def billed(folder: Path) -> list[bytes]:
    return (folder / "bill").read_bytes().split()


def outcome(ranking: Ranking):
    return ranking.order, ranking.proven, ranking.standings, ranking.stopped


@dataclass(frozen=True)
class Crash:
    was_running: bool
    paid_twice: int
    lost: int
    """Calls that were paid twice, beyond those that were in flight when the run was killed."""
    over_the_cap: bool
    unrecorded: int
    """Calls that the oracle billed, beyond those that the journal counts."""


def sweep(kills: int, seed: int = 0) -> list[Crash]:
    chance, crashes = random.Random(seed), []
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["rmo_async.api", "rmo_async.methods.win_rate", __name__])
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch))
        bill_size = (Path(scratch) / "bill").stat().st_size
        for number in range(kills):
            folder = Path(scratch, str(number))
            folder.mkdir()
            child = processes.Process(target=run, args=(folder,))
            child.start()
            # A moment by progress, not by the clock. One in ten falls while the journal is made.
            moment, bill = chance.uniform(-0.1, 1) * bill_size, folder / "bill"
            while child.is_alive() and not (bill.exists() and bill.stat().st_size >= moment):
                time.sleep(0.0005)
            time.sleep(chance.uniform(0, 0.01))
            child.kill()
            child.join()
            resumed = run(folder)
            twice = sum(times - 1 for times in Counter(billed(folder)).values())
            crashes.append(
                Crash(
                    was_running=child.exitcode == -9,
                    paid_twice=twice,
                    lost=max(twice - resumed.spent_in_journal.calls_unknown, 0),
                    over_the_cap=len(billed(folder)) > CAP,
                    unrecorded=max(len(billed(folder)) - resumed.spent_in_journal.calls, 0),
                )
            )
    return crashes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    crashes = sweep(parser.parse_args().kills, seed=1)
    print(f"killed while running: {sum(crash.was_running for crash in crashes)} of {len(crashes)}")
    print(f"verdicts lost: {sum(crash.lost for crash in crashes)}")
    print(f"runs billed over the cap: {sum(crash.over_the_cap for crash in crashes)}")
    print(f"most calls paid twice: {max(c.paid_twice for c in crashes)} ({CONCURRENCY} slots)")
    print(f"calls billed but not in the journal: {sum(crash.unrecorded for crash in crashes)}")


if __name__ == "__main__":
    main()
