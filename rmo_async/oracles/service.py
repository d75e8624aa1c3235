"""Anything that the scheduler pays for: an oracle, or a live model that writes answers."""

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict, Unpack

from rmo_async.budget import Budget, check_amount
from rmo_async.errors import InputError
from rmo_async.oracles.batcher import Batcher

MAX_CONCURRENCY = 10_000


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Jittered exponential back-off. Times are in seconds."""

    attempts: int = 6
    """Counting the first."""
    first_delay: float = 0.5
    max_delay: float = 30.0
    max_server_delay: float = 600.0
    """A server that asks for a longer wait than this ends the run, which can be resumed."""
    max_outage: float | None = None
    """So does an endpoint that stays down for this long. Left out, it is 60 times `max_delay`."""

    def __post_init__(self) -> None:
        check_amount("Retry attempts", self.attempts, positive=True, whole=True)
        for name in ("first_delay", "max_delay", "max_server_delay", "max_outage"):
            check_amount(f"Retry {name}", getattr(self, name))

    @property
    def longest_outage(self) -> float:
        return 60 * self.max_delay if self.max_outage is None else self.max_outage


class ServiceOptions(TypedDict, total=False):
    """The keywords of every oracle and live model, and their keys in rmo.toml."""

    version: str
    """Change it when old results must not be reused."""
    same_as: str | None
    """The token from the message that its code or arguments changed: keep the old results."""
    depends_on: Sequence[Path | str] | Path | str
    """Files or folders that its results depend on. If one changes, a rerun stops and says so."""
    concurrency: int
    usd_per_call: float | None
    budget: Budget | None
    timeout: float | None
    """In seconds, for one attempt."""
    retry: Retry | None
    requests_per_minute: int | None
    tokens_per_minute: int | None


# Arguments that change no result, or that the keys already cover.
_NOT_IN_IDENTITY = {
    *ServiceOptions.__optional_keys__,
    "weight",
    "repeatable",
    "name",
    "items",
    "cases",
    "tasks",
}


def is_built_in(module: str) -> bool:
    return module.partition(".")[0] in ("rmo_async", "rmo_adapters")


class Quote(NamedTuple):
    """What judging everything would take. Infinity is unlimited, and None is unknown."""

    service: "Service"
    """Who is paid."""
    calls: float
    """With no retries."""
    worst_usd: float | None
    """For the dearest call."""

    @property
    def usd(self) -> float | None:
        price = self.service.price
        return price and price * self.calls


class Service:
    endpoint: Hashable | None = None
    """Services with equal endpoints share their outages and strictest limits. Never stored."""
    by_people: bool = False
    """True if people answer: a call has no timeout, and costs nothing until it is answered."""
    batcher: Batcher | None = None
    """With one, calls are gathered into batches and not sent one by one."""
    prices_by_mode: tuple[float, float] | None = None
    """A typical call's dollars when sent directly and in a batch, if a batch is cheaper."""
    price_is_a_guess: bool
    """True if only a reply can show what a call costs. The first call then goes alone.
    It is so by default when there is no `usd_per_call`."""
    refunds_tokens: bool = True
    """False if the server counts a call's worst case against its tokens a minute, not its usage."""
    notes: Sequence[str] = ()
    """What the user should hear before any call, in a dry run too."""

    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        service = super().__new__(cls)
        service._arguments = args, kwargs
        return service

    def __init__(self, name: str, **options: Unpack[ServiceOptions]) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"An oracle's name must be text that is not empty, not {name!r}.")
        for option in options.keys() - ServiceOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {option!r}")
        self.name = str.__str__(name)  # Not a subclass, such as numpy's, which prints differently.
        self.version = options.get("version", "1")
        self.same_as = options.get("same_as")
        files = options.get("depends_on", ())
        named = [files] if isinstance(files, Path | str) else files
        self.depends_on = [Path(file).expanduser().absolute() for file in named]
        self.timeout = options.get("timeout", 300.0)
        self.requests_per_minute = options.get("requests_per_minute")
        self.tokens_per_minute = options.get("tokens_per_minute")
        concurrency, price = options.get("concurrency", 8), options.get("usd_per_call")
        check_amount(f"{name}: usd_per_call", price)
        check_amount(f"{name}: timeout", self.timeout, positive=True)
        check_amount(f"{name}: concurrency", concurrency or 0, positive=True, whole=True)
        for option in ("requests_per_minute", "tokens_per_minute"):
            check_amount(f"{name}: {option}", options.get(option), positive=True, whole=True)
        for option, kind in (("budget", Budget), ("retry", Retry)):
            if not isinstance(given := options.get(option), kind | None):
                raise InputError(f"{name}: {option} must be a {kind.__name__}, not {given!r}.")
        if concurrency > MAX_CONCURRENCY:
            raise InputError(f"{name}: concurrency is limited to {MAX_CONCURRENCY:,}.")
        self.concurrency = int(concurrency)
        self.usd_per_call = None if price is None else float(price)
        self.price_is_a_guess = price is None
        self.budget = options.get("budget") or Budget()
        self.retry = options.get("retry") or Retry()

    @property
    def price(self) -> float | None:
        """Dollars for a typical call, or None if unknown. It must not change during a run."""
        return self.usd_per_call

    @property
    def paid(self) -> bool:
        """A paid service is refused without a budget."""
        return bool(self.price)

    def identity(self) -> dict[str, object]:
        """What could change its results but is not in its keys. Only hashes of it are stored.

        If any of it changes under one version, the run stops before it reuses or spends anything.
        For your own class, this is its code, under "code", and its constructor's arguments.
        """
        own = [base for base in type(self).__mro__[:-1] if not is_built_in(base.__module__)]
        defined = {name for base in own for name in vars(base)}
        found: dict[str, object] = {"code": type(self)} if own else {}
        if "__init__" in defined and "fingerprint" not in defined:
            args, kwargs = self._arguments
            bound = inspect.signature(type(self).__init__).bind_partial(self, *args)
            given = dict(list(bound.arguments.items())[1:]) | kwargs
            found |= {
                f"argument {name}": one
                for name, one in given.items()
                if name not in _NOT_IN_IDENTITY
            }
        return found

    def settings(self) -> dict[str, object]:
        """What the journal and the report record of it, as JSON values. Never a key."""
        return {"type": type(self).__name__, "version": self.version, "price": self.price}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"
