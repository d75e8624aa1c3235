from pathlib import Path

import pytest

from tests.cli.samples import ORDER, SIMULATED


def gate(rmo, candidate, baseline, *more, settings=SIMULATED):
    return rmo("gate", "--candidate", candidate, "--baseline", baseline, *more, settings=settings)


@pytest.mark.parametrize(
    ("words", "settings", "code", "headline"),
    [
        (("good", "bad"), "top = 3" + SIMULATED, 0, "BETTER: good is better than bad."),
        (("bad", "good"), SIMULATED, 10, "WORSE: bad is worse than good."),
        (("good", "bad"), "[budget]\ncalls = 3" + SIMULATED, 11, "UNDECIDED"),
        (("fair", "good", "--margin", 0.2), SIMULATED.replace("1400", "1010"), 0, "NO WORSE"),
    ],
)
def test_the_exit_code_is_the_decision(rmo, words, settings, code, headline):
    outcome = gate(rmo, *words, settings=settings)
    assert outcome.code == code
    assert outcome.out.startswith(headline)


@pytest.mark.parametrize(
    ("words", "settings", "code", "cause"),
    [
        (("god", "bad"), SIMULATED, 2, "Did you mean 'good'"),
        (("good", "bad", "--margin", 5), SIMULATED, 2, "margin"),
        (("good", "bad"), SIMULATED + "failures = 1.0", 3, "a simulated failure"),
        (("good", "bad"), "[budget]\ncalls = 0" + SIMULATED, 3, "budget"),
    ],
)
def test_an_error_is_no_decision(rmo, words, settings, code, cause):
    outcome = gate(rmo, *words, settings=settings)
    assert (outcome.code, outcome.out) == (code, "")
    assert cause in outcome.err


def test_it_reuses_the_journal_and_leaves_the_leaderboard_alone(rmo):
    rows = "".join(f"{p},{model},{3 - n}\n" for p in range(12) for n, model in enumerate(ORDER))
    Path("scores.csv").write_text("prompt_id,model,score\n" + rows)
    settings = 'tolerance = 0\n[[oracles]]\ntype = "replay"\nfile = "scores.csv"'
    leaderboard = rmo("run", "--json", settings=settings).json
    written = {path: path.read_bytes() for path in Path("rmo-out").glob("[lb]*")}
    result = gate(rmo, "good", "fair", "--json", settings=settings).json
    assert (result["decision"], result["candidate"]) == ("better", "good")
    assert result["spent"]["reused"] > 0
    assert rmo("report", "--json").json == leaderboard
    assert len(written) == 3
    assert all(path.read_bytes() == content for path, content in written.items())


def test_a_dry_run_prices_only_the_pair(rmo):
    assert gate(rmo, "good", "bad", "--dry-run", "--json").json["items"] == ["good", "bad"]
    assert not Path("rmo-out").exists()
