"""Prompts, answers and recorded votes, and the readers of their files.

The names here are those that an adapter may use. Each is imported when first used.
"""

from typing import TYPE_CHECKING

from rmo_async.lazy import lazy_attributes

if TYPE_CHECKING:
    from rmo_async.data.answer_oracle import AnswerOracle
    from rmo_async.data.cells import id_of_text, shown, words_of
    from rmo_async.data.columns import OwnColumns
    from rmo_async.data.dataset import AnswerCost, Candidate, Prompt
    from rmo_async.data.limits import MAX_ROWS
    from rmo_async.data.messages import (
        Answer,
        Block,
        Message,
        Turns,
        answer_blocks,
        answer_from_json,
        answer_images,
        answer_to_json,
        as_text,
        blocks,
    )
    from rmo_async.data.parts import (
        Illustrated,
        Image,
        ImageStore,
        ToolCall,
        images_in,
        joined,
        parts_of,
        with_images,
    )
    from rmo_async.data.readers.arena_hard import ARENA_HARD_LABELS
    from rmo_async.data.readers.sources import Source
    from rmo_async.data.readers.text_rows import TextReader
    from rmo_async.data.recorded import Scores, ScoreTable, Votes
    from rmo_async.data.settings import ConfigPaths, OneOrMore
    from rmo_async.data.thoughts import THOUGHTS_END, THOUGHTS_START, without_opening_thoughts
    from rmo_async.data.verdicts import read_verdicts
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "ARENA_HARD_LABELS": "readers.arena_hard",
            "Answer": "messages",
            "AnswerCost": "dataset",
            "AnswerOracle": "answer_oracle",
            "Block": "messages",
            "Candidate": "dataset",
            "ConfigPaths": "settings",
            "Illustrated": "parts",
            "Image": "parts",
            "ImageStore": "parts",
            "MAX_ROWS": "limits",
            "Message": "messages",
            "OneOrMore": "settings",
            "OwnColumns": "columns",
            "Prompt": "dataset",
            "ScoreTable": "recorded",
            "Scores": "recorded",
            "Source": "readers.sources",
            "THOUGHTS_END": "thoughts",
            "THOUGHTS_START": "thoughts",
            "ToolCall": "parts",
            "Turns": "messages",
            "Votes": "recorded",
            "answer_blocks": "messages",
            "answer_from_json": "messages",
            "answer_images": "messages",
            "answer_to_json": "messages",
            "as_text": "messages",
            "blocks": "messages",
            "id_of_text": "cells",
            "images_in": "parts",
            "joined": "parts",
            "parts_of": "parts",
            "TextReader": "readers.text_rows",
            "read_verdicts": "verdicts",
            "shown": "cells",
            "with_images": "parts",
            "without_opening_thoughts": "thoughts",
            "words_of": "cells",
        },
    )

__all__ = [
    "ARENA_HARD_LABELS",
    "MAX_ROWS",
    "THOUGHTS_END",
    "THOUGHTS_START",
    "Answer",
    "AnswerCost",
    "AnswerOracle",
    "Block",
    "Candidate",
    "ConfigPaths",
    "Illustrated",
    "Image",
    "ImageStore",
    "Message",
    "OneOrMore",
    "OwnColumns",
    "Prompt",
    "ScoreTable",
    "Scores",
    "Source",
    "TextReader",
    "ToolCall",
    "Turns",
    "Votes",
    "answer_blocks",
    "answer_from_json",
    "answer_images",
    "answer_to_json",
    "as_text",
    "blocks",
    "id_of_text",
    "images_in",
    "joined",
    "parts_of",
    "read_verdicts",
    "shown",
    "with_images",
    "without_opening_thoughts",
    "words_of",
]
