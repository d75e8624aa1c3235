"""Chat requests in batches: what fits in one, its lines, and what became of each."""

import copy
import json
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any

import tenacity
from pydantic import BaseModel, ValidationError

from rmo_adapters.llm.batch_api import URL, BatchApi, Counts, ProviderBatch, Refused
from rmo_adapters.llm.batch_quota import BatchQuota, Remedy
from rmo_adapters.llm.chat import Chat
from rmo_adapters.llm.completion import Completion, OrNone
from rmo_adapters.llm.http_faults import Refusal, evident_fault, prompt_fault, settings_fault
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN
from rmo_async import Cost, InputError, OracleDead, Ordering, TryAgain, Unavailable, Verdict
from rmo_async.plugins import FREE, Batcher, BatchLine, BatchLost, BatchStatus, Fault, Unreachable

MAX_REQUESTS = 50_000
MAX_BYTES = 95_000_000
"""Under Groq's 100 MB, which is half of OpenAI's limit."""
_LINE_BYTES = 300
"""For all of a line but its model, parameters and messages."""
_CANCELLED = ("cancelled", "canceled")  # The second is in Azure's sample code.
_ENDED = ("completed", "failed", "expired", *_CANCELLED)
_NEVER_RAN = ("batch_expired", "batch_cancelled", "batch_canceled")
_LATEST_FILE_SECONDS = 3600
"""A provider can report a batch as ended some time before its results can be downloaded."""
_POLLS_FOR_A_FULL_QUEUE = 10


class _Response(BaseModel):
    status_code: int
    body: Any = None


class _Result(BaseModel):
    custom_id: str
    response: OrNone[_Response] = None
    error: OrNone[dict[str, Any]] = None


