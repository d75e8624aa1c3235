"""`rmo check` on judges that see one answer, several answers, or several criteria in a call."""

from collections import Counter
from pathlib import Path

import pytest

from tests.llm.judging import answers_in, by_length
from tests.llm.server import JudgeServer, completion


def settings_for(url, prompts=12, **judges):
    """One model with different settings, on five models' answers. Longer is better."""
    rows = (
        f"Q{n},m{m},A{n}{' word' * ((m + n) % 5 + 1)}\n" for n in range(prompts) for m in range(5)
    )
    Path("answers.csv").write_text("prompt,model,response\n" + "".join(rows))
    head = f'[[oracles]]\ntype = "llm"\nmodel = "gpt-4o"\nbase_url = "{url}"\n'
    tables = (f'{head}name = "{name}"\n{keys}\n' for name, keys in judges.items())
    return '[budget]\nusd = 9\n[data]\nanswers = "answers.csv"\n' + "".join(tables)


def muddled_by_five(call):
    if len(answers_in(call)) == 5:
        return completion("[[A > B > C > D > E]]")
    return by_length(call)


def test_without_labels_other_settings_are_compared_with_the_judge_of_pairs(rmo):
    sizes = {"pairs": 2, "alone": 1, "four": 4, "five": 5}
    with JudgeServer(muddled_by_five) as server:
        judges = {name: f"answers_per_call = {size}" for name, size in sizes.items()}
        settings = settings_for(server.url, 20, **judges)
        planned = rmo("check", "--pairs", "60", "--dry-run", "--json", settings=settings).json
        result = rmo("check", "--pairs", "60", "--json").json
        out = rmo("report", "--run", 1).out
        assert rmo("check", "--pairs", "60", "--dry-run", "--json").json["likely"]["calls"] == 0
    assert server.count == planned["everything"]["calls"] == planned["likely"]["calls"]
    shown = Counter(len(answers_in(call)) for call in server.calls)
    assert (shown[2], shown[5], shown[3]) == (120, 40, 0)
    assert {name: result["judges"][name]["calls"] for name in sizes} == {
        name: shown[size] for name, size in sizes.items()
    }
    agreement = {name: one["agreement"]["value"] for name, one in result["judges"].items()}
    assert agreement == {"pairs": 1, "alone": 1, "four": 1, "five": 0.5}
    four = result["judges"]["four"]
    assert four["usd_per_answer"] == pytest.approx(four["usd_per_call"] / 4)
    assert out.startswith("Using five in place of pairs would change verdicts")
    assert "1,000 answers" in out


def test_a_small_sample_does_not_pass_for_a_match(rmo):
    with JudgeServer(by_length) as server:
        settings = settings_for(server.url, pairs="", five="answers_per_call = 5")
        out = rmo("check", "--pairs", "30", settings=settings).out
    assert out.startswith("This sample can't tell whether five can replace pairs")


def test_two_judges_that_only_share_a_lean_do_not_agree(rmo):
    with JudgeServer(lambda call: f"[[{' > '.join(answers_in(call))}]]") as server:
        settings = settings_for(server.url, pairs="", five="answers_per_call = 5")
        result = rmo("check", "--pairs", "12", "--json", settings=settings).json
        assert result["judges"]["five"]["agreement"]["value"] == 0
        assert rmo("check", "--pairs", "12").out.startswith("This check can't tell")


def test_criteria_together_are_compared_with_their_own_criterion_and_share_the_price(rmo):
    criteria = 'criterion = ["honesty", "conciseness"]'
    with JudgeServer(by_length) as server:
        settings = settings_for(
            server.url, apart=criteria, one=f"{criteria}\ncriteria_together = true"
        )
        judges = rmo("check", "--pairs", "9", "--json", settings=settings).json["judges"]
    assert server.count == 3 * 18
    # The judge of pairs on this server prefers length, whatever the criterion.
    assert judges["one/honesty"]["agreement"]["value"] == 1
    assert judges["one/conciseness"]["agreement"]["value"] == 0
    second = judges["one/conciseness"]
    assert second["usd_per_answer"] == pytest.approx(second["usd_per_call"] / 4)


def test_labelled_pairs_are_shown_in_full_groups(rmo):
    labels = "".join(f"Q{n},m0,m1,model_a\nQ{n},m1,m2,model_b\n" for n in range(0, 12, 5))
    Path("labels.csv").write_text("prompt,model_a,model_b,winner\n" + labels)
    with JudgeServer(by_length) as server:
        settings = settings_for(server.url, four="answers_per_call = 4")
        assert "needs both" in rmo("check", settings=settings).err
        result = rmo("check", "--labels", "labels.csv", "--json").json
    assert [len(answers_in(call)) for call in server.calls] == [4] * 6
    assert result["judges"]["four"]["agreement"]["value"] == 0.5
    assert {x["labels_prefer"] for x in result["disagreements"]} == {"m0"}
    assert all("D is m" in why for x in result["disagreements"] for why in x["reasons"].values())
