"""A ranking in plain sentences, for every display of it. The results are text, never markup."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rmo_async.budget import Spend
from rmo_async.findings import Conflict
from rmo_async.ranking import Health, Ranking
from rmo_async.report import table
from rmo_async.text import counted, dollars, listed, percent, roughly, short_names

_NAME_LENGTH = 48
_MOST_NAMED = 4
_LONGEST_LIST_IN_A_HEADLINE = 64
# A fair judge's first answer wins half of the decided votes. These are distances from a half.
_CLEAR_LEAN, _SEVERE_LEAN = 0.02, 0.25
_STOPS = {
    "budget": "The budget ran out.",
    "interrupted": "It was interrupted.",
    "oracle-failed": "An oracle failed.",
    "waiting": "It is waiting for batches.",
}


class Conclusion(NamedTuple):
    headline: str
    detail: str = ""


def nothing_judged(ranking: Ranking) -> bool:
    return pairs_among(ranking) > 0 and not any(x.verdicts for x in ranking.health.values())


def pairs_among(ranking: Ranking) -> int:
    return math.comb(len(ranking.rank_ranges), 2)


def conclusion(ranking: Ranking) -> Conclusion:
    """The answer to the run's question. It says no more than `Ranking.claims` allows."""
    headline, detail = _conclusion(ranking)
    controlled = "The effect of length and Markdown is taken out." * ranking.style_control
    return Conclusion(headline, f"{detail} {controlled}".strip())


def _conclusion(ranking: Ranking) -> Conclusion:
    if len(ranking.rank_ranges) < 2:
        return Conclusion("Nothing to compare")
    unranked = set(ranking.unranked)
    chosen = [item for item in ranking.order if item not in unranked]
    others = table.left_out(ranking)
    if nothing_judged(ranking) or len(chosen) + len(others) < 2:
        return Conclusion("No verdicts, so no ranking")
    if others and (len(chosen) > 1 or _chances(ranking, chosen)):
        return _about_the_top(ranking, chosen)
    return _about_the_leader(ranking, chosen[0], [*chosen[1:], *others])


def _about_the_leader(ranking: Ranking, leader: str, others: list[str]) -> Conclusion:
    claims, separated = ranking.claims, ranking.leads_with == "separated"
    rivals = [item for item in others if (leader, item) not in claims]
    names = short_names([leader, *rivals[:_MOST_NAMED]], _NAME_LENGTH)
    name, named = names[leader], _listed(rivals, names)
    if not rivals:
        best = f"{name} is {'best' if separated else 'proven best'}{_of_those_judged(ranking)}"
        lead = "Its lead over every other is large enough to expect it on new prompts like these."
        return Conclusion(best, lead if separated else "")
    if table.is_estimated(ranking):
        return Conclusion(f"{name} comes first, by estimate")
    if not separated:
        if all(_too_close(ranking, leader, rival) for rival in rivals):
            every = _listed([leader, *rivals], names)
            return Conclusion(f"{every} are too close to call", f"{name} leads, by estimate.")
        return Conclusion(f"{name} comes first, by estimate", f"It is not proven above {named}.")
    if _all_level(ranking, [leader, *rivals]):
        every = _listed([leader, *rivals], names)
        advice = _prompts_needed(ranking, name, [])
        return Conclusion(
            f"{every} can't be told apart {_so_far(ranking)}",
            f"They score the same. {advice}".strip(),
        )
    luck = "a lead this small can be luck"
    if len(rivals) > 1:
        return Conclusion(
            f"{name} leads, but can't be told apart from {named} {_so_far(ranking)}",
            f"{luck.capitalize()}. {_prompts_needed(ranking, 'it', rivals)}".strip(),
        )
    headline = f"{name} and {named} can't be told apart {_so_far(ranking)}"
    detail = f"{name} leads, but {luck}."
    if needed := _needed(ranking, rivals[0]):
        more = f"If the gap is real, about {needed:,} prompts in all would show it."
        return Conclusion(f"{headline}; about {needed:,} would", f"{detail} {more}")
    return Conclusion(headline, f"{detail} {_prompts_needed(ranking, 'it', rivals)}".strip())


