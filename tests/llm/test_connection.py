"""Mocks, proxies and certificates."""

import asyncio
import ssl
import subprocess
from types import SimpleNamespace

import pytest
from aiohttp import web

from rmo_async import OracleDead, TryAgain
from tests.llm.judging import QUERY, ask, judge_at
from tests.llm.server import completion


async def test_respx_mocks_calls_at_any_concurrency(httpx2_mock, server):
    route = httpx2_mock.post(f"{server.url}/chat/completions").respond(json=completion("[[A]]"))
    await ask(judge_at(server, concurrency=256))
    assert (route.call_count, server.count) == (1, 0)


async def test_a_proxy_is_used_for_all_but_loopback(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    judge = judge_at(server)
    await ask(judge)
    judge.chat.endpoint.local = False
    await ask(judge)
    targets = [call.request.raw_path for call in server.calls]
    assert targets == ["/v1/chat/completions", f"{server.url}/chat/completions"]


async def test_a_batch_api_that_hangs_times_out():
    async def hang(reader, writer):
        await reader.read()
        writer.close()

    async with await asyncio.start_server(hang, "127.0.0.1", 0) as silent:
        address = SimpleNamespace(url=f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}/v1")
        judge = judge_at(address, model="gpt-4o", batch=True, timeout=0.05)
        with pytest.raises(TryAgain, match="broke"):
            await judge.batcher.poll("batch_1")
        await judge.close()


async def test_a_certificate_must_be_trusted(server, tmp_path, monkeypatch):
    pem, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *names, "-out", pem, "-keyout", key], check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem, key)

    async def reply(request):
        return web.json_response(completion("[[A]]"))

    runner = web.ServerRunner(web.Server(reply))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        judge = judge_at(server, base_url=f"https://127.0.0.1:{runner.addresses[0][1]}")
        with pytest.raises(OracleDead, match="CERTIFICATE_VERIFY_FAILED") as raised:
            await ask(judge)
        assert raised.value.cost.usd == 0
        trusting = ssl.create_default_context(cafile=pem)
        monkeypatch.setattr("httpx2.create_ssl_context", lambda **_: trusting)
        assert (await judge.compare(QUERY)).score == 1
        assert (await judge.compare(QUERY)).score == 1
        assert len(runner.server.connections) == 1
        runner.server.connections[0].transport.close()
        await asyncio.sleep(0.01)
        assert (await ask(judge)).score == 1
    finally:
        await runner.cleanup()
