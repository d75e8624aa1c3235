"""Runs one of the default method's benchmarks, and prints its table."""

import argparse

from benchmarks.win_rate import accuracy, costs, errors, new_prompts

BENCHMARKS = {
    "order": accuracy.whole_order,
    "top": accuracy.top_3,
    "errors": errors.false_claims,
    "cost": new_prompts.cost,
    "dollars": new_prompts.dollars,
    "separated": new_prompts.false_pairs_on_tables,
    "separated-traps": new_prompts.false_pairs_on_traps,
    "prompts-needed": new_prompts.prompts_needed,
    "helper": costs.helper,
    "reuse": costs.reuse_by_default,
    "reuse-proven": costs.reuse,
    "slots": costs.slots_by_default,
    "slots-proven": lambda seeds: costs.slots(seeds[: max(len(seeds) // 4, 1)]),
    "scale": costs.scale,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("benchmark", choices=BENCHMARKS)
parser.add_argument("--seeds", type=int, default=20, help="each table runs a multiple of this")
parser.add_argument("--first-seed", type=int, default=10_000)
arguments = parser.parse_args()
BENCHMARKS[arguments.benchmark](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
