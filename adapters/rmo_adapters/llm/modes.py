"""The form of a judge's reply: how to ask for it, and how to read it, in each `verdict` mode."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from rmo_adapters.llm.completion import Token
from rmo_adapters.llm.conventions import marks
from rmo_adapters.llm.messages import ChatReply
from rmo_adapters.llm.orderings import (
    LETTERS,
    TOP_GRADE,
    Merits,
    holds_a_mark,
    merits_of,
    read_marks,
)
from rmo_adapters.llm.reading import VerdictReader, spoken_span
from rmo_async import NoVerdict
from rmo_async.data import without_opening_thoughts

VERDICTS = ("text", "json", "logprobs")

_PAIR_INSTRUCTIONS = {
    "text": "Give your reasons in a few sentences. Then end with a line that holds only your "
    "verdict: [[A]] if answer A is better, [[B]] if answer B is better, or [[C]] if neither is.",
    "json": 'Reply with one JSON object. Its "reason" gives your reasons in a few sentences. Its '
    '"verdict" is "A" if answer A is better, "B" if answer B is better, or "tie".',
    "logprobs": "Reply with one letter and nothing else: A if answer A is better, B if answer B "
    "is better, or C if neither is.",
}
# The examples are no valid verdicts, so a judge that copies one casts no vote.
_AN_ORDER = "the letter of every answer once, best first, with = between ties"
_A_GRADE = f"a whole number N from 0 (worst) to {TOP_GRADE} (best)"
_PLACES = ("1st", "2nd", "3rd", "4th", "5th", "6th", "7th", "8th")
_EACH_PLACE = (
    'an object with each answer\'s place by its letter: "1st" for the best. Ties share one'
)
_A_DIGIT = "Reply with one digit and nothing else: your grade, from 0 (worst) to 9 (best)."

_DIGITS = {str(digit): float(digit) for digit in range(10)}
_ONE_DIGIT = re.compile(r"[\s*\[]*([0-9])[\s*\].]*")
_OPENING_LABEL = re.compile(
    r"\W*(?:(?:Answer|Verdict|Output)\W+)?(\w+)(?=[ \])*]*(?:[.\r\n]|<(?![<AB])|$))", re.I
)
_AROUND_A_LABEL = " \t\n\r*[]().:\"'▁Ġ"


class PairFormat:
    """For a pair that is judged by one criterion. The reply names the better answer."""

    def __init__(self, mode: str, reader: VerdictReader) -> None:
        self._mode, self._reader = mode, reader
        self.instructions = _PAIR_INSTRUCTIONS[mode]

    def parameters(self, answers: int, criteria: Sequence[str]) -> dict[str, Any]:
        return _parameters(self._mode, {"type": "string", "enum": ["A", "B", "tie"]})

    def holds_a_mark(self, text: str) -> bool:
        return any(marks(text))

    def read(self, reply: ChatReply, shown: Sequence[str], answers: int) -> list[Merits] | None:
        """The two answers' scores. `shown` is what the judge may be quoting."""
        if self._mode == "logprobs":
            score = _score_from_logprobs(reply, self._reader, shown)
        elif self._mode == "json" and (fields := _json_object(reply)) is not None:
            score = self._reader.score(str(fields.get("verdict")).strip(_AROUND_A_LABEL))
        else:  # What was cut off may have held the real verdict.
            mention = None if reply.cut_off else self._reader.read(reply.text, shown)
            score = mention.score if mention else None
        return None if score is None else [(score, 1 - score)]


class GroupFormat:
    """For any other call. The reply gives an order, or one answer's grade, for each criterion."""

    def __init__(
        self, mode: str, most_answers: int, criteria: Sequence[str], templates: Iterable[str]
    ) -> None:
        self._mode, self._criteria, self._templates = mode, criteria, list(templates)
        self.instructions = _group_instructions(mode, most_answers == 1, len(criteria) > 1)

    def parameters(self, answers: int, criteria: Sequence[str]) -> dict[str, Any]:
        """`criteria` are in the order in which this call lists them."""
        place = {"type": "string", "enum": _PLACES[:answers]}
        places = _object(dict.fromkeys(LETTERS[:answers], place))
        verdict = {"type": "integer"} if answers == 1 else places
        if len(criteria) > 1:
            verdict = _object(dict.fromkeys(criteria, verdict))
        return _parameters(self._mode, verdict)

    def holds_a_mark(self, text: str) -> bool:
        return holds_a_mark(text)

    def read(self, reply: ChatReply, shown: Sequence[str], answers: int) -> list[Merits] | None:
        """For each criterion, a number for each answer."""
        # A weak judge may repeat the prompt, and with it an example in the user's template.
        shown, criteria = [*shown, *self._templates], self._criteria
        if self._mode == "logprobs":
            grade = _grade_from_logprobs(reply, shown)
            return None if grade is None else [(grade,)]
        if self._mode == "json" and (fields := _json_object(reply)) is not None:
            said = fields.get("verdict")
            each = [said]
            if len(criteria) > 1:
                each = [said.get(name) if isinstance(said, dict) else None for name in criteria]
            found = [_merits_from_json(one, answers) for one in each]
            return None if None in found else list(filter(None, found))
        return None if reply.cut_off else read_marks(reply.text, shown, answers, criteria)


