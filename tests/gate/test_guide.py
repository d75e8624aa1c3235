"""The guide's settings and commands, against a judge and a build on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.llm.server import JudgeServer, longer_wins, verdict
from tests.test_docs import ROOT, blocks

GUIDE = ROOT / "docs" / "guides" / "gate-a-release.md"


def test_the_workflow_passes_a_good_build_and_blocks_a_bad_undecided_or_unfinished_one(tmp_path):
    [settings], [dry_run], [workflow] = (
        [block.content for block in blocks(GUIDE, language)] for language in ("toml", "sh", "yaml")
    )
    [gate] = re.findall(r"rmo gate .*", workflow)
    (tmp_path / "rmo.toml").write_text(settings)
    (tmp_path / "prompts.csv").write_text("id,prompt\n" + "".join(f"{n},Q{n}\n" for n in range(20)))
    answers = "".join(f"{n},release,Answer {n}.\n" for n in range(20))
    (tmp_path / "release.csv").write_text("id,model,response\n" + answers)
    summary = tmp_path / "summary.md"

    def step(command, commit, answer, judge=longer_wins):
        server.reply = lambda call: (
            answer(int(call.prompt[1:])) if call.body["model"] == "my-model" else judge(call)
        )
        summary.write_text("")
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "BUILD_URL": server.url,
            "JUDGE_URL": server.url,
            "GITHUB_SHA": commit,
            "GITHUB_STEP_SUMMARY": str(summary),
        }
        done = subprocess.run(["bash", "-ec", command], cwd=tmp_path, env=os.environ | variables)
        return done.returncode, summary.read_text().partition(":")[0]

    with JudgeServer() as server:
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
