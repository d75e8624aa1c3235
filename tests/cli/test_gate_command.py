import json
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
        (("good", "bad"), "[budget]\ncalls = 3" + SIMULATED, 12, "INCOMPLETE"),
        (
            ("good", "fair"),
            "delta = 0.001\ntolerance = 0.2" + SIMULATED.replace("1400", "1000"),
            11,
            "UNDECIDED",
        ),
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
    assert rmo("report", "--gate", "--json").json["decision"] == "better"
    assert len(written) == 3
    assert all(path.read_bytes() == content for path, content in written.items())


def test_a_dry_run_prices_only_the_pair(rmo):
    assert gate(rmo, "good", "bad", "--dry-run", "--json").json["items"] == ["good", "bad"]
    assert not Path("rmo-out").exists()


def votes(rows):
    header = "question_id,category,model_a,model_b,winner\n"
    Path("votes.csv").write_text(header + "".join(f"{x[0]},{x[1]},new,old,{x[2]}\n" for x in rows))
    return '[[oracles]]\ntype = "replay"\nfile = "votes.csv"'


def test_markdown_gives_the_decision_then_the_win_rate_tasks_and_worst_prompts(rmo):
    rows = [(f"q{n}", "chat", "model_a") for n in range(12)]
    rows += [(f"<b>{n}|", "maths", "model_b") for n in range(8)]
    outcome = gate(rmo, "new", "old", "--markdown", settings=votes(rows))
    heading, rate, more, tasks, _, worst, *_ = outcome.out.split("\n\n")
    assert (outcome.code, heading) == (
        11,
        "### UNDECIDED: the test can't tell whether new is better than old.",
    )
    assert "20 prompts" in rate
    assert "95% interval" in rate
    assert "prompts in all would probably decide it" in more and "WORSE" not in more
    assert tasks.index("maths") < tasks.index("chat")
    assert worst.count(r"\<b\>") == 5
    assert Path("rmo-out/gate.md").read_text() == outcome.out
    assert (
        json.loads(Path("rmo-out/gate.json").read_text())["gate"]["tasks"]["chat"]["win_rate"] == 1
    )


def test_more_prompts_are_not_offered_as_a_way_to_pass_below_the_line(rmo):
    settings = votes([(f"q{n}", "chat", "model_a" if n < 8 else "model_b") for n in range(20)])
    assert "expect the decision to be WORSE" in gate(rmo, "new", "old", settings=settings).out
    with_margin = gate(rmo, "new", "old", "--margin", "0.2", settings=settings).out
    assert "probably decide it" in with_margin and "WORSE" not in with_margin


def test_a_report_gives_the_last_gate_where_there_is_no_leaderboard(rmo):
    gate(rmo, "good", "bad")
    printed = gate(rmo, "bad", "good", "--markdown").out
    Path("rmo-out/gate.md").unlink()
    assert rmo("report", "--markdown").out == printed == Path("rmo-out/gate.md").read_text()
    gate(rmo, "fair", "bad", settings="[budget]\ncalls = 0" + SIMULATED)
    assert rmo("report", "--json").json["incomplete"]
    assert rmo("report").out.startswith("INCOMPLETE")


def test_too_few_prompts_to_judge_are_no_pass(rmo):
    outcome = gate(rmo, "new", "old", settings=votes([(n, "chat", "model_b") for n in range(4)]))
    assert outcome.code == 12


def test_failures_that_could_hide_a_worse_candidate_are_no_pass(rmo):
    settings = SIMULATED.replace("1400", "1000") + "failures = 0.4"
    outcome = gate(rmo, "good", "fair", settings=settings)
    assert outcome.code == 12
    assert "were losses, good would be worse." in outcome.out


def test_a_refused_run_leaves_no_earlier_decision_behind(rmo):
    assert gate(rmo, "good", "bad").code == 0
    assert gate(rmo, "good", "bad", settings="delta = 7" + SIMULATED).code == 2
    assert not list(Path("rmo-out").glob("gate.*"))


def test_the_worst_prompts_are_shown_by_their_text_and_the_margin_in_points(rmo):
    rows = "".join(f"Why is {n} odd?,new,old,model_b\n" for n in range(12))
    Path("votes.csv").write_text("prompt,model_a,model_b,winner\n" + rows)
    settings = '[[oracles]]\ntype = "replay"\nfile = "votes.csv"'
    out = gate(rmo, "new", "old", "--margin", 0.05, settings=settings).out
    assert out.startswith("WORSE: new's win rate against old is 45% or less") and "5 points" in out
    assert out.count("Why is") == 5 == rmo("report").out.count("Why is")


def test_a_gate_that_judged_every_prompt_speaks_of_no_early_stop(rmo):
    settings = "tolerance = 0\n" + votes([(n, "chat", "model_a") for n in range(40)])
    Path("mine.py").write_text("from tests.kit.methods import ask_everything")
    rmo("run", settings='method = "mine:ask_everything"\n' + settings)
    out = gate(rmo, "new", "old", settings=settings).out
    assert "on 40 prompts" in out and "stops" not in out and "the rest" not in out


def test_a_third_models_missing_answers_do_not_hide_the_prompts_that_the_candidate_loses(rmo):
    rows = ["prompt,model,response"]
    for n in range(60):
        easy = n < 15
        rows += [f"Q{n},new,{'right' if easy else 'no'}", f"Q{n},old,{'no' if easy else 'right'}"]
        rows += [f"Q{n},third,perhaps"] * easy
    Path("answers.csv").write_text("\n".join(rows))
    Path("mine.py").write_text(
        "from rmo_async.data import AnswerOracle\n"
        "class Judge(AnswerOracle):\n"
        "    async def compare(self, query):\n"
        "        return float(self.answers(query)[0] == ('right',))"
    )
    settings = '[data]\nanswers = "answers.csv"\nmissing = "drop"\n[[oracles]]\ntype = "mine:Judge"'
    result = gate(rmo, "new", "old", "--json", settings=settings).json
    assert (result["decision"], result["gate"]["available"]) == ("worse", 60)
