"""The guide's settings and commands, against a judge and a build on loopback."""

import re
import shlex

from rmo_async.cli.main import main
from tests.llm.server import JudgeServer, longer_wins, verdict
from tests.test_docs import ROOT, blocks

GUIDE = ROOT / "docs" / "guides" / "gate-a-release.md"


def test_the_workflow_passes_a_good_build_and_blocks_a_bad_undecided_or_unfinished_one(
    tmp_path, monkeypatch, capsys
):
    [settings], [dry_run], [workflow] = (
        [block.content for block in blocks(GUIDE, language)] for language in ("toml", "sh", "yaml")
    )
    [gate] = re.findall(r"rmo gate .*", workflow)
    (tmp_path / "rmo.toml").write_text(settings)
    (tmp_path / "prompts.csv").write_text("id,prompt\n" + "".join(f"{n},Q{n}\n" for n in range(20)))
    answers = "".join(f"{n},release,Answer {n}.\n" for n in range(20))
    (tmp_path / "release.csv").write_text("id,model,response\n" + answers)
    monkeypatch.chdir(tmp_path)

    def step(command, commit, answer, judge=longer_wins):
        server.reply = lambda call: (
            answer(int(call.prompt[1:])) if call.body["model"] == "my-model" else judge(call)
        )
        monkeypatch.setenv("GITHUB_SHA", commit)
        command, _, summary = command.partition(">>")
        assert ("$GITHUB_STEP_SUMMARY" in summary) == ("--markdown" in command)
        code, printed = main(shlex.split(command)[1:]), capsys.readouterr().out
        return code, printed.partition(":")[0] if summary else ""

    with JudgeServer() as server:
        monkeypatch.setenv("BUILD_URL", server.url)
        monkeypatch.setenv("JUDGE_URL", server.url)
        assert (step(dry_run, "a", lambda n: ""), server.count) == ((0, ""), 0)
        assert step(gate, "a", lambda n: "A much longer answer.") == (0, "### NO WORSE")
        assert step(gate, "b", lambda n: "No.") == (10, "### WORSE")
        assert step(gate, "d", lambda n: "No." if n % 10 < 7 else "A longer answer.") == (
            11,
            "### UNDECIDED",
        )
        by_position = step(gate, "e", lambda n: "Bad.", lambda call: verdict(call, "A"))
        assert by_position == (12, "### INCOMPLETE")
        (tmp_path / "rmo.toml").write_text(settings.replace("usd = 5", "calls = 9"))
        assert step(gate, "c", lambda n: "Eh.") == (12, "### INCOMPLETE")