def _about_the_top(ranking: Ranking, chosen: list[str]) -> Conclusion:
    ranges, count = table.rank_ranges(ranking), len(chosen)
    # An unranked item could be anywhere, so it adds one to every other's worst rank.
    unsure = [item for item in chosen if ranges[item][1] - len(ranking.unranked) > count]
    ties = table.near_ties(ranking)
    shaky = [item for item in unsure if _may_give_way(ranking, item, ties)] or unsure[-1:]
    edge = [*shaky[:_MOST_NAMED], *ties[:_MOST_NAMED], chosen[-1]]
    names = short_names([*chosen[:_MOST_NAMED], *edge], _NAME_LENGTH)
    best = f"The best {count:,} of {len(ranges):,}" if count > 1 else f"The best of {len(ranges):,}"
    which = f": {_listed(chosen, names)}"
    if count > _MOST_NAMED or len(which) > _LONGEST_LIST_IN_A_HEADLINE:
        which = ""
    if not unsure:
        best = f"The best {count:,}{_of_those_judged(ranking)}" if ranking.unranked else best
        sure = (
            "is far enough ahead of every item left out to expect it on new prompts like these"
            if ranking.leads_with == "separated"
            else "is proven above every item left out"
        )
        return Conclusion(best + which, f"{'Each' if count > 1 else 'It'} {sure}.")
    details = []
    if chances := _chances(ranking, chosen):
        details.append(
            f"By estimate, about {sum(chances):.1f} of these {count:,} belong there."
            if count > 1
            else f"Its estimated chance of being the best is {percent(min(chances[0], 0.999))}."
        )
    if ties and ranking.leads_with == "separated":
        details.append(
            f"At the edge, {_listed(shaky, names)} (in) can't be told apart from "
            f"{_listed(ties, names)} (out) {_so_far(ranking)}."
        )
        details.append(_prompts_needed(ranking, names[chosen[-1]], ties))
    elif ties and not chances:
        details.append(
            f"The proofs leave open whether {_listed(ties, names)} should take the place of "
            f"{_listed(shaky, names, 'or')}."
        )
    return Conclusion(f"{best}, by estimate{which}", " ".join(filter(None, details)))


def _may_give_way(ranking: Ranking, item: str, ties: Sequence[str]) -> bool:
    nearly_sure = any(chance > 1 - table.LEAST_CHANCE for chance in _chances(ranking, [item]))
    return not nearly_sure and any((item, tie) not in ranking.claims for tie in ties)


def _listed(items: Sequence[str], names: dict[str, str], conjunction: str = "and") -> str:
    return listed([names.get(item, "") for item in items], _MOST_NAMED, conjunction)


def _chances(ranking: Ranking, items: Sequence[str]) -> list[float]:
    standings = filter(None, map(ranking.standings.get, items))
    return [one.top_chance for one in standings if one.top_chance is not None]


def _all_level(ranking: Ranking, items: Sequence[str]) -> bool:
    """To the precision that the table shows."""
    standings = list(map(ranking.standings.get, items))
    return all(standings) and len({f"{x.win_rate.value:.1%}" for x in standings if x}) == 1


def _too_close(ranking: Ranking, one: str, other: str) -> bool:
    return (one, other) in ranking.too_close or (other, one) in ranking.too_close


def _of_those_judged(ranking: Ranking) -> str:
    judged = len(ranking.rank_ranges) - len(ranking.unranked)
    return f" of the {judged:,} that were judged" if ranking.unranked else ""


