"""The headline of a ranking, and the sentences under it. They are text, never markup."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.wording import (
    MOST_NAMED,
    NAME_LENGTH,
    SEVERE_LEAN,
    TOO_SMALL,
    leans,
    listed_names,
    pairs_among,
)
from rmo_async.text import counted, dollars, percent, points, rounded_up, short_names

_LONGEST_LIST_IN_A_HEADLINE = 64
_FEW_PROMPTS = 8
# A smaller loss head to head, or a smaller difference in price, is not worth a headline.
_LEAST_LOSS, _LEAST_SAVING = 0.03, 0.1
_ONE_PROMPT = (
    "This describes the verdicts at hand, on a single prompt. A judge that is asked again can "
    "answer differently, and the intervals do not allow for that."
)


class Conclusion(NamedTuple):
    headline: str
    detail: str = ""


def conclusion(ranking: Ranking) -> Conclusion:
    """The answer to the run's question. It says no more than `Ranking.claims` allows."""
    if len(ranking.rank_ranges) < 2:
        return Conclusion("Nothing to compare")
    if ranking.stopped is None:
        return Conclusion("Standings so far", "The run has not finished, so the order can change.")
    unranked = set(ranking.unranked)
    chosen = [item for item in ranking.order if item not in unranked]
    others = table.left_out(ranking)
    if ranking.nothing_judged or len(chosen) + len(others) < 2:
        return Conclusion("No verdicts, so no ranking")
    if others and (len(chosen) > 1 or _chances(ranking, chosen)):
        return _about_the_top(ranking, chosen)
    leader, *rest = *chosen, *others
    rivals = [item for item in rest if (leader, item) not in ranking.claims]
    if not rivals:
        return _about_the_winner(ranking, leader, rest[0])
    if ranking.leads_with == "separated" and not table.is_estimated(ranking):
        return _about_rivals(ranking, leader, rivals)
    return _about_an_unproven_leader(ranking, leader, rivals)


def _about_the_winner(ranking: Ranking, winner: str, second: str) -> Conclusion:
    name, among = short_names([winner], NAME_LENGTH)[winner], _of_those_judged(ranking)
    if _on_one_prompt(ranking):
        return Conclusion(f"{name} comes first{among} on these verdicts", _ONE_PROMPT)
    separated = ranking.leads_with == "separated"
    lead = "Its lead over every other is large enough to expect it on new prompts like these."
    if stronger := _beats_the_leader(ranking, winner):
        other = short_names([winner, stronger], NAME_LENGTH)[stronger]
        headline = f"{name} has the best win rate{among}, but loses to {other} head to head"
        return _said(headline, _head_to_head_loss(ranking, winner))
    headline = f"{name} is {'best' if separated else 'proven best'}{among}"
    if table.is_level(ranking.standings, winner, second):
        headline += f", but only by {points(_gap(ranking, winner, second))}"
        lead = "Its lead is small, but steady enough to expect it on new prompts like these."
    return Conclusion(headline, lead if separated else "")


def _about_an_unproven_leader(ranking: Ranking, leader: str, rivals: list[str]) -> Conclusion:
    names = short_names([leader, *rivals[:MOST_NAMED]], NAME_LENGTH)
    name, estimated = names[leader], table.is_estimated(ranking)
    level = [rival for rival in rivals if table.is_level(ranking.standings, leader, rival)]
    loss = _head_to_head_loss(ranking, leader)
    if not estimated and all(_too_close(ranking, leader, rival) for rival in rivals):
        every = listed_names([leader, *rivals], names)
        lead = _lead(ranking, leader, level, names) if level else f"{name} leads, by estimate."
        return _said(f"{every} are too close to call", lead, loss)
    if level:
        headline = f"{listed_names([leader, *level], names)} are level at the top, by estimate"
        return _by_estimate(ranking, headline, loss)
    unproven = "" if estimated else f"It is not proven above {listed_names(rivals, names)}."
    return _by_estimate(ranking, f"{name} comes first, by estimate", unproven, loss)


def _about_rivals(ranking: Ranking, leader: str, rivals: list[str]) -> Conclusion:
    """The leader is not separated from these."""
    names = short_names([leader, *rivals[:MOST_NAMED]], NAME_LENGTH)
    level = [rival for rival in rivals if table.is_level(ranking.standings, leader, rival)]
    named = listed_names(rivals, names, "or")
    if len(rivals) > 1 and len(named) > _LONGEST_LIST_IN_A_HEADLINE:
        named = f"{len(rivals):,} others"
    pair = f"{names[leader]} from {named}"
    if judges := _judges_by_position(ranking):
        headline = f"{judges.capitalize()} can't tell {pair}"
    elif ranking.stopped != "done":
        headline = f"The verdicts so far can't tell {pair}"
    elif ranking.prompts == 1:
        headline = f"One prompt can't tell {pair}"
    else:
        these = counted(ranking.prompts, "prompt") if ranking.prompts else "votes"
        headline = f"These {these} can't tell {pair}"
    if stronger := _beats_the_leader(ranking, leader):
        other = short_names([leader, stronger], NAME_LENGTH)[stronger]
        headline += f" in win rate, though {other} beats {names[leader]} head to head"
    cheapest, prices = _cheapest(ranking, leader, rivals)
    return _said(
        headline + cheapest,
        _lead(ranking, leader, level, names) if level else _luck(ranking, leader, rivals, names),
        _steady_leads(ranking, leader, rivals),
        _head_to_head_loss(ranking, leader),
        prices,
        _what_would_tell(ranking, names[leader], rivals),
    )