class ChatBatcher(Batcher):
    def __init__(
        self,
        chat: Chat,
        request_of: Callable[[Any], ChatRequest],
        outcome_of: Callable[[Any, ChatReply], Verdict | Ordering | str],
        timeout: float | None,
    ) -> None:
        self._chat = self._as_sent = chat
        """`_as_sent` has the model and prices that a batch was sent with, which may be old ones."""
        self._request_of = request_of
        self._outcome_of = outcome_of
        self._timeout = timeout
        self._quota = BatchQuota()
        self.terms = chat.terms
        self.poll_seconds = chat.poll_seconds or self.poll_seconds

    def for_terms(self, terms: Mapping[str, Any]) -> "ChatBatcher":
        options: Any = {key: terms[key] for key in self.terms if key in terms}
        if options.items() <= self.terms.items():
            return self
        earlier = copy.copy(self)
        earlier._as_sent = Chat(options | {"batch": True}, options.get("usd_per_call"))
        return earlier

    @contextmanager
    def _api(self, about: str | None = None) -> Iterator[BatchApi]:
        """Turns a refusal into a fault. `about` is a batch that the provider should know."""
        endpoint = self._chat.endpoint
        try:
            yield BatchApi(self._chat.connect(), endpoint, self._timeout)
        except Refused as refused:
            if about and refused.refusal.status == 404:
                raise BatchLost(
                    f"{endpoint.origin} knows no batch {about}. Check that base_url and the key "
                    "are those that it was sent with."
                ) from None
            raise self._account_fault(refused.refusal) from None

    def _account_fault(self, refusal: Refusal) -> OracleDead:
        fault = evident_fault(refusal, self._chat.endpoint)
        if isinstance(fault, OracleDead):
            return fault
        return settings_fault(refusal, self._chat.endpoint)

    async def check_server(self) -> None:
        self._quota = BatchQuota()
        with self._api() as api:
            # A gateway can answer one request with a 404 while it restarts.
            if await api.is_missing() and await api.is_missing():
                raise InputError(
                    f"{self._chat.endpoint.origin} has no Batch API in OpenAI's format, as OpenAI, "
                    "Azure and Groq have. Remove batch = true. Nothing was sent."
                )

    def plan(self, requests: Sequence[Any], usd_left: float) -> Sequence[Cost]:
        chat, limit = self._chat, self._chat.limit or 0
        least = chat.output_limit.least(limit)
        line_bytes = _LINE_BYTES + len(json.dumps([chat.model, chat.parameters.sent(limit, {})]))
        room = self._quota.room
        size, tokens, least_usd = 0, 0, 0.0
        full: list[Cost] = []
        for asked in requests[:MAX_REQUESTS]:
            request = self._request_of(asked)
            worst_case = chat.worst_case(request)
            size += request.json_bytes() + line_bytes
            tokens += _queued_tokens(worst_case)
            # One request goes alone even if it seems too large, for the server to refuse.
            if (size > MAX_BYTES and full) or (tokens > room and (full or self._quota.queued)):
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
        self._chat.billing.check_caps_can_hold()
        tokens = sum(_queued_tokens(line.worst_case) for line in lines)
        metadata = self._quota.metadata(tokens, len(lines))
        with TemporaryFile() as file, self._api() as api:
            for id, asked, worst_case in lines:
                # The bounds come back with the result, when the request may no longer be at hand.
                custom_id = f"{id}-{worst_case.input_tokens}-{worst_case.output_tokens}"
                body = self._chat.body(self._request_of(asked), worst_case)
                line = {"custom_id": custom_id, "method": "POST", "url": URL, "body": body}
                file.write(json.dumps(line).encode() + b"\n")
            file.seek(0)
            file_id = None
            try:
                file_id = await api.upload(token, file, self.poll_seconds)
                handle = (await api.create(token, file_id, metadata)).id
            except TryAgain as fault:
                if file_id or not isinstance(fault, Unreachable):
                    fault.cost = Cost()  # So that `find` looks for the batch, or a stray upload.
                raise
            except Refused as refused:
                # A gateway can refuse what the provider behind it has accepted.
                if not (found := await self._find_after_refusal(api, token, created=bool(file_id))):
                    raise self._refused(refused.refusal, metadata) from None
                handle = found
        self._quota.observe(handle, metadata)
        return handle

    async def _find_after_refusal(self, api: BatchApi, token: str, *, created: bool) -> str | None:
        try:
            return await api.find(token)
        except (Refused, TryAgain):
            if not created:
                return None
            raise TryAgain(
                "The provider refused a batch, and could not list its batches."
            ) from None

    async def find(self, token: str) -> str | None:
        with self._api() as api:
            handle = await api.find(token)
        if not handle and (sent_to := self._as_sent.terms["base_url"]) != self.terms["base_url"]:
            raise BatchLost(f"A batch may have been created at {sent_to}. Set base_url to that.")
        return handle

    async def poll(self, handle: str) -> BatchStatus:
        with self._api(handle) as api:
            batch = await api.retrieve(handle)
        self._quota.observe(handle, batch.metadata or {})
        text, counts = batch.status.replace("_", " "), batch.request_counts or Counts()
        if counts.total:
            text += f", {counts.completed + counts.failed:,} of {counts.total:,}"
        if batch.status not in _ENDED:
            return BatchStatus(text, ended=False)
        if counts.completed and not batch.output_file_id and _ended_lately(batch):
            return BatchStatus(f"{text}, waiting for the file of results", ended=False)
        self._quota.ended(handle, ran=batch.status != "failed")
        return BatchStatus(text, ended=True, rest=self._rest(batch))

    def _rest(self, batch: ProviderBatch) -> Fault:
        """What became of the lines with no result. They are free only if they surely never ran."""
        if batch.status == "completed":
            return Unavailable(f"The provider left this request out of batch {batch.id}.")
        if batch.status == "expired":
            return Unavailable(f"Batch {batch.id} expired before this request ran.", cost=FREE)
        if batch.status in _CANCELLED:
            return OracleDead(
                f"Batch {batch.id} was cancelled. Its finished results are kept. "
                "Run again to submit the rest.",
                cost=FREE,
            )
        errors = batch.errors.get("data") if isinstance(batch.errors, dict) else batch.errors
        return self._refused(Refusal.of(400, errors or "no cause given"), batch.metadata or {})

    def _refused(self, refusal: Refusal, metadata: Mapping[str, str]) -> Fault:
        """The fault for a batch that was refused whole, so that none of it ran."""
        if not refusal.says_queue_is_full:
            return OracleDead(str(self._account_fault(refusal)), cost=FREE)
        message = f"The provider's queue has no room ({refusal.said(self._chat.endpoint)})"
        remedy = self._quota.refused(metadata, refusal.message)
        if remedy is Remedy.NONE:
            return TryAgain(message, cost=FREE)
        polls = _POLLS_FOR_A_FULL_QUEUE if remedy is Remedy.WAIT else 0
        return Unavailable(message, cost=FREE, after=polls * self.poll_seconds)

    async def results(self, handle: str) -> AsyncIterator[tuple[str, tuple[str, Cost] | Fault]]:
        """It ends without a fault only if it read every result that the provider has counted."""
        read: dict[str, bool] = {}  # Whether each is in the file of successes.
        with self._api(handle) as api:
            batch = await api.retrieve(handle)
            for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
                with TemporaryFile() as file:
                    try:
                        await api.download(file_id, file)
                    except Refused as refused:
                        said = refused.refusal.said(self._chat.endpoint)
                        raise _incomplete(batch, f"the download was refused ({said})") from None
                    file.seek(0)
                    for line in file:
                        try:
                            result = _Result.model_validate_json(line)
                            id, most_in, limit = result.custom_id.rsplit("-", 2)
                            worst_case = Cost(None, int(most_in), int(limit))
                        except (ValidationError, ValueError):
                            continue  # The count below notices what is missing.
                        if (result.error or {}).get("code") not in _NEVER_RAN:
                            read[id] = file_id == batch.output_file_id
                            yield id, self._result(result, worst_case)
        # In a batch that did not complete, requests that never ran are counted as failed.
        counts = batch.request_counts or Counts()
        came, expected = sum(read.values()), counts.completed
        if batch.status == "completed":
            lines = int((batch.metadata or {}).get("rmo_lines", 1))
            came, expected = len(read), counts.completed + counts.failed or lines
        if came < expected:
            raise _incomplete(batch, f"only {came:,} of its {expected:,} results came")

    def _result(self, result: _Result, worst_case: Cost) -> tuple[str, Cost] | Fault:
        chat, as_sent, response = self._chat, self._as_sent, result.response
        if response and response.status_code == 200:
            raw = chat.without_secrets(json.dumps(response.body))
            try:
                outcome = as_sent.priced(raw, {}, worst_case)
                if not isinstance(outcome, Refusal):
                    chat.output_limit.note(*outcome, worst_case.output_tokens, chat.limit or 0)
                    return raw, outcome[1]
            except TryAgain as fault:
                return fault
            refusal = outcome
        else:
            status, body = (response.status_code, response.body) if response else (500, None)
            refusal = Refusal.of(status, body or result.error)
        sent = chat.parameters.sent(chat.limit, {})
        evident = chat.fault(refusal, sent, as_sent.billing.input_alone(worst_case))
        return evident or prompt_fault(refusal, chat.endpoint, refusal.cost)

    def read(self, request: Any, reply: str, cost: Cost) -> Verdict | Ordering | str:
        completion = Completion.parse(reply, {})
        return self._outcome_of(
            request, self._chat.read(self._request_of(request), completion, cost)
        )

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(TryAgain),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    )
    async def discard(self, handle: str) -> None:
        """Tried again at once, since a run ends with its last batch and polls no more."""
        with self._api() as api, suppress(Refused):
            batch = await api.retrieve(handle)
            for id in (batch.input_file_id, batch.output_file_id, batch.error_file_id):
                if id:
                    await api.delete_file(id)


def _queued_tokens(worst_case: Cost) -> int:
    return worst_case.input_tokens // CHARACTERS_PER_TOKEN


def _ended_lately(batch: ProviderBatch) -> bool:
    ended = batch.completed_at or batch.expired_at or batch.cancelled_at or 0.0
    return time.time() - ended < _LATEST_FILE_SECONDS


def _incomplete(batch: ProviderBatch, why: str) -> TryAgain:
    message = f"Batch {batch.id} has ended, but {why}."
    if _ended_lately(batch):
        return TryAgain(message)
    return BatchLost(f"{message} Providers keep results for about 30 days.")
