"""The three ways to get a verdict: what to ask for, and how to score the reply."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from rmo_adapters.llm.chat import DEFAULT_MAX_TOKENS, ChatReply
from rmo_adapters.llm.completion import Token
from rmo_adapters.llm.reading import VerdictReader, spoken_span
from rmo_async import NoVerdict
from rmo_async.data import without_opening_thoughts

_SCHEMA = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "verdict": {"type": "string", "enum": ["A", "B", "tie"]},
    },
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}
_OPENING_LABEL = re.compile(
    r"\W*(?:(?:Answer|Verdict|Output)\W+)?(\w+)(?=[ \])*]*(?:[.\r\n]|<(?![<AB])|$))", re.I
)
_AROUND_A_LABEL = " \t\n\r*[]().:\"'▁Ġ"


def _from_text(reply: ChatReply, reader: VerdictReader, shown: Sequence[str]) -> float | None:
    # What was cut off may have held the real verdict.
    mention = None if reply.cut_off else reader.read(reply.text, shown)
    return mention.score if mention else None


def _each_once(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second verdict may be an answer's words, quoted without escapes."""
    return dict(fields) if len(dict(fields)) == len(fields) else {}


def _from_json(reply: ChatReply, reader: VerdictReader, shown: Sequence[str]) -> float | None:
    # A closing tag alone may be quoted from an answer.
    spoken = without_opening_thoughts(reply.text, unopened=False)
    text = spoken.strip().strip("`").removeprefix("json")
    try:
        fields = json.loads(text, object_pairs_hook=_each_once)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):  # Some servers accept response_format and ignore it.
        return _from_text(reply, reader, shown)
    return reader.score(str(fields.get("verdict")).strip(_AROUND_A_LABEL))


def _from_logprobs(reply: ChatReply, reader: VerdictReader, shown: Sequence[str]) -> float | None:
    if not (said := reply.text.strip()):
        return None
    if not reply.tokens:
        raise NoVerdict('The server sent no logprobs. Use verdict = "text".', cost=reply.cost)
    text = "".join(token.token for token in reply.tokens)
    # The tokens may begin with thinking that the server took out of the text.
    hidden = max(0, text.rfind(said))
    text = "\n" * hidden + text[hidden:]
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
    ends = list(accumulate(len(token.token) for token in reply.tokens))
    token = reply.tokens[min(bisect_right(ends, first), len(ends) - 1)]
    # A label of several tokens, such as A>B, has no probability of its own.
    whole = token.token.strip(_AROUND_A_LABEL) == text[first:last]
    return _mean_score(token, reader) if whole else score


def _mean_score(token: Token, reader: VerdictReader) -> float | None:
    alternatives = list(token.top_logprobs or ())
    if all(other.token != token.token for other in alternatives):
        alternatives.append(token)
    mass = total = 0.0
    for other in alternatives:
        score = reader.score(other.token.strip(_AROUND_A_LABEL))
        if score is not None and other.logprob is not None and not math.isnan(other.logprob):
            chance = math.exp(min(other.logprob, 0.0))
            mass += chance
            total += chance * score
    return total / mass if mass else None


@dataclass(frozen=True)
class Mode:
    instructions: str
    score: Callable[[ChatReply, VerdictReader, Sequence[str]], float | None]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    default_limit: int = DEFAULT_MAX_TOKENS
    typical_tokens: int = 250


MODES = {
    "text": Mode(
        "Give your reasons in a few sentences. Then end with a line that holds only your verdict: "
        "[[A]] if answer A is better, [[B]] if answer B is better, or [[C]] if neither is.",
        _from_text,
    ),
    "json": Mode(
        'Reply with one JSON object. Its "reason" gives your reasons in a few sentences. Its '
        '"verdict" is "A" if answer A is better, "B" if answer B is better, or "tie".',
        _from_json,
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "verdict", "strict": True, "schema": _SCHEMA},
            }
        },
    ),
    "logprobs": Mode(
        "Reply with one letter and nothing else: A if answer A is better, B if answer B is "
        "better, or C if neither is.",
        _from_logprobs,
        {"logprobs": True, "top_logprobs": 5},
        default_limit=256,
        typical_tokens=2,
    ),
}
