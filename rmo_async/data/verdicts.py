"""Reads recorded votes or scores. A table's columns decide its format."""

from collections.abc import Iterable, Sequence
from itertools import groupby, repeat
from typing import Any
from zlib import crc32

import numpy as np

from rmo_async.data import cells, columns, limits
from rmo_async.data.cells import LabelCodes, ScoreColumn, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.readers import alpaca_eval, arena_hard, judged_answers, mt_bench, verdict_words
from rmo_async.data.readers.judged_answers import JudgedAnswers
from rmo_async.data.readers.judged_prompts import JudgedPrompts
from rmo_async.data.readers.sources import Source, read_chunks
from rmo_async.data.readers.unread_columns import check_unread, is_doubtful
from rmo_async.data.readers.verdict_words import Game
from rmo_async.data.recorded import Scores, Votes
from rmo_async.errors import InputError
from rmo_async.stats.arrays import Codes, Floats

UNNAMED_JUDGE = "recorded"
_USUAL = ("model_a", "model_b", "winner")
_EXPECTED = (
    "votes (model_a, model_b, winner), counts (model_a, model_b, wins_a, wins_b) "
    "or scores (prompt_id, model, score)"
)


def read_verdicts(
    source: Source,
    own_columns: OwnColumns | None = None,
    *,
    styles: bool = False,
    texts: bool = False,
    prompts: Source | None = None,
) -> Votes | Scores:
    """With `styles`, also the answers' length and Markdown, if the files tell them.

    With `texts`, those and also the prompts, the answers and the judges' reasons.
    `prompts` gives the prompts' texts, tasks and clusters.
    """

    def wanted(name: str) -> bool:
        return is_doubtful(name) or ((styles or texts) and name in judged_answers.COLUMNS)

    headings = Headings(
        columns.OF_VERDICTS,
        own_columns,
        usual=_USUAL,
        unlisted=columns.UNLISTED_OF_VERDICTS,
        wanted=wanted,
    )
    judged_prompts = JudgedPrompts(texts)
    reader = _Reader(headings, judged_prompts, JudgedAnswers(texts) if styles or texts else None)
    for _, chunks in groupby(read_chunks(source, headings), lambda one: one.source):
        for chunk in chunks:
            reader.add(chunk)
        reader.end_table()
    headings.check_all_found()
    if prompts is not None:
        judged_prompts.add_file(prompts)
    return reader.result()


def _sampling_weight(cell: object) -> float:
    return 1.0 if cells.is_absent(cell) or cell == "" else cells.count(cells.optional_number(cell))


def _judge_name(cell: object) -> str:
    # MT-Bench writes [model, template], and the template follows from the question.
    if isinstance(cell, list | tuple | np.ndarray) and len(cell):
        cell = cell[0]
    return cells.optional_label(cell) or UNNAMED_JUDGE


