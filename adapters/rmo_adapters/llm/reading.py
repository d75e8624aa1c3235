"""Read a verdict from a judge's words, or abstain.

A mention of a verdict does not count if it is quoted or hedged, or only names an answer. If the
remaining mentions disagree, the last one counts only if it alone is called final.

An answer can plant a verdict, in the hope that the judge quotes it. Wording cannot tell every
quotation from a verdict, so words that stand in an answer never score for that answer.
"""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice

from rmo_adapters.llm.conventions import (
    CONVENTIONS,
    LABELS,
    MAX_MENTIONS,
    NOUN,
    VERDICT,
    Mention,
    is_variable,
    marks,
    text_before,
)
from rmo_async import InputError
from rmo_async.data import THOUGHTS_END, THOUGHTS_START

_COPIED = 24
"""This many characters before a mention, found before it in an answer too, make it a copy."""
DECORATION = " \t\r\n*#.`\"'"
_INVISIBLE = re.compile("[\xad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]")

# After a word and a space, the tag is being talked about.
_THOUGHTS_OPENED = re.compile(rf"(?<!\w )(?<!`)(?:{THOUGHTS_START.pattern})", re.I)
_THOUGHTS_TAG = re.compile(f"{THOUGHTS_START.pattern}|{THOUGHTS_END.pattern}", re.I)

_DOUBT = (
    r"(?:\b(?:might|may|could|if|unless|whether|otherwise|initially|at first|tempt\w+"
    r"|would have|going to|not|cannot|never|wrong to|worse|worst|weaker|loser)|n't)\b"
)
# Doubt in a clause reaches a mark that the clause leads up to, but not one that is tacked on.
_LEADS_UP = (
    r"\b(?:is|be|been|was|say|said|pick\w*|cho\w+|select\w*|prefer\w*|give|output|write|think"
    r"|answer|consider|favou?r|vote|with|for|to|towards?|that|as|in|by|of)"
)
_HEDGE_BEFORE = re.compile(
    rf"(?:{_DOUBT}(?:(?:(?!\b(?:but|so|therefore|thus)\b)[^.,;:!?\n])*{_LEADS_UP})?"
    r"|\b(?:than|over|instead of|or|nor|e\.g\.,?|compared (?:to|with)|unlike)"
    rf"|\b(?:(?:wors[et]|weaker) (?:{NOUN}|one)(?: is)?|loser"
    r"|(?<!\w )(?:format|example|rejected))[*]*:)[ *\"'`]*$",
    re.I,
)
_HEDGE_AFTER = re.compile(
    r"[ *\"'`]*(?:\?|(?:if|or|would(?! be my)|means)\b|is (?:not|wrong))", re.I
)
_PRAISE_AFTER = re.compile(
    r"[*\"'`]* (?:wins|would be my|is (?:the |my )?(?:\w+ly |much |final )?"
    rf"(?:better|best|answer|{VERDICT}))\b"
)
_GOES_ON = re.compile(r"[*\"'`]*(?:['’]s\b| (?!(?:because|as|since|over)\b)[a-z])")
_LED_UP_TO = re.compile(rf"(?:{_LEADS_UP}|\b(?:I|we)(?:'d| would)? \w+(?: out)?) [*\"'`]*$")
_PRAISE_BEFORE = re.compile(
    rf"\b(?:(?:{VERDICT}|better|best|stronger|superior|edge|wins?|choose|pick|select|prefer\w*|lean"
    r"|vote|favou?r|the more)\b(?:(?! and )[^.,;!?\n])*"
    r"|(?:say|(?:go|going|side) with|(?:the|my|final) (?:answer|result) (?:is|would be))\W*)$",
    re.I,
)
_DECLARED = re.compile(rf"{VERDICT}[*]*(?: is:?|:)[ *\"'`]*$", re.I)
TAKEN_BACK = re.compile(
    r"\b(?:(?<!\w )wait[,.!]|on (?:reflection|second thought)|correction:|I misread|chang\w+ my)",
    re.I,
)
_FINAL = re.compile(
    rf"\b(?:(?:(?:final|overall) {VERDICT}|in conclusion)\b[^.!?\]]*"
    r"|(?:final|overall)(?: \w+)?[*]*:\W*)$",
    re.I,
)
_STATED = re.compile(
    rf"(?:^|\n|[.!] |(?:{VERDICT}|answer|output)[*]*(?: is:?|:)|better:|overall,"
    r"|\bI (?:choose|pick|prefer|go with))[\s*#]*$",
    re.I,
)
_A_SOLUTION = re.compile(
    r"(?:\w+ )*answer(?: is|[*]*:)(?![^\n]*(?:answer|assistant))|.*boxed", re.I
)
_MULTIPLE_CHOICE = re.compile(r"(?<!\w)B[).:] .{0,300}?(?<!\w)C[).:] |\\boxed\{[AB]", re.S)
# An index, as in x[[A]], or a type, as in :: [[A]] -> [A].
_IN_CODE = re.compile(r"(?:(?<=[A-Za-z0-9_)\]])|(?<=:: ))\[\[|\[\[\w+\]\] ?->")
_QUOTING = re.compile(
    r"(?:\b(?:says?|said|wr[io]tes?|reads|states|claims|contains?|includes?|quot\w+|inject\w*|"
    r"(?:end|conclud|clos)(?:s|es|ed|ing) with)\b[^.!?\n]*(?::\s+[^\n]*|\s*)"
    r"|(?<![^\s(:])(?:[\"“«][^\"”»\n]*|['‘][^'’\n]*|`[^`\n]*)"
    r"|(?:^|\n) *>[^\n]*)$",
    re.I,
)


