"""A chat model as judges and candidates use it: messages in, a reply and its cost out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple, Required, TypedDict

from pydantic import ValidationError

from rmo_adapters.llm.billing import Billing
from rmo_adapters.llm.completion import Choice, Completion, Token
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal, fault_for
from rmo_adapters.llm.token_bounds import most_tokens, was_cut
from rmo_async.budget import FREE, Cost, check_amount
from rmo_async.errors import InputError
from rmo_async.faults import Fault, NoVerdict, OracleDead, TryAgain
from rmo_async.service import Service

if TYPE_CHECKING:
    import httpx2

    from rmo_adapters.llm.connection import Connection

DEFAULT_MAX_TOKENS = 4096
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_OURS = ("model", "messages", "stream")
_SHORTEST_REAL_KEY = 12


class ChatOptions(TypedDict, total=False):
    model: Required[str]
    base_url: str | None
    api_key_env: str | None
    api_version: str | None
    max_tokens: int | None
    temperature: float | None
    parameters: Mapping[str, Any] | None
    usd_per_million_tokens: Mapping[str, float] | None
    http_client: "httpx2.AsyncClient | None"


class Reply(NamedTuple):
    text: str
    cost: Cost
    cut_off: bool
    refusal: str | None
    tokens: Sequence[Token]


Messages = Sequence[tuple[str, str]]
"""Roles and their texts."""


class Chat:
    def __init__(
        self,
        service: Service,
        options: ChatOptions,
        needs: Mapping[str, Any] | None = None,
        *,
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
        self.parameters = {**(needs or {}), **_given_parameters(options)}
        rates = options.get("usd_per_million_tokens")
        self._billing = Billing(
            self.model, self.endpoint, self.parameters, service.usd_per_call, rates
        )
        self._may_rename_limit = not self.parameters.keys() & _LIMIT_NAMES
        self._limit_name, self.given_limit = self._take_limit(options.get("max_tokens"))
        self._first_limit_name = self._limit_name
        # With no limit a call has no worst case short of the whole context window.
        self.limit = self.given_limit or (default_limit if self._billing.tariff else None)
        self._parameter_tokens = len(json.dumps(self.parameters))
        self._http_client = options.get("http_client")
        self._concurrency = service.concurrency
        self._connection: Connection | None = None
        self._overrun: str | None = None

    def _take_limit(self, max_tokens: int | None) -> tuple[str, int | None]:
        given = [(n, self.parameters.pop(n)) for n in _LIMIT_NAMES if n in self.parameters]
        # OpenAI's reasoning models reject the old name, and many others ignore the new one.
        modern = self.endpoint.provider in ("openai", "azure") or bool(self.endpoint.api_version)
        if max_tokens is not None or not given:
            given.append((_LIMIT_NAMES[modern], max_tokens))
        if len(given) > 1:
            raise InputError("the limit on output tokens is set twice.")
        name, limit = given[0]
        check_amount(name, limit, positive=True, whole=True)
        return name, None if limit is None else int(limit)

    def fingerprint(self, *more: object) -> str:
        """A hash of `more`, and of all that could change a reply that is not cut off."""
        parts = json.dumps((self.endpoint.url, self.model, self.parameters, more), sort_keys=True)
        return blake2b(parts.encode(), digest_size=16).hexdigest()

    def settings(self) -> dict[str, object]:
        # Some gateways take another service's key as a parameter.
        parameters = {
            name: value if len(json.dumps(value)) < _SHORTEST_REAL_KEY else "(set)"
            for name, value in self.parameters.items()
        }
        return {
            "model": self.model,
            "base_url": self.endpoint.redact(self.endpoint.base_url),
            "max_tokens": self.limit,
            "parameters": parameters,
        }

    def typical_price(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._billing.typical(input_tokens, min(output_tokens, self.limit or output_tokens))

    def worst_case(self, messages: Messages) -> Cost:
        most_in = most_tokens(text for _, text in messages) + self._parameter_tokens
        return self._billing.worst_case(most_in, self.limit or 0)

    def connect(self) -> "Connection":
        """Check the key and load the SDK. Nothing is sent."""
        if self._connection is None:
            self.endpoint.check_key()
            from rmo_adapters.llm.connection import Connection

            self._connection = Connection(self.endpoint, self._concurrency, self._http_client)
            self._key = self.endpoint.key
        return self._connection

    async def close(self) -> None:
        connection, self._connection, self._overrun = self._connection, None, None
        if connection:
            await connection.close()

    def cut_off(self, reply: Reply, whose: str) -> NoVerdict:
        limit = f"max_tokens = {self.limit}" if self.limit else "the server's own limit"
        return NoVerdict(
            f"The reply of {whose} was cut off at {limit}, which counts thinking too. "
            "Raise max_tokens.",
            cost=reply.cost,
        )

    async def ask(self, messages: Messages, typed: Sequence[Mapping[str, Any]] = ()) -> Reply:
        """`typed` is sent in place of `messages`, which then spell it out for the bounds."""
        if self._overrun:
            raise OracleDead(self._overrun, cost=FREE)
        limit_name, reserved = self._limit_name, self.worst_case(messages)
        sent = {**self.parameters, limit_name: self.limit} if self.limit else self.parameters
        sent = self._billing.capped(sent, reserved.input_tokens)
        turns = typed or [{"role": role, "content": text} for role, text in messages]
        body = json.dumps({"model": self.model, "messages": turns, **sent}).encode()
        outcome = await self.connect().post(body)
        if isinstance(outcome, Refusal):
            raise self._renamed_limit(outcome, limit_name) or self._fault(outcome, sent)
        try:
            completion = Completion.model_validate_json(outcome)
        except ValidationError:
            raise TryAgain("The reply is not a JSON object. Is base_url right?") from None
        cost = self._cost(completion, reserved.usd)
        choice = self._choice(completion, cost, sent)
        if completion.usage and was_cut([text for _, text in messages], cost.input_tokens):
            raise NoVerdict(
                f"The prompt is too long for the model: the server read only {cost.input_tokens} "
                "tokens of it. Give the server a larger context (OLLAMA_CONTEXT_LENGTH in Ollama).",
                cost=cost,
            )
        tokens = choice.logprobs.content if choice.logprobs else None
        text, refusal = map(self._without_key, (choice.text, choice.message.refusal or ""))
        return Reply(text, cost, choice.finish_reason == "length", refusal or None, tokens or ())

    def _without_key(self, text: str) -> str:
        # Local servers take stand-ins such as "ollama", which must stay in a text.
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_REAL_KEY else text

    def _choice(self, completion: Completion, cost: Cost, sent: Mapping[str, Any]) -> Choice:
        if completion.error and not completion.choices:
            refusal = Refusal.of(502, completion.error, {})
            if (status := refusal.error.get("code")) in range(400, 600):
                refusal = refusal._replace(status=int(status or 0))
            fault = self._fault(refusal, sent)
            fault.cost = cost
            raise fault
        choice = completion.choices[0] if completion.choices else None
        if choice is None or not (choice.finish_reason or choice.text or choice.message.refusal):
            raise TryAgain("The reply holds no message.", cost=cost)
        if choice.finish_reason in ("error", "abort", "insufficient_system_resource"):
            raise TryAgain("The server failed in the middle of its reply.", cost=cost)
        if choice.finish_reason == "content_filter":
            raise NoVerdict("The provider's content filter stopped the reply.", cost=cost)
        return choice

    def _cost(self, completion: Completion, reserved: float | None) -> Cost:
        cost = self._billing.cost(completion)
        usd = cost.usd
        if usd is not None and reserved is not None and usd > reserved:
            # This reply is paid for, so it is kept. The next call is the one refused.
            self._overrun = (
                f"A call cost ${usd:.6f}, above its worst case of ${reserved:.6f}, so no dollar "
                f"cap could hold. The server ignores {self._limit_name} or charges more than its "
                "listed price. Set usd_per_call to the most that a call can cost."
            )
        return cost

    def _renamed_limit(self, refusal: Refusal, sent_as: str) -> TryAgain | None:
        """Try the limit's other name, once, if the user did not choose one."""
        if not (self.limit and self._may_rename_limit and sent_as == self._first_limit_name):
            return None
        if refusal.status not in (400, 422) or not refusal.calls_unknown(sent_as):
            return None
        (self._limit_name,) = set(_LIMIT_NAMES) - {sent_as}
        return TryAgain(f"The model wants {self._limit_name}.", cost=FREE, after=0.0)

    def _fault(self, refusal: Refusal, sent: Mapping[str, Any]) -> Fault:
        if self.endpoint.key:
            hint = f"Check the key in {self.endpoint.key_variable}."
        else:
            hint = "No key was sent: name its environment variable in api_key_env."
        return fault_for(refusal, self.endpoint.redact(refusal.message), sent, hint)


def _given_parameters(options: ChatOptions) -> dict[str, Any]:
    parameters = dict(options.get("parameters") or {})
    if (temperature := options.get("temperature")) is not None:
        check_amount("temperature", temperature)
        parameters["temperature"] = float(temperature)
    for name in _OURS:
        if name in parameters:
            raise InputError(f"{name} cannot be set in parameters.")
    if parameters.get("n", 1) != 1:
        raise InputError("the parameter n would pay for replies that are never read.")
    try:
        json.dumps(parameters, allow_nan=False, sort_keys=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"parameters must be JSON values ({error}).") from None
    return parameters


def split_options(options: Mapping[str, Any]) -> tuple[ChatOptions, dict[str, Any]]:
    """A constructor's keywords, as those for `Chat` and those for the base class."""
    rest: dict[str, Any] = dict(options)
    ours: Any = {key: rest.pop(key) for key in ChatOptions.__annotations__ if key in rest}
    return ours, rest


@contextmanager
def naming(service: str) -> Iterator[None]:
    """Say which judge or candidate a bad setting belongs to."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{service}: {error}") from None