class _Reader:
    """Gathers the fields of `Votes` or `Scores`, as a dict of arrays for each chunk."""

    def __init__(
        self, headings: Headings, prompts: JudgedPrompts, judged: JudgedAnswers | None
    ) -> None:
        self._judged = judged
        self._headings = headings
        self._items = LabelCodes(cells.label, limits.MAX_MODELS, "models")
        self._judges = LabelCodes(_judge_name, limits.MAX_ROWS, "judges")
        self._voters = LabelCodes(cells.optional_label, limits.MAX_ROWS, "voters")
        self._prompts = prompts
        self._parts = LabelCodes(cells.prompt_id, limits.MAX_COLUMNS, "different values")
        self._words = LabelCodes(cells.label, limits.MAX_MODELS + 64, "different values")
        self._votes: list[dict[str, Any]] = []
        self._scores: list[dict[str, Any]] = []
        self._votes_in_words: list[dict[str, Any]] = []
        self._winner_column = self._source = ""
        self._notes: dict[str, None] = {}
        self._score_column, self._doubtful_row = ScoreColumn(), 0

    def _answers(self, chunk: Chunk, *, paired: bool) -> dict[str, Any]:
        return self._judged.read(chunk, paired=paired) if self._judged else {}

    def _baseline_code(self, cell: object) -> int:
        return self._items.code(cell or "baseline")

    def add(self, chunk: Chunk) -> None:
        self._source = chunk.source
        pair = next((pair for pair in columns.PAIRS if chunk.has(*pair)), None)
        model = chunk.find(*columns.MODEL)
        if pair:
            self._add_pairs(chunk, *(chunk.array(name, self._items.code) for name in pair))
        elif chunk.has("winner", "loser"):
            won, lost = (chunk.array(name, self._items.code) for name in ("winner", "loser"))
            # The order of display is unknown, and the winner must not always come first.
            coins = np.array([crc32(name.encode()) for name in self._items.names])
            first = coins[won] < coins[lost]
            left, right = np.where(first, won, lost), np.where(first, lost, won)
            score = np.where(self._tied(chunk), 0.5, first)
            self._add_votes(self._shared_columns(chunk), left, right, score)
        elif model and chunk.has("games"):
            if not chunk.has("baseline"):
                self._notes["The judgments do not name their baseline, so it is 'baseline'."] = None
            left = chunk.array("baseline", self._baseline_code)
            right = chunk.array(model, self._items.code)
            self._add_games(self._shared_columns(chunk), left, right, arena_hard.games(chunk))
        elif model and chunk.has("score"):
            self._add_scores(chunk, chunk.array(model, self._items.code))
        elif chunk.has("answer1_id"):
            raise InputError(f"{chunk.source}: Vicuna's reviews name answer ids, and no models.")
        else:
            raise chunk.lacks(_EXPECTED, *_USUAL)
        counted = chunk.find(*columns.COUNT, columns.WINS[0][0], "score")
        check_unread(chunk, lambda: self._names_a_winner(chunk), bool(counted))

    def _tied(self, chunk: Chunk) -> Any:
        marks = [name for name in columns.TIES if chunk.has(name)]
        return bool(marks) and np.any(
            [chunk.array(name, verdict_words.tie_flag) for name in marks], axis=0
        )

    def _names_a_winner(self, chunk: Chunk) -> Iterable[object]:
        """For each row of the chunk that was just added, whether it is neither a tie nor blank."""
        if self._votes_in_words and chunk.has(self._winner_column):
            ties = [verdict_words.winner_word(word) == 0.5 for word in self._words.names]
            return (not ties[word] for word in self._votes_in_words[-1]["word"])
        if chunk.has("loser"):
            return (score != 0.5 for score in self._votes[-1]["score"])
        if name := chunk.find("score", "preference"):
            return (not cells.is_absent(cell) and cell != "" for cell in chunk.column(name))
        return repeat(True)

    def _shared_columns(self, chunk: Chunk, judge: str | None = None) -> dict[str, Any]:
        """Those of every format. `judge` is the column to use if no other names the judge."""
        prompt = self._prompts.read(chunk)
        counted, reason = chunk.find(*columns.COUNT), chunk.find(*columns.REASON)
        return {
            "judge": chunk.array(chunk.find(*columns.JUDGE) or judge, self._judges.code),
            "voter": chunk.array("voter", self._voters.code),
            "prompt": prompt,
            "count": chunk.array(counted, cells.count) if counted else np.ones(len(prompt)),
            "sampling_weight": chunk.array("sampling_weight", _sampling_weight),
            **(self._judged.reasons(chunk.column(reason)) if self._judged and reason else {}),
        }

    def _add_votes(
        self, shared: dict[str, Any], left: Codes, right: Codes, score: Floats, **more: Any
    ) -> None:
        self._votes.append({**shared, "left": left, "right": right, "score": score, **more})

    def _add_pairs(self, chunk: Chunk, left: Codes, right: Codes) -> None:
        shared = self._shared_columns(chunk) | self._answers(chunk, paired=True)
        winner = chunk.find(*columns.WINNER)
        if self._headings.is_given("winner") and winner:
            self._add_words(chunk, winner, shared, left, right)
        elif chunk.has("g1_winner", "g2_winner"):
            self._add_games(shared, left, right, mt_bench.games(chunk))
        elif wins := next((pair for pair in columns.WINS if chunk.has(*pair)), None):
            scores_by_column = {wins[0]: 1.0, wins[1]: 0.0} | dict.fromkeys(columns.TIES, 0.5)
            for name, score in scores_by_column.items():
                if chunk.has(name):
                    count = chunk.array(name, cells.count)
                    self._add_votes(shared, left, right, np.full(len(left), score), count=count)
        # With score_b beside it, score_a is a mark for one answer and not a share of the vote.
        elif chunk.has("score_a") and not chunk.has("score_b"):
            scores = chunk.array("score_a", verdict_words.soft_score)
            self._add_means(shared, left, right, np.where(self._tied(chunk), 0.5, scores))
        elif winner:
            self._add_words(chunk, winner, shared, left, right)
        elif chunk.has("preference"):
            [game] = alpaca_eval.games(chunk)
            scores = np.where(self._tied(chunk), 0.5, game.score)
            self._add_games(shared, left, right, [game._replace(score=scores)])
        else:
            raise chunk.lacks("a column named winner", "winner")

    def _add_words(
        self, chunk: Chunk, winner: str, shared: dict[str, Any], left: Codes, right: Codes
    ) -> None:
        """Their scores are left to `_read_winners`."""
        self._winner_column = winner
        if np.any(tied := self._tied(chunk)):
            marked = zip(tied, chunk.column(winner), strict=True)
            chunk.put(winner, ["tie" if is_tie else cell for is_tie, cell in marked])
        words, rows = chunk.array(winner, self._words.code), np.array(chunk.rows)
        self._votes_in_words.append(
            {**shared, "left": left, "right": right, "word": words, "row": rows}
        )

    def _add_games(
        self, shared: dict[str, Any], left: Codes, right: Codes, games: Iterable[Game]
    ) -> None:
        swapped = {name: shared[name][:, ::-1] for name in ("style", "answers") if name in shared}
        for game in games:
            own = shared | (self._judged.reasons(game.reasons) if self._judged else {})
            if game.swapped:
                self._add_votes(own | swapped, right, left, game.score)
            else:
                self._add_votes(own, left, right, game.score)

    def _add_means(self, shared: dict[str, Any], left: Codes, right: Codes, score: Floats) -> None:
        """A mean of many votes becomes wins and losses. As soft scores they would have no noise."""
        count = shared["count"]
        many = count > 1
        wins = np.where(many, (count * score).round(6), count)
        self._add_votes(shared, left, right, np.where(many, 1, score), count=wins)
        if many.any():
            self._add_votes(shared, left, right, np.zeros(len(left)), count=count - wins)

    def _add_scores(self, chunk: Chunk, item: Codes) -> None:
        shared = self._shared_columns(chunk, judge="task") | self._answers(chunk, paired=False)
        if (unnamed := shared["prompt"] < 0).any():
            cause = "a score needs a prompt_id, since only scores on one prompt are compared."
            raise row_error(chunk.source, chunk.rows[int(unnamed.argmax())], cause)
        score = chunk.array("score", self._score_column.read)
        if (doubtful := self._score_column.doubtful) and not self._doubtful_row:
            self._doubtful_row = chunk.rows[chunk.column("score").index(doubtful)]
        if chunk.has("judgment"):
            # MT-Bench's mark for a reply that it could not read.
            score[score == -1] = np.nan
        del shared["count"], shared["sampling_weight"]
        part = chunk.array(chunk.find(*columns.PART), self._parts.code)
        self._scores.append({**shared, "item": item, "part": part, "score": score})

    def end_table(self) -> None:
        """Settle what only a whole table shows."""
        try:
            self._score_column.check()
        except cells.BadCell as error:
            raise row_error(self._source, self._doubtful_row, f"score {error}") from None
        self._score_column, self._doubtful_row = ScoreColumn(), 0
        if self._votes_in_words:
            self._read_winners()

    def _read_winners(self) -> None:
        """Only the whole table shows whether "a" is a side or a model."""
        table, self._votes_in_words = _concatenated(self._votes_in_words), []
        word, rows, words = table.pop("word"), table.pop("row"), self._words.names
        items = {name: code for code, name in enumerate(self._items.names)}
        named = np.array([items.get(one, -1) for one in words])[word]
        # Each row's score is read in both ways, with NaN where that way makes no sense.
        by_word = np.array([verdict_words.winner_word(one) for one in words])[word]
        by_name = np.select(
            [named == table["left"], named == table["right"], by_word == 0.5], [1, 0, 0.5], np.nan
        )
        all_words, all_names = not np.isnan(by_word).any(), not np.isnan(by_name).any()
        if all_names and (self._winner_column == "label" or not all_words):
            score = by_name
        elif all_words and not all_names:
            score = by_word
        else:
            score = np.where(np.isnan(by_word), by_name, by_word)
            if (unknown := np.isnan(score)).any():
                cause = "Expected model_a, model_b, tie, or the name of one of the row's models."
            else:
                unknown = ~np.isnan(by_name) & (by_name != score)
                cause = "That could be a side or a model. Write model_a or model_b."
            if unknown.any():
                at = unknown.argmax()
                cause = f"{self._winner_column} is {quoted(words[word[at]])}. {cause}"
                raise row_error(self._source, rows[at], cause)
        self._votes.append({**table, "score": score})

    def result(self) -> Votes | Scores:
        if self._votes and self._scores:
            raise InputError("The files mix pairwise votes with scores. Read each kind by itself.")
        table = _concatenated(self._votes or self._scores)
        if why_no_style := self._judged.why_no_style if self._judged else "":
            table.pop("style", None)
        keep = ~np.isnan(table["score"])
        if not keep.all():
            self._notes[f"Verdicts that failed or are empty, left out: {(~keep).sum():,}."] = None
        if self._votes:
            if (own := table["left"] == table["right"]).any():
                self._notes[f"Votes of a model against itself, left out: {own.sum():,}."] = None
            keep &= ~own & (table["count"] > 0)
        if not keep.any():
            raise InputError(" ".join([f"{self._source} holds no verdict.", *self._notes]))

        def cases(name: str) -> set[int]:
            item = self._items.code(name)
            if self._scores:
                return set(table["prompt"][table["item"] == item].tolist())
            return set(np.flatnonzero((table["left"] == item) | (table["right"] == item)).tolist())

        self._notes |= dict.fromkeys(cells.check_spellings(self._items.names, cases))
        details = self._prompts.details()
        if copies := len(details.originals):
            self._notes[f"Copies of a prompt under another id, counted with it: {copies:,}."] = None
        if self._scores:
            table["parts"] = self._parts.names
        recorded = (Votes if self._votes else Scores)(
            items=self._items.names,
            judges=self._judges.names,
            voters=self._voters.names,
            prompts=self._prompts.ids,
            details=details,
            notes=tuple(self._notes),
            why_no_style=why_no_style,
            **table,
        )
        return recorded if keep.all() else recorded.take(keep)


def _concatenated(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A field that only some parts have is unknown in the others."""
    if sum(len(part["prompt"]) for part in parts) > limits.MAX_ROWS:
        raise InputError(f"The verdicts are over the limit of {limits.MAX_ROWS:,} rows.")
    for name, unknown in (("style", np.nan), ("answers", None), ("reason", None)):
        for shape in {part[name].shape[1:] for part in parts if name in part}:
            for part in parts:
                part.setdefault(name, np.full((len(part["prompt"]), *shape), unknown))
    if len(parts) == 1:
        return dict(parts[0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
