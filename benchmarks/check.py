"""`rmo check` on PRD's judges beside scikit-learn's kappa, and how often its claims are false."""

import argparse
import io
import json
import tempfile
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.shared_data import SHARED_DATA
from rmo_async.check.measures import LabelledScores, compare_judges, measure_judge
from rmo_async.cli.main import main as rmo
from rmo_async.stats.agreement import agreement, kappa

VOTES = SHARED_DATA / "vicuna80_prd" / "battles.csv.gz"
JUDGES = ["gpt4", "claude", "gpt35", "bard", "vicuna-13b"]


def prd_check(folder):
    settings = f"[[oracles]]\ntype = 'replay'\nfile = '{VOTES}'\njudge = {JUDGES}\n"
    (folder / "rmo.toml").write_text(settings)
    with redirect_stdout(io.StringIO()):
        assert rmo(["check", str(folder), "--labels", str(VOTES), "--labeller", "human"]) == 0
    return json.loads((folder / "rmo-out" / "check.json").read_text())


def labels_and_verdicts(judge):
    """Each label beside the judge's verdict in each order, with none of the check's own code."""
    import pandas as pd

    votes = pd.read_csv(VOTES)
    labels = votes[votes.oracle == "human"]
    swapped = labels.rename(columns={"model_a": "model_b", "model_b": "model_a"})
    swapped["winner"] = swapped.winner.replace({"model_a": "model_b", "model_b": "model_a"})
    both = pd.concat([labels, swapped]).merge(
        votes[votes.oracle == judge], on=["prompt_id", "model_a", "model_b"]
    )
    return both.winner_x, both.winner_y


def simulated(seed, prompts, judges=3, pairs=4):
    """Equally good judges, whose errors go together within a prompt. Three labels for a pair."""
    random = np.random.default_rng(seed)
    prompt = np.repeat(np.arange(prompts), pairs)
    lead = random.normal(0, 1, prompts)[prompt] + random.normal(0, 0.5, len(prompt))
    said = np.digitize(-lead[:, None] + random.normal(0, 0.7, (len(lead), 3)), [-0.3, 0.3])
    labels = (said[..., None] == np.arange(3)).sum(axis=1).astype(float)
    seen = (lead[:, None] + random.normal(0, 0.7, (prompts, judges))[prompt])[..., None] * [1, -1]
    scores = np.digitize(seen + random.normal(0.2, 0.4, seen.shape), [-0.2, 0.2]) / 2
    return LabelledScores(prompt, labels, np.zeros((len(lead), 3, 3)), np.zeros(len(lead)), scores)


def error_rates(seeds, prompts, worlds=simulated):
    """How often kappa's and agreement's intervals miss, and any judge is called better."""
    truth, errors = measure_judge(simulated(10**6, 20_000), 0), []
    for seed in seeds:
        evidence = worlds(seed, prompts)
        found = measure_judge(evidence, 0)
        both = (found.kappa, truth.kappa), (found.agreement, truth.agreement)
        better = any(one.better for one in compare_judges(evidence, "abc", 0.05))
        errors.append([*(not one.low <= true.value <= one.high for one, true in both), better])
    return np.mean(errors, axis=0)


def rare_prompts(random, prompts, share, pairs=15):
    """A judge agrees with 90% of the labels, but with only 15% on this share of the prompts."""
    chances = np.where(random.random((prompts, 1)) < share, 0.15, 0.9)
    labels = 2 * random.integers(2, size=(prompts, pairs))
    said = np.where(random.random(labels.shape) < chances, labels, 2 - labels)
    tables = np.zeros((prompts, 3, 3))
    np.add.at(tables, (np.arange(prompts)[:, None], labels, said), 1)
    return tables


def rare_coverage(seeds, prompts, share):
    """How often agreement's and kappa's intervals hold the truth."""
    truth, covered = 0.9 - 0.75 * share, []
    for seed in seeds:
        tables = rare_prompts(np.random.default_rng(seed), prompts, share)
        both = (agreement(tables), truth), (kappa(tables), 2 * truth - 1)
        covered.append([one.low <= true <= one.high for one, true in both])
    return np.mean(covered, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kappa", "errors"])
    if parser.parse_args().part == "errors":
        for prompts in (10, 30, 100):
            print(prompts, "prompts: kappa, agreement, better", error_rates(range(1000), prompts))
        for prompts, share in product((20, 30, 100), (0.03, 0.07, 0.12)):
            print(prompts, "prompts,", share, "rare:", rare_coverage(range(1000), prompts, share))
        return
    from sklearn.metrics import cohen_kappa_score

    with tempfile.TemporaryDirectory() as folder:
        judges = prd_check(Path(folder))["judges"]
        print(Path(folder, "rmo-out", "check.md").read_text())
    for name, found in judges.items():
        print(name, found["kappa"]["value"], cohen_kappa_score(*labels_and_verdicts(name)))


if __name__ == "__main__":
    main()
