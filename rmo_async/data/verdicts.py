"""Reads recorded votes or scores. A table's columns decide its format."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, repeat
from typing import Any
from unicodedata import normalize
from zlib import crc32

import numpy as np

from rmo_async.data import cells, columns, limits, verdict_words
from rmo_async.data.batch import Batch, row_error
from rmo_async.data.caveats import check_unread, is_doubtful
from rmo_async.data.cells import Labels, ScoreColumn, shown
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.recorded import Codes, Floats, Scores, Votes
from rmo_async.data.sources import Source, read_batches
from rmo_async.data.vote_styles import STYLE_COLUMNS, UNKNOWN, StyleReader
from rmo_async.errors import InputError
from rmo_async.seeds import digest

UNNAMED_JUDGE = "recorded"
_MEMO_SIZE = 200_000
_EXPECTED = (
    "votes (model_a, model_b, winner), counts (model_a, model_b, wins_a, wins_b) "
    "or scores (prompt_id, model, score)"
)


def read_verdicts(
    source: Source, own_columns: OwnColumns | None = None, *, styles: bool = False
) -> Votes | Scores:
    """With `styles`, also the answers' length and Markdown, if the files tell them."""

    def wanted(name: str) -> bool:
        return is_doubtful(name) or (styles and name in STYLE_COLUMNS)

    headings = Headings(
        columns.OF_VERDICTS, own_columns, unlisted=columns.UNLISTED_OF_VERDICTS, wanted=wanted
    )
    reader = _Reader(headings, StyleReader() if styles else None)
    for _, batches in groupby(read_batches(source, headings), lambda one: one.source):
        for batch in batches:
            reader.add(batch)
        reader.end_table()
    headings.check_met()
    return reader.result()


