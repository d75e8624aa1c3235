"""What to rank, with every argument checked, and as a method may see it."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from itertools import islice
from numbers import Integral, Real
from typing import Any, get_args

from rmo_async.budget import Budget, check_amount
from rmo_async.errors import InputError, suggest
from rmo_async.oracles.function import Compare, FunctionOracle
from rmo_async.oracles.oracle import MAX_ORACLES, Oracle, overrides
from rmo_async.oracles.service import Service
from rmo_async.protocol import MAX_ITEMS, Grades, OracleView, Problem, Until
from rmo_async.text import storable


@dataclass
class Job:
    """Its fields are the arguments of `rank` that have the same names."""

    items: Sequence[str]
    oracles: Sequence[Oracle]
    top: int | None = None
    delta: float = 0.05
    tolerance: float | None = None
    seed: int = 0
    until: Until = "stable"
    style_control: bool = False
    baseline: str | None = None
    budget: Budget = field(default_factory=Budget)

    @classmethod
    def checked(
        cls,
        items: Iterable[str],
        oracles: Iterable[Oracle | Compare] | Oracle | Compare,
        *,
        budget: Budget | None = None,
        **settings: Any,
    ) -> "Job":
        if not isinstance(budget, Budget | None):
            raise InputError(f"budget must be a Budget, such as Budget(calls=500), not {budget!r}.")
        names = _checked_items(items)
        job = cls(names, _checked_oracles(oracles, names), budget=budget or Budget(), **settings)
        job._check_settings()
        job._make_settings_plain()
        _check_names("oracles", [service.name for service in job.services])
        for oracle, view in zip(job.oracles, job.views, strict=True):
            if job.style_control and oracle.weight and not overrides(oracle, "style"):
                raise InputError(
                    f"style_control needs the answers' texts, and oracle {oracle.name!r} has none."
                )
            if job.tolerance == 0 and oracle.weight and not (view.finite or job.is_capped(oracle)):
                raise InputError(
                    f"With tolerance 0, oracle {oracle.name!r} would compare equal items for "
                    "ever. Set a budget of calls, or a tolerance above 0."
                )
        return job

    def _check_settings(self) -> None:
        check_amount("top", self.top, positive=True, whole=True)
        check_amount("tolerance", self.tolerance)
        if not (isinstance(self.delta, Real) and 0 < self.delta < 1):
            raise InputError(f"delta must be between 0 and 1, not {self.delta!r}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be a whole number of 0 or more, not {self.seed!r}.")
        if (until := self.until) not in get_args(Until):
            raise InputError(f"Unknown until {until!r}. {suggest(str(until), get_args(Until))}")
        if self.style_control not in (True, False):
            raise InputError(f"style_control must be true or false, not {self.style_control!r}.")
        if self.top is not None and self.top > len(self.items):
            raise InputError(f"top is {self.top}, but there are only {len(self.items)} items.")
        if self.baseline is not None and self.baseline not in self.items:
            hint = suggest(str(self.baseline), self.items)
            raise InputError(f"The baseline {self.baseline!r} is not among the items. {hint}")

    def _make_settings_plain(self) -> None:
        """A numpy number prints differently from Python's, and would change the job's hash."""
        self.top, self.seed = self.top and int(self.top), int(self.seed)
        self.delta, self.style_control = float(self.delta), bool(self.style_control)
        self.tolerance = None if self.tolerance is None else float(self.tolerance)
        self.baseline = self.baseline and str.__str__(self.baseline)
        if self.tolerance == 0:
            self.until = "proven"

    @property
    def notes(self) -> list[str]:
        return [note for service in self.services for note in service.notes]

    def check_money(self) -> None:
        """Refuse a run whose spending nothing could hold."""
        for service in self.services:
            if service.paid and not self.is_capped(service):
                raise self.no_budget(f"{service.name!r} costs money")
            if service.price is None and self.caps_dollars(service):
                raise InputError(
                    f"The budget is in dollars, but the price of {service.name!r} is unknown. "
                    "Give its price (usd_per_call=0 if it is free), or cap calls instead."
                )

    def check_keys(self) -> None:
        """Refuse keys that would mean something else to the next process."""
        for oracle, view in zip(self.oracles, self.views, strict=True):
            if view.finite and len(self.items) > 1 and not overrides(oracle, "key"):
                for case in islice(view.cases(0, 1), 1):
                    if re.search(r" at 0x\w+>", repr(case)) and not isinstance(case, str):
                        raise InputError(
                            f"Oracle {oracle.name!r}: a journal can't tell cases such as {case!r} "
                            "apart in a later run. Use ids, or define key()."
                        )

    @staticmethod
    def no_budget(cause: str) -> InputError:
        return InputError(
            f"{cause}, and the run has no budget. Set one: Budget(usd=...) or Budget(calls=...), "
            "or [budget] in rmo.toml."
        )

    @property
    def seconds(self) -> float | None:
        """The earliest cap in seconds, which ends the whole run."""
        budgets = [self.budget, *(service.budget for service in self.services)]
        return min((b.seconds for b in budgets if b.seconds is not None), default=None)

    def is_capped(self, service: Service, *, if_it_costs: bool = False) -> bool:
        """Whether a budget would stop it. `if_it_costs` supposes that a free one bills anyway."""
        return any(
            budget.calls is not None
            or budget.seconds is not None
            or (budget.usd is not None and (if_it_costs or service.price != 0))
            for budget in (self.budget, service.budget)
        )

    def caps_dollars(self, service: Service) -> bool:
        return self.budget.usd is not None or service.budget.usd is not None

    @property
    def retries_are_free(self) -> bool:
        """A service with no cap is free, or it would be refused. People are paid only for votes."""
        return all(one.by_people or not self.is_capped(one) for one in self.services)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords with which `rank` runs this job."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def suppliers(self) -> list[Service]:
        """What the oracles buy from, such as live models. Several may share one."""
        every = (supplier for oracle in self.oracles for supplier in oracle.suppliers())
        return list({id(supplier): supplier for supplier in every}.values())

    @cached_property
    def services(self) -> list[Service]:
        return [*self.oracles, *self.suppliers]

    @cached_property
    def sharing(self) -> list[Sequence[Oracle]]:
        """For each oracle, all that answer in the same calls. The first is asked and charged."""
        sets: dict[Hashable, list[Oracle]] = {}
        for oracle in self.oracles:
            sets.setdefault(oracle.together, []).append(oracle)
        return [[one] if one.together is None else sets[one.together] for one in self.oracles]

    @cached_property
    def views(self) -> list[OracleView]:
        return [_view_of(oracle, self.items, self.known_to(oracle)) for oracle in self.oracles]

    @cached_property
    def cells(self) -> list[int | None]:
        """For each oracle, the calls that judging everything takes. None if it is unlimited."""
        return [
            oracle.count_cells(self.known_to(oracle)) if view.finite else None
            for oracle, view in zip(self.oracles, self.views, strict=True)
        ]

    def known_to(self, oracle: Oracle) -> list[str]:
        known = set(oracle.items or self.items)
        return [item for item in self.items if item in known]

    def everything(
        self, measured: Mapping[str, float] | None = None
    ) -> tuple[int | None, float | None]:
        """The calls and dollars that judging every cell that counts would take, where known.

        An oracle's `measured` price, by name, replaces its own guess. Each order of a pair is a
        cell, and a call that shows several answers judges several.
        """
        calls, usd = 0, 0.0
        for oracle, sharing, cells in zip(self.oracles, self.sharing, self.cells, strict=True):
            if oracle is sharing[0] and any(one.weight for one in sharing):
                if cells is None:
                    return None, None
                shown = min(max(oracle.answers_per_call, 2), max(len(self.items), 2))
                calls += (own := math.ceil(cells / math.comb(shown, 2)))
                price = (measured or {}).get(oracle.name) or oracle.price
                usd += own * (math.nan if price is None else price)
        return calls, None if math.isnan(usd) else usd

    @property
    def affordable_calls(self) -> int | None:
        """The calls that the budgets allow, at the dearest oracle's typical price."""
        oracles = [oracle for oracle in self.oracles if oracle.weight]
        dearest = max(oracle.price or 0 for oracle in oracles)
        calls = min(
            _calls_within(self.budget, dearest),
            sum(_calls_within(oracle.budget, oracle.price or 0) for oracle in oracles),
        )
        return int(calls) if calls < 2**62 else None

    def problem(self, planned_calls: int | None, timed: bool = False) -> Problem:
        return Problem(
            self.items,
            self.views,
            self.top,
            self.delta,
            self.tolerance,
            self.seed,
            planned_calls,
            timed,
            until=self.until,
            style_control=self.style_control,
            baseline=None if self.baseline is None else self.items.index(self.baseline),
        )


