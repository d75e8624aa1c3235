"""Pages that no other test follows: each command works, and prints the headline shown."""

import pytest

from tests.cli.conftest import rmo as rmo
from tests.llm.server import JudgeServer
from tests.manual.follow import ROOT, follow, reply


@pytest.mark.parametrize(
    "name", ["tutorial", "guides/cut-the-bill", "guides/judge-several-criteria"]
)
def test_a_reader_sees_the_headlines_that_the_page_shows(name, rmo, monkeypatch):
    def run(*words):
        code, out, err = rmo(*words)
        assert code == 0, err
        return out

    with JudgeServer(reply, keep_calls=False) as server:
        monkeypatch.setenv("API_URL", server.url)
        outputs = list(follow(ROOT / "docs" / f"{name}.md", run, server.url))
    assert outputs
    for block, printed in outputs:
        # What follows a colon can turn on a close call, and so on the order in which replies came.
        shown, seen = (text.splitlines()[0].partition(":")[0] for text in (block.content, printed))
        assert shown == seen
