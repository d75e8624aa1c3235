"""Numbers and users' strings as text that is short, and safe to print or store."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

# Control characters, line separators, lone surrogates, and marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PRIVATE = re.compile(r"(?<=\(HTTP \d{3}): .*|(\b\w+://|\b\d{1,3}(?:\.\d{1,3}){3}\b).*", re.DOTALL)


def storable(text: str) -> str:
    """With "?" for half an emoji, which JSON can hold, and SQLite and UTF-8 files refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def printable(text: str, keep: str = "") -> str:
    """`text`, with escapes in place of characters that could break a line or drive a terminal."""
    return _UNPRINTABLE.sub(lambda hit: hit[0] if hit[0] in keep else ascii(hit[0])[1:-1], text)


def publishable(fault: str) -> str:
    """Cut before an address or a server's own words, which can name hosts, accounts and keys."""
    return _PRIVATE.sub(lambda hit: "(address left out)" if hit[1] else ")", fault)


def shortened(text: str, length: int) -> str:
    """Cut in the middle: names often differ only at their ends, and verdicts come last."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"


def short_names(names: Iterable[str], length: int) -> dict[str, str]:
    """A printable label of about `length` characters for each name. No two are the same."""
    whole = {name: printable(name) for name in names}
    found = {name: shortened(text, length) for name, text in whole.items()}
    for alike in _sharing_a_label(found):
        # Show where they first differ, in place of the ending that they share.
        places = zip(*(whole[name] for name in alike), strict=False)
        shared = len(list(takewhile(lambda letters: len(set(letters)) == 1, places)))
        head = length // 3
        start = max(shared - length // 4, head)
        for name in alike:
            text, end = whole[name], start + length - head - 2
            if len(text) > length:
                found[name] = f"{text[:head]}{'…' * (start > head)}{text[start:end]}…"
    for alike in _sharing_a_label(found):
        found |= {name: f"{found[name]} ({n})" for n, name in enumerate(sorted(alike), 1)}
    return found


def _sharing_a_label(found: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, label in found.items():
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]


def listed(words: Sequence[str], most: int = 4, conjunction: str = "and") -> str:
    """As in "a, b and c". Past `most`, the last are only counted."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def roughly(count: float) -> int:
    """Two significant figures, for a forecast."""
    return round(float(f"{count:.2g}"))


def rounded_up(count: float) -> int:
    """The next of 10, 15, 20, 30, 40, 50, 60, 80, 100 and so on, for a very rough forecast."""
    scale = 10 ** max(math.floor(math.log10(max(count, 1))) - 1, 0)
    return int(min(x * scale for x in (10, 15, 20, 30, 40, 50, 60, 80, 100) if x * scale >= count))


def points(share: float) -> str:
    """A gap between two win rates, in percentage points."""
    figure = f"{100 * share:.2g}" if share < 0.1 else f"{100 * share:.3g}"
    return f"{figure} point{'' if figure == '1' else 's'}"


def ordinal(place: int) -> str:
    ending = "th" if place % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(place % 10)
    return f"{place:,}{ending or 'th'}"


def percent(share: float) -> str:
    """Whole percent. Nearly all is never shown as all, nor a few as none."""
    if 0.99 < share < 1:
        return "over 99%"
    return "under 1%" if 0 < share < 0.01 else f"{share:z.0%}"


def dollars(usd: float) -> str:
    digits = 1 - math.floor(math.log10(usd)) if 0 < usd < 0.1 else 2
    return f"${usd:,.{digits}f}"


def duration(seconds: float) -> str:
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 3 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} seconds"
