"""Chat requests in batches: what fits in one, its lines, and what became of each."""

import json
import math
import re
from collections.abc import AsyncIterator, Callable, Sequence
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from rmo_adapters.llm.chat import Chat, ChatReply, ChatRequest
from rmo_adapters.llm.completion import Completion, OrNone
from rmo_adapters.llm.http_faults import Refusal, evident_fault, settings_fault
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN
from rmo_async import Cost, InputError, OracleDead, TryAgain, Unavailable, Verdict
from rmo_async.plugins import FREE, Batcher, BatchLine, BatchStatus, Fault

if TYPE_CHECKING:
    from openai.types import Batch

    from rmo_adapters.llm.batch_api import BatchApi

MAX_REQUESTS = 50_000
MAX_BYTES = 95_000_000
"""Under Groq's 100 MB, which is half of OpenAI's limit."""
_LINE_BYTES = 200
"""For all of a line but its body."""
_ENDED = ("completed", "failed", "expired", "cancelled")
_NEVER_RAN = ("batch_expired", "batch_cancelled")
_QUEUE_LIMIT = re.compile(r"(\d[\d,]*) enqueued tokens")
_HEADROOM = 2
"""A lowered limit is at least this many times the longest reply so far."""


class _Response(BaseModel):
    status_code: int
    body: Any = None


class _Result(BaseModel):
    custom_id: str
    response: OrNone[_Response] = None
    error: OrNone[dict[str, Any]] = None


class _ProviderQueue:
    """The provider's cap on queued prompt tokens, which only a refused batch reveals.

    Tokens here are estimates: a quarter of the bytes, so at least a quarter of the true count.
    """

    def __init__(self) -> None:
        self.cap = math.inf
        self.batches: dict[str, int] = {}

    @property
    def room(self) -> float:
        return self.cap - sum(self.batches.values())

    def metadata(self, tokens: int) -> dict[str, str]:
        """Kept with the batch, since the next process may be the one that hears of it."""
        state = {"tokens": tokens, "queued": tokens + sum(self.batches.values()), "cap": self.cap}
        return {f"rmo_{name}": str(value) for name, value in state.items()}

    def observe(self, batch: "Batch") -> None:
        metadata = batch.metadata or {}
        self.cap = min(self.cap, float(metadata.get("rmo_cap", "inf")))
        self.batches[batch.id] = int(metadata.get("rmo_tokens", 0))
        if batch.status in _ENDED:
            del self.batches[batch.id]

    def refused(self, queued: int, message: str) -> bool:
        """Lower the cap. True if it was other batches that filled the queue."""
        stated = _QUEUE_LIMIT.search(message)
        if not stated:
            self.cap = min(self.cap, queued / 2)
            return False
        limit = int(stated[1].replace(",", ""))
        surely_fits = limit / CHARACTERS_PER_TOKEN
        self.cap = min(self.cap, max(surely_fits, min(0.9 * limit, 0.7 * queued)))
        return queued <= surely_fits