def _lead(ranking: Ranking, leader: str, level: list[str], names: dict[str, str]) -> str:
    gap = max(_gap(ranking, leader, rival) for rival in level)
    how = "score the same" if gap < 0.0005 else "score within about a point of each other"
    return f"{listed_names([leader, *level], names)} {how}."


def _luck(ranking: Ranking, leader: str, rivals: list[str], names: dict[str, str]) -> str:
    lead = f"{names[leader]} leads"
    if {leader, rivals[0]} <= ranking.standings.keys():
        lead += f" by {points(_gap(ranking, leader, rivals[0]))}"
    if (leader, rivals[0]) in ranking.withheld:
        return f"{lead}."
    if 0 < (ranking.prompts or 0) < _FEW_PROMPTS:
        return f"{lead}, but on so few prompts any lead can be luck."
    return f"{lead}, but that can be luck."


def _steady_leads(ranking: Ranking, leader: str, rivals: list[str]) -> str:
    withheld = set(ranking.withheld)
    if not (steady := [rival for rival in rivals if (leader, rival) in withheld]):
        return ""
    names = short_names([leader, *steady[:MOST_NAMED]], NAME_LENGTH)
    lead = f"The lead of {names[leader]} over {listed_names(steady, names)}"
    return f"{lead} is steady on these prompts, but {TOO_SMALL}."


def _cheapest(ranking: Ranking, leader: str, rivals: list[str]) -> tuple[str, str]:
    """The end of a headline, and the sentence that gives the prices."""
    usd = ranking.usd_per_answer
    priced = [item for item in (leader, *rivals) if item in usd]
    if len(priced) < 2 or ranking.stopped != "done" or _goes_by_position(ranking):
        return "", ""
    cheapest = min(priced, key=usd.__getitem__)
    other = next(item for item in priced if item != cheapest)
    if usd[cheapest] >= (1 - _LEAST_SAVING) * max(usd[item] for item in priced):
        return "", ""
    names = short_names([cheapest, other], NAME_LENGTH)
    prices = (
        f"An answer costs {dollars(usd[cheapest])} from {names[cheapest]}, "
        f"and {dollars(usd[other])} from {names[other]}."
    )
    how = "the cheapest of them" if len(rivals) > 1 else "cheaper"
    known = " with a known cost" * (len(priced) <= len(rivals))
    return f", and {names[cheapest]} is {how}{known}", prices


def _beats_the_leader(ranking: Ranking, leader: str) -> str | None:
    """The item that the leader loses to most, if that is more than luck.

    No score varies more than a fair coin, and each rival gets an equal share of delta. So among
    equal items, the chance of naming one is at most about delta.
    """
    scores = ranking.head_to_head.get(leader)
    if not scores or ranking.basis != "win-rate" or table.is_estimated(ranking):
        return None
    verdicts = sum(health.verdicts for health in ranking.health.values())
    observations = ranking.prompts or verdicts / pairs_among(ranking)
    stronger = min(scores, key=scores.__getitem__)
    quantile = -NormalDist().inv_cdf(ranking.delta / max(len(scores), 2))
    luck = quantile * 0.5 / math.sqrt(max(observations, 1))
    return stronger if 0.5 - scores[stronger] > max(luck, _LEAST_LOSS) else None


def _head_to_head_loss(ranking: Ranking, leader: str) -> str:
    if not (stronger := _beats_the_leader(ranking, leader)):
        return ""
    names = short_names([leader, stronger], NAME_LENGTH)
    score = percent(1 - ranking.head_to_head[leader][stronger])
    return (
        f"When the two meet, {names[stronger]} scores {score} against {names[leader]}, "
        "which ranks higher only because it does better against the others."
    )


