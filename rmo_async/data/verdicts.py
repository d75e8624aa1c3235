"""Reads recorded votes or scores. A table's columns decide its format."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, repeat
from typing import Any
from zlib import crc32

import numpy as np

from rmo_async.data import cells, columns, limits
from rmo_async.data.cells import LabelCodes, ScoreColumn, shown
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.dataset import Prompt
from rmo_async.data.readers import alpaca_eval, arena_hard, judged_answers, mt_bench, verdict_words
from rmo_async.data.readers.judged_answers import JudgedAnswers
from rmo_async.data.readers.sources import Source, read_chunks
from rmo_async.data.readers.unread_columns import check_unread, is_doubtful
from rmo_async.data.readers.verdict_words import Game
from rmo_async.data.recorded import Scores, Votes
from rmo_async.errors import InputError
from rmo_async.stats.arrays import Codes, Floats
from rmo_async.stats.seeds import digest

UNNAMED_JUDGE = "recorded"
_MEMO_SIZE = 200_000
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
) -> Votes | Scores:
    """With `styles`, also the answers' length and Markdown, if the files tell them.

    With `texts`, those and also the prompts, the answers and the judges' reasons.
    """

    def wanted(name: str) -> bool:
        return is_doubtful(name) or ((styles or texts) and name in judged_answers.COLUMNS)

    headings = Headings(
        columns.OF_VERDICTS, own_columns, unlisted=columns.UNLISTED_OF_VERDICTS, wanted=wanted
    )
    reader = _Reader(headings, JudgedAnswers(texts) if styles or texts else None)
    for _, chunks in groupby(read_chunks(source, headings), lambda one: one.source):
        for chunk in chunks:
            reader.add(chunk)
        reader.end_table()
    headings.check_all_found()
    return reader.result()


def _sampling_weight(cell: object) -> float:
    return 1.0 if cells.is_absent(cell) or cell == "" else cells.count(cells.optional_number(cell))


def _judge_name(cell: object) -> str:
    # MT-Bench writes [model, template], and the template follows from the question.
    if isinstance(cell, list | tuple | np.ndarray) and len(cell):
        cell = cell[0]
    return cells.optional_label(cell) or UNNAMED_JUDGE


class _Memo(dict[object, float]):
    """Converts each distinct cell once."""

    def __init__(self, convert: Callable[[Any], float]) -> None:
        self._convert = convert

    def __missing__(self, cell: object) -> float:
        if len(self) > _MEMO_SIZE:
            self.clear()
        return self.setdefault(cell, self._convert(cell))


class _Reader:
    def __init__(self, headings: Headings, judged: JudgedAnswers | None) -> None:
        self._judged = judged
        self._texts: dict[str, Prompt] = {}
        self._headings = headings
        self._items = LabelCodes(cells.label, limits.MAX_MODELS, "models")
        self._judges = LabelCodes(_judge_name, limits.MAX_ROWS, "judges")
        self._voters = LabelCodes(cells.optional_label, limits.MAX_ROWS, "voters")
        self._prompts = LabelCodes(cells.prompt_id, limits.MAX_ROWS, "prompts")
        self._tasks = LabelCodes(cells.optional_label, limits.MAX_ROWS, "tasks")
        self._parts = LabelCodes(cells.prompt_id, limits.MAX_COLUMNS, "different values")
        self._words = LabelCodes(cells.label, limits.MAX_MODELS + 64, "different values")
        self._votes: list[dict[str, Any]] = []
        self._scores: list[dict[str, Any]] = []
        self._votes_in_words: list[dict[str, Any]] = []
        self._winner_column = self._source = ""
        self._notes: dict[str, None] = {}
        self._memos: dict[object, _Memo] = {}
        self._given_ids: list[object] = []
        self._first_with_text: dict[bytes, int] = {}
        self._originals: dict[int, int] = {}
        self._memberships: dict[tuple[int, str], None] = {}
        self._start_table()

    def _start_table(self) -> None:
        self._score_column, self._doubtful_row = ScoreColumn(), 0

    def _column(self, chunk: Chunk, name: str | None, convert: Callable[[Any], float]) -> Any:
        size = len(chunk.rows)
        if not (name and chunk.has(name)):
            return np.broadcast_to(convert(None), size)
        memo, column = self._memos.setdefault(convert, _Memo(convert)), chunk.column(name)
        try:
            return np.fromiter(map(memo.__getitem__, column), type(memo[column[0]]), size)
        except (TypeError, cells.BadCell):
            return np.array(chunk.read(name, convert))

    def _prompt_code(self, cell: object) -> int:
        """A prompt's text stands in for its id."""
        return self._prompts.code(cells.id_of_text(cell) if isinstance(cell, str) else cell)

    def _id_code(self, cell: object) -> int:
        """Where prompts had no ids, battles.jsonl gives their whole texts as ids."""
        is_text = isinstance(cell, str) and len(cell) > limits.MAX_NAME_CHARACTERS
        return self._prompt_code(cell) if is_text else self._prompts.code(cell)

    def _answers(self, chunk: Chunk, *, paired: bool) -> dict[str, Any]:
        return self._judged.read(chunk, paired=paired) if self._judged else {}

    def _baseline_code(self, cell: object) -> int:
        return self._items.code(cell or "baseline")

    def add(self, chunk: Chunk) -> None:
        self._source = chunk.source
        pair = next((pair for pair in columns.PAIRS if chunk.has(*pair)), None)
        model = chunk.find(*columns.MODEL)
        if pair:
            self._add_pairs(chunk, *(self._column(chunk, name, self._items.code) for name in pair))
        elif chunk.has("winner", "loser"):
            won, lost = (
                self._column(chunk, name, self._items.code) for name in ("winner", "loser")
            )
            # The order of display is unknown, and the winner must not always come first.
            coins = np.array([crc32(name.encode()) for name in self._items.names])
            first = coins[won] < coins[lost]
            left, right = np.where(first, won, lost), np.where(first, lost, won)
            score = np.where(self._tied(chunk), 0.5, first)
            self._add_votes(self._shared_columns(chunk), left, right, score)
        elif model and chunk.has("games"):
            if not chunk.has("baseline"):
                self._notes["The judgments do not name their baseline, so it is 'baseline'."] = None
            left = self._column(chunk, "baseline", self._baseline_code)
            right = self._column(chunk, model, self._items.code)
            self._add_games(self._shared_columns(chunk), left, right, arena_hard.games(chunk))
        elif model and chunk.has("score"):
            self._add_scores(chunk, self._column(chunk, model, self._items.code))
        elif chunk.has("answer1_id"):
            raise InputError(f"{chunk.source}: Vicuna's reviews name answer ids, and no models.")
        else:
            raise chunk.lacks(_EXPECTED, "model_a", "model_b", "winner")
        counted = chunk.find(*columns.COUNT, columns.WINS[0][0], "score")
        check_unread(chunk, lambda: self._decided(chunk), bool(counted))

    def _tied(self, chunk: Chunk) -> Any:
        marks = [name for name in columns.TIES if chunk.has(name)]
        return bool(marks) and np.any(
            [self._column(chunk, name, verdict_words.tie_flag) for name in marks], axis=0
        )

    def _decided(self, chunk: Chunk) -> Iterable[object]:
        if self._votes_in_words and chunk.has(self._winner_column):
            ties = [verdict_words.winner_word(word) == 0.5 for word in self._words.names]
            return (not ties[word] for word in self._votes_in_words[-1]["word"])
        if chunk.has("loser"):
            return (score != 0.5 for score in self._votes[-1]["score"])
        if name := chunk.find("score", "preference"):
            return (not cells.is_absent(cell) and cell != "" for cell in chunk.column(name))
        return repeat(True)

    def _shared_columns(self, chunk: Chunk, judge: str | None = None) -> dict[str, Any]:
        if name := chunk.find(*columns.PROMPT_ID):
            prompt = self._column(chunk, name, self._id_code)
        else:
            name = chunk.find(*columns.PROMPT_TEXT[:-1])
            prompt = self._column(chunk, name, self._prompt_code)
        if len(self._prompts) > len(self._given_ids):
            self._note_new_prompts(chunk, name, prompt)
        if cluster := chunk.find(*columns.CLUSTER):
            self._note_clusters(chunk, cluster, prompt)
        counted, reason = chunk.find(*columns.COUNT), chunk.find(*columns.REASON)
        return {
            "judge": self._column(chunk, chunk.find(*columns.JUDGE) or judge, self._judges.code),
            "voter": self._column(chunk, "voter", self._voters.code),
            "prompt": prompt,
            "task": self._column(chunk, chunk.find(*columns.TASK), self._tasks.code),
            "count": self._column(chunk, counted, cells.count) if counted else np.ones(len(prompt)),
            "sampling_weight": self._column(chunk, "sampling_weight", _sampling_weight),
            **(self._judged.reasons(chunk.column(reason)) if self._judged and reason else {}),
        }

    def _note_clusters(self, chunk: Chunk, name: str, prompt: Codes) -> None:
        clusters = chunk.read_repeating(name, cells.prompt_id)
        for row, code, cluster in zip(chunk.rows, prompt.tolist(), clusters, strict=True):
            if cluster and code < 0:
                cause = "a cluster groups prompts, so the row needs a prompt_id too."
                raise row_error(chunk.source, row, cause)
            if cluster:
                self._memberships[code, cluster] = None

    def _note_new_prompts(self, chunk: Chunk, name: str | None, prompt: Codes) -> None:
        """From each new prompt's first row: its id as given, and whether it copies another."""
        codes, rows = np.unique(prompt, return_index=True)
        new = rows[codes >= len(self._given_ids)].tolist()
        self._given_ids += map(chunk.column(name).__getitem__, new)
        if self._judged:
            ids = {row: self._prompts.names[prompt[row]] for row in new}
            self._texts |= {one.id: one for one in self._judged.prompts(chunk, ids)}
        if name in columns.PROMPT_ID and (text := chunk.find(*columns.PROMPT_TEXT, "prompt_key")):
            more = filter(chunk.has, ("input", *columns.SYSTEM, *columns.CONTEXT))
            texts = [chunk.column(one) for one in (text, *more)]
            for row in new:
                if not cells.is_absent(texts[0][row]) and str(texts[0][row]).strip():
                    words = digest(cells.words_of(column[row] for column in texts), 16)
                    first = self._first_with_text.setdefault(words, code := int(prompt[row]))
                    if first != code:
                        self._originals[code] = first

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
            for name, score in (
                {wins[0]: 1.0, wins[1]: 0.0} | dict.fromkeys(columns.TIES, 0.5)
            ).items():
                if chunk.has(name):
                    count = self._column(chunk, name, cells.count)
                    self._add_votes(shared, left, right, np.full(len(left), score), count=count)
        # With score_b beside it, score_a is a mark for one answer and not a share of the vote.
        elif chunk.has("score_a") and not chunk.has("score_b"):
            scores = self._column(chunk, "score_a", verdict_words.soft_score)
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
        self._winner_column = winner
        if np.any(tied := self._tied(chunk)):
            marked = zip(tied, chunk.column(winner), strict=True)
            chunk.put(winner, ["tie" if is_tie else cell for is_tie, cell in marked])
        words, rows = self._column(chunk, winner, self._words.code), np.array(chunk.rows)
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
        score = self._column(chunk, "score", self._score_column.read)
        if (doubtful := self._score_column.doubtful) and not self._doubtful_row:
            self._doubtful_row = chunk.rows[chunk.column("score").index(doubtful)]
        if chunk.has("judgment"):
            # MT-Bench's mark for a reply that it could not read.
            score[score == -1] = np.nan
        del shared["count"], shared["sampling_weight"]
        part = self._column(chunk, chunk.find(*columns.PART), self._parts.code)
        self._scores.append({**shared, "item": item, "part": part, "score": score})

    def end_table(self) -> None:
        """Settle what only a whole table shows."""
        try:
            self._score_column.check()
        except cells.BadCell as error:
            raise row_error(self._source, self._doubtful_row, f"score {error}") from None
        self._memos.pop(self._score_column.read, None)
        self._start_table()
        if self._votes_in_words:
            self._read_winners()

    def _read_winners(self) -> None:
        """Only the whole table shows whether "a" is a side or a model."""
        table, self._votes_in_words = _joined(self._votes_in_words), []
        word, rows, words = table.pop("word"), table.pop("row"), self._words.names
        items = {name: code for code, name in enumerate(self._items.names)}
        named = np.array([items.get(one, -1) for one in words])[word]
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
                cause = f"{self._winner_column} is {shown(words[word[at]])}. {cause}"
                raise row_error(self._source, rows[at], cause)
        self._votes.append({**table, "score": score})

    def result(self) -> Votes | Scores:
        if self._votes and self._scores:
            raise InputError("The files mix pairwise votes with scores. Read each kind by itself.")
        table = _joined(self._votes or self._scores)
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
        prompts = self._prompts.names
        tasks = _tasks_of_prompts(prompts, self._tasks.names, table["prompt"], table.pop("task"))
        given = zip(prompts, map(cells.given_id, self._given_ids), strict=True)
        if self._originals:
            copies = f"{len(self._originals):,}"
            self._notes[f"Copies of a prompt under another id, counted with it: {copies}."] = None
        if self._scores:
            table["parts"] = self._parts.names
        recorded = (Votes if self._votes else Scores)(
            items=self._items.names,
            judges=self._judges.names,
            voters=self._voters.names,
            prompts=prompts,
            tasks=tasks,
            originals={prompts[copy]: prompts[first] for copy, first in self._originals.items()},
            memberships=[(prompts[code], cluster) for code, cluster in self._memberships],
            given_ids={id: cell for id, cell in given if cell != id},
            notes=tuple(self._notes),
            why_no_style=why_no_style,
            prompt_texts=self._texts,
            **table,
        )
        return recorded if keep.all() else recorded.take(keep)


def _joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if sum(len(part["prompt"]) for part in parts) > limits.MAX_ROWS:
        raise InputError(f"The verdicts are over the limit of {limits.MAX_ROWS:,} rows.")
    for name, unknown in (("style", np.nan), ("answers", None), ("reason", None)):
        for shape in {part[name].shape[1:] for part in parts if name in part}:
            for part in parts:
                part.setdefault(name, np.full((len(part["prompt"]), *shape), unknown))
    if len(parts) == 1:
        return dict(parts[0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _tasks_of_prompts(
    prompts: Sequence[str], tasks: Sequence[str], prompt: Codes, task: Codes
) -> dict[str, str]:
    """A prompt that appears under several tasks has none of its own."""
    both = (prompt >= 0) & (task >= 0)
    prompt, task = prompt[both], task[both]
    own = np.full(len(prompts), -1)
    own[prompt] = task
    own[prompt[own[prompt] != task]] = -1
    return {id: tasks[code] for id, code in zip(prompts, own.tolist(), strict=True) if code >= 0}
