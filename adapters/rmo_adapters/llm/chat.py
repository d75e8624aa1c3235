"""A chat model as judges and candidates use it: messages in, a reply and its cost out."""

import json
import math
import re
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple, Required, TypedDict

from rmo_adapters.llm.billing import Billing
from rmo_adapters.llm.completion import Completion, Token
from rmo_adapters.llm.endpoint import SHORTEST_REAL_KEY, Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault, settings_fault, takes_no_images
from rmo_adapters.llm.image_tokens import image_tokens
from rmo_adapters.llm.output_limit import OutputLimit
from rmo_adapters.llm.parameters import LIMIT_NAMES, Parameters
from rmo_adapters.llm.token_bounds import is_too_few, may_be_cut, most_tokens
from rmo_async import Cost, InputError, NoVerdict, OracleDead, TooLong, TryAgain, Unavailable
from rmo_async.data import Image, images_in, joined, parts_of
from rmo_async.plugins import FREE, Fault, errors_in

if TYPE_CHECKING:
    import httpx2

    from rmo_adapters.llm.connection import Connection

DEFAULT_MAX_TOKENS = 4096
_WINDOW = re.compile(r"maximum context length is (\d+)")
_PADDING = " and so on" * 4
_NO_CALL_LEFT = "The reply needs a second request to check it, and the budget has no call left."


class ChatOptions(TypedDict, total=False):
    model: Required[str]
    base_url: str | None
    moved_from: str | None
    api_key_env: str | None
    api_version: str | None
    headers: Mapping[str, str] | None
    max_tokens: int | None
    temperature: float | None
    parameters: Mapping[str, Any] | None
    usd_per_million_tokens: Mapping[str, float] | None
    batch: bool
    poll_seconds: float | None
    http_client: "httpx2.AsyncClient | None"


Messages = Sequence[tuple[str, str]]
"""Roles and their texts, which may hold images."""


