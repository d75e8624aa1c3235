"""Each rule is checked where it is tightest, and again when broken, to show the check can fail."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.anytime import errors
from rmo_adapters import families
from rmo_async import Budget
from rmo_async.methods.anytime import RmoAnytime, bets, capital, method, sampling
from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.sharpness import Sharpness
from rmo_async.methods.anytime.table import Bursts, PairTable
from rmo_async.protocol import OracleView, Problem, Request
from rmo_async.testing.simulation import simulate
from tests.error_rates import errs_too_often

DELTA = 0.3


def be_reckless(patch):
    """The proofs hold for any model and any loans, and bold ones come nearest to using up δ."""

    def forecast(model, bursts, tally):
        return np.tile([0.5, 0.5, 0, 0, 0, 0], (len(tally), 1)), np.ones(len(tally))

    patch.setattr(Sharpness, "forecast", forecast)
    patch.setattr(capital, "_CAUTION", 0)


def forgive_debts(patch):
    collect = capital.SharedDelta.collect

    def forgiving(bank, rows, gains):
        collect(bank, rows, gains)
        bank.reserve += bank._table.debt[rows].sum()
        bank._table.debt[rows] = 0

    patch.setattr(capital.SharedDelta, "collect", forgiving)


def grant_everyone_a_whole_allowance(patch):
    def log_capital(allowances, rows):
        return np.log(DELTA) + allowances._table.pooled_log_wealth(rows)

    patch.setattr(capital.PerItemDelta, "log_capital", log_capital)


def always_show_the_same_item_first(patch):
    requests = sampling.RequestSampler.requests

    def unshuffled(*arguments):
        return [Request(one.oracle, *sorted(one[1:3])) for one in requests(*arguments)]

    patch.setattr(sampling.RequestSampler, "requests", unshuffled)


def count_failures_as_ties(patch):
    patch.setattr(method, "margins", lambda replies: np.nan_to_num(sampling.margins(replies)))


def deal_cells_in_table_order(patch):
    patch.setattr(sampling, "nth_seed", lambda _, left: left - 1)


def sorted_tied_table():
    return errors.tied_tables(size=3, prompts=16, winner=lambda prompt: prompt < 8)


CASES = {
    "the bank": (errors.equal(6), {"tolerance": 0, "budget": Budget(calls=500)}, forgive_debts),
    "top-K": (
        partial(errors.tied_leaders, size=3),
        {"top": 1, "tolerance": 0.1},
        grant_everyone_a_whole_allowance,
    ),
    "position bias": (
        errors.equal(2, position_bias=0.5),
        {"tolerance": 0.15},
        always_show_the_same_item_first,
    ),
    "failures": (errors.hidden_losses(2, 2), {"tolerance": 0.1}, count_failures_as_ties),
    "a finite table": (sorted_tied_table(), {}, deal_cells_in_table_order),
}


@pytest.mark.parametrize("case", CASES)
def test_false_claims_stay_within_delta_unless_the_rule_is_broken(case, monkeypatch):
    instance, options, sabotage = CASES[case]
    be_reckless(monkeypatch)

    def errs(seed):
        unaudited = RmoAnytime(audit=False)
        return simulate(unaudited, instance, seeds=[seed], delta=DELTA, **options).error_rate

    # Intact rules err in under 20% of the runs, so the line between the two lies at about δ.
    assert not errs_too_often(errs, allowed=0.2, broken=0.4)
    sabotage(monkeypatch)
    assert errs_too_often(errs, allowed=DELTA, broken=0.6)


@pytest.mark.parametrize("gap", [0, 0.3])
def test_the_bank_never_lends_more_than_delta_nor_collects_winnings(gap, monkeypatch):
    lend, seen = capital.SharedDelta.lend, []

    def watched(bank, *arguments):
        lend(bank, *arguments)
        grants = np.exp(bank._log_grant) * 8 * 7
        assert grants + bank.reserve + bank._table.debt.sum() == pytest.approx(0.05)
        assert min(bank.reserve, bank._table.debt.min(), bank._table.holding.min()) >= 0
        seen.append(bank._table.debt.sum())

    monkeypatch.setattr(capital.SharedDelta, "lend", watched)
    simulate("rmo-anytime", families.equal(8, 2, gap=gap), seeds=1, budget=Budget(calls=2_000))
    assert max(seen) > 0.005


@pytest.mark.parametrize("top", [1, 4])
def test_all_of_an_items_opponents_together_start_with_its_allowance(top):
    """Error rates lie too far below the top-K bound to show a doubled allowance."""
    size, oracle = 201, OracleView("judge", 1, None, False, None, None, None)
    table = PairTable(Problem(range(size), [oracle]))
    rows = table.rows(np.zeros(size - 1, dtype=np.intp), np.arange(1, size))
    table.send(rows)
    against_the_first = np.exp(capital.PerItemDelta(table, 0.05, top + 1).log_capital(rows))[:, 1]
    assert 0.99 < against_the_first.sum() / (0.05 / (top + 1)) <= 1


@pytest.mark.parametrize(("finite", "items"), [(False, 3), (True, 10)])
def test_with_top_delta_is_split_over_the_items_whose_false_losses_matter(finite, items):
    """They are the best K + 1, or all if the table is finite and so may have no true ranking."""
    oracle = OracleView("judge", 1, None, finite, lambda *_: range(5), None, None)
    problem = Problem(range(10), [oracle], top=2, delta=0.05)
    table = PairTable(problem)
    rows = table.rows(np.array([0]), np.array([1]))
    # An item's first opponent gets half of its allowance.
    granted = np.exp(Claims(problem, table, 2).capital.log_capital(rows))
    assert granted == pytest.approx(0.05 / items / 2)


@given(
    margins=st.lists(st.sampled_from([-1, -0.4, 0, 0.2, 1]), min_size=1, max_size=2),
    means=st.floats(-1, 1),
    square=st.floats(0, 1),
)
def test_whatever_the_forecast_a_tied_table_is_a_fair_game(margins, means, square):
    """The exact mean wealth, over every order in which the cells can be dealt."""
    cells = [*margins, *(-margin for margin in margins)]

    def forecast(_, tally):
        return np.full((len(tally), 6), means), np.full(len(tally), square)

    wealth = []
    for order in permutations(cells):
        oracle = OracleView("judge", 1, None, True, lambda *_: margins, None, None)
        table = PairTable(Problem("ab", [oracle]))
        burst = Bursts(
            table.rows(np.array([0]), np.array([1])), np.array([0]), np.array([len(cells)])
        )
        growth = bets.PairBets(table, forecast, 0.05, 0.02).settle(
            burst, np.array(order, dtype=float)
        )
        wealth.append(np.exp(growth.final[0]))
        assert not table.sure.any()
    assert (np.mean(wealth, axis=0) <= 1 + 1e-6).all()
