"""HTTP requests to one endpoint. Import this late, since httpx is slow to load."""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

import httpx2

from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal
from rmo_async import NoVerdict, OracleDead, TryAgain
from rmo_async.plugins import FREE, Fault, Unreachable

if TYPE_CHECKING:
    from openai import AsyncOpenAI

MAX_REPLY_BYTES = 64 * 2**20


class Connection:
    """It keeps a client for each request in flight, since httpx searches a pool at each request."""

    def __init__(self, endpoint: Endpoint, http_client: httpx2.AsyncClient | None) -> None:
        self._endpoint, self._url = endpoint, httpx2.URL(endpoint.url)
        self.headers = {"user-agent": f"rmo-async/{version('rmo-async')}", **endpoint.headers()}
        self._chat_headers = httpx2.Headers({**self.headers, "content-type": "application/json"})
        self._users_client = http_client
        # Loading certificates is slow, and plain HTTP on loopback needs none.
        plain = endpoint.local and endpoint.origin.startswith("http:")
        self._tls = httpx2.create_ssl_context(verify=not plain, trust_env=not endpoint.local)
        self._idle: list[httpx2.AsyncClient] = []
        self._owned: list[httpx2.AsyncClient] = []

    def _client(self) -> httpx2.AsyncClient:
        if self._idle:
            return self._idle.pop()
        if self._users_client:
            return self._users_client
        client = httpx2.AsyncClient(verify=self._tls, trust_env=not self._endpoint.local)
        self._owned.append(client)
        return client

    async def post(self, body: object) -> tuple[bytes, Mapping[str, str]] | Refusal:
        """A chat call, which gives the reply's content and headers. The scheduler times it."""
        # httpx's own encoder fails on half a surrogate pair, which a cut answer can hold.
        content, client = json.dumps(body).encode(), self._client()
        try:
            # A redirect could take the key and the answers to another host.
            async with client.stream(
                "POST",
                self._url,
                content=content,
                headers=self._chat_headers,
                follow_redirects=False,
                timeout=None,
            ) as response:
                reply = await read(response)
        except httpx2.HTTPError as error:
            raise self.fault(error) from None
        finally:
            self._idle.append(client)
        return (reply, response.headers) if response.is_success else refusal_in(response, reply)

    @cached_property
    def sdk(self) -> "AsyncOpenAI":
        """For files and batches. Chat calls go without it, since it adds to their CPU time."""
        from openai import AsyncOpenAI

        client = copy.copy(self._client())  # The user's own client keeps its settings.
        client.follow_redirects = False
        version = self._endpoint.api_version
        return AsyncOpenAI(
            base_url=self._endpoint.root,
            api_key="unused",  # Each request carries `headers` instead.
            default_query={"api-version": version} if version else None,
            max_retries=0,
            http_client=client,
        )

    def fault(self, error: BaseException) -> Fault:
        """Raise it `from None`, so that no traceback leads to the request and its key."""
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


async def read(response: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise NoVerdict(f"The reply is over the limit of {MAX_REPLY_BYTES // 2**20} MB.")
    return bytes(content)


def refusal_in(response: httpx2.Response, content: bytes) -> Refusal:
    said = content.decode(errors="replace").strip()
    with suppress(ValueError, RecursionError):
        said = json.loads(said)
    return Refusal.of(response.status_code, said, response.headers)
