"""What tokens cost, from the user or from genai-prices. Import this late: the table is large."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import genai_prices
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice, TieredPrices

from rmo_adapters.llm.completion import Usage
from rmo_adapters.llm.endpoint import Endpoint
from rmo_async import InputError
from rmo_async.plugins import check_amount, suggest

_RATES = {"input": "input_mtok", "output": "output_mtok", "cached_input": "cache_read_mtok"}
_PRICE_PARAMETERS = ("service_tier", "speed")
# A proxy such as LiteLLM's puts the host before a model's name, as in groq/llama-3.1-8b-instant.
# The values are the hosts' ids in genai-prices.
_HOSTS_BY_PREFIX = {
    **{name: name for name in ("openai", "azure", "anthropic", "groq", "openrouter", "mistral")},
    **{name: name for name in ("deepseek", "cohere", "cerebras", "perplexity")},
    "azure_ai": "azure",
    "bedrock": "aws",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "together_ai": "together",
    "vertex_ai": "google",
    "xai": "x-ai",
}
_BEDROCK_ID = re.compile(
    r"arn:aws|(?:[a-z-]+\.)?(?:ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral"
    r"|moonshot(?:ai)?|nvidia|openai|qwen|writer|zai)\.[a-z]"
)
_ONLY_HOSTED = re.compile(r"(?:claude|gemini|grok|gpt-[3-9]|o[1-9])(?:o\b|\b)")
_BEFORE_THE_SURCHARGE = re.compile(r"(?:ft:|chat)?gpt-(?:[34]|5(?:\.[123])?(?:-|$))|o[134]\b")
_REGIONAL_SURCHARGE = 1.1
"""At OpenAI's regional hosts, for models released from 5 March 2026, starting with gpt-5.4."""
_BATCH_DISCOUNT = 0.5
"""Azure and Groq give it for every model, and genai-prices lists it for only some."""


class Rates(NamedTuple):
    """Dollars for a million tokens. The library's own sums took an eighth of a call's time."""

    input: float
    cached: float
    written: float
    output: float
    request: float

    @classmethod
    def of(cls, prices: ModelPrice, input_tokens: int) -> "Rates":
        """A long prompt moves all of a call's tokens to a higher tier."""
        listed = vars(prices)

        def rate(name: str, otherwise: float = 0.0) -> float:
            price = listed.get(name)
            if isinstance(price, TieredPrices):
                passed = [tier.price for tier in price.tiers if input_tokens > tier.start]
                price = passed[-1] if passed else price.base
            return otherwise if price is None else float(price)

        plain = rate("input_mtok")
        return cls(
            plain,
            rate("cache_read_mtok", plain),
            rate("cache_write_mtok", plain),
            max(rate("output_mtok"), rate("output_reasoning_mtok")),
            rate("requests_kcount") * 1000,
        )

    def times(self, factor: float) -> "Rates":
        return Rates(*(factor * rate for rate in self))

    def usd(self, plain: int, cached: int, written: int, output: int) -> float:
        inputs = plain * self.input + cached * self.cached + written * self.written
        millionths = inputs + output * self.output + self.request
        return round(millionths * 1e6) / 1e12  # To 12 places, and quicker than round(x, 12).


