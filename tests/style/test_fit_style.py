import json

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.style import gaps_in_fit
from rmo_async import InputError, fit
from rmo_async.cli.main import main
from rmo_async.stats.bradley_terry import sigmoid, to_elo

MODELS = ["brief", "plain", "wordy"]


def votes(seed=0, count=900):
    """Equal models, and a judge that likes length."""
    random = np.random.default_rng(seed)
    sizes = random.lognormal([4, 4.3, 4.6], 0.4, (60, 3)).astype(int)
    rows = []
    for prompt in random.integers(60, size=count).tolist():
        a, b = random.permutation(3)[:2]
        left, right = sizes[prompt, [a, b]].tolist()
        won = random.random() < sigmoid(4 * (left - right) / (left + right))
        names = {"prompt_id": prompt, "model_a": MODELS[a], "model_b": MODELS[b]}
        counts = {"characters_a": left, "characters_b": right}
        rows.append(names | counts | {"winner": "model_a" if won else "model_b"})
    return rows


def rewritten(rows, fields):
    bare = ({key: one for key, one in row.items() if "characters" not in key} for row in rows)
    return [
        one | fields(row["characters_a"], row["characters_b"])
        for one, row in zip(bare, rows, strict=True)
    ]


def test_it_is_the_likeliest_logistic_fit():
    rows = votes()
    design = np.array(
        [
            [(row["model_a"] == name) - (row["model_b"] == name) for name in MODELS]
            + [2 * row["characters_a"] / (row["characters_a"] + row["characters_b"]) - 1]
            for row in rows
        ]
    )
    signs = np.array([1 if row["winner"] == "model_a" else -1 for row in rows])
    best = minimize(lambda x: np.logaddexp(0, -signs * (design @ x)).sum(), np.zeros(4)).x
    result = fit(rows, style=True, prior=0)
    assert [result.ratings[x].rating for x in MODELS] == pytest.approx(to_elo(best[:3]), abs=0.05)
    assert result.plain == fit(rows, prior=0).ratings
    assert list(result.coefficients) == ["characters"]


def test_intervals_hold_the_equal_ratings_that_the_plain_ones_miss():
    results = [fit(votes(seed, 400), style=True) for seed in range(30)]

    def held(field):
        return np.mean([x.low < 1000 < x.high for r in results for x in getattr(r, field).values()])

    assert held("ratings") >= 0.9 and held("plain") < 0.5


def chat(size):
    return [{"role": "user", "content": "# Why?"}, {"role": "assistant", "content": "x" * size}]


def arena_counts(left, right):
    counts = {"sum_assistant_a_tokens": left, "sum_assistant_b_tokens": right}
    marks = (f"{mark}_count_{side}" for mark in ("header", "list", "bold") for side in "ab")
    return {"conv_metadata": counts | {mark: {"one": 0, "other": 0} for mark in marks}}


@pytest.mark.parametrize(
    "fields",
    [
        lambda left, right: {"response_a": "x" * left, "response_b": "x" * right},
        lambda left, right: {"Output 1": "x" * left, "Output 2": "x" * right},
        lambda left, right: {"conversation_a": chat(left), "conversation_b": chat(right)},
        arena_counts,
    ],
)
def test_texts_give_what_their_counts_give(fields):
    rows = votes(count=100)
    found, expected = (fit(x, style=True).ratings for x in (rewritten(rows, fields), rows))
    for name in MODELS:
        assert vars(found[name]) == pytest.approx(vars(expected[name]))


def test_missing_and_bad_counts_are_named_and_harm_no_plain_fit():
    rows = votes(count=50)
    with pytest.raises(InputError, match="needs the answers"):
        fit(rewritten(rows, lambda *_: {}), style=True)
    rows[3]["characters_b"] = None
    assert "left out: 1." in fit(rows, style=True).notes[0]
    rows[6]["characters_a"] = "many"
    with pytest.raises(InputError, match="row 7: characters_a must be a number"):
        fit(rows, style=True)
    assert fit(rows).votes == 50


def test_the_command_shows_both_ratings(tmp_path, capsys):
    (path := tmp_path / "votes.json").write_text(json.dumps(votes()))
    assert main(["fit", "--style", str(path)]) == 0
    out = capsys.readouterr().out
    assert "Plain" in out and "One standard deviation more length is worth +" in out


def test_alpaca_evals_verbose_variant_loses_half_its_lead(shared_data):
    plain, controlled = gaps_in_fit()
    assert plain > 50 and abs(controlled) < plain / 2
