"""What a chat model's calls cost: typically, at worst, and in fact."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rmo_adapters.llm.completion import Completion, Usage
from rmo_adapters.llm.endpoint import Endpoint
from rmo_async import Cost, InputError

if TYPE_CHECKING:
    from rmo_adapters.llm.prices import Tariff

_BILLED_APART = (
    *("web_search_options", "search_parameters", "plugins", "tools"),
    *("models", "prediction", "audio", "best_of"),
)
# These pay a fee for each search, which the price table does not tell.
_SEARCHES = re.compile(r"\bsonar\b|-search-|deep-research|:online\b")
# OpenRouter lists one provider's price. Held to just that, most calls would have no fallback.
_ROUTING_ROOM = 2.0
_ROUNDING = 1.01


class Billing:
    """A tariff for tokens, or else a flat price, which is None if unknown."""

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        parameters: Mapping[str, Any],
        usd_per_call: float | None,
        rates: Mapping[str, float] | None,
        *,
        batch: bool = False,
    ) -> None:
        self._routed = endpoint.provider == "openrouter"
        self._headroom = _ROUTING_ROOM if self._routed and rates is None else 1.0
        self._flat = usd_per_call
        self._tariff: Tariff | None = None
        self._reported: Cost | None = None
        """The sum of the calls that cost more than was guessed. Worst cases scale from it."""
        self.listed: Tariff | None = None
        """What the price table says, even if the user gave other rates."""
        self.guessed = endpoint.local and usd_per_call is None and rates is None
        """A loopback address may be a free server or a proxy to any paid one."""
        self._hosted_name = False
        if usd_per_call is not None:
            if rates is not None:
                raise InputError("set usd_per_call or usd_per_million_tokens, not both.")
            return
        from rmo_adapters.llm import prices

        self.listed = prices.Tariff.listed(model, endpoint, parameters, batch=batch)
        tariff = self.listed if rates is None else prices.Tariff.given(rates)
        if tariff is None:
            # A server that wants a key or headers, or takes batches, is likely a proxy.
            proxy = endpoint.key_variable or endpoint.given_headers or batch
            self._flat = 0.0 if endpoint.local and not proxy else None
            self._hosted_name = self._flat == 0 and prices.behind_a_proxy(model) is not None
        elif not tariff.most(1, 1):
            self._flat = 0.0
        elif extra := next((n for n in _BILLED_APART if _is_on(parameters.get(n))), None):
            raise InputError(
                f"the parameter {extra} has costs that a price for tokens does not cover. "
                "Set usd_per_call to the most that a call can cost."
            )
        elif not _SEARCHES.search(model):
            self._tariff = tariff

    @property
    def by_token(self) -> bool:
        return bool(self._tariff or self._reported)

    @property
    def unpriced(self) -> bool:
        """Whether it has a hosted model's name on loopback, but no listed or reported price."""
        return self._hosted_name and not self._reported

    def typical(self, input_tokens: int, output_tokens: int) -> float | None:
        usage = Usage(prompt_tokens=input_tokens, completion_tokens=output_tokens)
        return self._tariff.usd(usage) if self._tariff else self._flat

    def worst_case(self, input_tokens: int, output_tokens: int) -> Cost:
        tariff, seen = self._tariff, self._reported
        usd = self._headroom * tariff.most(input_tokens, output_tokens) if tariff else self._flat
        if seen and seen.usd and usd is not None:
            # The bill lies between two extremes: input is free, or is as dear as output.
            all_tokens = (input_tokens + output_tokens) / (seen.input_tokens + seen.output_tokens)
            times = max(output_tokens / seen.output_tokens, all_tokens)
            usd = max(usd, seen.usd * times)
        return Cost(usd, input_tokens, output_tokens)

    def max_price(self, input_tokens: int) -> dict[str, float]:
        """For OpenRouter, which is to use no provider dearer than the worst case."""
        if not (self._routed and self._tariff):
            return {}
        rates = self._tariff.dearest(input_tokens)
        most = {"prompt": rates.input, "completion": rates.output, "request": rates.request / 1e6}
        return {name: self._headroom * rate for name, rate in most.items()}

    def cost(self, completion: Completion) -> Cost:
        """The server's own figure, if any. One above a guessed price raises later worst cases."""
        usage, usd, reported = completion.usage, self._flat, completion.reported_usd
        if self.unpriced and not reported:
            usd = None
        if usage is None:
            return Cost(reported or (None if self.by_token else usd))
        if self._tariff:
            usd = self._tariff.usd(usage, completion.service_tier)
        if reported and self.guessed and usd is not None and reported > usd * _ROUNDING:
            seen = self._reported or Cost(0.0)
            self._reported = Cost(
                (seen.usd or 0.0) + reported,
                seen.input_tokens + usage.prompt_tokens,
                seen.output_tokens + max(usage.output_tokens, 1),
            )
        # Proxies report 0 for a model whose price they don't know.
        if reported or (self._routed and reported is not None):
            usd = reported
        elif self._reported and reported is None:
            usd = self.worst_case(usage.prompt_tokens, usage.output_tokens).usd
        return Cost(usd, usage.prompt_tokens, usage.output_tokens)


def _is_on(value: object) -> bool:
    """False for a parameter that is absent, or a list of plugins that are all turned off."""
    if isinstance(value, list):
        return not all(isinstance(one, dict) and one.get("enabled") is False for one in value)
    return value is not None
