"""HTTP requests to one endpoint. Import this late, since httpx is slow to load."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import httpx2

from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal
from rmo_async import NoVerdict, OracleDead, TryAgain
from rmo_async.plugins import FREE, Fault, Unreachable

MAX_REPLY_BYTES = 64 * 2**20

_parsed = lru_cache(16)(httpx2.URL)


class Connection:
    """It keeps a client for each request in flight, since httpx searches a pool at each request."""

    def __init__(self, endpoint: Endpoint, http_client: httpx2.AsyncClient | None) -> None:
        self._endpoint = endpoint
        self._headers = {"user-agent": f"rmo-async/{version('rmo-async')}", **endpoint.headers()}
        self._users_client = http_client
        # Loading certificates is slow, and plain HTTP on loopback needs none.
        plain = endpoint.local and endpoint.origin.startswith("http:")
        self._tls = not plain and httpx2.create_ssl_context(trust_env=not endpoint.local)
        self._idle: list[httpx2.AsyncClient] = []
        self._owned: list[httpx2.AsyncClient] = []

    def _client(self) -> httpx2.AsyncClient:
        if self._idle:
            return self._idle.pop()
        if self._users_client:
            return self._users_client
        self._owned.append(httpx2.AsyncClient(verify=self._tls, trust_env=not self._endpoint.local))
        return self._owned[-1]

    async def request(
        self,
        method: str,
        url: str,
        *,
        body: object = None,
        write: Callable[[bytes], object] | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> tuple[bytes, Mapping[str, str]] | Refusal:
        """The reply's content and headers. With `write`, the content goes there instead.

        `body` is sent as JSON. `timeout` is for a silence, since an upload can take much longer.
        """
        headers, content, client = self._headers, bytearray(), self._client()
        options["timeout"] = timeout
        if body is not None:
            # httpx's own encoder fails on half a surrogate pair, which a cut answer can hold.
            options["content"] = json.dumps(body).encode()
            headers = {**headers, "content-type": "application/json"}
        try:
            # A redirect could take the key and the answers to another host.
            async with client.stream(
                method, _parsed(url), headers=headers, follow_redirects=False, **options
            ) as response:
                keep = write if write and response.is_success else content.extend
                async for chunk in response.aiter_bytes():
                    keep(chunk)
                    if len(content) > MAX_REPLY_BYTES:
                        limit = MAX_REPLY_BYTES // 2**20
                        raise NoVerdict(f"The reply is over the limit of {limit} MB.")
        except httpx2.HTTPError as error:
            # From nothing, so that no traceback leads to the request and its key.
            raise self._fault(error) from None
        finally:
            self._idle.append(client)
        if response.is_success:
            return bytes(content), response.headers
        said = content.decode(errors="replace").strip()
        with suppress(ValueError, RecursionError):
            said = json.loads(said)
        return Refusal.of(response.status_code, said, response.headers)

    def _fault(self, error: httpx2.HTTPError) -> Fault:
        said = self._endpoint.redact(str(error) or type(error).__name__)[:200]
        origin = self._endpoint.origin
        if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return TryAgain(f"The connection to {origin} broke ({said})")
        message = f"Could not connect to {origin} ({said})"
        if "CERTIFICATE_VERIFY_FAILED" in said:
            return OracleDead(message, cost=FREE)
        return Unreachable(message)

    async def close(self) -> None:
        for client in self._owned:
            await client.aclose()