class ChatBatcher(Batcher):
    def __init__(
        self,
        chat: Chat,
        request_of: Callable[[Any], ChatRequest],
        outcome_of: Callable[[Any, ChatReply], Verdict | str],
        timeout: float | None,
        *,
        may_shorten: bool,
    ) -> None:
        """With `may_shorten`, a tight cap lowers the limit on output, and so the reservations."""
        self._chat = chat
        self._request_of = request_of
        self._outcome_of = outcome_of
        self._timeout = timeout
        self._may_shorten = may_shorten
        self._longest_reply = 0
        self._queue = _ProviderQueue()

    @property
    def _api(self) -> "BatchApi":
        from rmo_adapters.llm.batch_api import BatchApi

        return BatchApi(self._chat.connect(), self._chat.endpoint, self._timeout)

    async def check_server(self) -> None:
        self._queue.batches.clear()
        if await self._api.is_missing():
            raise InputError(
                f"{self._chat.endpoint.origin} has no Batch API in OpenAI's format, as OpenAI, "
                "Azure and Groq have. Remove batch = true. Nothing was sent."
            )

    def plan(self, requests: Sequence[Any], usd_left: float) -> Sequence[Cost]:
        chat, limit = self._chat, self._chat.limit or 0
        least = limit
        if self._may_shorten and self._longest_reply:
            least = min(limit, _HEADROOM * self._longest_reply)
        room, size, tokens, least_usd = self._queue.room, 0, 0, 0.0
        full: list[Cost] = []
        for asked in requests[:MAX_REQUESTS]:
            request = self._request_of(asked)
            worst_case = chat.worst_case(request)
            size += len(json.dumps(chat.body(request, worst_case))) + _LINE_BYTES
            tokens += _queued_tokens(worst_case)
            # One request goes alone even if it seems too large, for the server to refuse.
            if (size > MAX_BYTES or tokens > room) and (full or self._queue.batches):
                break
            full.append(worst_case)
            least_usd += chat.billing.worst_case(worst_case.input_tokens, least).usd or 0.0
            if least_usd > usd_left:
                break
        full_usd = sum(cost.usd or 0.0 for cost in full)
        if full_usd <= usd_left or least == limit:
            return full
        # The worst case is linear in the limit.
        share = max(0.0, usd_left - least_usd) / (full_usd - least_usd or math.inf)
        lowered = least + int(share * (limit - least))
        return [chat.billing.worst_case(cost.input_tokens, lowered) for cost in full]

    async def submit(self, token: str, lines: Sequence[BatchLine]) -> str:
        from rmo_adapters.llm.batch_api import URL

        self._chat.check_bill()
        metadata = self._queue.metadata(sum(_queued_tokens(line.worst_case) for line in lines))
        with TemporaryFile() as file:
            for id, asked, worst_case in lines:
                # The bounds come back with the result, when the request may no longer be at hand.
                custom_id = f"{id}-{worst_case.input_tokens}-{worst_case.output_tokens}"
                body = self._chat.body(self._request_of(asked), worst_case)
                line = {"custom_id": custom_id, "method": "POST", "url": URL, "body": body}
                file.write(json.dumps(line).encode() + b"\n")
            file.seek(0)
            metadata["rmo_lines"] = str(len(lines))
            try:
                batch = await self._api.create(token, file, metadata, self.poll_seconds)
            except TryAgain as fault:
                fault.cost = Cost()  # So that `find` is called, which deletes a stray upload.
                raise
        if isinstance(batch, Refusal):
            raise self._refused(batch, metadata)
        self._queue.observe(batch)
        return batch.id

    async def find(self, token: str) -> str | None:
        batch = await self._api.find(token)
        return batch.id if batch else None

    async def poll(self, handle: str) -> BatchStatus:
        batch = await self._api.retrieve(handle)
        self._queue.observe(batch)
        text, counts = str(batch.status).replace("_", " "), batch.request_counts
        if counts and counts.total:
            text += f", {counts.completed + counts.failed:,} of {counts.total:,}"
        if batch.status not in _ENDED:
            return BatchStatus(text, ended=False)
        return BatchStatus(text, ended=True, rest=await self._rest(batch))

    async def _rest(self, batch: "Batch") -> Fault:
        """What became of the lines with no result. They are free only if they surely never ran."""
        ran = batch.output_file_id or (batch.request_counts and batch.request_counts.completed)
        lost = ran and not (batch.output_file_id and await self._api.has_file(batch.output_file_id))
        if lost or batch.status == "completed":
            return Unavailable(
                f"The provider has no result in batch {batch.id}. It keeps them for 30 days."
            )
        if batch.status == "expired":
            return Unavailable(f"Batch {batch.id} expired before this request ran.", cost=FREE)
        if batch.status == "cancelled":
            return OracleDead(
                f"Batch {batch.id} was cancelled. Its finished results are kept. "
                "Run again to submit the rest.",
                cost=FREE,
            )
        errors = [error.model_dump() for error in (batch.errors and batch.errors.data) or ()]
        return self._refused(Refusal.of(400, errors or "no cause given"), batch.metadata or {})

    def _refused(self, refusal: Refusal, metadata: dict[str, str]) -> Fault:
        """For a whole batch."""
        endpoint = self._chat.endpoint
        if "token_limit_exceeded" not in refusal.words:
            fault = evident_fault(refusal, endpoint)
            return fault if isinstance(fault, OracleDead) else settings_fault(refusal, endpoint)
        by_others = self._queue.refused(int(metadata.get("rmo_queued", 0)), refusal.message)
        kind = Unavailable if by_others or metadata.get("rmo_lines") != "1" else TryAgain
        return kind(f"The provider's queue has no room ({refusal.said(endpoint)})", cost=FREE)

    async def results(self, handle: str) -> AsyncIterator[tuple[str, tuple[str, Cost] | Fault]]:
        api = self._api
        batch = await api.retrieve(handle)
        sent = self._chat.parameters.sent(self._chat.limit, {})
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            with TemporaryFile() as file:
                await api.download(file_id, file)
                file.seek(0)
                for line in file:
                    try:
                        result = _Result.model_validate_json(line)
                        id, most_in, limit = result.custom_id.rsplit("-", 2)
                        worst_case = Cost(None, int(most_in), int(limit))
                    except (ValidationError, ValueError):
                        continue  # Its request has no result, like any other that is missing.
                    if (result.error or {}).get("code") not in _NEVER_RAN:
                        yield id, self._result(result, sent, worst_case)

    def _result(
        self, result: _Result, sent: dict[str, Any], worst_case: Cost
    ) -> tuple[str, Cost] | Fault:
        chat, response = self._chat, result.response
        if response and response.status_code == 200:
            raw = chat.without_key(json.dumps(response.body))
            try:
                outcome = chat.priced(raw, {}, worst_case)
            except TryAgain as fault:
                return fault
            if not isinstance(outcome, Refusal):
                return self._unless_shortened(*outcome, worst_case) or (raw, outcome[1])
            refusal = outcome
        else:
            status, body = (response.status_code, response.body) if response else (500, None)
            refusal = Refusal.of(status, body or result.error)
        return chat.fault(refusal, sent, worst_case) or chat.refused(refusal, refusal.cost)

    def _unless_shortened(self, completion: Completion, cost: Cost, worst: Cost) -> Fault | None:
        self._longest_reply = max(self._longest_reply, cost.output_tokens)
        lowered = self._may_shorten and 0 < worst.output_tokens < (self._chat.limit or 0)
        if not (lowered and any(choice.cut_off for choice in completion.choices or ())):
            return None
        self._longest_reply = max(self._longest_reply, _HEADROOM * worst.output_tokens)
        return TryAgain("The reply needs more tokens than the cap left room for.", cost=cost)

    def read(self, request: Any, reply: str, cost: Cost) -> Verdict | str:
        completion = Completion.parse(reply, {})
        return self._outcome_of(
            request, self._chat.read(self._request_of(request), completion, cost)
        )

    async def discard(self, handle: str) -> None:
        await self._api.delete_files(await self._api.retrieve(handle))


def _queued_tokens(worst_case: Cost) -> int:
    return worst_case.input_tokens // CHARACTERS_PER_TOKEN
