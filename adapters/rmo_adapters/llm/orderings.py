"""Read an order of answers, such as [[C > A = B]], or one answer's grade, such as [[73]].

A reply is read whole or not at all: if one criterion has no clear verdict, none counts.
"""

import re
from collections.abc import Sequence
from itertools import islice

from rmo_adapters.llm.conventions import (
    CLOSING_BRACKETS,
    MAX_MENTIONS,
    OPENING_BRACKETS,
    Mention,
    is_variable,
    text_before,
)
from rmo_adapters.llm.reading import (
    DECORATION,
    TAKEN_BACK,
    as_quoted,
    is_hedged,
    is_planted,
    is_quoted,
    spoken_span,
)

LETTERS = "ABCDEFGH"
TOP_GRADE = 100

Merits = tuple[float, ...]
"""A number for each answer shown. Higher is better, and equal is a tie."""

_ORDER = r"[A-Z](?: *(?:>>?|=) *[A-Z])+"
_GRADE = r"[0-9]{1,3}(?:\.[0-9]{1,9})?"
_MARK = re.compile(rf"{OPENING_BRACKETS}[ *]*({_ORDER}|{_GRADE}|[AB])[ *]*{CLOSING_BRACKETS}", re.I)


def holds_a_mark(text: str) -> bool:
    return any(not is_variable(text, *mark.span()) for mark in _MARK.finditer(text))


def merits_of(label: str, answers: int) -> Merits | None:
    """What stands inside a mark. None unless it is a grade, or names each answer just once."""
    if answers == 1:
        is_grade = re.fullmatch(_GRADE, label) and float(label) <= TOP_GRADE
        return (float(label),) if is_grade else None
    if answers == 2:  # Naming the better of two says all that there is to say.
        label = {"A": "A>B", "B": "B>A"}.get(label, label)
    tiers = [tier.split("=") for tier in re.split(">>?", label.upper().replace(" ", ""))]
    if sorted(letter for tier in tiers for letter in tier) != list(LETTERS[:answers]):
        return None
    merits = {letter: -float(place) for place, tier in enumerate(tiers) for letter in tier}
    return tuple(merits[letter] for letter in LETTERS[:answers])


def read_marks(
    reply: str, shown: Sequence[str], answers: int, criteria: Sequence[str]
) -> list[Merits] | None:
    """One verdict for each criterion. Where there are several, each must follow its name.

    `shown` is what the judge may be quoting: each answer in turn, and then the rest.
    """
    shown = list(map(as_quoted, shown))
    text = reply[slice(*spoken_span(reply, shown))]
    found = list(islice(_MARK.finditer(text), MAX_MENTIONS + 1))
    if len(found) > MAX_MENTIONS:
        return None
    mentions = [Mention(0.0, *mark.span(), mark.span(1)) for mark in found]
    own = [
        one
        for one in mentions
        if not is_variable(text, one.start, one.end) and not is_quoted(text, one, shown)
    ]
    verdicts = []
    for criterion in criteria:
        if len(criteria) > 1:
            stated = about = [one for one in own if _follows_its_name(text, one, criterion)]
        else:
            stated, about = [one for one in own if _ends_an_outer_line(text, one)], own
        merits = _merits_if_meant(text, stated[-1], about, shown, answers) if stated else None
        if not merits:
            return None
        verdicts.append(merits)
    return verdicts


def _follows_its_name(text: str, mention: Mention, criterion: str) -> bool:
    name = rf"(?:^|\n)[\W\d]*{re.escape(criterion)}[ *]*:[\s*`]*$"
    return bool(re.search(name, text_before(text, mention.start), re.I))


def _ends_an_outer_line(text: str, mention: Mention) -> bool:
    """The reply's first line, or its last."""
    before, (rest_of_line, _, after) = text[: mention.start], text[mention.end :].partition("\n")
    is_outer = not after.strip(DECORATION) or "\n" not in before.lstrip(DECORATION)
    return is_outer and not rest_of_line.strip(DECORATION)


def _merits_if_meant(
    text: str, verdict: Mention, others: Sequence[Mention], shown: Sequence[str], answers: int
) -> Merits | None:
    merits = merits_of(text[slice(*verdict.label)], answers)
    if not merits or is_hedged(text, verdict) or TAKEN_BACK.search(text, verdict.end):
        return None
    for other in others:
        # If a planted mark could spoil the verdict, an answer could avoid its losses that way.
        is_copy = other.start < verdict.start and is_planted(text, other, shown)
        if merits_of(text[slice(*other.label)], answers) not in (merits, None) and not is_copy:
            return None
    gainers = [
        answer
        for answer, merit in zip(shown, merits, strict=False)
        if answers == 1 or merit > min(merits) or merits.count(merit) > 1
    ]
    return None if is_planted(text, verdict, gainers) else merits
