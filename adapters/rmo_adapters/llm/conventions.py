"""The common ways to state a verdict. Each finds mentions, which `reading` then weighs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from rmo_async.data import ARENA_HARD_LABELS

LABELS = {
    "A": 1.0,
    "1": 1.0,
    "B": 0.0,
    "2": 0.0,
    "C": 0.5,
    "3": 0.5,
    "TIE": 0.5,
} | ARENA_HARD_LABELS
"""The first answer's score for each label, in capitals."""
MAX_MENTIONS = 200
"""A reply with more is not read."""

NOUN = r"(?:assistant|answer|response|output|option|model)"
VERDICT = r"(?:verdict|choice|decision|winner|judge?ment|preference|preferred)"
OPENING_BRACKETS, CLOSING_BRACKETS = r"(?:\\?\[){2}", r"(?:\\?\]){2}"
"""Of a mark such as [[A]]. Markdown may escape them."""
_SIGN = r" ?(?:>>?|<<?|=) ?"
_LETTERS = rf"(?P<label>A{_SIGN}B|B{_SIGN}A|[ABC]|(?a:tie))"

_BRACKETS = re.compile(
    rf"{OPENING_BRACKETS}[ *]{{0,3}}(?:{NOUN} )?{_LETTERS}[ *]{{0,3}}{CLOSING_BRACKETS}", re.I
)
_SMALL_LETTERS = re.compile(r"[\\\[]{2,}(?:[^\w\]]*[a-h]\b)+\W*")
_SET_APART = re.compile(rf"(?:^|\n|[.!] |{VERDICT}[*]*(?: is)?:?)[ *#\"']*$", re.I)
_ENDS_A_LINE = re.compile(r"[ *.\"']*(?:[\r\n]|$)")
_FIELDS = [
    rf"""["'](?:verdict|winner)["'] ?: *["']{_LETTERS}["']""",
    rf"<(?:verdict|winner)>\s*{_LETTERS}\s*</\w+>",
    rf"\[RESULT\] {_LETTERS}\b(?! \w)",
]
_LABELLED_LINE = re.compile(
    rf"^[ *#]*(?P<final>final |overall )?{VERDICT}[ *]*[:-][ *]*(?:{NOUN} )?{_LETTERS}"
    r"(?: is better)?[ *.\r]*$",
    re.I | re.M,
)
# "The answer is 2" and "Answer: C" may be the judge's own solution.
_LAST_LINE = re.compile(
    rf"(?:(?:my |the )?(?:final |overall )?(?:{VERDICT}|(?:best|better) {NOUN}|output"
    rf"|answer(?![^AB]*[123C]\W*$)|answer(?=\W+assistant))(?: is:?|[*]*:)[\s*]*)?(?:{NOUN} )?"
    r"(?:\$*\\boxed\{(?:\\text\{)?(?=[AB])|[(\[])?(?P<label>[ABC123]|(?a:tie))[)\]}$]*",
    re.I,
)
_ANOTHER_QUESTION = re.compile(
    rf"(?:(?:\b(?:rating|score|(?:correct|right) answer|solution|result)\b[^.,\n]*|{NOUN} [12AB]"
    rf"|\bwors[et] {NOUN}(?: is)?)[*]*:|\bworse\?|=)[*]*\s*\Z",
    re.I,
)
_NAMED = rf"[*]*(?:{NOUN} \(?)?(?P<label>(?-i:[AB123])|(?<=\()[ab])\b\)?(?:'s \w+)?[*]*"
_ENDS = r"(?=[.,!]?[*]*(?:\r?\n|$)|[.,!][*]* | (?:as|because|since|over|for)\b)"
_OPENS = r"(?:^|(?<=[.,:] )|(?<=\n))"
_SENTENCES = [
    rf"\bI (?:would |will )?(?:choose|pick|select|prefer) (?:the \w+ of )?{_NAMED}{_ENDS}",
    rf"\bmy (?:final )?(?:choice|verdict) is:? {_NAMED}{_ENDS}",
    rf"\bthe (?:best|better) \w+ is (?:provided by |from )?(?=[*]*{NOUN} ){_NAMED}{_ENDS}",
    rf"{_OPENS}(?!\d){_NAMED} is (?:slightly |clearly )?(?:the )?better"
    rf"(?: one| overall| {NOUN})?(?: than {NOUN} \(?\w\)?)?(?=[*]*(?:[.!]|$| because))",
    rf"{_OPENS}it(?: is|'s) a (?P<label>(?a:tie))(?=[.!]|$)",
]
_ONE_ASPECT = re.compile(
    r"(?:\A|[.!?] |\n)\W*(?:for|on|if(?! I)|in terms of|regarding|as for|at first|some)\b"
    r"(?! th[ie]s| balance| the whole)[^.!?\n]*\Z",
    re.I,
)
_TURNS_ROUND = re.compile(r"\b(?:but|however|(?:al)?though|yet)\b(?!,? both)", re.I)
_TWO_SCORES = re.compile(r"\s*(?!1 2\b|2 1\b)(10|\d(?:\.\d)?) (10|\d(?:\.\d)?)[ \r]*(?:\n|$)")
_TEXT_BEFORE = 120


