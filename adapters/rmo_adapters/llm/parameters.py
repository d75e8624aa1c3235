"""A request's parameters: the user's, and ours that bound the bill or stop a prompt being cut."""

import json
from collections.abc import Mapping
from typing import Any

from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.http_faults import Refusal
from rmo_async import InputError
from rmo_async.plugins import check_amount

LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_OURS = ("model", "messages", "stream")
_CACHE = "prompt_cache_options"
_COMPRESSION = "context-compression"


class Parameters:
    def __init__(
        self,
        endpoint: Endpoint,
        given: Mapping[str, Any],
        temperature: float | None,
        max_tokens: int | None,
    ) -> None:
        self.given = _checked(given, temperature)
        """Without the limit on output. Only these are in a journal's keys."""
        if endpoint.provider == "anthropic" and self.given.get("logprobs"):
            raise InputError('Anthropic sends no logprobs. Use verdict = "text".')
        self._added: dict[str, Any] = {}
        self._routed = endpoint.provider == "openrouter"
        limits = [(name, self.given.pop(name)) for name in LIMIT_NAMES if name in self.given]
        # OpenAI's reasoning models reject the old name, and many others ignore the new one.
        usual_name = "max_completion_tokens" if endpoint.serves_openai else "max_tokens"
        self._guessed_name = None if limits else usual_name
        if max_tokens is not None or not limits:
            limits.append((usual_name, max_tokens))
        if len(limits) > 1:
            raise InputError("the limit on output tokens is set twice.")
        self.limit_name, limit = limits[0]
        check_amount(self.limit_name, limit, positive=True, whole=True)
        self.given_limit = None if limit is None else int(limit)

    def decline_cache(self) -> None:
        """OpenAI charges for caching a prompt, and no two of ours start alike for long."""
        self._added[_CACHE] = {"mode": "explicit"}

    def sent(self, limit: int | None, max_price: Mapping[str, float]) -> dict[str, Any]:
        sent = {**self._added, **self.given}
        if limit:
            sent[self.limit_name] = limit
        return sent | _for_openrouter(sent, max_price) if self._routed else sent

    def amend(self, refusal: Refusal, sent: Mapping[str, Any]) -> bool:
        """Rename or drop a parameter of our own that the server doesn't know. True if so."""
        if (name := self._guessed_name) and name in sent and refusal.calls_unknown(name):
            (self.limit_name,) = set(LIMIT_NAMES) - {name}
            return True
        if _CACHE in sent.keys() - self.given.keys() and refusal.names(_CACHE):
            self._added.clear()
            return True
        return False


def _for_openrouter(sent: Mapping[str, Any], max_price: Mapping[str, float]) -> dict[str, Any]:
    """By default, it drops a long prompt's middle, ignores logprobs, and may pick any price."""
    plugins, provider = list(sent.get("plugins") or ()), dict(sent.get("provider") or {})
    if "transforms" not in sent and _COMPRESSION not in str(plugins):
        plugins.append({"id": _COMPRESSION, "enabled": False})
    if sent.get("logprobs"):
        provider.setdefault("require_parameters", True)
    if max_price:
        most = provider.get("max_price") or {}
        lower = {name: min(rate, float(most.get(name, "inf"))) for name, rate in max_price.items()}
        provider["max_price"] = most | lower
    return {name: value for name, value in (("plugins", plugins), ("provider", provider)) if value}


def _checked(given: Mapping[str, Any], temperature: float | None) -> dict[str, Any]:
    parameters = dict(given)
    if temperature is not None:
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
