"""A chat model as judges and candidates use it: messages in, a reply and its cost out."""

import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple, Required, TypedDict

from rmo_adapters.llm.billing import Billing
from rmo_adapters.llm.completion import Completion, Token
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault, settings_fault
from rmo_adapters.llm.parameters import Parameters
from rmo_adapters.llm.token_bounds import is_too_few, may_be_cut, most_tokens
from rmo_async import Cost, InputError, NoVerdict, OracleDead, TryAgain, Unavailable
from rmo_async.plugins import FREE, Fault

if TYPE_CHECKING:
    import httpx2

    from rmo_adapters.llm.connection import Connection

DEFAULT_MAX_TOKENS = 4096
_FEW_CONNECTIONS = 32
_SHORTEST_REAL_KEY = 12
_PADDING = " and so on" * 4
_NO_CALL_LEFT = "The reply needs a second request to check it, and the budget has no call left."


class ChatOptions(TypedDict, total=False):
    model: Required[str]
    base_url: str | None
    api_key_env: str | None
    api_version: str | None
    max_tokens: int | None
    temperature: float | None
    parameters: Mapping[str, Any] | None
    usd_per_million_tokens: Mapping[str, float] | None
    batch: bool
    poll_seconds: float | None
    http_client: "httpx2.AsyncClient | None"


Messages = Sequence[tuple[str, str]]
"""Roles and their texts."""


class ChatRequest(NamedTuple):
    messages: Messages
    typed: Sequence[Mapping[str, Any]] = ()
    """Sent in place of `messages`, which then spell it out for the bounds."""

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.messages]

    def to_json(self) -> Sequence[Mapping[str, Any]]:
        return self.typed or [{"role": role, "content": text} for role, text in self.messages]


class ChatReply(NamedTuple):
    text: str
    cost: Cost
    cut_off: bool
    refusal: str | None
    tokens: Sequence[Token]


# OpenAI refuses a response_format of JSON unless the prompt has that word.
_TRIVIAL = ChatRequest([("user", "Say OK, in JSON.")])


