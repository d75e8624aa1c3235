"""The final answer, from every verdict that is known, whether or not this run asked for it."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.joint_filled import JointFilled
from rmo_async.methods.win_rate.joint_model import JointModel
from rmo_async.methods.win_rate.known_replies import KnownReplies
from rmo_async.methods.win_rate.leaderboard import final_estimate
from rmo_async.methods.win_rate.planning import surveys
from rmo_async.methods.win_rate.style_control import with_style
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.methods.win_rate.tournament import LAST_SWEEPS, Tournament
from rmo_async.methods.win_rate.tree_filled import TreeFilled
from rmo_async.methods.win_rate.tree_model import TreeModel
from rmo_async.protocol import Estimate, OracleView, Problem
from rmo_async.stats.closure import pairs_of


def conclude(tournament: Tournament, verdicts: KnownReplies, fitted: JointModel | None) -> Estimate:
    """This refits the models, so the run cannot go on after it."""
    problem, table = tournament.problem, tournament.table
    judged = verdicts.judged_items()
    if len(judged) < problem.size:
        estimate, undecidable = _among(problem, judged, verdicts), tournament.proofs.undecidable
        undecidable[np.ix_(judged, judged)] = False
        return replace(
            estimate, undecidable=[*estimate.undecidable, *pairs_of(np.triu(undecidable))]
        )
    model: TreeModel | JointModel = tournament.model
    if surveys(problem, table):
        model = fitted or JointModel(table)

    def refitted(votes: Tallies) -> FilledTable:
        if isinstance(model, JointModel):
            model.fit(votes)
            return JointFilled(table, votes, model)
        model.fit(votes, LAST_SWEEPS)
        return TreeFilled(table, votes, model)

    sure = verdicts.votes(table, trust_retried=False)
    tournament.proofs.update(sure)
    filled = for_claims = refitted(sure)
    if verdicts.any_retried:
        model = deepcopy(model, {id(table): table})
        filled = refitted(verdicts.votes(table, trust_retried=True))
    estimate = final_estimate(problem, filled, for_claims, tournament.proofs)
    return with_style(problem, estimate, filled, for_claims)


def _among(problem: Problem, judged: list[int], verdicts: KnownReplies) -> Estimate:
    """An item with no verdict is left out of the field, so that it moves no one's win rate."""
    rest = sorted(set(range(problem.size)).difference(judged))
    estimate = Estimate([], basis="win-rate")
    if judged:
        field = replace(
            problem,
            items=[problem.items[item] for item in judged],
            oracles=[_renumbered(view, judged) for view in problem.oracles],
            top=problem.top if problem.top and problem.top < len(judged) else None,
        )
        estimate = conclude(Tournament(field), verdicts.among(judged), None)
    pairs = {
        name: [(judged[one], judged[other]) for one, other in getattr(estimate, name)]
        for name in ("proven", "too_close", "undecidable", "separated")
    }
    return replace(
        estimate,
        order=[*(judged[place] for place in estimate.order), *rest],
        unranked=[problem.items[item] for item in rest],
        **pairs,  # type: ignore[arg-type]
    )


def _renumbered(view: OracleView, items: list[int]) -> OracleView:
    return replace(
        view,
        cases=lambda left, right: view.cases(items[left], items[right]),
        style=lambda item, case: view.style(items[item], case),
    )
