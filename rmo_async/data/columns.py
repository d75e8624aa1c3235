"""The headings that each kind of column goes by, the preferred one first."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeAlias

from rmo_async.data.cells import quoted
from rmo_async.data.chunk import Chunk, column_name, dig
from rmo_async.errors import InputError, suggest

OwnColumns: TypeAlias = Mapping[str, str | Sequence[str]]
"""The user's heading for each of our names. Under "ignore", headings that are not to be read."""

PROMPT_ID = ("prompt_id", "question_id", "uid")
PROMPT_TEXT = ("prompt", "instruction", "question", "turns")
OTHER_PROMPT_TEXT = ("query", "user_input", "input")
"""The prompt only where nothing else names it."""
SYSTEM = ("system", "system_prompt", "system_message")
CONTEXT = (
    *("context", "contexts", "retrieved_contexts", "retrieved_context", "retrieval_context"),
    *("passages", "passage", "documents", "document"),
)
MESSAGES = ("messages", "conversation", "conversations", "transcript")
TASK = ("task", "category", "dataset")
CLUSTER = ("cluster", "cluster_id")
COST = ("cost", "cost_usd")
LATENCY = ("latency_ms", "latency_s", "latency_seconds", "latency")
IMAGE = ("image", "images", "image_path", "image_url")
PROMPT_NAMES = (*PROMPT_ID, "id", *PROMPT_TEXT, *OTHER_PROMPT_TEXT, *MESSAGES, *IMAGE)
"""Any of these can say which prompt a row is about."""
MODEL = ("model", "model_id", "generator", "model_name")
# Beside a model's own text, "output" and "answer" hold the right answer, and "choices" options.
ANSWER = (
    *("response", "completion", "prediction", "model_output", "model_response", "actual_output"),
    *("output", "choices", "answer", "text", "reply"),
)
ANSWERS = ("responses", "completions", "outputs")
"""A list of samples."""
SAMPLE = ("sample", "sample_id", "sample_index", "sample_idx", "repeat", "trial", "seed")
REFERENCE = ("reference", "reference_answer", "expected_output", "ground_truth")
RERUN_MARKS = ("answer_id", "ans_id", "tstamp")
"""Of tools that append to their files."""
BOOKKEEPING = re.compile(r"|unnamed.*|index|_index_level_\d+_|id|" + "|".join(RERUN_MARKS))
"""Columns that say nothing of a prompt or an answer, such as the index that pandas saves."""
GIVEN_ID, BARE_PROMPT, ASKED_OF, REMARK = "log:id", "log:bare_prompt", "log:asked_of", "log:remark"
"""Only the readers of logs write these: an id as the log has it, a prompt without a model's
template, the model of a request, and what the user should hear about an answer."""

JUDGE = ("judge", "oracle", "annotator", "worker", "rater")
PAIRS = (
    ("model_a", "model_b"),
    ("left", "right"),
    ("model_1", "model_2"),
    ("generator_1", "generator_2"),
    ("generator", "generator_2"),
)
WINNER = ("winner", "label", "final_winner")
REASON = ("reason", "judgment", "explanation", "rationale", "reasoning")
CONVERSATION = ("conversation_a", "conversation_1")
"""Arena's, which holds the prompt too."""
COUNT = ("count", "weight")
WINS = (("wins_a", "wins_b"), ("winner_model_a", "winner_model_b"))
TIES = (
    *("tie", "ties", "tied", "draw", "draws", "drawn", "winner_tie", "is_tie", "is_draw"),
    *("ties_both_bad", "tie_both_bad", "both_bad", "both_good"),
)
PART = ("turn", "criterion", "metric", "aspect", "dimension")
"""What a score is of, where a model has several on one prompt."""

OF_TEXTS = (
    *((*PROMPT_ID, "id"), (*PROMPT_TEXT, *OTHER_PROMPT_TEXT), SYSTEM, CONTEXT, MESSAGES, TASK),
    *(MODEL, ANSWER, ANSWERS, SAMPLE, REFERENCE, ("tool_calls",)),
    *(CLUSTER, IMAGE, ("response_image",), ("error",), ("finish_reason",)),
    *(COST, ("latency_ms",), ("latency_s", "latency_seconds"), ("latency",)),
)
OF_VERDICTS = (
    *(*zip(*PAIRS[:-1], strict=True), WINNER, ("loser",), TIES, COUNT, *zip(*WINS, strict=True)),
    *(PROMPT_ID, PROMPT_TEXT, TASK, JUDGE, MODEL, ("score",), PART, ("score_a",), ("preference",)),
    *(CLUSTER, REASON, ("response",), ("response_a",), ("response_b",)),
)
UNLISTED_OF_VERDICTS = (
    *("g1_winner", "g2_winner", "games", "baseline", "score_b", "input"),
    *(*SYSTEM, *CONTEXT, *IMAGE, *CONVERSATION, "prompt_key", "voter", "sampling_weight"),
)