def _so_far(ranking: Ranking) -> str:
    """What is lacking may be a better judge, or after an early stop calls, and not prompts."""
    if _goes_by_position(ranking):
        who = "a judge that goes" if len(ranking.health) == 1 else "judges that go"
        return f"by {who} mostly by position"
    if ranking.stopped != "done":
        return "yet"
    return f"on {counted(ranking.prompts, 'prompt')}" if ranking.prompts else "on these votes"


def _goes_by_position(ranking: Ranking) -> bool:
    """Whether position clearly decides most of every oracle's verdicts, ties included."""
    return bool(ranking.health) and all(
        x.verdicts > x.ties and leans(x, _SEVERE_LEAN * x.verdicts / (x.verdicts - x.ties))
        for x in ranking.health.values()
    )


def _needed(ranking: Ranking, rival: str) -> int | None:
    needed = ranking.prompts_needed.get(rival)
    if needed and ranking.stopped == "done" and not _goes_by_position(ranking):
        return max(roughly(needed), (ranking.prompts or 0) + 1)
    return None


def _prompts_needed(ranking: Ranking, leader: str, rivals: Sequence[str]) -> str:
    if _goes_by_position(ranking):
        return "Try another judge or template before you add prompts."
    if ranking.stopped != "done":
        return ""
    rivals = [rival for rival in rivals[:_MOST_NAMED] if rival in ranking.prompts_needed]
    names = short_names(rivals, _NAME_LENGTH)
    known = sorted((needed, rival) for rival in rivals if (needed := _needed(ranking, rival)))
    sentences = []
    if known:
        (fewest, first), *rest = known
        parts = [f"about {fewest:,} prompts in all would separate {leader} from {names[first]}"]
        parts += [f"about {needed:,} from {names[rival]}" for needed, rival in rest]
        sentences.append(f"If the {'gaps are' if rest else 'gap is'} real, {listed(parts)}.")
    if level := [names[rival] for rival in rivals if not _needed(ranking, rival)]:
        sentences.append(
            f"The gap to {listed(level)} is too small to say how many prompts would show it."
        )
    return " ".join(sentences)


def alerts(ranking: Ranking) -> list[str]:
    """What limits trust in the ranking, an early stop first."""
    found = []
    if stop := _STOPS.get(ranking.stopped or ""):
        found.append(f"The run stopped early. {ranking.cause or stop}")
    if ranking.unranked and not nothing_judged(ranking):
        names = short_names(ranking.unranked[:_MOST_NAMED], _NAME_LENGTH)
        found.append(f"Unranked, for want of any verdict: {_listed(ranking.unranked, names)}.")
    return [*found, *_leanings(ranking, _SEVERE_LEAN), *map(_conflict, ranking.conflicts)]


def notes(ranking: Ranking) -> list[str]:
    """What else a reader should see beside the table."""
    severe = _leanings(ranking, _SEVERE_LEAN)
    mild = [line for line in _leanings(ranking, _CLEAR_LEAN) if line not in severe]
    return [*_change_of_leader(ranking), *mild, *ranking.notes]


def _change_of_leader(ranking: Ranking) -> list[str]:
    if not (ranking.style and ranking.style.plain and ranking.style.controlled):
        return []
    plain, controlled = next(iter(ranking.style.plain)), next(iter(ranking.style.controlled))
    if plain == controlled:
        return []
    names = short_names([plain, controlled], _NAME_LENGTH)
    return [
        f"With length and Markdown taken out, {names[controlled]} leads; with them left in, "
        f"{names[plain]} does. Longer answers can be better ones, so neither order is the truth."
    ]


def leans(health: Health, beyond: float = _CLEAR_LEAN) -> bool:
    """Whether the oracle clearly prefers one position."""
    share = health.first_wins
    return share is not None and max(share.low - 0.5, 0.5 - share.high) > beyond


def _leanings(ranking: Ranking, beyond: float) -> list[str]:
    return [
        f"Oracle {name} picks the {'first' if share.value > 0.5 else 'second'} answer in "
        f"{percent(max(share.value, 1 - share.value))} of its decided votes; a fair one would in "
        "half." + (" Position often decides its verdict." if leans(health, _SEVERE_LEAN) else "")
        for name, health in ranking.health.items()
        if (share := health.first_wins) and leans(health, beyond)
    ]


