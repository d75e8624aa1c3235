"""A chat call that is sent at once, and the second request that one sometimes needs."""

import math
import re
from base64 import b64decode
from collections.abc import Callable
from typing import Any

from rmo_adapters.llm.chat import Chat, parameters_in, prompt_was_cut
from rmo_adapters.llm.completion import Completion
from rmo_adapters.llm.http_faults import (
    Refusal,
    evident_fault,
    prompt_fault,
    settings_fault,
    takes_no_images,
)
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.parameters import LIMIT_NAMES
from rmo_adapters.llm.token_bounds import may_be_cut
from rmo_async import Cost, OracleDead, TryAgain, Unavailable
from rmo_async.data import Image, joined
from rmo_async.plugins import FREE, Fault

_WINDOW = re.compile(r"maximum context length is (\d+)")
_PADDING = " and so on" * 4
_NO_CALL_LEFT = "The reply needs a second request to check it, and the budget has no call left."
# OpenAI refuses a response_format of JSON unless the prompt has that word.
_TRIVIAL = ChatRequest([("user", "Say OK, in JSON.")])
_GREY_PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAAAAACPAi4CAAAAKUlEQVR42u3MQREAAAwCIKMb3RD7"
    "7SAA6VEEAoFAIBAIBAKBQCAQfA8G320AeXC6efoAAAAASUVORK5CYII="
)
_GREY = Image("0" * 64, "image/png", 64, 64, len(_GREY_PNG), lambda: _GREY_PNG)
_TRIVIAL_IMAGE = ChatRequest([("user", joined([_GREY, *_TRIVIAL.texts], ""))])


class DirectCaller:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._window = math.inf
        """The most tokens in a prompt and its reply together, once the server has said."""
        self.extra_call: Callable[[], bool] = lambda: True
        """Counts a second request against the caps, if they have room. A run sets it."""

    async def ask(self, request: ChatRequest, reserved: Cost | None) -> ChatReply:
        """`reserved` comes from `Chat.reservation`. Outside a run there is none."""
        chat = self._chat
        if chat.batch:
            raise OracleDead("With batch = true, only a run can send requests.", cost=FREE)
        chat.billing.check_caps_can_hold()
        worst_case = reserved or chat.worst_case(request)
        body, limit = chat.body(request, worst_case), worst_case.output_tokens
        outcome = await self._post_within_window(body, worst_case)
        if isinstance(outcome, Refusal):
            fault = chat.fault(outcome, body, chat.billing.input_alone(worst_case))
            raise fault or await self._diagnose(request, outcome, limit)
        completion, cost = outcome
        chat.output_limit.note(completion, cost, limit, chat.limit or 0)
        reply = chat.read(request, completion, cost)
        self_hosted = chat.endpoint.self_hosted or completion.system_fingerprint == "fp_ollama"
        if self_hosted and may_be_cut(request.texts, cost.input_tokens):
            return reply._replace(cost=await self._check_not_cut(request, worst_case, cost))
        return reply

    async def _post(self, body: object, worst_case: Cost) -> tuple[Completion, Cost] | Refusal:
        chat = self._chat
        outcome = await chat.connect().post(body)
        return outcome if isinstance(outcome, Refusal) else chat.priced(*outcome, worst_case)

    def _count_extra_call(self, cost_so_far: Cost = FREE) -> None:
        if not self.extra_call():
            raise Unavailable(_NO_CALL_LEFT, cost=cost_so_far, after=0.0)

    async def _post_within_window(
        self, body: dict[str, Any], worst_case: Cost
    ) -> tuple[Completion, Cost] | Refusal:
        """vLLM refuses a call if the prompt and the limit together pass the model's window.

        The window then leaves less room than the limit, so the call is bounded without one.
        """
        limit = worst_case.output_tokens
        if limit < self._window:
            outcome = await self._post(body, worst_case)
            ours = limit and not self._chat.parameters.given_limit
            if not (ours and isinstance(outcome, Refusal) and outcome.blames_the_limit(limit)):
                return outcome
            if stated := _WINDOW.search(outcome.message):
                self._window = int(stated[1])
            self._count_extra_call()
        unlimited = {key: value for key, value in body.items() if key not in LIMIT_NAMES}
        return await self._post(unlimited, worst_case)

    async def _diagnose(self, request: ChatRequest, refusal: Refusal, limit: int) -> Fault:
        """Send a trivial prompt, to see whether the server refuses all prompts or just this one.

        The refused call's reservation pays for it.
        """
        chat, endpoint = self._chat, self._chat.endpoint
        if refusal.billed:
            return prompt_fault(refusal, endpoint, refusal.billed)
        probes = [_TRIVIAL_IMAGE, _TRIVIAL] if request.images else [_TRIVIAL]
        for probe in probes:
            self._count_extra_call()
            worst_case = chat.billing.worst_case(chat.most_input_tokens(probe), limit)
            body = chat.body(probe, worst_case)
            outcome = await self._post(body, worst_case)
            if not isinstance(outcome, Refusal):
                if probe is probes[0]:
                    return prompt_fault(refusal, endpoint, outcome[1])
                return takes_no_images(refusal._replace(billed=outcome[1]), endpoint)
            fault = chat.fault(outcome, body)
            if isinstance(fault, TryAgain | OracleDead):
                return fault
            refusal = outcome
        return settings_fault(refusal, endpoint, parameters_in(body))

    async def _check_not_cut(self, request: ChatRequest, worst_case: Cost, cost: Cost) -> Cost:
        """Send a longer prompt. If it counts as many tokens, the server cut both of them short.

        Returns the cost of the two requests.
        """
        self._count_extra_call(cost)
        chat, last = self._chat, ("user", joined([request.texts[-1], _PADDING], ""))
        padded = ChatRequest([*request.messages[:-1], last])
        body = chat.body(padded, worst_case._replace(output_tokens=1))
        try:
            outcome = await self._post(body, worst_case)
        except TryAgain as fault:
            raise TryAgain(str(fault)) from None  # The first request may have been billed.
        if isinstance(outcome, Refusal):
            if isinstance(evident_fault(outcome, chat.endpoint), TryAgain):
                raise TryAgain(f"The server failed ({outcome.said(chat.endpoint)})")
            return cost  # A server that refuses a longer prompt did not cut this one.
        again = outcome[1]
        if chat.billing.by_token:
            usd = None if cost.usd is None or again.usd is None else cost.usd + again.usd
            cost = cost._replace(usd=usd)
        if again.input_tokens == cost.input_tokens:
            raise prompt_was_cut(cost)
        return cost
