import pytest

from rmo_adapters.llm import chat
from tests.llm.server import JudgeServer


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running


@pytest.fixture(params=["httpx", "aiohttp"])
def each_transport(request, monkeypatch):
    if request.param == "aiohttp":
        monkeypatch.setattr(chat, "_FEW_CONNECTIONS", 0)
