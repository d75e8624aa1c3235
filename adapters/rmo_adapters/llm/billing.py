"""What a chat model's calls cost: typically, at worst, and in fact."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rmo_adapters.llm.completion import Completion, Usage
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.parameters import Parameters
from rmo_async import Cost, InputError, OracleDead
from rmo_async.plugins import FREE

if TYPE_CHECKING:
    from rmo_adapters.llm.prices import Tariff

_BILLED_APART = (
    *("web_search_options", "search_parameters", "plugins", "tools"),
    *("models", "prediction", "audio", "best_of"),
)
# These pay a fee for each search, which the price table does not tell.
_SEARCHES = re.compile(r"\bsonar\b|-search-|deep-research|:online\b")
# OpenRouter lists one provider's price. We allow twice that, so that it can fall back on others.
_ROUTING_ROOM = 2.0
_ROUNDING = 1.01


class Billing:
    """Calls are priced by their tokens, or else at a flat price, which is None if unknown."""

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        parameters: Parameters,
        usd_per_call: float | None,
        rates: Mapping[str, float] | None,
        *,
        batch: bool = False,
    ) -> None:
        self._model, self._endpoint, self._parameters = model, endpoint, parameters
        self._batch, self._users_price = batch, usd_per_call is not None or rates is not None
        self.usd_left: Callable[[], float] = lambda: math.inf
        """What the dollar caps still allow. A run sets it."""
        self.why_no_cap_holds: str | None = None
        self._routed = endpoint.provider == "openrouter"
        self._headroom = _ROUTING_ROOM if self._routed and rates is None else 1.0
        self._flat = usd_per_call
        self._tariff: Tariff | None = None
        self._reported: Cost | None = None
        """The sum of the calls that a proxy billed above our guess. Worst cases scale from it."""
        self.listed: Tariff | None = None
        """What the price table says, even if the user gave other rates."""
        self.guessed = endpoint.local and not self._users_price
        """A loopback address may be a free server or a proxy to any paid one."""
        self._hosted_name = False
        self._listed_as: dict[str, Tariff | None] = {}
        """For each model that a reply has named."""
        if usd_per_call is not None:
            if rates is not None:
                raise InputError("set usd_per_call or usd_per_million_tokens, not both.")
            return
        from rmo_adapters.llm import prices

        self.listed = prices.Tariff.listed(model, endpoint, parameters.given, batch=batch)
        tariff = self.listed if rates is None else prices.Tariff.given(rates)
        if tariff is None:
            # A server that wants a key or headers, or takes batches, is likely a proxy.
            proxy = endpoint.key_variable or endpoint.given_headers or batch
            self._flat = 0.0 if endpoint.local and not proxy else None
            self._hosted_name = self._flat == 0 and prices.behind_a_proxy(model) is not None
        elif not tariff.most(1, 1):
            self._flat = 0.0
        elif extra := next((n for n in _BILLED_APART if _is_on(parameters.given.get(n))), None):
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
    def _unpriced(self) -> bool:
        """Whether it has a hosted model's name on loopback, but no listed or reported price."""
        return self._hosted_name and not self._reported

    def typical(self, input_tokens: int, output_tokens: int) -> float | None:
        usage = Usage(prompt_tokens=input_tokens, completion_tokens=output_tokens)
        return self._tariff.usd(usage) if self._tariff else self._flat

    def typical_by_mode(self, input_tokens: int, output_tokens: int) -> tuple[float, float] | None:
        """Sent directly and in a batch, if the provider has batches and they are cheaper."""
        if self._users_price or not (self._batch or self._endpoint.batches):
            return None
        other = Billing(
            self._model, self._endpoint, self._parameters, None, None, batch=not self._batch
        )
        modes = (other, self) if self._batch else (self, other)
        direct, batched = (one.typical(input_tokens, output_tokens) for one in modes)
        return (direct, batched) if direct and batched and batched < direct else None

    def worst_case(self, input_tokens: int, output_tokens: int) -> Cost:
        tariff, seen = self._tariff, self._reported
        usd = self._headroom * tariff.most(input_tokens, output_tokens) if tariff else self._flat
        if seen and seen.usd and usd is not None:
            # The proxy's rates are unknown. The bill is highest in one of two cases: input is
            # free, or it costs as much as output.
            all_tokens = (input_tokens + output_tokens) / (seen.input_tokens + seen.output_tokens)
            times = max(output_tokens / seen.output_tokens, all_tokens)
            usd = max(usd, seen.usd * times)
        return Cost(usd, input_tokens, output_tokens)

    def input_alone(self, worst_case: Cost) -> Cost:
        """The most that a request can cost if the model writes nothing."""
        return Cost(self.worst_case(worst_case.input_tokens, 0).usd)

    def max_price(self, input_tokens: int) -> dict[str, float]:
        """For OpenRouter, which is to use no provider dearer than the worst case."""
        if not (self._routed and self._tariff):
            return {}
        rates = self._tariff.dearest(input_tokens)
        most = {"prompt": rates.input, "completion": rates.output, "request": rates.request / 1e6}
        return {name: self._headroom * rate for name, rate in most.items()}

    def cost(self, completion: Completion, worst_case: Cost) -> Cost:
        """What a call cost. If it shows that no cap can hold, `check_caps_can_hold` will raise."""
        had_a_limit = self.by_token
        cost = self._charged(completion)
        if had_a_limit != self.by_token:
            return cost  # It has just shown the server to be paid, and was sent with no limit.
        most = self.worst_case(worst_case.input_tokens, worst_case.output_tokens).usd
        capped = self.usd_left() < math.inf
        if usd := self._usd_of_a_dearer_model(completion, cost):
            if capped:
                real = self._endpoint.redact(str(completion.model))[:100]
                self.why_no_cap_holds = (
                    f"The server says that {real} answered, which costs more than was assumed "
                    f"for {self._model}, so no dollar cap could hold. Set "
                    "usd_per_million_tokens, or usd_per_call = 0 if it is free."
                )
            return cost._replace(usd=usd)
        if cost.usd is not None and most is not None and cost.usd > most + 1e-12:
            self.why_no_cap_holds = (
                f"A call cost ${cost.usd:.6f}, above its worst case of ${most:.6f}, so no dollar "
                f"cap could hold. The server ignores {self._parameters.limit_name} or charges more "
                "than its listed price. Set usd_per_call to the most that a call can cost."
            )
        elif cost.usd is None and self._unpriced and capped:
            self.why_no_cap_holds = (
                f"{self._model} looks like a hosted model behind a proxy. Its price is not listed "
                "and the proxy reports no cost, so no dollar cap could hold. Set "
                "usd_per_million_tokens, or usd_per_call = 0 if it is free."
            )
        return cost

    def check_caps_can_hold(self) -> None:
        """Call it before sending anything."""
        if self.why_no_cap_holds:
            raise OracleDead(self.why_no_cap_holds, cost=FREE)

    def _usd_of_a_dearer_model(self, completion: Completion, cost: Cost) -> float | None:
        """A proxy's alias or an Azure deployment can have any name. The reply has the real one."""
        name, usage = completion.model, completion.usage
        if not name or name == self._model or usage is None or cost.usd is None:
            return None
        if self._users_price or self._routed or completion.reported_usd:
            return None
        if name not in self._listed_as:
            from rmo_adapters.llm import prices

            # A free server's open weights may be in the table too, at some host's price.
            hosted = not self._endpoint.local or prices.behind_a_proxy(name)
            given = self._endpoint, self._parameters.given
            listed = prices.Tariff.listed(name, *given, batch=self._batch) if hosted else None
            self._listed_as[name] = listed
        if not (listed := self._listed_as[name]):
            return None
        usd = listed.usd(usage, completion.service_tier)
        return usd if usd > cost.usd * _ROUNDING else None

    def _charged(self, completion: Completion) -> Cost:
        """The server's own figure, if any. One above a guessed price raises later worst cases."""
        usage, usd, reported = completion.usage, self._flat, completion.reported_usd
        if self._unpriced and not reported:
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