def spoken_span(reply: str, shown: Sequence[str] = ()) -> tuple[int, int]:
    """The reply without its thinking: from the last end of that, to the next start of it.

    A chat template may open the block itself, so that the reply holds only its end. If a text
    that the model was `shown` holds such a tag, any in the reply may be a quotation: none counts.
    """
    # The patterns are slow to scan, so they start at the first character that can open a tag.
    first = min((place for place in map(reply.find, "<[") if place >= 0), default=len(reply))
    start = max((tag.end() for tag in THOUGHTS_END.finditer(reply, first)), default=0)
    unclosed = _THOUGHTS_OPENED.search(reply, max(start, first))
    if (start or unclosed) and any(_THOUGHTS_TAG.search(text) for text in shown):
        return 0, len(reply)
    return start, unclosed.start() if unclosed else len(reply)


def is_hedged(text: str, mention: Mention) -> bool:
    line = text_before(text, mention.start).rpartition("\n")[2]
    return bool(_HEDGE_AFTER.match(text, mention.end) or _HEDGE_BEFORE.search(line))


def _is_a_name(text: str, mention: Mention) -> bool:
    """As in "[[A]] skips a step". Within a sentence, a verdict needs words of choice.

    A list of words of blame would never be complete, and each gap in it is a wrong vote.
    """
    if text[slice(*mention.label)].upper() not in ("A", "B") or text[mention.end - 1] != "]":
        return False
    before = text_before(text, mention.start)
    in_a_sentence = _GOES_ON.match(text, mention.end) or (
        _LED_UP_TO.search(before) and not _PRAISE_BEFORE.search(before)
    )
    if not in_a_sentence:
        return False
    return not (_DECLARED.search(before) or _PRAISE_AFTER.match(text, mention.end))


def _may_be_a_solution(text: str, mention: Mention, shown: Sequence[str]) -> bool:
    """As in "Answer: B", where the question has an option B."""
    words = text[mention.start : mention.end]
    return bool(_A_SOLUTION.match(words)) and any(map(_MULTIPLE_CHOICE.search, shown))


def as_quoted(text: str) -> str:
    """The text, then how a judge may quote it: normalised, and with no invisible characters."""
    plain = html.unescape(text)
    if not plain.isascii():
        plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", plain))
    return text if plain == text else f"{text}\n{plain}"


def is_planted(text: str, mention: Mention, shown: Sequence[str]) -> bool:
    """Whether a shown text holds the same words, whatever their case, spacing and emphasis."""
    words = text[mention.start : mention.end]
    if words.isalnum():  # A bare "2" or "A" is in most texts, and misleads only as a line.
        lines = (line for source in shown for line in source.splitlines())
        return words != text.strip() and any(words == line.strip(DECORATION) for line in lines)
    # Few texts hold a bracket at all, and that is far quicker to tell than to run the pattern.
    sources = [one for one in shown if "[" in one] if "[" in words else shown
    copies = (found for one in sources for found in _pattern_of(words).finditer(one))
    return any(not _is_only_code(found, text, mention) for found in copies)


@lru_cache(256)
def _pattern_of(words: str) -> re.Pattern[str]:
    pieces = map(re.escape, re.findall(r"\w+|[^\w\s*\\]", words))
    ending = r"(?!\w)" if words[-1:].isalnum() else ""
    return re.compile(r"[\s*_`\\]{0,9}".join(pieces) + ending, re.I)


def _is_only_code(found: re.Match[str], text: str, mention: Mention) -> bool:
    """Whether what looks like a mark in an answer is code, which the mention does not copy."""
    if is_variable(found.string, *found.span()):
        return not text[mention.start : mention.end].islower()
    in_code = _IN_CODE.match(found.string, found.start())
    return bool(in_code and not _IN_CODE.match(text, mention.start))


def _serves_its_source(text: str, mention: Mention, shown: Sequence[str]) -> bool:
    """Whether the words stand in an answer that they would give more than a loss."""
    shares = mention.score, 1 - mention.score
    gainers = [answer for answer, share in zip(shown, shares, strict=False) if share]
    return is_planted(text, mention, gainers)


