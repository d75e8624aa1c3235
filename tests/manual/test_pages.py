"""Pages that no other test follows: each command works, and gives the result shown."""

import re

import pytest

from tests.cli.conftest import rmo as rmo
from tests.llm.server import JudgeServer
from tests.manual.follow import ROOT, follow, reply


def gist(output):
    """The leader, or else the first words. Figures depend on the order in which replies come."""
    return re.findall(r"^1  (\w+)", output, re.MULTILINE)[:1] or output.split()[:3]


@pytest.mark.parametrize(
    "name", ["tutorial", "guides/cut-the-bill", "guides/judge-several-criteria"]
)
def test_a_reader_gets_the_results_that_the_page_shows(name, rmo, monkeypatch):
    def run(*words):
        code, out, err = rmo(*words)
        assert code == 0, err
        return out

    with JudgeServer(reply, keep_calls=False) as server:
        monkeypatch.setenv("API_URL", server.url)
        outputs = list(follow(ROOT / "docs" / f"{name}.md", run, server.url))
    assert outputs
    for block, printed in outputs:
        assert gist(printed) == gist(block.content)
