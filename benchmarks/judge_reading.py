"""Compare our reading of real judges' replies with the verdicts that their tools recorded."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.shared_data import SHARED_DATA
from rmo_adapters.llm.reading import VerdictReader

_NUMBERED = {1: 1.0, 2: 0.0, 3: 0.5}
_ANSWER = re.compile(r"The Start of Assistant [AB]'s (.*?)The End of Assistant", re.S)


class Recorded(NamedTuple):
    source: str
    where: str
    reply: str
    score: float | None
    """None if the tool could not read the reply."""
    shown: tuple[str, ...] = ()


@dataclass
class Tally:
    replies: int = 0
    abstained: int = 0
    recovered: int = 0
    """Read by us, and not by the tool."""
    contradictions: list[tuple[Recorded, float]] = field(default_factory=list)


def _rows(path: Path, root: Path) -> Iterator[tuple[str, dict]]:
    with path.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            yield f"{path.relative_to(root)}:{number}", json.loads(line)


def recorded_replies(native: Path) -> Iterator[Recorded]:
    for where, row in _rows(native / "mt_bench/model_judgment/gpt-4_pair.jsonl", native):
        # The second game was shown swapped, and its winner is recorded mapped back.
        for game, first, second in (("g1", "model_1", "model_2"), ("g2", "model_2", "model_1")):
            score = {first: 1.0, second: 0.0, "tie": 0.5}.get(row[f"{game}_winner"])
            shown = tuple(_ANSWER.findall(row[f"{game}_user_prompt"]))
            assert len(shown) == 2, where
            yield Recorded("mt_bench", f"{where} {game}", row[f"{game}_judgment"], score, shown)
    for path in sorted([*native.glob("qlora/*.jsonl"), *native.glob("prd/ratings-*/*.jsonl")]):
        source = path.parent.name.replace("ratings-", "prd ")
        for where, row in _rows(path, native):
            yield Recorded(source, where, row["text"], _NUMBERED.get(row["score"]))


def tally(native: Path, *, strict: bool = False) -> dict[str, Tally]:
    reader, tallies = VerdictReader(strict=strict), dict[str, Tally]()
    for recorded in recorded_replies(native):
        counts = tallies.setdefault(recorded.source, Tally())
        counts.replies += 1
        mention = reader.read(recorded.reply, recorded.shown)
        if mention is None:
            counts.abstained += 1
        elif recorded.score is None:
            counts.recovered += 1
        elif mention.score != recorded.score:
            counts.contradictions.append((recorded, mention.score))
    return tallies


def main() -> None:
    started = time.process_time()
    tallies = tally(SHARED_DATA / "native")
    print(f"{'source':16} replies  abstained  contradicted  read by us alone")
    for source, t in tallies.items():
        abstained = f"{t.abstained:4} {t.abstained / t.replies:6.1%}"
        print(f"{source:16} {t.replies:7}{abstained} {len(t.contradictions):13} {t.recovered:17}")
    replies = sum(t.replies for t in tallies.values())
    contradictions = [case for t in tallies.values() for case in t.contradictions]
    print(f"contradicted: {len(contradictions)} of {replies} ({len(contradictions) / replies:.2%})")
    print(f"CPU: {(time.process_time() - started) / replies * 1e6:.0f} µs a reply")
    marked = tally(SHARED_DATA / "native", strict=True)["mt_bench"]
    wrong = len(marked.contradictions)
    print(f"mt_bench, read strictly: {marked.abstained} abstained, {wrong} contradicted")
    for recorded, ours in contradictions:
        print(f"\n{recorded.where}: recorded {recorded.score}, read {ours}")
        print(f"  {recorded.reply[:40]!r} ... {recorded.reply[-300:]!r}")


if __name__ == "__main__":
    main()
