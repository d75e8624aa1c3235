"""A checked description of what to rank, shared by both drivers."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import get_args

from rmo_async.budget import Budget, check_amount
from rmo_async.errors import InputError, suggest
from rmo_async.function_oracle import Compare
from rmo_async.oracle import Oracle
from rmo_async.protocol import OracleView, Problem, Until
from rmo_async.scheduler.arguments import check_names, checked_items, checked_oracles
from rmo_async.scheduler.views import view_of
from rmo_async.service import Service


@dataclass(frozen=True)
class Job:
    items: Sequence[str]
    oracles: Sequence[Oracle]
    top: int | None
    delta: float
    tolerance: float | None
    budget: Budget
    seed: int
    until: Until
    style_control: bool

    @classmethod
    def checked(
        cls,
        items: Iterable[str],
        oracles: Iterable[Oracle | Compare] | Oracle | Compare,
        *,
        top: int | None = None,
        delta: float = 0.05,
        tolerance: float | None = None,
        budget: Budget | None = None,
        seed: int = 0,
        until: Until = "stable",
        style_control: bool = False,
    ) -> "Job":
        check_amount("top", top, positive=True, whole=True)
        check_amount("tolerance", tolerance)
        if not (isinstance(delta, Real) and 0 < delta < 1):
            raise InputError(f"delta must be between 0 and 1, not {delta!r}.")
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed must be a whole number of 0 or more, not {seed!r}.")
        if not isinstance(budget, Budget | None):
            raise InputError(f"budget must be a Budget, such as Budget(calls=500), not {budget!r}.")
        if until not in get_args(Until):
            raise InputError(f"Unknown until {until!r}. {suggest(str(until), get_args(Until))}")
        if style_control not in (True, False):
            raise InputError(f"style_control must be true or false, not {style_control!r}.")
        names = checked_items(items)
        if top is not None and top > len(names):
            raise InputError(f"top is {top}, but there are only {len(names)} items.")
        judges = checked_oracles(oracles, names)
        tolerance = None if tolerance is None else float(tolerance)
        budget = budget or Budget()
        job = cls(
            names,
            judges,
            top and int(top),
            float(delta),
            tolerance,
            budget,
            int(seed),
            "proven" if tolerance == 0 else until,
            bool(style_control),
        )
        check_names("oracles", [service.name for service in job.services])
        for oracle, view in zip(job.oracles, job.views, strict=True):
            if tolerance == 0 and oracle.weight and not (view.finite or job.caps(oracle)):
                raise InputError(
                    f"With tolerance 0, oracle {oracle.name!r} would compare equal items for "
                    "ever. Set a budget of calls, or a tolerance above 0."
                )
        return job

    def check_money(self) -> None:
        """Refuse a run whose spending nothing could hold."""
        for service in self.services:
            if service.paid:
                self.check_capped(service)
            if service.price is None and (self.budget.usd, service.budget.usd) != (None, None):
                raise InputError(
                    f"The budget is in dollars, but the price of {service.name!r} is unknown. "
                    "Give its price (usd_per_call=0 if it is free), or cap calls instead."
                )

    def check_keys(self) -> None:
        """Refuse keys that would mean something else to the next process."""
        for oracle, view in zip(self.oracles, self.views, strict=True):
            if view.finite and len(self.items) > 1 and type(oracle).key is Oracle.key:
                for case in islice(view.cases(0, 1), 1):
                    if re.search(r" at 0x\w+>", repr(case)) and not isinstance(case, str):
                        raise InputError(
                            f"Oracle {oracle.name!r}: a journal can't tell cases such as {case!r} "
                            "apart in a later run. Use ids, or define key()."
                        )

    def check_capped(self, service: Service) -> None:
        if not self.caps(service):
            raise InputError(
                f"{service.name!r} costs money, and the run has no budget. Set one: "
                "Budget(usd=...) or Budget(calls=...), or [budget] in rmo.toml."
            )

    @property
    def seconds(self) -> float | None:
        """The earliest cap in seconds, which ends the whole run."""
        budgets = [self.budget, *(service.budget for service in self.services)]
        return min((b.seconds for b in budgets if b.seconds is not None), default=None)

    def caps(self, service: Service) -> bool:
        return any(
            budget.calls is not None
            or budget.seconds is not None
            or (budget.usd is not None and service.price != 0)
            for budget in (self.budget, service.budget)
        )

    @cached_property
    def services(self) -> list[Service]:
        suppliers = (supplier for oracle in self.oracles for supplier in oracle.suppliers())
        return [*self.oracles, *{id(supplier): supplier for supplier in suppliers}.values()]

    @cached_property
    def views(self) -> list[OracleView]:
        return [view_of(oracle, self.items) for oracle in self.oracles]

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

    def everything(self) -> tuple[int | None, float | None]:
        """The calls and dollars that judging every cell of the target takes, where known."""
        calls, usd = 0, 0.0
        for oracle, cells in zip(self.oracles, self.cells, strict=True):
            if oracle.weight:
                if cells is None:
                    return None, None
                calls += cells
                usd += cells * (math.nan if oracle.price is None else oracle.price)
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

    def problem(self, planned_calls: int | None, timed: bool = False, epoch: int = 0) -> Problem:
        return Problem(
            self.items,
            self.views,
            self.top,
            self.delta,
            self.tolerance,
            self.seed,
            planned_calls,
            timed,
            epoch,
            self.until,
            style_control=self.style_control,
        )


def _calls_within(budget: Budget, price: float) -> float:
    by_dollars = budget.usd / price + 1e-9 if budget.usd is not None and price else math.inf
    return min(by_dollars, math.inf if budget.calls is None else budget.calls)
