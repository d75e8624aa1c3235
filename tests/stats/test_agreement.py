import numpy as np
import pytest

from benchmarks.check import rare_coverage, rare_prompts
from rmo_async.stats import agreement


@pytest.mark.parametrize("prompts", [20, 30])
def test_intervals_cover_when_rare_prompts_are_missed_and_would_not_unguarded(prompts, monkeypatch):
    assert (rare_coverage(range(300), prompts, 0.07) >= 0.93).all()
    monkeypatch.setattr(agreement, "_RARE_PROMPTS", 0)
    assert (rare_coverage(range(300), prompts, 0.07) < 0.92).all()


def test_judges_that_agree_on_a_few_prompts_may_still_differ():
    few, many = (rare_prompts(np.random.default_rng(0), prompts, 0) for prompts in (10, 200))
    assert agreement.kappa_gap(few, few, 0.05).high > 0.2
    assert 0 < agreement.kappa_gap(many, many, 0.05).high < 0.02
