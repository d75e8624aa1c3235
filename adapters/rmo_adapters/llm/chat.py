"""One chat model: it builds a request, and turns the response into a priced reply or a fault."""

import json
from collections.abc import Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Required, TypedDict

from rmo_adapters.llm.billing import Billing
from rmo_adapters.llm.completion import Completion
from rmo_adapters.llm.endpoint import SHORTEST_REAL_KEY, Endpoint
from rmo_adapters.llm.http_faults import Refusal, evident_fault
from rmo_adapters.llm.image_tokens import image_tokens
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.output_limit import OutputLimit
from rmo_adapters.llm.parameters import Parameters
from rmo_adapters.llm.token_bounds import is_too_few, most_tokens
from rmo_async import Cost, InputError, NoVerdict, OracleDead, TooLong, Unavailable
from rmo_async.plugins import FREE, Fault, check_amount, errors_in

if TYPE_CHECKING:
    import httpx2

    from rmo_adapters.llm.connection import Connection

DEFAULT_MAX_TOKENS = 4096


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


def take_options(options: dict[str, Any], kind: type) -> Any:
    """Remove from a constructor's keywords those of one TypedDict, and return them."""
    return {key: options.pop(key) for key in kind.__annotations__ if key in options}


class Chat:
    """`DirectCaller` and `ChatBatcher` send its requests."""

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
        self.batch, self.poll_seconds = options.get("batch", False), options.get("poll_seconds")
        check_amount("poll_seconds", self.poll_seconds, positive=True)
        if not isinstance(self.batch, bool):
            raise InputError(f"batch must be true or false, not {self.batch!r}.")
        self.endpoint = Endpoint(
            model,
            options.get("base_url"),
            options.get("api_key_env"),
            options.get("api_version"),
            options.get("headers"),
        )
        self._url_in_keys = self.endpoint.url
        if (earlier := options.get("moved_from")) is not None:
            with errors_in("moved_from"):
                self._url_in_keys = Endpoint(model, earlier, "", options.get("api_version")).url
        self._users_parameters = options.get("parameters") or {}
        self.parameters = Parameters(
            self.endpoint,
            {**(needs or {}), **self._users_parameters},
            options.get("temperature"),
            options.get("max_tokens"),
        )
        rates = options.get("usd_per_million_tokens")
        self.billing = Billing(
            model, self.endpoint, self.parameters, usd_per_call, rates, batch=self.batch
        )
        self.terms = {
            "model": model,
            "base_url": self.endpoint.shown_url,
            "usd_per_call": usd_per_call,
            "usd_per_million_tokens": rates and dict(rates),
        }
        """What decides the price of a batch. It is stored with each one."""
        listed = self.billing.listed
        self.by_openai = bool(listed and listed.by_openai)
        if listed and listed.by_openai and listed.charges_for_caching:
            self.parameters.decline_cache()
        self.output_limit = OutputLimit()
        self._default_limit = default_limit
        self._parameter_tokens = len(json.dumps(self.parameters.given))
        self._http_client = options.get("http_client")
        self._connection: Connection | None = None
        self._secrets: list[str] = []

    @property
    def limit(self) -> int | None:
        """On output tokens. Without one, a call's only bound would be the whole context window."""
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
        names = sorted(self.endpoint.given_headers)
        return {
            "model": self.model,
            "base_url": self.endpoint.shown_url,
            "max_tokens": self.limit,
            "parameters": parameters,
            **({"headers": names} if names else {}),
            "batch": self.batch,
        }

    def most_input_tokens(self, request: ChatRequest) -> int:
        images = sum(image_tokens(self.model, image).most for image in request.images)
        texts = most_tokens(request.texts, by_openai=self.by_openai)
        return texts + images + self._parameter_tokens

    def worst_case(self, request: ChatRequest) -> Cost:
        """The most that the request can cost, with the full limit on output."""
        return self.billing.worst_case(self.most_input_tokens(request), self.limit or 0)

    def reservation(self, request: ChatRequest) -> Cost:
        """The worst case, with a lower limit on output if the cap is tight."""
        full = self.worst_case(request)
        if not (self.billing.by_token and full.usd):
            return full
        limit = self.output_limit.for_a_call(full.output_tokens, full.usd, self.billing.usd_left())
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
            self._secrets = self.endpoint.secrets(SHORTEST_REAL_KEY)
        return self._connection

    async def close(self) -> None:
        connection, self._connection, self.billing.why_no_cap_holds = self._connection, None, None
        if connection:
            await connection.close()

    def priced(
        self, raw: str | bytes, headers: Mapping[str, str], worst_case: Cost
    ) -> tuple[Completion, Cost] | Refusal:
        """Parse and price a reply of status 200, which may hold an error all the same."""
        completion = Completion.parse(raw, headers)
        cost = self.billing.cost(completion, worst_case)
        if not completion.error or completion.choices:
            return completion, cost
        refusal = Refusal.of(502, completion.error)
        status = code if (code := refusal.error.get("code")) in range(400, 600) else 502
        return refusal._replace(status=int(status or 0), billed=cost if completion.usage else None)

    def fault(self, refusal: Refusal, body: Mapping[str, Any], prompt: Cost = FREE) -> Fault | None:
        """None if the refusal's cause is unclear. `prompt` is the most that the input costs."""
        if self.parameters.amend(refusal, body):
            said = refusal.said(self.endpoint)
            return Unavailable(f"The request will be reworded ({said})", cost=FREE, after=0.0)
        return evident_fault(refusal, self.endpoint, parameters_in(body), prompt)

    def read(self, request: ChatRequest, completion: Completion, cost: Cost) -> ChatReply:
        choice = completion.finished_choice(cost)
        if is_too_few(cost.input_tokens, request.texts):
            raise prompt_was_cut(cost)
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


def parameters_in(body: Mapping[str, Any]) -> list[str]:
    return [name for name in body if name not in ("model", "messages")]


def prompt_was_cut(cost: Cost) -> TooLong:
    return TooLong(
        f"The prompt is too long for the model: the server read only {cost.input_tokens} "
        "tokens of it. Give the server a larger context (OLLAMA_CONTEXT_LENGTH in Ollama).",
        cost=cost,
    )