def _conflict(conflict: Conflict) -> str:
    items = ", ".join(conflict.items)
    if conflict.kind == "cycle":
        found = f"These beat each other in a cycle: {items}."
    else:
        who = f" ({', '.join(conflict.oracles)})" if conflict.oracles else ""
        found = f"The oracles{who} disagree about {items}."
    return f"{found} The method's proofs assume that this does not happen."


def claim_word(ranking: Ranking) -> str:
    return "told apart" if ranking.leads_with == "separated" else "proven"


def summary(ranking: Ranking) -> str:
    """What the journal's whole life has bought."""
    spent, claims = ranking.spent_in_journal, ranking.claims
    if table.is_estimated(ranking) or not (claims or ranking.leads_with == "separated"):
        return f"In all: {bill(spent)}."
    found = f"{len(claims):,} of {counted(pairs_among(ranking), 'pair')} {claim_word(ranking)}"
    return f"{found}, for {bill(spent)}." if spent.calls else f"{found}."


def bill(spent: Spend) -> str:
    return " and ".join(filter(None, [counted(spent.calls, "call"), money(spent)]))


def money(spent: Spend) -> str:
    """What is known to be spent, and apart from it what is only reserved."""
    if not spent.usd_unknown:
        return dollars(spent.usd) if spent.usd else ""
    return f"{dollars(spent.usd_known)} (and {unknown_spend(spent)})"


def unknown_spend(spent: Spend) -> str:
    calls = counted(spent.calls_unknown, "call")
    return f"up to {dollars(spent.usd_unknown)} more, for {calls} of unknown outcome"


def spending(ranking: Ranking) -> str:
    spent = ranking.spent
    verdicts = sum(x.reused for name, x in spent.oracles.items() if name in ranking.health)
    answers = f" and {counted(spent.reused - verdicts, 'answer')}" * (spent.reused > verdicts)
    parts = [
        bill(spent),
        f"{spent.retries:,} retried" if spent.retries else "",
        f"{spent.failures:,} with no verdict" if spent.failures else "",
        f"{counted(verdicts, 'verdict')}{answers} reused",
    ]
    return f"This run: {', '.join(filter(None, parts))}."


def retries_and_failures(spent: Spend) -> str:
    parts = [
        f"{spent.retries:,} repeated an earlier attempt" * bool(spent.retries),
        f"{spent.failures:,} ended with no verdict" * bool(spent.failures),
    ]
    return f"Of those calls, {' and '.join(filter(None, parts))}." if any(parts) else ""


def how_sure(ranking: Ranking) -> str:
    """What the table's ranges mean, in a line."""
    if ranking.leads_with == "separated":
        return (
            f"For new prompts like these, at about {table.confidence(ranking)} confidence: each "
            "interval alone, and all rank ranges together. They are estimates, not proofs."
        )
    if table.is_estimated(ranking):
        return "Intervals, likely ranks and chances are a model's estimates, not proofs."
    if not ranking.proven:
        return "No pair is proven: the order is an estimate."
    scope = "these oracles" if ranking.cells is None else "these prompts and oracles, not new ones"
    assumed = "" if ranking.basis == "win-rate" else ", if the method's assumptions hold"
    return f"Proven means true of {scope}, with {table.confidence(ranking)} confidence{assumed}."


def caption(ranking: Ranking, rows: Sequence[table.Row]) -> str:
    """What the table adds to `order`, or leaves out of it."""
    if (hidden := len(ranking.order) - len(rows)) > 0:
        return f"And {hidden:,} more, which are in leaderboard.csv and in `ranking.order`."
    if any(row.left_out for row in rows):
        return f"A place in brackets is a near-tie that the top {len(ranking.order):,} leaves out."
    return ""
