"""Writes an output folder's files from its journal."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path
from typing import TextIO, cast

from rmo_async.errors import RmoError
from rmo_async.history.sections import history_sections
from rmo_async.journal import JOURNAL
from rmo_async.journal.reader import (
    read_answer_scores,
    read_pair_totals,
    read_run,
    read_texts,
    read_votes,
)
from rmo_async.ranking import GateDecision, Ranking, RunResult
from rmo_async.report.evidence import prompt_label, read_evidence, read_prompts
from rmo_async.report.exports import Exports
from rmo_async.report.grids import items_shown
from rmo_async.report.page import render
from rmo_async.report.sampling_weights import SamplingWeights
from rmo_async.report.table import records
from rmo_async.report.voters import Aliases, R, anonymous
from rmo_async.text import printable

_LONGEST_INDENTED_LIST = 1_000
_SIGNS_OF_AN_EXPORT = {
    "answers.jsonl": re.compile(rb', "text_id": '),
    "battles.jsonl": re.compile(rb'^$|, "score_a": [^,]+, "count": '),
}
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def write_outputs(folder: Path, journal: Path | None = None, number: int | None = None) -> None:
    """Write leaderboard.json, leaderboard.csv, battles.jsonl, answers.jsonl and report.html.

    They describe that run, or else the last to end in `folder`'s journal. Each is replaced whole.
    """
    folder = Path(folder)
    journal = journal or folder / JOURNAL
    run, aliases = read_run(journal, run=number), Aliases()
    ranking = aliases.in_result(cast(Ranking, run.ranking))
    run = replace(run, ranking=ranking)
    with _replacing(folder / "leaderboard.json") as file:
        _write_json(ranking.to_dict(), file)
    exports, totals = Exports(read_texts(journal)), read_pair_totals(journal, run.run)
    with _replacing(_export_path(folder, "battles.jsonl")) as file:
        votes = map(aliases.in_vote, read_votes(journal, run=run.run))
        _write_lines(exports.battles(votes, SamplingWeights(run, totals)), file)
    answers = exports.answers(read_answer_scores(journal, run.run))
    _write_answers(answers, _export_path(folder, "answers.jsonl"))
    with _replacing(folder / "leaderboard.csv") as file:
        _write_csv(ranking, file)
    evidence = read_evidence(journal, run.run, totals, items_shown(ranking))
    evidence = evidence._replace(samples=list(map(aliases.in_vote, evidence.samples)))
    with _replacing(folder / "report.html") as file:
        file.write(render(run, evidence, history_sections(journal, run.run)))


def with_prompt_texts(result: R, journal: Path, run: int | None = None) -> R:
    """A gate knows its worst prompts only by their keys, which can be hashes."""
    if not (isinstance(result, GateDecision) and result.gate and result.gate.worst_prompts):
        return result
    keys = {one.prompt for one in result.gate.worst_prompts}
    every = read_votes(journal, kind="gate", run=run)
    votes = {vote.prompt: vote for vote in every if vote.prompt in keys}
    texts = read_prompts(journal, votes.values())
    found = {key: prompt_label(vote, texts) for key, vote in votes.items()}
    worst = [replace(one, text=found.get(one.prompt)) for one in result.gate.worst_prompts]
    return replace(result, gate=replace(result.gate, worst_prompts=worst))


def write_result(folder: Path, result: RunResult) -> None:
    """Write gate.json and gate.md, or a check's two files. The leaderboard's stay as they are."""
    with _replacing(folder / f"{result.kind}.json") as file:
        _write_json(anonymous(result).to_dict(), file)
    with _replacing(folder / f"{result.kind}.md") as file:
        file.write(result.to_markdown())


def _write_json(values: Mapping[str, object], file: TextIO) -> None:
    """Long lists stay on one line: indenting is done in Python, and is far slower."""

    def member(key: str, value: object) -> str:
        indent = None if isinstance(value, list) and len(value) > _LONGEST_INDENTED_LIST else 2
        return f"{json.dumps(key)}: {json.dumps(value, indent=indent, ensure_ascii=False)}"

    members = ",\n".join(starmap(member, values.items())).replace("\n", "\n  ")
    file.write(f"{{\n  {members}\n}}\n")


def _write_csv(ranking: Ranking, file: TextIO) -> None:
    if not all(item.isascii() for item in ranking.order):
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        file.write("\ufeff")
    columns, rows = records(ranking)
    writer = csv.DictWriter(file, columns, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        name = printable(row["item"], keep="\n\t")
        is_formula = name.lstrip().startswith(_FORMULA_STARTS)
        writer.writerow(row | {"item": f"'{name}" if is_formula else name})


def _write_lines(records: Iterable[object], file: TextIO) -> None:
    encode = json.JSONEncoder(check_circular=False).encode
    file.writelines(encode(record) + "\n" for record in records)


def _write_answers(answers: Iterator[object], path: Path) -> None:
    if (first := next(answers, None)) is None:
        path.unlink(missing_ok=True)
        return
    with _replacing(path) as file:
        _write_lines(chain([first], answers), file)


def export_paths(folder: Path) -> list[Path]:
    """The outputs that a run could also be given as its data."""
    return [_export_path(folder, name) for name in _SIGNS_OF_AN_EXPORT]


def _export_path(folder: Path, name: str) -> Path:
    """A file of that name is often the user's own input, which must be left as it is."""
    if (folder / name).is_file():
        with (folder / name).open("rb") as file:
            if not _SIGNS_OF_AN_EXPORT[name].search(file.readline()):
                return folder / f"rmo-{name}"
    return folder / name


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise RmoError(
            f"Cannot write {path}: {error.strerror or error}. The verdicts are safe in the "
            "journal, and `rmo report` writes the files again."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
