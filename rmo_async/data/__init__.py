"""Prompts, answers and recorded votes, and the readers of their files.

The names here are those that an adapter may use. Any that needs the readers or the oracles is
imported when first used.
"""

from typing import TYPE_CHECKING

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
from rmo_async.data.parts import Image, ToolCall, images_in, joined, parts_of, with_images
from rmo_async.data.thoughts import THOUGHTS_END, THOUGHTS_START, without_opening_thoughts
from rmo_async.lazy import lazy_attributes

if TYPE_CHECKING:
    from rmo_async.data.answer_oracle import AnswerOracle
    from rmo_async.data.cells import id_of_text, words_of
    from rmo_async.data.columns import OwnColumns
    from rmo_async.data.dataset import Candidate, Prompt
    from rmo_async.data.readers.arena_hard import ARENA_HARD_LABELS
    from rmo_async.data.readers.sources import Source
    from rmo_async.data.recorded import PromptDetails, Scores, ScoreTable, Votes
    from rmo_async.data.settings import ConfigPaths, OneOrMore
    from rmo_async.data.verdicts import read_verdicts
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "ARENA_HARD_LABELS": "readers.arena_hard",
            "AnswerOracle": "answer_oracle",
            "Candidate": "dataset",
            "ConfigPaths": "settings",
            "OneOrMore": "settings",
            "OwnColumns": "columns",
            "Prompt": "dataset",
            "PromptDetails": "recorded",
            "ScoreTable": "recorded",
            "Scores": "recorded",
            "Source": "readers.sources",
            "Votes": "recorded",
            "id_of_text": "cells",
            "read_verdicts": "verdicts",
            "words_of": "cells",
        },
    )

__all__ = [
    "ARENA_HARD_LABELS",
    "MAX_ROWS",
    "THOUGHTS_END",
    "THOUGHTS_START",
    "Answer",
    "AnswerOracle",
    "Block",
    "Candidate",
    "ConfigPaths",
    "Image",
    "Message",
    "OneOrMore",
    "OwnColumns",
    "Prompt",
    "PromptDetails",
    "ScoreTable",
    "Scores",
    "Source",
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
    "with_images",
    "without_opening_thoughts",
    "words_of",
]
