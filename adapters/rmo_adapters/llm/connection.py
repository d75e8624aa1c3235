"""HTTP on the openai SDK. Import this late: the SDK takes most of a second to load."""

from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
import openai
from openai._models import FinalRequestOptions

from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal
from rmo_async import NoVerdict, OracleDead, TryAgain
from rmo_async.plugins import FREE, Fault, Unreachable

MAX_REPLY_BYTES = 64 * 2**20
_UNWANTED = ("x-stainless-retry-count", "x-stainless-read-timeout")


class Client(openai.AsyncOpenAI):
    """Sends only the headers that this endpoint may see, and follows no redirect."""

    _fixed_headers: dict[str, str | openai.Omit] | None = None

    def __init__(self, endpoint: Endpoint, http_client: httpx2.AsyncClient) -> None:
        super().__init__(
            base_url=endpoint.root,
            # Given no key, the SDK would take OPENAI_API_KEY to any host.
            api_key=endpoint.key or "none",
            default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
            max_retries=0,
            timeout=None,
            http_client=http_client,
        )
        # The others come from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like: OpenAI's alone.
        self._fixed_headers = {
            name: value
            for name, value in self.default_headers.items()
            if name in ("Content-Type", "User-Agent")
            or (endpoint.provider == "openai" and not name.startswith("X-Stainless"))
        }
        self._last_headers: dict[str, Any] = dict.fromkeys(_UNWANTED, openai.omit)
        if endpoint.api_version or not endpoint.key:
            self._last_headers["Authorization"] = openai.omit
        if endpoint.api_version and endpoint.key:
            self._last_headers["api-key"] = endpoint.key

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return self._fixed_headers or super().default_headers

    def sent_headers(self) -> Mapping[str, str]:
        options = FinalRequestOptions(method="post", url="", headers=self._last_headers)
        return self._build_headers(options)

    async def _prepare_options(self, options: FinalRequestOptions) -> FinalRequestOptions:
        options.headers = {**(options.headers or {}), **self._last_headers}
        options.follow_redirects = False  # One could take the key and the answers to another host.
        return await super()._prepare_options(options)


class Connection:
    """A client for each call in flight: httpx searches its whole pool for every request."""

    def __init__(self, endpoint: Endpoint, http_client: httpx2.AsyncClient | None) -> None:
        self._endpoint = endpoint
        self._users_client = http_client
        self._tls = httpx2.create_ssl_context(trust_env=not endpoint.local)
        self._idle: list[Client] = []
        self._owned: list[httpx2.AsyncClient] = []

    @contextmanager
    def client(self) -> Iterator[Client]:
        """A broken connection becomes a fault. HTTP errors are left to the caller."""
        client = self._idle.pop() if self._idle else Client(self._endpoint, self._http_client())
        try:
            yield client
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            connected = not isinstance(cause, httpx2.ConnectError)
            raise self._fault(cause, connected=connected) from None
        finally:
            self._idle.append(client)

    def _http_client(self) -> httpx2.AsyncClient:
        if self._users_client:
            return self._users_client
        self._owned.append(httpx2.AsyncClient(verify=self._tls, trust_env=not self._endpoint.local))
        return self._owned[-1]

    def _fault(self, cause: BaseException | None, *, connected: bool) -> Fault:
        """Raise it from nothing, so that no traceback leads to the request and its key."""
        said, origin = self._endpoint.redact(str(cause))[:200], self._endpoint.origin
        if connected:
            return TryAgain(f"The connection to {origin} broke ({said})")
        message = f"Could not connect to {origin} ({said})"
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            return OracleDead(message, cost=FREE)
        return Unreachable(message)

    async def post(self, body: bytes) -> tuple[bytes, Mapping[str, str]] | Refusal:
        """Not `chat.completions.create`, whose typed conversions double the cost of a call."""
        try:
            with self.client() as client:
                response = await client.post(
                    self._endpoint.url,
                    cast_to=httpx2.Response,
                    content=body,
                    stream=True,
                    stream_cls=openai.AsyncStream[Any],
                )
                assert isinstance(response, httpx2.Response)
                try:
                    return await read_within_limit(response.aiter_bytes()), response.headers
                finally:
                    await response.aclose()
        except openai.APIStatusError as error:
            return refusal_of(error)

    async def close(self) -> None:
        for http_client in self._owned:
            await http_client.aclose()


def refusal_of(error: openai.APIStatusError) -> Refusal:
    return Refusal.of(error.status_code, error.body, error.response.headers)


async def read_within_limit(chunks: AsyncIterable[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise NoVerdict(f"The reply is over the limit of {MAX_REPLY_BYTES // 2**20} MB.")
    return bytes(body)
