import asyncio

import aiohttp
import pytest

from rmo_async.web import WebServer, listen, stylesheet_route

FROM_A_LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9"}, 200),
        ({"Host": "votes.test", "Origin": "https://votes.test"}, 200),
        (FROM_A_LINK, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test:80", **FROM_A_LINK}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
async def test_other_sites_can_only_link_to_a_page(headers, status):
    listener = listen("127.0.0.1", 0, who="The test", advice="")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/text.css"
    server = WebServer([stylesheet_route()], listener, public_url="https://votes.test/a")
    serving = asyncio.create_task(server.serve())
    async with aiohttp.ClientSession() as session, session.get(url, headers=headers) as reply:
        assert reply.status == status
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    await server.stop()
    await serving