def _calls_within(budget: Budget, price: float) -> float:
    by_dollars = budget.usd / price + 1e-9 if budget.usd is not None and price else math.inf
    return min(by_dollars, math.inf if budget.calls is None else budget.calls)


def _checked_items(items: Iterable[str]) -> list[str]:
    if isinstance(items, str):
        raise InputError("items must be a list of strings, not one string.")
    # A set's order changes from one process to the next, and a resumed run would follow it.
    ordered = sorted(items, key=str) if isinstance(items, set | frozenset) else items
    names = list(islice(ordered, MAX_ITEMS + 1))
    if len(names) > MAX_ITEMS:
        raise InputError(f"There are too many items: the limit is {MAX_ITEMS:,}.")
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"Items must be strings, and {name!r} is not.")
    _check_names("items", names)
    return [str.__str__(name) for name in names]


def as_list(oracles: Iterable[Oracle | Compare] | Oracle | Compare) -> list[Oracle | Compare]:
    return list(oracles) if isinstance(oracles, Iterable) else [oracles]


def _checked_oracles(
    oracles: Iterable[Oracle | Compare] | Oracle | Compare, items: Sequence[str]
) -> list[Oracle]:
    checked = [one if isinstance(one, Oracle) else FunctionOracle(one) for one in as_list(oracles)]
    if len(checked) > MAX_ORACLES:
        raise InputError(f"There are {len(checked):,} oracles, and the limit is {MAX_ORACLES:,}.")
    for oracle in checked:
        kind = type(oracle).__name__
        if not hasattr(oracle, "retry"):
            raise InputError(f"{kind}.__init__ must call super().__init__(name).")
        if not any(
            map(inspect.iscoroutinefunction, (oracle.compare, inspect.unwrap(oracle.compare)))
        ):
            raise InputError(f"{kind}.compare must be async. For sync code, pass a plain function.")
    if not any(oracle.weight for oracle in checked):
        raise InputError("At least one oracle, with a weight above 0, is needed.")
    if all(oracle.items for oracle in checked):
        known = {item for oracle in checked for item in oracle.items}
        for item in items:
            if item not in known:
                raise InputError(f"No oracle knows the item {item!r}. {suggest(item, known)}")
    return checked


