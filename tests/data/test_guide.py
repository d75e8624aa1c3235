"""The guide's settings and commands, on real logs and on a table with headings of its own."""

import re
import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import rmo as rmo
from tests.data.test_logs import LOGS
from tests.llm.server import JudgeServer
from tests.test_docs import ROOT, blocks

GUIDE = ROOT / "docs" / "guides" / "rank-from-answer-files.md"
[SETTINGS] = (block.content for block in blocks(GUIDE, "toml"))
DRY_RUN, RUN = (block.content.split()[1:] for block in blocks(GUIDE, "sh"))


@pytest.fixture
def server(monkeypatch):
    with JudgeServer() as running:
        monkeypatch.setenv("API_URL", running.url)
        yield running


def test_a_folder_of_logs_is_ranked_and_a_new_model_reuses_the_verdicts(rmo, server):
    shutil.copytree(LOGS / "lm_eval", "logs", ignore=lambda *_: ["wordy"])
    assert (rmo(*DRY_RUN, settings=SETTINGS).code, server.count) == (0, 0)
    assert rmo(*RUN, "--json").json["order"] == ["plain", "terse"]
    shutil.copytree(LOGS / "lm_eval" / "wordy", "logs/wordy")
    assert rmo(*RUN, "--json").json["order"] == ["wordy", "plain", "terse"]
    assert len({call.prompt for call in server.calls}) == server.count
    assert Path("rmo-out/report.html").exists()


def test_each_message_has_its_remedy(rmo, server):
    Path("logs").mkdir()
    rows = [
        f'{{"q": "Q{n}", "article": "Text {n}.", "model": "{model}", "out": "{model}"}}\n'
        for n in range(3)
        for model in ("short", "lengthy")
    ]
    Path("logs/answers.jsonl").write_text("".join(rows[:-1]))
    named, context, missing = re.findall(r"\| `(\w+ = .*?)`", GUIDE.read_text())

    def run(words, *lines):
        added = "\n".join(["[data]", *lines])
        outcome = rmo(*words, settings=SETTINGS.replace("[data]", added))
        return " ".join((outcome.out + outcome.err).split())

    assert "expected the columns prompt" in run(DRY_RUN)
    assert "Missing or failed answers" in run(DRY_RUN, named)
    assert "Columns that helpfulness will not see: 'article'" in run(DRY_RUN, named, missing)
    both = named.removesuffix(" }") + context.replace("columns = {", ",")
    assert "will not see" not in run(RUN, both, missing)
    assert server.calls and all("Text " in call.prompt for call in server.calls)