class Mention(NamedTuple):
    """Words in a reply that look like a verdict."""

    score: float
    start: int
    end: int
    label: tuple[int, int]
    """Where the label itself stands."""


Convention = Callable[[str], Iterator[Mention]]


def text_before(text: str, position: int) -> str:
    """As much of the text before a mention as can show what kind it is."""
    return text[max(0, position - _TEXT_BEFORE) : position]


def is_variable(text: str, start: int, end: int) -> bool:
    """Whether a mark is code, as in Haskell's `[[a]] -> [a]`: small letters, not set apart."""
    return bool(_SMALL_LETTERS.fullmatch(text, start, end)) and not (
        _SET_APART.search(text_before(text, start)) and _ENDS_A_LINE.match(text, end)
    )


def _mention(match: re.Match[str]) -> Mention:
    score = LABELS[match["label"].replace(" ", "").upper()]
    return Mention(score, *match.span(), match.span("label"))


def _matches(pattern: re.Pattern[str], text: str, start: int = 0) -> list[re.Match[str]]:
    return list(islice(pattern.finditer(text, start), MAX_MENTIONS + 1))


def _found(patterns: Sequence[re.Pattern[str]], text: str, start: int = 0) -> Iterator[Mention]:
    matches = (match for pattern in patterns for match in _matches(pattern, text, start))
    return map(_mention, sorted(matches, key=re.Match.start))


def marks(text: str) -> Iterator[Mention]:
    # The pattern is slow to scan, so it starts at the first bracket, or a backslash before that.
    found = _BRACKETS.finditer(text, max(text.find("[") - 1, 0))
    return (_mention(one) for one in found if not is_variable(text, *one.span()))


def _labelled_lines(text: str) -> Iterator[Mention]:
    """Several are one for each aspect, but for any that is called final."""
    lines = _matches(_LABELLED_LINE, text)
    return (_mention(line) for line in lines if line["final"] or len(lines) == 1)


def _last_line(text: str) -> Iterator[Mention]:
    end = len(text.rstrip(" \t\r\n*.`\"'"))
    line = text[text.rfind("\n", 0, end) + 1 : end]
    start = end - len(line.lstrip(" \t*#`\"'"))
    match = _LAST_LINE.fullmatch(text, start, end)
    if match and len(_matches(_LABELLED_LINE, text)) > 1:
        return  # It is the last aspect's winner.
    # A bare label after "Its score:" or "Which is worse?" answers that.
    if match and not (
        match[0].isalnum() and _ANOTHER_QUESTION.search(text_before(text, end - len(line)))
    ):
        yield _mention(match)


def _closing_sentences(patterns: Sequence[re.Pattern[str]], text: str) -> Iterator[Mention]:
    """Only in the last paragraph: earlier ones choose by one aspect at a time."""
    mentions = list(_found(patterns, text, max(0, text.rstrip().rfind("\n\n"))))
    if mentions and not _TURNS_ROUND.search(text, mentions[-1].end):
        yield from (one for one in mentions if not _ONE_ASPECT.search(text_before(text, one.start)))


def _two_scores(text: str) -> Iterator[Mention]:
    """A first line such as "7 9", as the Vicuna benchmark's prompt asks for."""
    if match := _TWO_SCORES.match(text):
        first, second = float(match[1]), float(match[2])
        span = match.start(1), match.end(2)
        yield Mention(0.5 if first == second else float(first > second), *span, span)


CONVENTIONS: Sequence[Convention] = (
    marks,
    partial(_found, [re.compile(field, re.I) for field in _FIELDS]),
    _labelled_lines,
    _last_line,
    partial(_closing_sentences, [re.compile(sentence, re.I) for sentence in _SENTENCES]),
    _two_scores,
)
"""The first that finds a mention decides."""