class ChatRequest(NamedTuple):
    messages: Messages
    typed: Sequence[Mapping[str, Any]] = ()
    """Messages as JSON, such as tool calls. If given, these are sent, and `messages` is priced."""
    needs: Mapping[str, Any] | None = None
    """Parameters that replace the chat's `needs`. They must not be longer, as those are priced."""

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.messages]

    @property
    def images(self) -> list[Image]:
        return images_in(self.texts)

    def to_json(self, url_of: Callable[[Image], str] = Image.data_url) -> list[Mapping[str, Any]]:
        """Only here are the images read, so no more are in memory than are being sent."""

        def content(text: str) -> str | list[dict[str, Any]]:
            if not images_in([text]):
                return text
            return [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "image_url", "image_url": {"url": url_of(part)}}
                for part in parts_of(text)
                if not (isinstance(part, str) and part.isspace())  # Anthropic refuses these.
            ]

        if not self.typed:
            return [{"role": role, "content": content(text)} for role, text in self.messages]
        return [
            {**message, "content": content(text)} if images_in([text]) else message
            for message, text in zip(self.typed, self.texts, strict=True)
        ]

    def json_bytes(self) -> int:
        """At least the size of `to_json`, without reading any image."""
        in_base64 = sum(4 * (image.size // 3 + 1) for image in self.images)
        return in_base64 + len(json.dumps(self.to_json(lambda x: f"data:{x.media_type};base64,")))


class ChatReply(NamedTuple):
    text: str
    cost: Cost
    cut_off: bool
    refusal: str | None
    tokens: Sequence[Token]


# OpenAI refuses a response_format of JSON unless the prompt has that word.
_TRIVIAL = ChatRequest([("user", "Say OK, in JSON.")])
_GREY_PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAAAAACPAi4CAAAAKUlEQVR42u3MQREAAAwCIKMb3RD7"
    "7SAA6VEEAoFAIBAIBAKBQCAQfA8G320AeXC6efoAAAAASUVORK5CYII="
)
_GREY = Image("0" * 64, "image/png", 64, 64, len(_GREY_PNG), lambda: _GREY_PNG)
_TRIVIAL_IMAGE = ChatRequest([("user", joined([_GREY, *_TRIVIAL.texts], ""))])


class Chat:
    def __init__(
        self,
        options: ChatOptions,
        usd_per_call: float | None,
        needs: Mapping[str, Any] | None = None,
        *,
        default_limit: int = DEFAULT_MAX_TOKENS,
    ) -> None:
        """`needs` are the parameters that the caller relies on. The user's own win over them."""
        model = options.get("model")
        if not isinstance(model, str) or not model:
            raise InputError("model must be the name of a model. There is no default.")
        self.model = model
        self.endpoint = Endpoint(
            self.model,
            options.get("base_url"),
            options.get("api_key_env"),
            options.get("api_version"),
            options.get("headers"),
        )
        self._url_in_keys = self.endpoint.url
        if (earlier := options.get("moved_from")) is not None:
            with errors_in("moved_from"):
                self._url_in_keys = Endpoint(model, earlier, "", options.get("api_version")).url
        self.parameters = Parameters(
            self.endpoint,
            {**(needs or {}), **(options.get("parameters") or {})},
            options.get("temperature"),
            options.get("max_tokens"),
        )
        self._users_parameters = set(options.get("parameters") or ())
        given, rates = self.parameters.given, options.get("usd_per_million_tokens")
        self.direct_billing, self.batch_billing = (
            Billing(self.model, self.endpoint, given, usd_per_call, rates, batch=batch)
            for batch in (False, True)
        )
        self.billing = self.batch_billing if options.get("batch") else self.direct_billing
        self.terms = {
            "model": model,
            "base_url": self.endpoint.redact(self.endpoint.base_url),
            "usd_per_call": usd_per_call,
            "usd_per_million_tokens": rates and dict(rates),
        }
        """What decides the price of a batch. It is stored with each one."""
        listed = self.billing.listed
        self.by_openai = bool(listed and listed.by_openai)
        if listed and listed.by_openai and listed.charges_for_caching:
            self.parameters.decline_cache()
        self._default_limit = default_limit
        self._parameter_tokens = len(json.dumps(given))
        self._http_client = options.get("http_client")
        self._connection: Connection | None = None
        self._unbounded: str | None = None
        """Why no dollar cap could hold any longer."""
        self._secrets: list[str] = []
        self._window = math.inf
        """The most tokens in a prompt and its reply together, once the server has said."""
        self.output_limit = OutputLimit()
        self.usd_left: Callable[[], float] = lambda: math.inf
        """What the dollar caps still allow. A run sets it."""

    @property
    def limit(self) -> int | None:
        """With no limit a call has no worst case short of the whole context window."""
        default = self._default_limit if self.billing.by_token else None
        return self.parameters.given_limit or default

    def fingerprint(self, *more: object) -> str:
        """A hash of `more`, and of all that could change a reply that is not cut off."""
        parts = self._url_in_keys, self.model, self.parameters.given, more
        return blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()

    def settings(self) -> dict[str, object]:
        # Some gateways take another service's key as a parameter.
        parameters = {
            name: value if len(json.dumps(value)) < SHORTEST_REAL_KEY else "(set)"
            for name, value in self.parameters.given.items()
        }
        return {
            "model": self.model,
            "base_url": self.terms["base_url"],
            "max_tokens": self.limit,
            "parameters": parameters,
        } | ({"headers": names} if (names := sorted(self.endpoint.given_headers)) else {})

    def most_input_tokens(self, request: ChatRequest) -> int:
        images = sum(image_tokens(self.model, image).most for image in request.images)
        texts = most_tokens(request.texts, by_openai=self.by_openai)
        return texts + images + self._parameter_tokens

    def worst_case(self, request: ChatRequest) -> Cost:
        """The most that the request can cost, with the full limit on output."""
        return self.billing.worst_case(self.most_input_tokens(request), self.limit or 0)

    def reservation(self, request: ChatRequest) -> Cost:
        """The worst case, with a lower limit if the cap is tight. Pass it on to `ask`."""
        full = self.worst_case(request)
        if not (self.billing.by_token and full.usd):
            return full
        limit = self.output_limit.for_a_call(full.output_tokens, full.usd, self.usd_left())
        return full if limit == self.limit else self.billing.worst_case(full.input_tokens, limit)

    def body(self, request: ChatRequest, worst_case: Cost) -> dict[str, Any]:
        """The request's JSON. Its limit on output is `worst_case.output_tokens`."""
        max_price = self.billing.max_price(worst_case.input_tokens)
        sent = self.parameters.sent(worst_case.output_tokens, max_price)
        sent |= {k: v for k, v in (request.needs or {}).items() if k not in self._users_parameters}
        try:
            return {"model": self.model, "messages": request.to_json(), **sent}
        except InputError as error:  # An image has changed since the data was read.
            raise OracleDead(str(error), cost=FREE) from None

    def connect(self) -> "Connection":
        """Check the key and load the HTTP client. Nothing is sent."""
        if self._connection is None:
            from rmo_adapters.llm.connection import Connection

            self.endpoint.check_secrets()
            self._connection = Connection(self.endpoint, self._http_client)
            # Local servers take stand-ins such as "ollama", which must stay in a text.
            self._secrets = self.endpoint.secrets(SHORTEST_REAL_KEY)
        return self._connection

    async def close(self) -> None:
        connection, self._connection, self._unbounded = self._connection, None, None
        if connection:
            await connection.close()

    async def ask(
        self, request: ChatRequest, extra_call: Callable[[], bool], reserved: Cost | None = None
    ) -> ChatReply:
        """`extra_call` counts a second request against the caps, if they have room."""
        if self.billing is self.batch_billing:
            raise OracleDead("With batch = true, only a run can send requests.", cost=FREE)
        self.check_bill()
        worst_case = reserved or self.worst_case(request)
        body, limit = self.body(request, worst_case), worst_case.output_tokens
        outcome = await self._post_within_window(body, worst_case, extra_call)
        if isinstance(outcome, Refusal):
            prompt_usd = self.billing.worst_case(worst_case.input_tokens, 0).usd
            fault = self.fault(outcome, body, prompt_usd)
            raise fault or await self._diagnose(request, outcome, limit, extra_call)
        completion, cost = outcome
        self.output_limit.note(completion, cost, limit, self.limit or 0)
        reply = self.read(request, completion, cost)
        self_hosted = self.endpoint.self_hosted or completion.system_fingerprint == "fp_ollama"
        if self_hosted and may_be_cut(request.texts, cost.input_tokens):
            if not extra_call():
                raise Unavailable(_NO_CALL_LEFT, cost=cost, after=0.0)
            return reply._replace(cost=await self._recount(request, worst_case, cost))
        return reply

    async def _post_within_window(
        self, body: dict[str, Any], worst_case: Cost, extra_call: Callable[[], bool]
    ) -> tuple[Completion, Cost] | Refusal:
        """vLLM refuses a call if the prompt and the limit together pass the model's window.

        The window then leaves less room than the limit, so the call is bounded without one.
        """
        limit = worst_case.output_tokens
        if limit < self._window:
            outcome = await self._post(body, worst_case)
            ours = limit and not self.parameters.given_limit
            if not (ours and isinstance(outcome, Refusal) and outcome.blames_the_limit(limit)):
                return outcome
            if stated := _WINDOW.search(outcome.message):
                self._window = int(stated[1])
            if not extra_call():
                raise Unavailable(_NO_CALL_LEFT, cost=FREE, after=0.0)
        unlimited = {key: value for key, value in body.items() if key not in LIMIT_NAMES}
        return await self._post(unlimited, worst_case)

    async def _post(self, body: object, worst_case: Cost) -> tuple[Completion, Cost] | Refusal:
        outcome = await self.connect().post(self.endpoint.url, body)
        return outcome if isinstance(outcome, Refusal) else self.priced(*outcome, worst_case)

    def priced(
        self, raw: str | bytes, headers: Mapping[str, str], worst_case: Cost
    ) -> tuple[Completion, Cost] | Refusal:
        """Parse and price a reply of status 200, which may hold an error all the same."""
        completion, limited = Completion.parse(raw, headers), self.billing.by_token
        cost = self.billing.cost(completion)
        # A call that has just shown the server to be paid was sent with no limit, so it is excused.
        if limited == self.billing.by_token:
            self._check_cost(cost, worst_case)
        if not completion.error or completion.choices:
            return completion, cost
        refusal = Refusal.of(502, completion.error)
        status = code if (code := refusal.error.get("code")) in range(400, 600) else 502
        return refusal._replace(status=int(status or 0), billed=cost if completion.usage else None)

    def _check_cost(self, cost: Cost, worst_case: Cost) -> None:
        most = self.billing.worst_case(worst_case.input_tokens, worst_case.output_tokens).usd
        if cost.usd is not None and most is not None and cost.usd > most + 1e-12:
            self._unbounded = (
                f"A call cost ${cost.usd:.6f}, above its worst case of ${most:.6f}, so no dollar "
                f"cap could hold. The server ignores {self.parameters.limit_name} or charges more "
                "than its listed price. Set usd_per_call to the most that a call can cost."
            )
        elif cost.usd is None and self.billing.unpriced and self.usd_left() < math.inf:
            self._unbounded = (
                f"{self.model} looks like a hosted model behind a proxy. Its price is not listed "
                "and the proxy reports no cost, so no dollar cap could hold. Set "
                "usd_per_million_tokens, or usd_per_call = 0 if it is free."
            )

    def check_bill(self) -> None:
        """Refuse to send more after a call that cost more than any cap could have allowed for."""
        if self._unbounded:
            raise OracleDead(self._unbounded, cost=FREE)

    def fault(
        self, refusal: Refusal, body: Mapping[str, Any], prompt_usd: float | None = 0.0
    ) -> Fault | None:
        """None if the refusal's cause is unclear. `prompt_usd` is the most that the input costs."""
        if self.parameters.amend(refusal, body):
            said = refusal.said(self.endpoint)
            return Unavailable(f"The request will be reworded ({said})", cost=FREE, after=0.0)
        return evident_fault(refusal, self.endpoint, _parameters_in(body), Cost(prompt_usd))

    def refused(self, refusal: Refusal, cost: Cost) -> NoVerdict:
        return NoVerdict(
            f"The server refused this prompt ({refusal.said(self.endpoint)})", cost=cost
        )

    async def _diagnose(
        self, request: ChatRequest, refusal: Refusal, limit: int, extra_call: Callable[[], bool]
    ) -> Fault:
        """Send a trivial prompt, to see whether the server refuses all prompts or just this one.

        The refused call's reservation pays for it.
        """
        if refusal.billed:
            return self.refused(refusal, refusal.billed)
        probes = [_TRIVIAL_IMAGE, _TRIVIAL] if request.images else [_TRIVIAL]
        for probe in probes:
            if not extra_call():
                return Unavailable(_NO_CALL_LEFT, cost=FREE, after=0.0)
            worst_case = self.billing.worst_case(self.most_input_tokens(probe), limit)
            body = self.body(probe, worst_case)
            outcome = await self._post(body, worst_case)
            if not isinstance(outcome, Refusal):
                if probe is probes[0]:
                    return self.refused(refusal, outcome[1])
                return takes_no_images(refusal._replace(billed=outcome[1]), self.endpoint)
            fault = self.fault(outcome, body)
            if isinstance(fault, TryAgain | OracleDead):
                return fault
            refusal = outcome
        return settings_fault(refusal, self.endpoint, _parameters_in(body))

    async def _recount(self, request: ChatRequest, worst_case: Cost, cost: Cost) -> Cost:
        """Send a longer prompt. If it counts as many tokens, the server cut both of them short."""
        last = "user", joined([request.texts[-1], _PADDING], "")
        padded = ChatRequest([*request.messages[:-1], last])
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
        text, refusal = map(self.without_secrets, (choice.text, choice.message.refusal or ""))
        return ChatReply(text, cost, choice.cut_off, refusal or None, choice.tokens)

    def without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text

    def cut_off(self, reply: ChatReply, whose: str) -> NoVerdict:
        limit = f"max_tokens = {self.limit}" if self.limit else "the server's own limit"
        return NoVerdict(
            f"The reply of {whose} was cut off at {limit}, which counts thinking too. "
            "Raise max_tokens.",
            cost=reply.cost,
        )


def _parameters_in(body: Mapping[str, Any]) -> list[str]:
    return [name for name in body if name not in ("model", "messages")]


def _cut_short(cost: Cost) -> TooLong:
    return TooLong(
        f"The prompt is too long for the model: the server read only {cost.input_tokens} "
        "tokens of it. Give the server a larger context (OLLAMA_CONTEXT_LENGTH in Ollama).",
        cost=cost,
    )


def split_options(options: Mapping[str, Any]) -> tuple[ChatOptions, dict[str, Any]]:
    """A constructor's keywords, as those for `Chat` and those for the base class."""
    rest: dict[str, Any] = dict(options)
    ours: Any = {key: rest.pop(key) for key in ChatOptions.__annotations__ if key in rest}
    return ours, rest