class Tariff:
    def __init__(
        self,
        model: ModelInfo,
        parameters: Mapping[str, object],
        provider: str = "",
        *,
        batch: bool = False,
        regional: bool = False,
    ) -> None:
        self._model = model
        self.by_openai = provider in ("openai", "azure")
        self._batch = batch
        self._asked = {key: str(parameters[key]) for key in _PRICE_PARAMETERS if key in parameters}
        if batch:
            self._asked = {"processing": "batch"}
        now = datetime.now(UTC)
        unlisted = batch and model.get_prices(now, self._asked) == model.get_prices(now)
        self._halved = unlisted and provider in ("azure", "groq")
        self._surcharged = regional and not _BEFORE_THE_SURCHARGE.match(model.id)
        # Some prices change with the hour. A server may not grant the tier asked for, and an
        # OpenAI project can be set to the dearest one.
        self._possible: list[ModelPrice] = []
        contexts = [self._asked] if batch else [self._asked, None, {"service_tier": "priority"}]
        for hours in range(25):
            for context in contexts:
                prices = model.get_prices(now + timedelta(hours=hours), context)
                if prices not in self._possible:
                    self._possible.append(prices)
        self._tier_starts = sorted(
            tier.start
            for prices in self._possible
            for price in vars(prices).values()
            if isinstance(price, TieredPrices)
            for tier in price.tiers
        )
        self._dearest: dict[int, Rates] = {}

    def _rates(self, prices: ModelPrice, input_tokens: int) -> Rates:
        rates = Rates.of(prices, input_tokens)
        if self._halved:  # The discounts for batches and for cached tokens don't add up.
            return rates._replace(cached=rates.input).times(_BATCH_DISCOUNT)
        return rates.times(_REGIONAL_SURCHARGE) if self._surcharged else rates

    @property
    def charges_for_caching(self) -> bool:
        rates = Rates.of(self._possible[0], 0)
        return rates.written > rates.input

    @classmethod
    def given(cls, rates: Mapping[str, float]) -> "Tariff":
        """From dollars for a million tokens."""
        if not isinstance(rates, Mapping) or not {"input", "output"} <= rates.keys():
            raise InputError("usd_per_million_tokens needs both input and output.")
        for key, rate in rates.items():
            if key not in _RATES:
                raise InputError(f"usd_per_million_tokens has no {key!r}. {suggest(key, _RATES)}")
            check_amount(f"usd_per_million_tokens.{key}", "nothing" if rate is None else rate)
        prices = ModelPrice(**{_RATES[key]: Decimal(str(rate)) for key, rate in rates.items()})
        return cls(ModelInfo(id="", match=ClauseEquals(""), prices=prices), {})

    @classmethod
    def listed(
        cls,
        model: str,
        endpoint: Endpoint,
        parameters: Mapping[str, object],
        *,
        batch: bool = False,
    ) -> "Tariff | None":
        """A loopback address with a hosted model's name may be a proxy, so it is priced too."""
        provider, nothing = endpoint.provider, genai_prices.Usage()
        if endpoint.local:
            provider, model = behind_a_proxy(model) or (None, model)
            if not provider and _is_ollamas(model):
                return None
        try:
            if endpoint.local or provider:
                found = genai_prices.calc_price(nothing, model, provider_id=provider)
            else:
                found = genai_prices.calc_price(nothing, model, provider_api_url=endpoint.base_url)
        except LookupError:
            return None
        if found.model_price.output_mtok is None:
            return None
        return cls(
            found.model, parameters, found.provider.id, batch=batch, regional=endpoint.regional
        )

    def usd(self, usage: Usage, service_tier: str | None = None) -> float:
        plain, cached, written = usage.prompt_tokens, 0, 0
        if details := usage.prompt_tokens_details:
            cached = min(details.cached_tokens or 0, plain)
            written = min(details.cache_write_tokens or 0, plain - cached)
        granted = {"service_tier": service_tier} if service_tier and not self._batch else {}
        context = self._asked | granted
        rates = self._rates(self._model.get_prices(datetime.now(UTC), context), plain)
        return rates.usd(plain - cached - written, cached, written, usage.output_tokens)

    def dearest(self, input_tokens: int) -> Rates:
        """The highest rates that could apply to this many tokens, or fewer."""
        tier = bisect_left(self._tier_starts, input_tokens)
        if tier not in self._dearest:
            possible = [self._rates(prices, input_tokens) for prices in self._possible]
            rates = Rates(*map(max, zip(*possible, strict=True)))
            self._dearest[tier] = rates._replace(input=max(rates[:3]))
        return self._dearest[tier]

    def most(self, input_tokens: int, output_tokens: int) -> float:
        return self.dearest(input_tokens).usd(input_tokens, 0, 0, output_tokens)


def behind_a_proxy(model: str) -> tuple[str | None, str] | None:
    """If this is a hosted model's name: its host, if the name tells, and its name there."""
    prefix, _, rest = model.partition("/")
    # vLLM serves the open weights of openai/gpt-oss under the same form of name.
    if rest and prefix in _HOSTS_BY_PREFIX and not model.startswith("openai/gpt-oss"):
        return _HOSTS_BY_PREFIX[prefix], rest
    if _BEDROCK_ID.match(model):
        return "aws", model
    name = model.rpartition("/")[2]
    return (None, name) if _ONLY_HOSTED.match(name) and not _is_ollamas(name) else None


def _is_ollamas(model: str) -> bool:
    """Whether it has a tag, as in deepseek-r1:8b."""
    return model.count(":") == 1
