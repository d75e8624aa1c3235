import pytest

from tests.llm.server import JudgeServer


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running