_OF_A_NAME = re.compile(r"_(?:id|name)$")
_NAMES = {*MODEL, *JUDGE, *TASK, *(name for pair in PAIRS for name in pair)}


class Headings:
    """Gives a table's columns our names: first as the user says, then by their spelling."""

    def __init__(
        self,
        fields: Sequence[Sequence[str]],
        own: OwnColumns | None = None,
        *,
        usual: Sequence[str] = ("prompt", "model", "response"),
        unlisted: Iterable[str] = (),
        wanted: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """Each field is a list of its names. `own` may give a heading for any of them.

        `usual` are the columns of a typical table, for messages. `unlisted` are further names that
        are recognized, and that `own` cannot set. `wanted` picks the other columns that are read.
        """
        self.usual = usual
        firsts = {name: names[0] for names in fields for name in names}
        self._wanted = wanted
        self._spellings = {name.replace("_", ""): name for name in (*firsts, *unlisted)}
        self._respelled = lru_cache(1024)(self._respell)
        self._ignored: set[str] = set()
        self._own: dict[str, str] = {}
        self._not_found: dict[str, str] = {}
        """The user's headings that no table has had yet, with our name for each."""
        self.answers: list[str] = []
        """The columns of a table that has one for each model, if the user lists them."""
        for key, given in (own or {}).items():
            headings = [given] if isinstance(given, str) else list(given)
            if key == "ignore":
                self._ignored = set(map(column_name, headings))
            elif (name := firsts.get(column_name(key))) is None:
                hint = suggest(key, [*(names[0] for names in fields), "ignore"])
                raise InputError(f"columns has no key {key!r}. {hint}")
            elif name == "response" and len(headings) > 1:
                self.answers = list(map(column_name, headings))
                self._not_found |= dict.fromkeys(headings, name)
            elif len(headings) != 1:
                raise InputError(f"columns takes one heading for {key}, not {quoted(given)}.")
            else:
                self._own[name], self._not_found[headings[0]] = headings[0], name
        self._roots = {column_name(path.split(".")[0]): name for name, path in self._own.items()}
        self._roots |= {column_name(heading): name for name, heading in self._own.items()}
        self._roots |= dict.fromkeys(self.answers, "response")

    def is_given(self, name: str) -> bool:
        return name in self._own

    def name(self, heading: object) -> str | None:
        """Ours for it, if any."""
        name = column_name(heading)
        return self._roots.get(name) or self._respelled(name)

    def is_other(self, name: str) -> bool:
        """Whether a column has no meaning that we know of."""
        return not (self.name(name) or BOOKKEEPING.fullmatch(name))

    def wants(self, heading: object) -> bool:
        name = column_name(heading)
        return name not in self._ignored and (bool(self.name(name)) or self._wanted(name))

    def _respell(self, name: str) -> str | None:
        if found := self._spellings.get(name.replace("_", "")):
            return found
        found = self._spellings.get(_OF_A_NAME.sub("", name).replace("_", ""))
        return found if found in _NAMES else None

    def apply(self, chunk: Chunk) -> None:
        """Renames its columns. One that had a name which the user gave away becomes other_NAME."""
        chunk.drop(*self._ignored)
        moves = {}
        for name, heading in self._own.items():
            root, _, path = heading.partition(".")
            if path and chunk.has(column_name(root)) and not chunk.has(column_name(heading)):
                chunk.put(heading, chunk.read(column_name(root), partial(dig, path=path)))
            if chunk.has(column_name(heading)):
                moves[column_name(heading)] = name
        for heading in [one for one in self._not_found if chunk.has(column_name(one))]:
            del self._not_found[heading]
        displaced = {name: f"other_{name}" for name in moves.values()}
        chunk.rename(displaced | moves)
        for name in chunk.names:
            if (ours := self._respelled(name)) and not (chunk.has(ours) or name in self.answers):
                chunk.rename({name: ours})

    def check_all_found(self) -> None:
        """After the last table. A misspelt heading must not let another column stand in."""
        for heading, name in self._not_found.items():
            raise InputError(f"columns gives {quoted(heading)} for {name}, but no file has it.")