def _group_instructions(mode: str, grades: bool, several_criteria: bool) -> str:
    if mode == "logprobs":
        return _A_DIGIT
    if mode == "json":
        each = "has a field for each criterion, which is" if several_criteria else "is"
        return (
            'Reply with one JSON object. Its "reason" gives your reasons in a few sentences. '
            f'Its "verdict" {each} {_A_GRADE if grades else _EACH_PLACE}.'
        )
    what, mark = (_A_GRADE, "[[N]]") if grades else (_AN_ORDER, "[[Z > X = Y]]")
    ending = f"a line that holds only {what}, in the form {mark}"
    if several_criteria:
        ending = f"one line for each criterion, giving {what}, in the form NAME: {mark}"
    return f"Give your reasons in a few sentences. Then end with {ending}."


def _parameters(mode: str, verdict_schema: Mapping[str, Any]) -> dict[str, Any]:
    """What a request needs besides its messages. A schema leaves the judge no unclear reply."""
    if mode != "json":
        return {"logprobs": True, "top_logprobs": 5} if mode == "logprobs" else {}
    schema = _object({"reason": {"type": "string"}, "verdict": verdict_schema})
    named = {"name": "verdict", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _object(fields: Mapping[str, Any]) -> dict[str, Any]:
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def _each_once(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second verdict may be an answer's words, quoted without escapes."""
    return dict(fields) if len(dict(fields)) == len(fields) else {}


def _json_object(reply: ChatReply) -> dict[str, Any] | None:
    """None if the reply is anything else. Some servers accept response_format and ignore it."""
    # A closing tag alone may be quoted from an answer.
    spoken = without_opening_thoughts(reply.text, unopened=False)
    text = spoken.strip().strip("`").removeprefix("json")
    try:
        fields = json.loads(text, object_pairs_hook=_each_once)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def _merits_from_json(said: object, answers: int) -> Merits | None:
    if not isinstance(said, dict):
        return merits_of(str(said).strip(" []"), answers)
    places = [said.get(letter) for letter in LETTERS[:answers]]
    if not 1 < answers == len(said) or any(place not in _PLACES[:answers] for place in places):
        return None
    return tuple(-float(_PLACES.index(place)) for place in places)


def _spoken_tokens(reply: ChatReply) -> str:
    """The tokens' text. They may begin with thinking that the server took out of the reply."""
    if not (said := reply.text.strip()):
        return ""
    if not reply.tokens:
        raise NoVerdict('The server sent no logprobs. Use verdict = "text".', cost=reply.cost)
    text = "".join(token.token for token in reply.tokens)
    hidden = max(0, text.rfind(said))
    return "\n" * hidden + text[hidden:]


def _token_at(reply: ChatReply, position: int) -> Token:
    ends = list(accumulate(len(token.token) for token in reply.tokens))
    return reply.tokens[min(bisect_right(ends, position), len(ends) - 1)]


def _score_from_logprobs(
    reply: ChatReply, reader: VerdictReader, shown: Sequence[str]
) -> float | None:
    text = _spoken_tokens(reply)
    mention = None if reply.cut_off else reader.read(text, shown)
    opening = _OPENING_LABEL.match(text, *spoken_span(text, shown))
    if opening and (score := reader.score(opening[1])) is not None:
        if mention and mention.score != score:
            return None
        first, last = opening.span(1)
    elif mention:
        score, (first, last) = mention.score, mention.label
    else:
        return None
    token = _token_at(reply, first)
    # A label of several tokens, such as A>B, has no probability of its own.
    whole = token.token.strip(_AROUND_A_LABEL) == text[first:last]
    return _mean_value(token, reader.score) if whole else score


def _grade_from_logprobs(reply: ChatReply, shown: Sequence[str]) -> float | None:
    """The digit must be all of the reply, since "1." may open a list."""
    text = _spoken_tokens(reply)
    digit = _ONE_DIGIT.fullmatch(text, *spoken_span(text, shown))
    if not digit or (reply.cut_off and len(reply.tokens) > 1):
        return None
    return _mean_value(_token_at(reply, digit.start(1)), _DIGITS.get)


def _mean_value(token: Token, value_of: Callable[[str], float | None]) -> float | None:
    """Over the labels that could have stood in the token's place, by their probabilities."""
    alternatives = list(token.top_logprobs or ())
    if all(other.token != token.token for other in alternatives):
        alternatives.append(token)
    mass = total = 0.0
    for other in alternatives:
        value = value_of(other.token.strip(_AROUND_A_LABEL))
        if value is not None and other.logprob is not None and not math.isnan(other.logprob):
            chance = math.exp(min(other.logprob, 0.0))
            mass += chance
            total += chance * value
    return total / mass if mass else None
