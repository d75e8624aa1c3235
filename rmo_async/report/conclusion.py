"""The headline of a ranking, and the sentences under it. They are text, never markup."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.claims import ESTIMATE, PROVEN, SEPARATED, claim_kind
from rmo_async.report.position import goes_by_position
from rmo_async.report.wording import MOST_NAMED, Names, pairs_among, steady_leads
from rmo_async.text import counted, dollars, percent, points, rounded_up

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
    unranked, names = set(ranking.unranked), Names(ranking)
    chosen = [item for item in ranking.order if item not in unranked]
    others = table.left_out(ranking)
    if ranking.nothing_judged or len(chosen) + len(others) < 2:
        return Conclusion("No verdicts, so no ranking")
    if others and (len(chosen) > 1 or _chances(ranking, chosen)):
        return _about_the_top(ranking, names, chosen)
    leader, *rest = *chosen, *others
    rivals = [item for item in rest if (leader, item) not in ranking.claims]
    if not rivals:
        return _about_the_winner(ranking, names, leader, rest[0])
    if claim_kind(ranking) is SEPARATED:
        return _about_rivals(ranking, names, leader, rivals)
    return _about_an_unproven_leader(ranking, names, leader, rivals)


def _about_the_winner(ranking: Ranking, names: Names, winner: str, second: str) -> Conclusion:
    name, among, kind = names[winner], _of_those_judged(ranking), claim_kind(ranking)
    if _on_one_prompt(ranking):
        return Conclusion(f"{name} comes first{among} on these verdicts", _ONE_PROMPT)
    stronger, loss = _head_to_head_loss(ranking, names, winner)
    if stronger:
        headline = f"{name} has the best win rate{among}, but loses to {stronger} head to head"
        return Conclusion(headline, loss)
    headline, lead = f"{name} is {kind.best}{among}", "Its lead over each of the others is large"
    if table.is_level(ranking.standings, winner, second):
        headline += f", but only by {points(_gap(ranking, winner, second))}"
        lead = "Its lead is small, but steady"
    lead += " enough that you can expect it on new prompts like these."
    return Conclusion(headline, lead if kind is SEPARATED else "")


def _about_an_unproven_leader(
    ranking: Ranking, names: Names, leader: str, rivals: list[str]
) -> Conclusion:
    name, proofs = names[leader], claim_kind(ranking) is PROVEN
    level, closeness = _level_with(ranking, names, leader, rivals)
    _, loss = _head_to_head_loss(ranking, names, leader)
    if proofs and all(table.too_close(ranking, leader, rival) for rival in rivals):
        headline = f"{names.listed([leader, *rivals])} are too close to call"
        return _said(headline, closeness or f"{name} leads, by estimate.", loss)
    if level:
        return _by_estimate(ranking, f"{level} are level at the top, by estimate", loss)
    unproven = f"It is not proven above {names.listed(rivals)}." if proofs else ""
    return _by_estimate(ranking, f"{name} comes first, by estimate", unproven, loss)


def _about_rivals(ranking: Ranking, names: Names, leader: str, rivals: list[str]) -> Conclusion:
    """The leader is not separated from these."""
    named = names.listed(rivals, "or")
    if len(rivals) > 1 and len(named) > _LONGEST_LIST_IN_A_HEADLINE:
        named = f"{len(rivals):,} others"
    headline = f"{_what_falls_short(ranking)} can't tell {names[leader]} from {named}"
    stronger, loss = _head_to_head_loss(ranking, names, leader)
    if stronger:
        headline += f" in win rate, though {stronger} beats {names[leader]} head to head"
    cheapest, prices = _cheapest(ranking, names, [leader, *rivals])
    _, closeness = _level_with(ranking, names, leader, rivals)
    return _said(
        headline + cheapest,
        closeness or _lead(ranking, names, leader, rivals[0]),
        steady_leads(names, [pair for pair in ranking.withheld if pair[0] == leader]),
        loss,
        prices,
        _what_would_tell(ranking, names, leader, rivals),
    )


def _about_the_top(ranking: Ranking, names: Names, chosen: list[str]) -> Conclusion:
    ranges, count, kind = table.rank_ranges(ranking), len(chosen), claim_kind(ranking)
    best = f"The best {count:,}" if count > 1 else "The best"
    field, which = f" of {len(ranges):,}", f": {names.listed(chosen)}"
    if count > MOST_NAMED or len(which) > _LONGEST_LIST_IN_A_HEADLINE:
        which = ""
    # An unranked item could be anywhere, so it adds one to every other's worst rank.
    unsure = [item for item in chosen if ranges[item][1] - len(ranking.unranked) > count]
    if not unsure:
        best += _of_those_judged(ranking) or field
        if _on_one_prompt(ranking):
            return Conclusion(f"{best} on these verdicts{which}", _ONE_PROMPT)
        ahead = f"{'Each' if count > 1 else 'It'} {kind.above} every item left out."
        again = "You can expect the same on new prompts like these." if kind is SEPARATED else ""
        return _said(best + which, ahead, again)
    details = []
    if chances := _chances(ranking, chosen):
        chance = f"an estimated chance of {table.chance(fmean(chances))} of truly being"
        details.append(
            f"On average, each has {chance} in the top {count:,}."
            if count > 1
            else f"It has {chance} the best."
        )
    if ties := table.near_ties(ranking):
        shaky = [item for item in unsure if _may_give_way(ranking, item, ties)] or unsure[-1:]
        swap = f"whether {names.listed(ties)} should take the place of {names.listed(shaky, 'or')}"
        if kind is SEPARATED:
            details.append(f"{_what_falls_short(ranking)} can't tell {swap}.")
            details.append(_what_would_tell(ranking, names, chosen[-1], ties))
        elif not chances:
            details.append(f"The proofs leave open {swap}.")
    return _by_estimate(ranking, f"{best}{field}, by estimate{which}", *details)


def _what_falls_short(ranking: Ranking) -> str:
    """The subject of "can't tell A from B"."""
    if goes_by_position(ranking):
        who = "A judge that goes" if len(ranking.health) == 1 else "Judges that go"
        return f"{who} mostly by position"
    if ranking.stopped != "done":
        return "The verdicts so far"
    if not ranking.prompts:
        return "These votes"
    return "One prompt" if ranking.prompts == 1 else f"These {counted(ranking.prompts, 'prompt')}"


def _level_with(ranking: Ranking, names: Names, leader: str, rivals: list[str]) -> tuple[str, str]:
    """The leader and any rivals that are level with it, as a list in words and as a sentence."""
    level = [rival for rival in rivals if table.is_level(ranking.standings, leader, rival)]
    if not level:
        return "", ""
    who, gap = names.listed([leader, *level]), max(_gap(ranking, leader, x) for x in level)
    how = "the same" if gap < 0.0005 else "within about a point of each other"
    return who, f"{who} score {how}."


def _lead(ranking: Ranking, names: Names, leader: str, rival: str) -> str:
    lead = f"{names[leader]} leads"
    if {leader, rival} <= ranking.standings.keys():
        lead += f" by {points(_gap(ranking, leader, rival))}"
    if (leader, rival) in ranking.withheld:
        return f"{lead}."
    if 0 < (ranking.prompts or 0) < _FEW_PROMPTS:
        return f"{lead}, but on so few prompts any lead can be luck."
    return f"{lead}, but that can be luck."


def _cheapest(ranking: Ranking, names: Names, contenders: list[str]) -> tuple[str, str]:
    """The end of a headline, and the sentence that gives the prices."""
    usd = ranking.usd_per_answer
    priced = [item for item in contenders if item in usd]
    if len(priced) < 2 or ranking.stopped != "done" or goes_by_position(ranking):
        return "", ""
    cheapest = min(priced, key=usd.__getitem__)
    other = next(item for item in priced if item != cheapest)
    if usd[cheapest] >= (1 - _LEAST_SAVING) * max(usd[item] for item in priced):
        return "", ""
    prices = (
        f"An answer costs {dollars(usd[cheapest])} from {names[cheapest]}, "
        f"and {dollars(usd[other])} from {names[other]}."
    )
    how = "the cheapest of them" if len(contenders) > 2 else "cheaper"
    known = " with a known cost" if len(priced) < len(contenders) else ""
    return f", and {names[cheapest]} is {how}{known}", prices


def _head_to_head_loss(ranking: Ranking, names: Names, leader: str) -> tuple[str, str]:
    """Whom the leader loses to most, and a sentence on it, if that is more than luck.

    No score varies more than a fair coin, and each rival gets an equal share of delta. So among
    equal items, the chance of naming one is at most about delta.
    """
    scores = ranking.head_to_head.get(leader)
    if not scores or ranking.basis != "win-rate" or claim_kind(ranking) is ESTIMATE:
        return "", ""
    verdicts = sum(health.verdicts for health in ranking.health.values())
    observations = ranking.prompts or verdicts / pairs_among(ranking)
    stronger = min(scores, key=scores.__getitem__)
    quantile = -NormalDist().inv_cdf(ranking.delta / max(len(scores), 2))
    luck = quantile * 0.5 / math.sqrt(max(observations, 1))
    if 0.5 - scores[stronger] <= max(luck, _LEAST_LOSS):
        return "", ""
    return names[stronger], (
        f"When the two meet, {names[stronger]} scores {percent(1 - scores[stronger])} against "
        f"{names[leader]}, which ranks higher only because it does better against the others."
    )


def _what_would_tell(ranking: Ranking, names: Names, leader: str, rivals: Sequence[str]) -> str:
    if goes_by_position(ranking):
        return "Try another judge or template before you add prompts."
    if ranking.stopped != "done":
        return ""
    needs = {x: ranking.prompts_needed[x] for x in rivals if x in ranking.prompts_needed}
    known = {rival: needed for rival, needed in needs.items() if needed}
    sentences = []
    if level := names.listed([rival for rival in needs if rival not in known]):
        sentences.append(f"The gap to {level} is too small to say how many prompts would show it.")
    if known:
        hardest = max(known, key=known.__getitem__)
        pair = f"tell {names[leader]} from {names[hardest]}"
        if known[hardest] <= (ranking.prompts or 0):
            sentences.append(f"More verdicts on these same prompts may {pair}.")
            sentences.append('Set until = "proven" to buy them.')
        else:
            aim = pair if len(needs) > 1 or ranking.top else "show it"
            sentences.append(
                f"If the gap is real, about {rounded_up(known[hardest]):,} prompts in all would "
                f"probably {aim} (an 80% chance). To test it on more prompts, use rmo gate, which "
                "stays valid as you add them."
            )
    return " ".join(sentences)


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
    doubt = "; but position decides most verdicts" if goes_by_position(ranking) else ""
    return _said(headline + doubt, *sentences)


def _on_one_prompt(ranking: Ranking) -> bool:
    """A proof about so small a table says next to nothing about the items."""
    return ranking.leads_with == "proven" and ranking.prompts == 1


def _of_those_judged(ranking: Ranking) -> str:
    judged = len(ranking.rank_ranges) - len(ranking.unranked)
    return f" of the {judged:,} that were judged" if ranking.unranked else ""
