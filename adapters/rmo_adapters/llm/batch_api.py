"""The requests of OpenAI's Batch API, as OpenAI, Azure and Groq answer them."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import anyio
from pydantic import BaseModel, ValidationError

from rmo_adapters.llm.completion import OrNone
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault
from rmo_async import TryAgain
from rmo_async.plugins import Fault

if TYPE_CHECKING:
    from rmo_adapters.llm.connection import Connection

Model = TypeVar("Model", bound=BaseModel)

URL = "/v1/chat/completions"
_TOKEN = "rmo_token"
_NO_SUCH_PATH = (404, 405, 501)
_FILE_CHECK_SECONDS = 2


class Counts(BaseModel):
    total: int = 0
    completed: int = 0
    failed: int = 0


class Batch(BaseModel):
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

    def __init__(self, connection: "Connection", endpoint: Endpoint, timeout: float | None) -> None:
        self._connection = connection
        self._endpoint = endpoint
        self._timeout = timeout

    async def _request(
        self, method: str, *path: str, query: Mapping[str, Any] = {}, **options: Any
    ) -> bytes:
        endpoint = self._endpoint
        url = "/".join([endpoint.root, *(quote(part, safe="") for part in path)])
        dated = {"api-version": endpoint.api_version} if endpoint.api_version else {}
        outcome = await self._connection.request(
            method, url, params={**query, **dated}, timeout=self._timeout, **options
        )
        if not isinstance(outcome, Refusal):
            return outcome[0]
        fault = evident_fault(outcome, endpoint)
        passing = isinstance(fault, TryAgain) and outcome.status not in _NO_SUCH_PATH
        raise fault if fault and passing and not outcome.says_queue_is_full else Refused(outcome)

    async def _read(self, kind: type[Model], method: str, *path: str, **options: Any) -> Model:
        try:
            return kind.model_validate_json(await self._request(method, *path, **options))
        except ValidationError:
            raise TryAgain(f"The Batch API sent something else for /{path[0]}.") from None

    async def is_missing(self) -> bool:
        """Whether the server lacks this API. Other trouble is left for the first batch to meet."""
        try:
            for path in ("batches", "files"):
                await self._request("GET", path, query={"limit": 1})
        except Refused as refused:
            return refused.refusal.status in _NO_SUCH_PATH
        except Fault:
            pass
        return False

    async def upload(self, token: str, lines: IO[bytes], poll_seconds: float) -> str:
        form = {"file": (_file_name(token), lines, "application/jsonl")}
        file = await self._read(_File, "POST", "files", files=form, data={"purpose": "batch"})
        while file.status in ("pending", "running"):  # Azure checks a file first.
            await anyio.sleep(min(poll_seconds, _FILE_CHECK_SECONDS))
            file = await self._read(_File, "GET", "files", file.id)
        return file.id

    async def create(self, token: str, file_id: str, metadata: Mapping[str, str]) -> Batch:
        body = {
            "input_file_id": file_id,
            "endpoint": URL,
            "completion_window": "24h",
            "metadata": {_TOKEN: token, **metadata},
        }
        return await self._read(Batch, "POST", "batches", body=body)

    async def find(self, token: str) -> str | None:
        """The API takes no idempotency key, so the list is searched for the token."""
        if id := await self._batch_with(token):
            return id
        async for file in self._listed("files", purpose="batch"):
            if file.get("filename") == _file_name(token):
                await self.delete_file(file["id"])
                break
        # A dead process's request may still be on its way. Without its file it now fails.
        return await self._batch_with(token)

    async def _batch_with(self, token: str) -> str | None:
        async for batch in self._listed("batches", limit=100):
            if (batch.get("metadata") or {}).get(_TOKEN) == token:
                return str(batch["id"])
        return None

    async def _listed(self, path: str, **query: object) -> AsyncIterator[dict[str, Any]]:
        onward: dict[str, Any] = {}
        while True:
            page = await self._read(_Page, "GET", path, query=query | onward)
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
                raise TryAgain(f"The Batch API sends the same page of /{path} again and again.")

    async def retrieve(self, id: str) -> Batch:
        return await self._read(Batch, "GET", "batches", id)

    async def download(self, id: str, to: IO[bytes]) -> None:
        await self._request("GET", "files", id, "content", write=to.write)

    async def delete_file(self, id: str) -> None:
        """One that is gone, or that this key may not delete, is no reason to stop."""
        with suppress(Refused):
            await self._request("DELETE", "files", id)


def _file_name(token: str) -> str:
    return f"rmo-{token}.jsonl"
