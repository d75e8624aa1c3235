"""The Batch API's calls, on the openai SDK. Import this late, like the SDK."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, Final, TypeVar

import anyio
import openai
import tenacity
from openai.types import Batch, FileObject

from rmo_adapters.llm.connection import Client, Connection, refusal_of
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault, settings_fault
from rmo_async import OracleDead, TryAgain

T = TypeVar("T")

URL: Final = "/v1/chat/completions"
_TOKEN = "rmo_token"
_NO_SUCH_PATH = (404, 405, 501)


class BatchApi:
    def __init__(self, connection: Connection, endpoint: Endpoint, timeout: float | None) -> None:
        """`timeout` is for a silence, since a whole upload can take much longer."""
        self._connection = connection
        self._endpoint = endpoint
        self._timeout = timeout

    @contextmanager
    def _client(self) -> Iterator[Client]:
        try:
            with self._connection.client() as client:
                client.timeout = self._timeout
                yield client
        except openai.APIStatusError as error:
            refusal = refusal_of(error)
            fault = evident_fault(refusal, self._endpoint)
            if not isinstance(fault, TryAgain | OracleDead):
                fault = settings_fault(refusal, self._endpoint)
            raise fault from None
        except ValueError:
            raise TryAgain("The Batch API's reply is not JSON.") from None

    async def is_missing(self) -> bool:
        """Whether the server lacks this API. Other trouble is left for the first batch to meet."""
        with suppress(TryAgain, OracleDead), self._client() as client:
            for path in ("/batches", "/files"):
                try:
                    page = await client.get(path, cast_to=object, options={"params": {"limit": 1}})
                except openai.APIStatusError as error:
                    return error.status_code in _NO_SUCH_PATH
                if not (isinstance(page, dict) and "data" in page):
                    return True
        return False

    async def create(
        self, token: str, lines: IO[bytes], metadata: Mapping[str, str], poll_seconds: float
    ) -> Batch | Refusal:
        """A refusal is one that waiting would not mend. It leaves no file behind."""
        with self._client() as client:
            upload = _file_name(token), lines, "application/jsonl"
            file = _checked(await client.files.create(file=upload, purpose="batch"), FileObject)
            while str(file.status) in ("pending", "running"):  # Azure checks a file first.
                await anyio.sleep(min(poll_seconds, 2))
                file = _checked(await client.files.retrieve(file.id), FileObject)
            try:
                batch = await client.batches.create(
                    input_file_id=file.id,
                    endpoint=URL,
                    completion_window="24h",
                    metadata={_TOKEN: token, **metadata},
                )
            except openai.APIStatusError as error:
                refusal = refusal_of(error)
                if isinstance(evident_fault(refusal, self._endpoint), TryAgain):
                    raise
                await _delete(client, file.id)
                return refusal
        return _checked(batch, Batch)

    async def find(self, token: str) -> Batch | None:
        """The API takes no idempotency key, so the list is searched for the token."""
        with self._client() as client:
            if batch := await _batch_with(client, token):
                return batch
            async for file in _each_once(client.files.list(purpose="batch")):
                if file.filename == _file_name(token):
                    await _delete(client, file.id)
                    break
            # A dead process's request may still be on its way. Without its file it now fails.
            return await _batch_with(client, token)

    async def retrieve(self, id: str) -> Batch:
        with self._client() as client:
            try:
                return _checked(await client.batches.retrieve(id), Batch)
            except openai.NotFoundError:
                raise OracleDead(
                    f"{self._endpoint.origin} knows no batch {id}. It may still be billed, so it "
                    "is not sent again. Run with a key of the project that submitted it."
                ) from None

    async def has_file(self, id: str) -> bool:
        with self._client() as client, suppress(openai.NotFoundError):
            return bool(await client.files.retrieve(id))
        return False

    async def download(self, id: str, to: IO[bytes]) -> None:
        """A file that has expired gives nothing."""
        with self._client() as client, suppress(openai.NotFoundError):
            async with client.files.with_streaming_response.content(id) as response:
                async for chunk in response.iter_bytes():
                    to.write(chunk)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(TryAgain),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    )
    async def delete_files(self, batch: Batch) -> None:
        """Tried again at once, since a run ends with its last batch and polls no more."""
        with self._client() as client:
            for id in filter(
                None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)
            ):
                await _delete(client, id)


def _file_name(token: str) -> str:
    return f"rmo-{token}.jsonl"


def _checked(reply: object, kind: type[T]) -> T:
    """The SDK hands back whatever came with status 200."""
    if not isinstance(reply, kind) or not getattr(reply, "id", None):
        raise TryAgain(f"The Batch API's reply is not a {kind.__name__}.")
    return reply


async def _each_once(pages: Any) -> AsyncIterator[Any]:
    """A server that ignores `after` would send its first page for ever."""
    seen = set()
    async for entry in pages:
        if entry.id in seen:
            return
        seen.add(entry.id)
        yield entry


async def _batch_with(client: Client, token: str) -> Batch | None:
    async for batch in _each_once(client.batches.list(limit=100)):
        if (batch.metadata or {}).get(_TOKEN) == token:
            return _checked(batch, Batch)
    return None


async def _delete(client: Client, file_id: str) -> None:
    with suppress(openai.NotFoundError):
        await client.files.delete(file_id)
