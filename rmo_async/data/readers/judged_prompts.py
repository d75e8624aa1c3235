"""What files of verdicts tell of their prompts: ids, copies, tasks, clusters and texts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rmo_async.data import cells, columns, limits
from rmo_async.data.cells import BadCell, LabelCodes, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.clusters import merged_clusters
from rmo_async.data.dataset import Prompt
from rmo_async.data.parts import joined
from rmo_async.data.readers.images import ImageReader
from rmo_async.data.readers.sources import Source
from rmo_async.data.readers.text_cells import read_material, said_by
from rmo_async.data.readers.text_rows import TextReader
from rmo_async.data.recorded import PromptDetails
from rmo_async.errors import InputError
from rmo_async.stats.arrays import Codes
from rmo_async.stats.seeds import digest


class JudgedPrompts:
    def __init__(self, keep_texts: bool) -> None:
        self._keep_texts, self._images = keep_texts, ImageReader()
        self._codes = LabelCodes(cells.prompt_id, limits.MAX_ROWS, "prompts")
        self.ids = self._codes.names
        """By code."""
        self._given_ids: list[object] = []
        self._first_with_text: dict[bytes, str] = {}
        self._originals: dict[str, str] = {}
        self._tasks: dict[str, str | None] = {}
        self._memberships: dict[tuple[str, str], None] = {}
        self._texts: dict[str, Prompt] = {}
        self._text_hashes: dict[int, int] = {}

    def read(self, chunk: Chunk) -> Codes:
        """The code of each row's prompt, or -1."""
        name = chunk.find(*columns.PROMPT_ID, *columns.PROMPT_TEXT[:-1])
        codes: Codes = chunk.array(
            name, self._of_id if name in columns.PROMPT_ID else self._of_text
        )
        if len(self.ids) > len(self._given_ids):
            distinct, rows = np.unique(codes, return_index=True)
            self._add_new(chunk, name, rows[distinct >= len(self._given_ids)].tolist())
        if self._keep_texts and (text := chunk.find(*columns.PROMPT_TEXT)):
            # With several texts under one id, the first might not be the one that was judged.
            for code, cell in zip(codes.tolist(), chunk.peek(text), strict=True):
                is_text = code >= 0 and isinstance(cell, str) and cell
                if is_text and self._text_hashes.setdefault(code, hash(cell)) != hash(cell):
                    self._texts.pop(self.ids[code], None)
        for code, task in self._labels(chunk, columns.TASK, codes):
            # A prompt that appears under several tasks has none of its own.
            if code >= 0 and self._tasks.setdefault(id := self.ids[code], task) != task:
                self._tasks[id] = None
        for code, cluster in self._labels(chunk, columns.CLUSTER, codes):
            if code < 0:
                cause = "a cluster groups prompts, so the row needs a prompt_id too."
                raise row_error(chunk.source, chunk.rows[int(codes.argmin())], cause)
            self._memberships[self.ids[code], cluster] = None
        return codes

    def _of_text(self, cell: object) -> int:
        """A prompt's text stands in for its id."""
        return self._codes.code(cells.id_of_text(cell) if isinstance(cell, str) else cell)

    def _of_id(self, cell: object) -> int:
        """Where prompts had no ids, battles.jsonl gives their whole texts as ids."""
        is_text = isinstance(cell, str) and len(cell) > limits.MAX_NAME_CHARACTERS
        return self._of_text(cell) if is_text else self._codes.code(cell)

    @staticmethod
    def _labels(chunk: Chunk, names: Sequence[str], codes: Codes) -> list[tuple[int, str]]:
        """The distinct pairs of a prompt and a value in the first of these columns."""
        if not (name := chunk.find(*names)):
            return []
        read = cells.prompt_id if name in columns.CLUSTER else cells.optional_label
        pairs = dict.fromkeys(zip(codes.tolist(), chunk.read_repeating(name, read), strict=True))
        return [(code, label) for code, label in pairs if label]

    def _add_new(self, chunk: Chunk, name: str | None, positions: list[int]) -> None:
        """From each new prompt's first row."""
        ids = self.ids[len(self._given_ids) :]
        self._given_ids += map(chunk.column(name).__getitem__, positions)
        if not (text := chunk.find(*columns.PROMPT_TEXT, "prompt_key", *columns.CONVERSATION)):
            return
        groups = columns.SYSTEM, (*columns.CONTEXT, "input"), columns.IMAGE
        parts = [chunk.column(one) for one in (text, *(chunk.find(*group) for group in groups))]
        for id, at in zip(ids, positions, strict=True):
            asked, *rest = (column[at] for column in parts)
            with suppress(BadCell):  # No verdict depends on a text that cannot be read.
                turns = said_by("user", asked) or ()
                if any(map(str.strip, turns)) and text not in columns.CONVERSATION:
                    self._note_text(id, (*turns, *(x if cells.is_filled(x) else "" for x in rest)))
                if turns and self._keep_texts and text != "prompt_key":
                    self._texts[id] = self._prompt(chunk, id, turns, *rest)

    def _prompt(
        self, chunk: Chunk, id: str, turns: Sequence[str], system: Any, context: Any, images: Any
    ) -> Prompt:
        first = joined([turns[0], *self._images.read_all(chunk.source, images)], "\n")
        system, context = read_material(system), read_material(context)
        return Prompt(id, (first, *turns[1:]), system=system, context=context)

    def _note_text(self, id: str, content: Sequence[object]) -> None:
        first = self._first_with_text.setdefault(digest(cells.words_of(content), 16), id)
        if first != id:
            self._originals[id] = self._originals.get(first, first)

    def add_file(self, source: Source) -> None:
        """A file of prompts. What it says replaces what the verdicts' files do."""
        known, matched = set(self.ids), False
        for row in TextReader().prompts(source):
            turns, system, history = row.question
            by_text = cells.id_of_text(turns[0]) if turns else None
            for id in (one for one in (row.id, by_text) if one and one in known):
                matched = True
                if row.task:
                    self._tasks[id] = row.task
                if row.cluster:
                    self._memberships[id, row.cluster] = None
                if turns:
                    self._texts[id] = Prompt(
                        id, turns, system=system, context=row.context, history=history
                    )
                    self._note_text(id, row.content)
        if not matched:
            example = f", such as {quoted(self.ids[0])}" if known else ""
            raise InputError(f"The file of prompts has none of the verdicts' prompts{example}.")

    def details(self) -> PromptDetails:
        given = zip(self.ids, map(cells.given_id, self._given_ids), strict=True)
        memberships = ((self._originals.get(id, id), cluster) for id, cluster in self._memberships)
        return PromptDetails(
            tasks={id: task for id, task in self._tasks.items() if task},
            texts=self._texts,
            given_ids={id: cell for id, cell in given if cell != id},
            originals=self._originals,
            clusters=merged_clusters(memberships),
        )
