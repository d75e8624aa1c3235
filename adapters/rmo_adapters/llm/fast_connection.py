"""Chat calls on aiohttp, which halves a call's CPU time, but which respx cannot mock."""

import json
from collections.abc import Mapping
from contextlib import suppress

import aiohttp

from rmo_adapters.llm.connection import Connection, read_within_limit
from rmo_adapters.llm.http_faults import Refusal

# Both are httpx's, so that a server meets the same limits at every concurrency.
_KEEP_ALIVE_SECONDS = 5
_MAX_HEADER_BYTES = 100 * 2**10


class FastConnection(Connection):
    """It uses no proxy. Batches stay on the SDK."""

    _session: aiohttp.ClientSession | None = None

    def _new_session(self) -> aiohttp.ClientSession:
        with self.client() as client:
            headers = client.sent_headers()
        return aiohttp.ClientSession(
            # The scheduler limits the calls in flight, and their time.
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._tls, keepalive_timeout=_KEEP_ALIVE_SECONDS
            ),
            timeout=aiohttp.ClientTimeout(),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def post(self, body: bytes) -> tuple[bytes, Mapping[str, str]] | Refusal:
        session = self._session = self._session or self._new_session()
        try:
            async with session.post(self._endpoint.url, data=body, allow_redirects=False) as reply:
                raw = await read_within_limit(reply.content.iter_any())
        except aiohttp.ClientError as error:
            connected = not isinstance(error, aiohttp.ClientConnectorError)
            raise self._fault(error, connected=connected) from None
        if 200 <= reply.status < 300:
            return raw, reply.headers
        said = raw.decode(errors="replace").strip()
        with suppress(ValueError, RecursionError):
            said = json.loads(said)
        return Refusal.of(reply.status, said, reply.headers)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        await super().close()