def _loosely(name: str) -> str:
    """Equal for names that may be one model's, typed in two ways."""
    return normalize("NFKC", name).casefold().strip(".,;:*")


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
    def __init__(self, headings: Headings, styles: StyleReader | None) -> None:
        self._styles, self._why_no_style = styles, ""
        self._headings = headings
        self._items = Labels(cells.label, limits.MAX_MODELS, "models")
        self._judges = Labels(_judge_name, limits.MAX_ROWS, "judges")
        self._voters = Labels(cells.optional_label, limits.MAX_ROWS, "voters")
        self._prompts = Labels(cells.prompt_id, limits.MAX_ROWS, "prompts")
        self._tasks = Labels(cells.optional_label, limits.MAX_ROWS, "tasks")
        self._parts = Labels(cells.prompt_id, limits.MAX_COLUMNS, "different values")
        self._words = Labels(cells.label, limits.MAX_MODELS + 64, "different values")
        self._votes: list[dict[str, Any]] = []
        self._scores: list[dict[str, Any]] = []
        self._worded: list[dict[str, Any]] = []
        self._winner_column = self._source = ""
        self._notes: dict[str, None] = {}
        self._memos: dict[object, _Memo] = {}
        self._given_ids: list[object] = []
        self._first_with_text: dict[bytes, int] = {}
        self._originals: dict[int, int] = {}
        self._start_table()

    def _start_table(self) -> None:
        self._score_column, self._doubtful_row = ScoreColumn(), 0
        self._zero_row, self._over_one = 0, False

    def _column(self, batch: Batch, name: str | None, convert: Callable[[Any], float]) -> Any:
        size = len(batch.rows)
        if not (name and batch.has(name)):
            return np.broadcast_to(convert(None), size)
        memo, column = self._memos.setdefault(convert, _Memo(convert)), batch.column(name)
        try:
            return np.fromiter(map(memo.__getitem__, column), type(memo[column[0]]), size)
        except (TypeError, cells.BadCell):
            return np.array(batch.read(name, convert))

    def _prompt_code(self, cell: object) -> int:
        """A prompt's text stands in for its id."""
        return self._prompts.code(cells.id_of_text(cell) if isinstance(cell, str) else cell)

    def _id_code(self, cell: object) -> int:
        """Where prompts had no ids, battles.jsonl gives their whole texts as ids."""
        is_text = isinstance(cell, str) and len(cell) > limits.MAX_NAME_CHARACTERS
        return self._prompt_code(cell) if is_text else self._prompts.code(cell)

    def _style(self, batch: Batch, *, paired: bool) -> dict[str, Floats]:
        if self._styles and not self._why_no_style:
            read = self._styles.of_pairs if paired else self._styles.of_answers
            try:
                style = read(batch)
                return {} if np.isnan(style).all() else {"style": style}
            except InputError as error:
                # Such a column may mean something else, and matters only for style control.
                self._why_no_style = str(error)
        return {}

    def _baseline_code(self, cell: object) -> int:
        return self._items.code(cell or "baseline")

    def add(self, batch: Batch) -> None:
        self._source = batch.source
        pair = next((pair for pair in columns.PAIRS if batch.has(*pair)), None)
        model = batch.find(*columns.MODEL)
        if pair:
            self._add_pairs(batch, *(self._column(batch, name, self._items.code) for name in pair))
        elif batch.has("winner", "loser"):
            won, lost = (
                self._column(batch, name, self._items.code) for name in ("winner", "loser")
            )
            # The order of display is unknown, and the winner must not always come first.
            coins = np.array([crc32(name.encode()) for name in self._items.names])
            first = coins[won] < coins[lost]
            left, right = np.where(first, won, lost), np.where(first, lost, won)
            score = np.where(self._tied(batch), 0.5, first)
            self._add_votes(self._context(batch), left, right, score)
        elif model and batch.has("games"):
            self._add_arena_hard(batch, self._column(batch, model, self._items.code))
        elif model and batch.has("score"):
            self._add_scores(batch, self._column(batch, model, self._items.code))
        elif batch.has("answer1_id"):
            raise InputError(f"{batch.source}: Vicuna's reviews name answer ids, and no models.")
        else:
            raise batch.lacks(_EXPECTED)
        counted = batch.find(*columns.COUNT, columns.WINS[0][0], "score")
        check_unread(batch, lambda: self._decided(batch), bool(counted))

    def _tied(self, batch: Batch) -> Any:
        marks = [name for name in columns.TIES if batch.has(name)]
        return bool(marks) and np.any(
            [self._column(batch, name, verdict_words.tie_flag) for name in marks], axis=0
        )

    def _decided(self, batch: Batch) -> Iterable[object]:
        if self._worded and batch.has(self._winner_column):
            ties = [verdict_words.winner_word(word) == 0.5 for word in self._words.names]
            return (not ties[word] for word in self._worded[-1]["word"])
        if batch.has("loser"):
            return (score != 0.5 for score in self._votes[-1]["score"])
        if name := batch.find("score", "preference"):
            return (not cells.is_absent(cell) and cell != "" for cell in batch.column(name))
        return repeat(True)

    def _context(self, batch: Batch, judge: str | None = None) -> dict[str, Any]:
        if name := batch.find(*columns.PROMPT_ID):
            prompt = self._column(batch, name, self._id_code)
        else:
            name = batch.find(*columns.PROMPT_TEXT[:-1])
            prompt = self._column(batch, name, self._prompt_code)
        if len(self._prompts) > len(self._given_ids):
            self._meet_prompts(batch, name, prompt)
        counted = batch.find(*columns.COUNT)
        return {
            "judge": self._column(batch, batch.find(*columns.JUDGE) or judge, self._judges.code),
            "voter": self._column(batch, "voter", self._voters.code),
            "prompt": prompt,
            "task": self._column(batch, batch.find(*columns.TASK), self._tasks.code),
            "count": self._column(batch, counted, cells.count) if counted else np.ones(len(prompt)),
        }

    def _meet_prompts(self, batch: Batch, name: str | None, prompt: Codes) -> None:
        """From each new prompt's first row: its id as given, and whether it copies another."""
        codes, rows = np.unique(prompt, return_index=True)
        new = rows[codes >= len(self._given_ids)].tolist()
        self._given_ids += map(batch.column(name).__getitem__, new)
        if name in columns.PROMPT_ID and (text := batch.find(*columns.PROMPT_TEXT, "prompt_key")):
            more = filter(batch.has, ("input", *columns.SYSTEM, *columns.CONTEXT))
            texts = [batch.column(one) for one in (text, *more)]
            for row in new:
                if not cells.is_absent(texts[0][row]) and str(texts[0][row]).strip():
                    words = digest(cells.words_of(column[row] for column in texts), 16)
                    first = self._first_with_text.setdefault(words, code := int(prompt[row]))
                    if first != code:
                        self._originals[code] = first

    def _add_votes(
        self, context: dict[str, Any], left: Codes, right: Codes, score: Floats, **more: Any
    ) -> None:
        self._votes.append({**context, "left": left, "right": right, "score": score, **more})

    def _add_pairs(self, batch: Batch, left: Codes, right: Codes) -> None:
        context = self._context(batch) | self._style(batch, paired=True)
        winner = batch.find(*columns.WINNER)
        if self._headings.is_given("winner") and winner:
            self._add_words(batch, winner, context, left, right)
        elif batch.has("g1_winner", "g2_winner"):
            # Game 2 showed model_2 first, but its winner is already mapped back.
            first, second = (
                self._column(batch, name, verdict_words.mt_bench_game)
                for name in ("g1_winner", "g2_winner")
            )
            self._add_votes(context, left, right, first)
            if "style" in context:
                context["style"] = context["style"][:, ::-1]
            self._add_votes(context, right, left, 1 - second)
        elif wins := next((pair for pair in columns.WINS if batch.has(*pair)), None):
            for name, score in (
                {wins[0]: 1.0, wins[1]: 0.0} | dict.fromkeys(columns.TIES, 0.5)
            ).items():
                if batch.has(name):
                    count = self._column(batch, name, cells.count)
                    self._add_votes(context, left, right, np.full(len(left), score), count=count)
        # With score_b beside it, score_a is a mark for one answer and not a share of the vote.
        elif batch.has("score_a") and not batch.has("score_b"):
            scores = self._column(batch, "score_a", verdict_words.soft_score)
            self._add_means(context, left, right, np.where(self._tied(batch), 0.5, scores))
        elif winner:
            self._add_words(batch, winner, context, left, right)
        elif batch.has("preference"):
            self._add_votes(context, left, right, self._preferences(batch))
        else:
            raise batch.lacks("a column named winner")

    def _add_words(
        self, batch: Batch, winner: str, context: dict[str, Any], left: Codes, right: Codes
    ) -> None:
        self._winner_column = winner
        if np.any(tied := self._tied(batch)):
            marks = iter(tied)
            batch.derive(winner, winner, lambda cell: "tie" if next(marks) else cell)
        words, rows = self._column(batch, winner, self._words.code), np.array(batch.rows)
        self._worded.append({**context, "left": left, "right": right, "word": words, "row": rows})

    def _preferences(self, batch: Batch) -> Floats:
        """AlpacaEval writes 0 for equal outputs. Other tools write it for a win of the first."""
        preference = self._column(batch, "preference", verdict_words.alpaca_preference)
        self._over_one |= batch.has("generator_2") and bool((preference > 1).any())
        zeros = np.flatnonzero(preference == 0).tolist()
        if zeros and batch.has("output_1", "output_2"):
            first, second = batch.column("output_1"), batch.column("output_2")
            zeros = [at for at in zeros if first[at] != second[at]]
        if zeros:
            self._zero_row = self._zero_row or batch.rows[zeros[0]]
        return np.where(np.logical_or(preference == 0, self._tied(batch)), 0.5, 2 - preference)

    def _add_means(self, context: dict[str, Any], left: Codes, right: Codes, score: Floats) -> None:
        """A mean of many votes becomes wins and losses. As soft scores they would have no noise."""
        count = context["count"]
        many = count > 1
        wins = np.where(many, (count * score).round(6), count)
        self._add_votes(context, left, right, np.where(many, 1, score), count=wins)
        if many.any():
            self._add_votes(context, left, right, np.zeros(len(left)), count=count - wins)

    def _add_arena_hard(self, batch: Batch, model: Codes) -> None:
        if not batch.has("baseline"):
            self._notes["The judgments do not name their baseline, so it is 'baseline'."] = None
        baseline = self._column(batch, "baseline", self._baseline_code)
        games = np.array(batch.read("games", verdict_words.arena_hard_games))
        context = self._context(batch)
        self._add_votes(context, baseline, model, games[:, 0])
        self._add_votes(context, model, baseline, games[:, 1])

    def _add_scores(self, batch: Batch, item: Codes) -> None:
        context = self._context(batch, judge="task") | self._style(batch, paired=False)
        if (unnamed := context["prompt"] < 0).any():
            cause = "a score needs a prompt_id, since only scores on one prompt are compared."
            raise row_error(batch.source, batch.rows[int(unnamed.argmax())], cause)
        score = self._column(batch, "score", self._score_column.read)
        if (doubtful := self._score_column.doubtful) and not self._doubtful_row:
            self._doubtful_row = batch.rows[batch.column("score").index(doubtful)]
        if batch.has("judgment"):
            # MT-Bench's mark for a reply that it could not read.
            score[score == -1] = np.nan
        del context["count"]
        part = self._column(batch, batch.find(*columns.PART), self._parts.code)
        self._scores.append({**context, "item": item, "part": part, "score": score})

    def end_table(self) -> None:
        """Settle what only a whole table shows."""
        try:
            self._score_column.check()
        except cells.BadCell as error:
            raise row_error(self._source, self._doubtful_row, f"score {error}") from None
        if self._zero_row and not self._over_one:
            raise row_error(
                self._source,
                self._zero_row,
                "preference is 0, so its scale is ambiguous: that is a tie in AlpacaEval's files, "
                "and often a win elsewhere. Write a column named winner.",
            )
        self._memos.pop(self._score_column.read, None)
        self._start_table()
        if self._worded:
            self._read_winners()

    def _read_winners(self) -> None:
        """Only the whole table shows whether "a" is a side or a model."""
        table, self._worded = _joined(self._worded), []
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
        if self._why_no_style:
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
        spellings: dict[str, str] = {}
        for name in self._items.names:
            if (other := spellings.setdefault(_loosely(name), name)) != name:
                self._notes[f"{shown(other)} and {shown(name)} are taken as two models."] = None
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
            prompts=prompts,
            tasks=tasks,
            originals={prompts[copy]: prompts[first] for copy, first in self._originals.items()},
            given_ids={id: cell for id, cell in given if cell != id},
            notes=tuple(self._notes),
            why_no_style=self._why_no_style,
            **table,
        )
        return recorded if keep.all() else recorded.take(keep)


def _joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if sum(len(part["prompt"]) for part in parts) > limits.MAX_ROWS:
        raise InputError(f"The verdicts are over the limit of {limits.MAX_ROWS:,} rows.")
    if shape := next((part["style"].shape[1:] for part in parts if "style" in part), None):
        for part in parts:
            part.setdefault("style", np.broadcast_to(UNKNOWN, (len(part["prompt"]), *shape)))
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
