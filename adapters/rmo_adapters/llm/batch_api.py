"""The requests of OpenAI's Batch API, sent with its SDK. Import this late: that is slow to load.

Replies are read raw, since Azure's and Groq's differ from the SDK's types.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import IO, Any, TypeVar

import anyio
import httpx2
import openai
from pydantic import BaseModel, ValidationError

from rmo_adapters.llm.completion import OrNone
from rmo_adapters.llm.connection import Connection, read, refusal_in
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault
from rmo_async import TryAgain
from rmo_async.plugins import Fault

Model = TypeVar("Model", bound=BaseModel)
Send = Callable[..., Any]
"""One of the SDK's methods for files or batches, with a streamed reply."""

URL = "/v1/chat/completions"
_TOKEN = "rmo_token"
_NO_SUCH_PATH = (404, 405, 501)
_FILE_CHECK_SECONDS = 2


class Counts(BaseModel):
    total: int = 0
    completed: int = 0
    failed: int = 0


class ProviderBatch(BaseModel):
    id: str
    status: str
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: OrNone[Counts] = None
    metadata: OrNone[dict[str, str]] = None
    errors: Any = None
    """A list, which OpenAI and Azure put under "data"."""
    completed_at: OrNone[float] = None
    expired_at: OrNone[float] = None
    cancelled_at: OrNone[float] = None


class _File(BaseModel):
    id: str
    status: OrNone[str] = None


class _Page(BaseModel):
    data: list[dict[str, Any]]
    has_more: bool | None = None
    paging: OrNone[dict[str, Any]] = None
    """Groq has this in place of `has_more`."""


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class BatchApi:
    """An error that waiting may mend raises `TryAgain`. Any other raises `Refused`."""

    def __init__(self, connection: Connection, endpoint: Endpoint, timeout: float | None) -> None:
        self._connection = connection
        self._endpoint = endpoint
        sdk = connection.sdk
        self._files = sdk.files.with_streaming_response
        self._batches = sdk.batches.with_streaming_response
        # The SDK adds headers from OpenAI's environment variables, which may not go to this host.
        added = {"authorization", *map(str.lower, sdk.default_headers)} - {"accept", "content-type"}
        headers = dict.fromkeys(added, openai.omit) | connection.headers
        self._options = {"extra_headers": headers, "timeout": timeout}

    async def _request(
        self, send: Send, *id: str, to: IO[bytes] | None = None, **arguments: Any
    ) -> bytes:
        """The reply's content. With `to`, it is written there instead."""
        try:
            async with send(*id, **arguments, **self._options) as reply:
                if to is None:
                    return await read(reply.http_response)
                async for chunk in reply.iter_bytes():
                    to.write(chunk)
                return b""
        except openai.APIStatusError as error:
            refusal = refusal_in(error.response, error.response.content)
        except openai.APIConnectionError as error:
            raise self._connection.fault(error.__cause__ or error) from None
        except httpx2.HTTPError as error:
            raise self._connection.fault(error) from None
        fault = evident_fault(refusal, self._endpoint)
        temporary = isinstance(fault, TryAgain) and refusal.status not in _NO_SUCH_PATH
        raise fault if fault and temporary and not refusal.says_queue_is_full else Refused(refusal)

    async def _read(self, kind: type[Model], send: Send, *id: str, **arguments: Any) -> Model:
        try:
            return kind.model_validate_json(await self._request(send, *id, **arguments))
        except ValidationError:
            raise TryAgain("The Batch API sent a reply that is not in its format.") from None

    async def is_missing(self) -> bool:
        """Whether the server lacks this API. Other trouble is left for the first batch to meet."""
        try:
            for send in (self._batches.list, self._files.list):
                await self._request(send, limit=1)
        except Refused as refused:
            return refused.refusal.status in _NO_SUCH_PATH
        except Fault:
            pass
        return False

    async def upload(self, token: str, lines: IO[bytes], poll_seconds: float) -> str:
        upload = _file_name(token), lines, "application/jsonl"
        file = await self._read(_File, self._files.create, file=upload, purpose="batch")
        while file.status in ("pending", "running"):  # Azure checks a file first.
            await anyio.sleep(min(poll_seconds, _FILE_CHECK_SECONDS))
            file = await self._read(_File, self._files.retrieve, file.id)
        return file.id

    async def create(self, token: str, file_id: str, metadata: Mapping[str, str]) -> ProviderBatch:
        return await self._read(
            ProviderBatch,
            self._batches.create,
            input_file_id=file_id,
            endpoint=URL,
            completion_window="24h",
            metadata={_TOKEN: token, **metadata},
        )

    async def find(self, token: str) -> str | None:
        """The API takes no idempotency key, so the list is searched for the token."""
        if id := await self._batch_with(token):
            return id
        async for file in self._listed(self._files.list, purpose="batch"):
            if file.get("filename") == _file_name(token):
                await self.delete_file(file["id"])
                break
        # A crashed process may have created the batch meanwhile. With the file gone, it can't now.
        return await self._batch_with(token)

    async def _batch_with(self, token: str) -> str | None:
        async for batch in self._listed(self._batches.list, limit=100):
            if (batch.get("metadata") or {}).get(_TOKEN) == token:
                return str(batch["id"])
        return None

    async def _listed(self, send: Send, **query: object) -> AsyncIterator[dict[str, Any]]:
        onward: dict[str, Any] = {}
        while True:
            page = await self._read(_Page, send, extra_query=query | onward)
            for entry in page.data:
                yield entry
            before = onward
            if cursor := (page.paging or {}).get("next_cursor"):
                onward = {"cursor": cursor}
            elif page.has_more and page.data:
                onward = {"after": page.data[-1]["id"]}
            else:
                return
            if onward == before:
                raise TryAgain("The Batch API sends the same page of a list again and again.")

    async def retrieve(self, id: str) -> ProviderBatch:
        return await self._read(ProviderBatch, self._batches.retrieve, id)

    async def download(self, id: str, to: IO[bytes]) -> None:
        await self._request(self._files.content, id, to=to)

    async def delete_file(self, id: str) -> None:
        """One that is gone, or that this key may not delete, is no reason to stop."""
        with suppress(Refused):
            await self._request(self._files.delete, id)


def _file_name(token: str) -> str:
    return f"rmo-{token}.jsonl"