class Chat:
    def __init__(
        self,
        options: ChatOptions,
        usd_per_call: float | None,
        needs: Mapping[str, Any] | None = None,
        *,
        concurrency: int,
        default_limit: int = DEFAULT_MAX_TOKENS,
    ) -> None:
        """`needs` are the parameters that the caller relies on. The user's own win over them."""
        self.model = options.get("model")
        if not isinstance(self.model, str) or not self.model:
            raise InputError("model must be the name of a model. There is no default.")
        self.endpoint = Endpoint(
            self.model,
            options.get("base_url"),
            options.get("api_key_env"),
            options.get("api_version"),
        )
        self.parameters = Parameters(
            self.endpoint,
            {**(needs or {}), **(options.get("parameters") or {})},
            options.get("temperature"),
            options.get("max_tokens"),
        )
        given, rates = self.parameters.given, options.get("usd_per_million_tokens")
        self.direct_billing, self.batch_billing = (
            Billing(self.model, self.endpoint, given, usd_per_call, rates, batch=batch)
            for batch in (False, True)
        )
        self.billing = self.batch_billing if options.get("batch") else self.direct_billing
        if (listed := self.billing.listed) and listed.by_openai and listed.charges_for_caching:
            self.parameters.decline_cache()
        self._default_limit = default_limit
        self._parameter_tokens = len(json.dumps(given))
        self._http_client = options.get("http_client")
        self._concurrency = concurrency
        self._connection: Connection | None = None
        self._overrun: str | None = None
        self._key = ""

    @property
    def limit(self) -> int | None:
        """With no limit a call has no worst case short of the whole context window."""
        default = self._default_limit if self.billing.by_token else None
        return self.parameters.given_limit or default

    def fingerprint(self, *more: object) -> str:
        """A hash of `more`, and of all that could change a reply that is not cut off."""
        parts = self.endpoint.url, self.model, self.parameters.given, more
        return blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()

    def settings(self) -> dict[str, object]:
        # Some gateways take another service's key as a parameter.
        parameters = {
            name: value if len(json.dumps(value)) < _SHORTEST_REAL_KEY else "(set)"
            for name, value in self.parameters.given.items()
        }
        return {
            "model": self.model,
            "base_url": self.endpoint.redact(self.endpoint.base_url),
            "max_tokens": self.limit,
            "parameters": parameters,
        }

    def worst_case(self, request: ChatRequest) -> Cost:
        most_in = most_tokens(request.texts) + self._parameter_tokens
        return self.billing.worst_case(most_in, self.limit or 0)

    def body(self, request: ChatRequest, worst_case: Cost) -> dict[str, Any]:
        """Its limit on output is the worst case's."""
        max_price = self.billing.max_price(worst_case.input_tokens)
        sent = self.parameters.sent(worst_case.output_tokens, max_price)
        return {"model": self.model, "messages": request.to_json(), **sent}

    def connect(self) -> "Connection":
        """Check the key and load the SDK. Nothing is sent."""
        if self._connection is None:
            self.endpoint.check_key()
            few = self._concurrency <= _FEW_CONNECTIONS
            if few or self._http_client or self.endpoint.may_be_proxied:
                from rmo_adapters.llm.connection import Connection

                self._connection = Connection(self.endpoint, self._http_client)
            else:
                from rmo_adapters.llm.fast_connection import FastConnection

                self._connection = FastConnection(self.endpoint, None)
            self._key = self.endpoint.key
        return self._connection

    async def close(self) -> None:
        connection, self._connection, self._overrun = self._connection, None, None
        if connection:
            await connection.close()

    async def ask(self, request: ChatRequest, extra_call: Callable[[], bool]) -> ChatReply:
        """`extra_call` counts a second request against the caps, if they have room."""
        if self.billing is self.batch_billing:
            raise OracleDead("With batch = true, only a run can send requests.", cost=FREE)
        self.check_bill()
        worst_case = self.worst_case(request)
        body = self.body(request, worst_case)
        outcome = await self._post(body, worst_case)
        if isinstance(outcome, Refusal):
            raise self.fault(outcome, body, worst_case) or await self._diagnose(outcome, extra_call)
        completion, cost = outcome
        reply = self.read(request, completion, cost)
        self_hosted = self.endpoint.self_hosted or completion.system_fingerprint == "fp_ollama"
        if self_hosted and may_be_cut(request.texts, cost.input_tokens):
            if not extra_call():
                raise Unavailable(_NO_CALL_LEFT, cost=cost, after=0.0)
            return reply._replace(cost=await self._recount(request, worst_case, cost))
        return reply

    async def _post(self, body: object, worst_case: Cost) -> tuple[Completion, Cost] | Refusal:
        outcome = await self.connect().post(json.dumps(body).encode())
        return outcome if isinstance(outcome, Refusal) else self.priced(*outcome, worst_case)

    def priced(
        self, raw: str | bytes, headers: Mapping[str, str], worst_case: Cost
    ) -> tuple[Completion, Cost] | Refusal:
        """A reply of status 200, which may hold an error all the same."""
        completion, limited = Completion.parse(raw, headers), self.billing.by_token
        cost = self.billing.cost(completion)
        # The call that shows a server to be paid had no limit, and is all that is known of it.
        if limited == self.billing.by_token:
            self._note_overrun(cost, worst_case)
        if not completion.error or completion.choices:
            return completion, cost
        refusal = Refusal.of(502, completion.error)
        status = code if (code := refusal.error.get("code")) in range(400, 600) else 502
        return refusal._replace(status=int(status or 0), billed=cost if completion.usage else None)

    def _note_overrun(self, cost: Cost, worst_case: Cost) -> None:
        most = self.billing.worst_case(worst_case.input_tokens, worst_case.output_tokens).usd
        if cost.usd is not None and most is not None and cost.usd > most + 1e-12:
            self._overrun = (
                f"A call cost ${cost.usd:.6f}, above its worst case of ${most:.6f}, so no dollar "
                f"cap could hold. The server ignores {self.parameters.limit_name} or charges more "
                "than its listed price. Set usd_per_call to the most that a call can cost."
            )

    def check_bill(self) -> None:
        """A reply that cost too much is paid for, so it is kept. The next call is refused."""
        if self._overrun:
            raise OracleDead(self._overrun, cost=FREE)

    def fault(self, refusal: Refusal, body: Mapping[str, Any], worst_case: Cost) -> Fault | None:
        """None if the refusal doesn't say whose trouble it is."""
        if self.parameters.amend(refusal, body):
            said = refusal.said(self.endpoint)
            return Unavailable(f"The request will be reworded ({said})", cost=FREE, after=0.0)
        prompt = Cost(self.billing.worst_case(worst_case.input_tokens, 0).usd)
        return evident_fault(refusal, self.endpoint, _parameters_in(body), prompt)

    def refused(self, refusal: Refusal, cost: Cost) -> NoVerdict:
        return NoVerdict(
            f"The server refused this prompt ({refusal.said(self.endpoint)})", cost=cost
        )

    async def _diagnose(self, refusal: Refusal, extra_call: Callable[[], bool]) -> Fault:
        """Tell the cell's trouble from the account's. The unused reservation pays for it."""
        if refusal.billed:
            return self.refused(refusal, refusal.billed)
        if not extra_call():
            return Unavailable(_NO_CALL_LEFT, cost=FREE, after=0.0)
        worst_case = self.worst_case(_TRIVIAL)
        body = self.body(_TRIVIAL, worst_case)
        outcome = await self._post(body, worst_case)
        if not isinstance(outcome, Refusal):
            return self.refused(refusal, outcome[1])
        fault = self.fault(outcome, body, worst_case)
        if isinstance(fault, TryAgain | OracleDead):
            return fault
        return settings_fault(outcome, self.endpoint, _parameters_in(body))

    async def _recount(self, request: ChatRequest, worst_case: Cost, cost: Cost) -> Cost:
        """A prompt was cut if a longer one counts the same. That holds in any language."""
        padded = ChatRequest([*request.messages[:-1], ("user", request.texts[-1] + _PADDING)])
        try:
            outcome = await self._post(
                self.body(padded, worst_case._replace(output_tokens=1)), worst_case
            )
        except TryAgain as fault:
            raise TryAgain(str(fault)) from None  # The first request may have been billed.
        if isinstance(outcome, Refusal):
            if isinstance(evident_fault(outcome, self.endpoint), TryAgain):
                raise TryAgain(f"The server failed ({outcome.said(self.endpoint)})")
            return cost  # A server that refuses a longer prompt did not cut this one.
        again = outcome[1]
        if self.billing.by_token:
            usd = None if cost.usd is None or again.usd is None else cost.usd + again.usd
            cost = cost._replace(usd=usd)
        if again.input_tokens == cost.input_tokens:
            raise _cut_short(cost)
        return cost

    def read(self, request: ChatRequest, completion: Completion, cost: Cost) -> ChatReply:
        choice = completion.finished_choice(cost)
        if is_too_few(cost.input_tokens, request.texts):
            raise _cut_short(cost)
        text, refusal = map(self.without_key, (choice.text, choice.message.refusal or ""))
        return ChatReply(text, cost, choice.cut_off, refusal or None, choice.tokens)

    def without_key(self, text: str) -> str:
        # Local servers take stand-ins such as "ollama", which must stay in a text.
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_REAL_KEY else text

    def cut_off(self, reply: ChatReply, whose: str) -> NoVerdict:
        limit = f"max_tokens = {self.limit}" if self.limit else "the server's own limit"
        return NoVerdict(
            f"The reply of {whose} was cut off at {limit}, which counts thinking too. "
            "Raise max_tokens.",
            cost=reply.cost,
        )


def _parameters_in(body: Mapping[str, Any]) -> list[str]:
    return [name for name in body if name not in ("model", "messages")]


def _cut_short(cost: Cost) -> NoVerdict:
    return NoVerdict(
        f"The prompt is too long for the model: the server read only {cost.input_tokens} "
        "tokens of it. Give the server a larger context (OLLAMA_CONTEXT_LENGTH in Ollama).",
        cost=cost,
    )


def split_options(options: Mapping[str, Any]) -> tuple[ChatOptions, dict[str, Any]]:
    """A constructor's keywords, as those for `Chat` and those for the base class."""
    rest: dict[str, Any] = dict(options)
    ours: Any = {key: rest.pop(key) for key in ChatOptions.__annotations__ if key in rest}
    return ours, rest