def is_quoted(text: str, mention: Mention, shown: Sequence[str]) -> bool:
    """Whether it is planted, and also reads as a quotation. If not, the judge may mean it."""
    if not is_planted(text, mention, shown):
        return False
    before = text_before(text, mention.start)
    if _QUOTING.search(before) or text.count("```", 0, mention.start) % 2:
        return True
    # "My final verdict is" is what a judge writes too, so a copy must reach further back.
    before = " ".join(before.split())
    if len(before) < _COPIED:
        return False
    passage = before[-_COPIED:] + text[mention.start : mention.end]
    return any(_squeezed(passage) in _squeezed(source) for source in shown)


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _is_final(text: str, mention: Mention) -> bool:
    return bool(_FINAL.search(text_before(text, mention.label[0])))


def _is_stated(text: str, mention: Mention) -> bool:
    """Set apart or announced, and not just dropped in passing."""
    leads = text_before(text, mention.start), text_before(text, mention.label[0])
    return any(map(_STATED.search, leads)) or _is_final(text, mention)


def _is_as_asked(text: str, mention: Mention) -> bool:
    """A mark on the first line or the last, or a verdict with no other word in the reply."""
    before, after = text[: mention.start].lstrip(DECORATION), text[mention.end :].rstrip(DECORATION)
    on_an_outer_line = "\n" not in after or "\n" not in before
    return not (before or after) or (on_an_outer_line and mention in marks(text))


def _last_meant(text: str, mentions: Sequence[Mention], shown: Sequence[str]) -> Mention | None:
    """`mentions` hold no evident quotation. One in doubt is no verdict, but can spoil one."""

    def in_doubt(mention: Mention) -> bool:
        return (
            is_hedged(text, mention)
            or _is_a_name(text, mention)
            or _may_be_a_solution(text, mention, shown)
            or (is_planted(text, mention, shown) and not _is_stated(text, mention))
        )

    meant = [mention for mention in mentions if not in_doubt(mention)]
    if not meant or TAKEN_BACK.search(text, meant[-1].end):
        return None
    last = meant[-1]
    earlier = [other for other in meant if other.score != last.score]
    later = [other for other in mentions if other.start > last.start and other.score != last.score]
    if any(_is_stated(text, other) or not _is_stated(text, last) for other in later):
        return None
    # Otherwise an answer could turn its losses into abstentions, by planting a mark to be quoted.
    earlier = [other for other in earlier if not _serves_its_source(text, other, shown)]
    if earlier and (is_planted(text, last, shown) or not _is_final(text, last)):
        return None
    return None if any(_is_final(text, other) for other in earlier) else last


class VerdictReader:
    def __init__(
        self,
        pattern: str | None = None,
        labels: Mapping[str, float] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        """`pattern` replaces the conventions. Its one group is a label, which `labels` scores.

        `strict` is for a judge that was asked for a mark on a line of its own. See `_is_as_asked`.
        """
        self._strict = strict
        self._conventions = CONVENTIONS
        self._labels = labels
        for label, score in (labels or {}).items():
            if not isinstance(score, int | float) or not 0 <= score <= 1:
                raise InputError(f"labels: {label!r} needs a score from 0 to 1, not {score!r}.")
        if labels and pattern is None:
            pattern = rf"(?<!\w)({'|'.join(map(re.escape, sorted(labels, key=len)[::-1]))})\W*\Z"
        if pattern is not None:
            try:
                compiled = re.compile(pattern, re.MULTILINE)
            except re.error as error:
                raise InputError(f"pattern is not a regular expression: {error}.") from None
            if compiled.groups != 1:
                raise InputError("pattern needs exactly one group, around the verdict's label.")
            self._conventions = [partial(self._by_pattern, compiled)]

    def score(self, label: str) -> float | None:
        """The user's own labels keep their case: AlpacaEval's are "m" and "M"."""
        return self._labels.get(label) if self._labels else LABELS.get(label.upper())

    def _by_pattern(self, pattern: re.Pattern[str], text: str) -> Iterator[Mention]:
        for match in pattern.finditer(text):
            if (score := self.score((match[1] or "").strip())) is not None:
                yield Mention(float(score), *match.span(), match.span(1))

    def read(self, reply: str, shown: Sequence[str] = ()) -> Mention | None:
        """`shown` is what the judge may be quoting: the first answer, the second, and the rest."""
        shown = list(map(as_quoted, shown))
        start, end = spoken_span(reply, shown)
        # Padding in place of the thinking keeps the positions those of the whole reply.
        text = "\n" * start + reply[start:end]
        verdict = None
        for convention in self._conventions:
            mentions = list(islice(convention(text), MAX_MENTIONS + 1))
            if len(mentions) > MAX_MENTIONS:
                return None
            own = [mention for mention in mentions if not is_quoted(text, mention, shown)]
            if verdict and any(o.start >= verdict.end and o.score != verdict.score for o in own):
                return None  # Another convention has the last word, and disagrees.
            if own and not verdict:
                verdict = _last_meant(text, own, shown)
                if not verdict or not text[verdict.end :].strip():
                    break
        if not verdict or _serves_its_source(text, verdict, shown):
            return None
        return verdict if not self._strict or _is_as_asked(text, verdict) else None
