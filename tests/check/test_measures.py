from dataclasses import replace

import numpy as np
import pytest

from benchmarks.check import JUDGES, error_rates, labels_and_verdicts, prd_check, simulated


def test_intervals_and_comparisons_err_rarely_and_would_not_if_pairs_were_independent():
    assert (error_rates(range(200), 30) <= 0.08).all()

    def by_pair(seed, prompts):
        evidence = simulated(seed, prompts)
        return replace(evidence, prompt=np.arange(len(evidence.prompt)))

    assert (error_rates(range(200), 30, by_pair) > 0.1).all()


def test_prds_judges_get_cohens_kappa(tmp_path, shared_data):
    result = prd_check(tmp_path)
    for name in JUDGES:
        labels, verdicts = labels_and_verdicts(name)
        agreed = (labels == verdicts).mean()
        chance = (labels.value_counts(normalize=True) * verdicts.value_counts(normalize=True)).sum()
        found = result["judges"][name]
        assert found["kappa"]["value"] == pytest.approx((agreed - chance) / (1 - chance))
        assert found["agreement"]["value"] == pytest.approx(agreed)
        assert found["calls"] == 2 * result["pairs"]
    assert result["judges"]["bard"]["first_wins"]["low"] > 0.7
    assert any(
        x["better"] and (x["judge"], x["other"]) == ("gpt4", "bard") for x in result["comparisons"]
    )
