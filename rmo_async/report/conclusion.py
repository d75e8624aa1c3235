"""The headline of a ranking, and the sentences under it. They are text, never markup."""

from collections.abc import Sequence
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.wording import (
    MOST_NAMED,
    NAME_LENGTH,
    SEVERE_LEAN,
    leans,
    listed_names,
    nothing_judged,
)
from rmo_async.text import counted, listed, percent, roughly, short_names

_LONGEST_LIST_IN_A_HEADLINE = 64
_FEW_PROMPTS = 8


class Conclusion(NamedTuple):
    headline: str
    detail: str = ""


def conclusion(ranking: Ranking) -> Conclusion:
    """The answer to the run's question. It says no more than `Ranking.claims` allows."""
    headline, detail = _conclusion(ranking)
    if "by estimate" in headline and _goes_by_position(ranking):
        headline += "; but position decides most verdicts"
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
    names = short_names([leader, *rivals[:MOST_NAMED]], NAME_LENGTH)
    name, named = names[leader], listed_names(rivals, names)
    if not rivals:
        best = f"{name} is {'best' if separated else 'proven best'}{_of_those_judged(ranking)}"
        lead = "Its lead over every other is large enough to expect it on new prompts like these."
        return Conclusion(best, lead if separated else "")
    if table.is_estimated(ranking):
        return Conclusion(f"{name} comes first, by estimate")
    if not separated:
        if all(_too_close(ranking, leader, rival) for rival in rivals):
            every = listed_names([leader, *rivals], names)
            level = _all_level(ranking, [leader, *rivals])
            detail = "They score the same." if level else f"{name} leads, by estimate."
            return Conclusion(f"{every} are too close to call", detail)
        return Conclusion(f"{name} comes first, by estimate", f"It is not proven above {named}.")
    if _all_level(ranking, [leader, *rivals]):
        every = listed_names([leader, *rivals], names)
        advice = _prompts_needed(ranking, name, [])
        return Conclusion(
            f"{every} can't be told apart {_so_far(ranking)}",
            f"They score the same. {advice}".strip(),
        )
    luck = "a lead this small can be luck"
    if 0 < (ranking.prompts or 0) < _FEW_PROMPTS:
        luck = "on so few prompts any lead can be luck"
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
        details.append(_prompts_needed(ranking, names[chosen[-1]], ties))
    elif ties and not chances:
        details.append(
            f"The proofs leave open whether {listed_names(ties, names)} should take the place of "
            f"{listed_names(shaky, names, 'or')}."
        )
    return Conclusion(f"{best}, by estimate{which}", " ".join(filter(None, details)))


def _may_give_way(ranking: Ranking, item: str, ties: Sequence[str]) -> bool:
    nearly_sure = any(chance > 1 - table.LEAST_CHANCE for chance in _chances(ranking, [item]))
    return not nearly_sure and any((item, tie) not in ranking.claims for tie in ties)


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
        x.verdicts > x.ties and leans(x, SEVERE_LEAN * x.verdicts / (x.verdicts - x.ties))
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
    rivals = [rival for rival in rivals[:MOST_NAMED] if rival in ranking.prompts_needed]
    names = short_names(rivals, NAME_LENGTH)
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