def _check_names(kind: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if storable(name) != name:
            raise InputError(f"The name {name!r} is not valid Unicode.")
        if count > 1:
            raise InputError(f"{count} {kind} are named {name!r}. Names must be distinct.")


def _view_of(oracle: Oracle, items: Sequence[str], judged: Sequence[str]) -> OracleView:
    known = set(judged)
    finite = len(judged) < 2 or oracle.cases(judged[0], judged[1]) is not None
    if not finite and len(judged) < len(items):
        stranger = next(item for item in items if item not in known)
        raise InputError(f"Oracle {oracle.name!r} does not know the item {stranger!r}.")
    cases = lru_cache(2**16)(_cases_by_position(oracle, items, known))
    first = cases(*map(items.index, judged[:2])) if finite and len(judged) > 1 else ()
    if len(first) and not isinstance(oracle.prompt(first[0]), Hashable):
        raise InputError(
            f"Oracle {oracle.name!r}: cases must be ids, such as strings or numbers, "
            f"not {first[0]!r:.80}."
        )
    places, grades = {item: place for place, item in enumerate(items)}, oracle.grades
    return OracleView(
        oracle.name,
        oracle.weight,
        oracle.price,
        finite,
        cases,
        oracle.prompt,
        oracle.task,
        slow=any(service.batcher for service in (oracle, *oracle.suppliers())),
        style=lambda item, case: oracle.style(items[item], case) if items[item] in known else None,
        cluster=oracle.cluster,
        criterion=oracle.criterion,
        answers_per_call=oracle.answers_per_call,
        together=oracle.together,
        part=oracle.part,
        grades=grades and Grades(lambda item, case: grades.of(items[item], case), grades.verdicts),
        missing=[(places[item], prompt) for item, prompt in oracle.missing if item in places],
        missing_outside=[prompt for item, prompt in oracle.missing if item not in places],
    )


def _cases_by_position(
    oracle: Oracle, items: Sequence[str], known: set[str]
) -> Callable[[int, int], Sequence[Hashable]]:
    def cases(left: int, right: int) -> Sequence[Hashable]:
        if items[left] not in known or items[right] not in known:
            return ()
        found = oracle.cases(items[left], items[right])
        if found is None or not (type(found) is list or _goes_by_position(found)):
            raise InputError(
                f"Oracle {oracle.name!r}: cases() must return a list for every pair, or None for "
                f"every pair. For {items[left]!r} and {items[right]!r} it gave {found!r:.80}."
            )
        return found

    return cases


def _goes_by_position(cases: object) -> bool:
    # A dict or a pandas Series would look a position up as a label.
    return hasattr(cases, "__getitem__") and not hasattr(cases, "keys")
