"""The guide's settings and commands, against models and a judge on loopback."""

import re
from pathlib import Path

from rmo_async import load_dataset
from tests.llm.server import JudgeServer, longer_wins, verdict
from tests.report.rankings import section
from tests.test_docs import ROOT, blocks

GUIDE = ROOT / "docs" / "guides" / "choose-a-system-prompt.md"


def reply(call):
    """A longer system prompt gives a longer answer, which this judge prefers."""
    if call.body["model"] == "gpt-4o":
        assert "support agent" not in call.prompt
        return longer_wins(call)
    return call.body["messages"][-1]["content"] + "!" * len(call.prompt)


def test_the_better_system_prompt_is_named_and_nothing_is_bought_twice(rmo, monkeypatch):
    [settings] = (block.content for block in blocks(GUIDE, "toml"))
    dry_run, run, report = (block.content.split()[1:] for block in blocks(GUIDE, "sh"))
    Path("prompts.csv").write_text("id,prompt\n" + "".join(f"{n},Q{n}\n" for n in range(30)))
    with JudgeServer(reply) as server:
        monkeypatch.setenv("API_URL", server.url)
        assert (rmo(*dry_run, settings=settings).code, server.count) == (0, 0)
        assert rmo(*run).out.startswith("steps is best")
        assert rmo(*report).out.startswith("### steps is best")
        bought = server.count
        header, *rows = Path("rmo-out/leaderboard.csv").read_text().splitlines()
        assert "usd_per_answer,seconds_per_answer" in header and ",," not in "".join(rows)
        answers = load_dataset(answers="rmo-out/answers.jsonl").answers
        assert all(text.startswith(f"Q{id}!") for id, (text,) in answers["steps"].items())
        assert (rmo(*run).code, server.count) == (0, bought)
        assert re.search(r"can reuse [1-9]\d+ stored verdicts", rmo(*dry_run).out)
        repeat = section(Path("rmo-out/report.html").read_text("utf-8"), "settings").text
        assert "prompts.csv" in repeat and "template" in repeat
        third = (
            settings.split("\n\n")[3]
            .replace('"steps"', '"both"')
            .replace("steps.", "steps, kindly.")
        )
        assert rmo(*run, settings=f"{settings}\n{third}").out.startswith("both is best")
    assert len({repr(call.body) for call in server.calls}) == server.count


def judging(call, letter):
    return verdict(call, letter) if call.body["model"] == "gpt-4o" else reply(call)


def test_a_judge_that_goes_by_position_is_blamed_and_its_successor_reuses_the_answers(
    rmo, monkeypatch
):
    [settings] = (block.content for block in blocks(GUIDE, "toml"))
    Path("prompts.csv").write_text("id,prompt\n" + "".join(f"{n},Q{n}\n" for n in range(20)))
    with JudgeServer(lambda call: judging(call, "A")) as server:
        monkeypatch.setenv("API_URL", server.url)
        headline, advice, *_ = rmo("run", settings=settings).out.splitlines()
        assert headline.startswith("A judge that goes mostly by position can't tell")
        assert advice.endswith("Try another judge or template before you add prompts.")
        server.reply = lambda call: judging(call, "C")
        ties = rmo("run", settings=settings + 'criterion = "correctness"').out
        assert "current and steps score the same." in ties and "leads" not in ties
        server.reply = reply
        out = rmo("run", settings=settings + 'criterion = "honesty"').out
    assert out.startswith("steps is best") and re.search(r"and reused \d+ answers\.", out)