def _about_the_top(ranking: Ranking, chosen: list[str]) -> Conclusion:
    ranges, count = table.rank_ranges(ranking), len(chosen)
    # An unranked item could be anywhere, so it adds one to every other's worst rank.
    unsure = [item for item in chosen if ranges[item][1] - len(ranking.unranked) > count]
    ties = table.near_ties(ranking)
    shaky = [item for item in unsure if _may_give_way(ranking, item, ties)] or unsure[-1:]
    edge = [*shaky[:MOST_NAMED], *ties[:MOST_NAMED], chosen[-1]]
    names = short_names([*chosen[:MOST_NAMED], *edge], NAME_LENGTH)
    best = f"The best {count:,} of {len(ranges):,}" if count > 1 else f"The best of {len(ranges):,}"
    which = f": {listed_names(chosen, names)}"
    if count > MOST_NAMED or len(which) > _LONGEST_LIST_IN_A_HEADLINE:
        which = ""
    if not unsure:
        best = f"The best {count:,}{_of_those_judged(ranking)}" if ranking.unranked else best
        sure = (
            "is far enough ahead of every item left out to expect it on new prompts like these"
            if ranking.leads_with == "separated"
            else "is proven above every item left out"
        )
        if _on_one_prompt(ranking):
            return Conclusion(f"{best} on these verdicts{which}", _ONE_PROMPT)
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
            f"At the edge, {listed_names(shaky, names)} (in) can't be told apart from "
            f"{listed_names(ties, names)} (out) {_so_far(ranking)}."
        )
        details.append(_what_would_tell(ranking, names[chosen[-1]], ties))
    elif ties and not chances:
        details.append(
            f"The proofs leave open whether {listed_names(ties, names)} should take the place of "
            f"{listed_names(shaky, names, 'or')}."
        )
    return _by_estimate(ranking, f"{best}, by estimate{which}", *details)


def _may_give_way(ranking: Ranking, item: str, ties: Sequence[str]) -> bool:
    nearly_sure = any(chance > 1 - table.LEAST_CHANCE for chance in _chances(ranking, [item]))
    return not nearly_sure and any((item, tie) not in ranking.claims for tie in ties)


def _chances(ranking: Ranking, items: Sequence[str]) -> list[float]:
    standings = filter(None, map(ranking.standings.get, items))
    return [one.top_chance for one in standings if one.top_chance is not None]


def _gap(ranking: Ranking, item: str, other: str) -> float:
    return abs(ranking.standings[item].win_rate.value - ranking.standings[other].win_rate.value)


def _said(headline: str, *sentences: str) -> Conclusion:
    return Conclusion(headline, " ".join(filter(None, sentences)))


def _by_estimate(ranking: Ranking, headline: str, *sentences: str) -> Conclusion:
    """No claim stands behind such a headline, so it must carry the doubt about the judge."""
    doubt = "; but position decides most verdicts" * _goes_by_position(ranking)
    return _said(headline + doubt, *sentences)


def _on_one_prompt(ranking: Ranking) -> bool:
    """A proof about so small a table says next to nothing about the items."""
    return ranking.leads_with == "proven" and ranking.prompts == 1


def _too_close(ranking: Ranking, one: str, other: str) -> bool:
    return (one, other) in ranking.too_close or (other, one) in ranking.too_close


def _of_those_judged(ranking: Ranking) -> str:
    judged = len(ranking.rank_ranges) - len(ranking.unranked)
    return f" of the {judged:,} that were judged" if ranking.unranked else ""


def _so_far(ranking: Ranking) -> str:
    """Ends the sentence "They can't be told apart", and so says what is lacking."""
    if judges := _judges_by_position(ranking):
        return f"by {judges}"
    if ranking.stopped != "done":
        return "yet"
    return f"on {counted(ranking.prompts, 'prompt')}" if ranking.prompts else "on these votes"


def _goes_by_position(ranking: Ranking) -> bool:
    """Whether position clearly decides most of every oracle's verdicts, ties included."""
    return bool(ranking.health) and all(
        x.verdicts > x.ties and leans(x, SEVERE_LEAN * x.verdicts / (x.verdicts - x.ties))
        for x in ranking.health.values()
    )


def _judges_by_position(ranking: Ranking) -> str:
    who = "a judge that goes" if len(ranking.health) == 1 else "judges that go"
    return f"{who} mostly by position" if _goes_by_position(ranking) else ""


def _what_would_tell(ranking: Ranking, leader: str, rivals: Sequence[str]) -> str:
    if _goes_by_position(ranking):
        return "Try another judge or template before you add prompts."
    needs = {x: ranking.prompts_needed[x] for x in rivals if x in ranking.prompts_needed}
    if ranking.stopped != "done" or not needs:
        return ""
    names = short_names(needs, NAME_LENGTH)
    known = {rival: needed for rival, needed in needs.items() if needed}
    too_small = ""
    if level := [rival for rival in needs if rival not in known]:
        gap = f"The gap to {listed_names(level, names)}"
        too_small = f"{gap} is too small to say how many prompts would show it. "
    if not known:
        return too_small.strip()
    hardest = max(known, key=known.__getitem__)
    pair = f"{leader} from {names[hardest]}"
    if known[hardest] <= (ranking.prompts or 0):
        more = f"More verdicts on these same prompts may tell {pair}."
        return f'{too_small}{more} Set until = "proven" to buy them.'
    which = f" of telling {pair}" if len(needs) > 1 or ranking.top else " of showing it"
    return (
        f"{too_small}If the gap is real, you would need about {rounded_up(known[hardest]):,} "
        f"prompts in all for a four-in-five chance{which}. Add them with rmo gate, because "
        "rerunning a leaderboard until a pair separates can find a gap that is not there."
    )
