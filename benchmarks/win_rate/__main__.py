"""Runs one of the default method's benchmarks, and prints its table."""

import argparse

from benchmarks.win_rate import accuracy, costs, errors, families, new_prompts

BENCHMARKS = {
    "worlds": families.random_worlds,
    "panels": families.real_panels,
    "sabotage": families.sabotage,
    "twins": families.twins,
    "cost": new_prompts.cost,
    "dollars": new_prompts.dollars,
    "traps": new_prompts.false_pairs_on_traps,
    "helper": costs.helper,
    "reuse": costs.reuse,
    "slots": costs.slots,
    "scale": costs.scale,
    "order": accuracy.whole_order,
    "top": accuracy.top_3,
    "proofs": errors.false_claims,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("benchmark", choices=BENCHMARKS)
parser.add_argument("--seeds", type=int, default=20, help="each table runs a multiple of this")
parser.add_argument("--first-seed", type=int, default=50_000)
arguments = parser.parse_args()
BENCHMARKS[arguments.benchmark](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
