"""How much longer a run takes when 1% of its calls are 20 times slower. The clock is virtual."""

import argparse
import asyncio
import math
from statistics import NormalDist, fmean

import anyio
import looptime
import numpy as np

from rmo_async import Oracle, rank
from rmo_async.stats.seeds import hash_seed, nth_uniform

SECONDS, SLOW_FACTOR, SLOW_SHARE = 14, 20, 0.01
JOBS = {
    "7 models, 200 prompts": (7, 200, None),
    "12 models, 40 prompts": (12, 40, None),
    "Best 10 of 200 texts": (200, 1, 10),
}


class Judge(Oracle):
    """Each answer has a quality, and the judge sees the difference of two through noise."""

    def __init__(self, size: int, prompts: int, slow_share: float, seed: int, slots: int) -> None:
        super().__init__("judge", concurrency=slots, usd_per_call=0, timeout=None)
        random = np.random.default_rng(seed)
        self.quality = random.normal(size=(size, 1)) + random.normal(size=(size, prompts))
        self.items = [str(number) for number in range(size)]
        self.slow_share = slow_share

    def cases(self, left, right):
        return range(self.quality.shape[1])

    async def compare(self, query):
        seed = hash_seed(query.seed)
        spread = math.exp(0.3 * NormalDist().inv_cdf(nth_uniform(seed, 0)))
        slow = nth_uniform(seed, 1) < self.slow_share
        await anyio.sleep(SECONDS * (SLOW_FACTOR if slow else spread))
        left, right = self.quality[[int(query.left), int(query.right)], query.case]
        return float(nth_uniform(seed, 2) < 1 / (1 + math.exp(right - left)))


def run(size: int, prompts: int, top: int | None, slow_share: float, seed: int, slots: int):
    judge = Judge(size, prompts, slow_share, seed, slots)
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        return runner.run(rank(judge.items, judge, top=top, seed=seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slots", type=int, nargs="+", default=[8, 64])
    args = parser.parse_args()
    print("| Job | Slots | Seconds | With slow calls | Less one slow call, as a ratio | Calls |")
    print("|---|---|---|---|---|---|")
    for name, job in JOBS.items():
        for slots in args.slots:
            even, slowed = (
                [run(*job, share, seed, slots) for seed in range(args.seeds)]
                for share in (0, SLOW_SHARE)
            )
            before, after = (fmean(one.seconds for one in runs) for runs in (even, slowed))
            calls = [fmean(one.spent.calls for one in runs) for runs in (even, slowed)]
            ratio = (after - SECONDS * SLOW_FACTOR) / before
            print(
                f"| {name} | {slots} | {before:,.0f} | {after:,.0f} | {ratio:.2f} "
                f"| {calls[0]:,.0f} and {calls[1]:,.0f} |"
            )


if __name__ == "__main__":
    main()
