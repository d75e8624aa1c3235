"""Reads a table that has a column of answers for each model.

Headings alone cannot tell a model from a note. So a table is read as it stands only if no column
is in doubt. Otherwise it is refused, with the setting that says which columns are models.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product

from rmo_async.data import columns
from rmo_async.data.cells import is_filled, label, quoted_list
from rmo_async.data.chunk import Chunk, column_name
from rmo_async.data.columns import Headings
from rmo_async.errors import InputError

_ANSWER = r"(?:response|answer|output|completion)"
_SAYS_ANSWER = re.compile(rf"^{_ANSWER}[\s_:.-]+|[\s_:.-]+{_ANSWER}$|\s*\({_ANSWER}\)$", re.I)
_DOUBTFUL = re.compile(
    r"(id|notes?|comments?|difficulty|language|topic|tags?|type|date|score|rating|winner"
    r"|label|target|correct|right|true|gold|golden|expected|ideal|reference|truth|article|title"
    r"|url|rubric|reason|reasoning|explanation|feedback|status|error|latency|cost|tokens"
    r"|time|seconds|length|count|format|key|source|best|preferred|chosen)"
)
"""Words in a heading that may well be no model's. They never decide: they only cause a refusal."""
_LIKE_A_MODEL = re.compile(
    r".*\d.*|.|model|llm|bot|agent|base|baseline|candidate|control|treatment|old|new|before|after"
    r"|current|prod|production|ours|theirs|(fine)?tuned|sft|dpo|rag|human|small|large|mini"
    r"|alpha|beta|(chat)?gpt|openai|claude|opus|sonnet|haiku|gemini|gemma|llama|mi[sx]tral"
    r"|qwen|deepseek|grok|phi"
)
"""Words in a heading that mark it as a model's. Without one, it may head any other text."""
_LETTERS = re.compile(r"[^\W\d]")
_COSTS = (*columns.COST, *columns.LATENCY)
_FIGURES = (*_COSTS, "tokens", "score", "status", "error", "finish_reason")


def model_columns(
    chunk: Chunk, headings: Headings, answer: str | None, picked: Collection[str] | None
) -> dict[str, str]:
    """By model, its column. It is empty if each row has one answer, in the column `answer`."""
    if headings.answers:
        return _named(chunk, filter(chunk.has, headings.answers))
    if chunk.find(*columns.MODEL) or (answer and headings.is_given("response")):
        return {}
    if not chunk.find(*columns.PROMPT_NAMES):
        return {}
    free = [name for name in chunk.names if headings.is_other(name)]
    whole, named = {label(chunk.heading(name)): name for name in free}, _named(chunk, free)
    if found := {model: x for model in picked or () if (x := whole.get(model) or named.get(model))}:
        return found
    if any(set(pair) <= set(free) for pair in columns.PAIRS):
        raise InputError(
            f"{chunk.source} holds votes on pairs. Read it with a replay or `rmo fit`. If the "
            "pair's columns hold answers, list their headings in `columns` under response."
        )
    marked = {model: name for model, name in named.items() if model not in whole}
    figures = _figures(chunk, marked if len(marked) > 1 else named)
    rest = {model: name for model, name in named.items() if name not in figures}
    likely = _likely(chunk, rest)
    if len(free) < 2 or (answer and len(set(likely) & set(marked.values())) < 2):
        return {}
    # A third column could be anything, unless all are headed alike, as `a_output`, `b_output` and
    # `c_output` are. So could two such as `summary` and `critique`.
    patterns = {_pattern(label(chunk.heading(name))) for name in rest.values()}
    headed_alike = len(rest) > 1 and len(patterns) == 1 and "" not in patterns
    two_models = len(rest) == 2 and all(
        model in marked or any(map(_LIKE_A_MODEL.fullmatch, _words(model))) for model in rest
    )
    doubtful = any(_DOUBTFUL.fullmatch(word) for model in rest for word in _words(model))
    if (headed_alike or two_models) and len(likely) == len(rest) and not (answer or doubtful):
        return rest
    listed = [str(chunk.heading(name)) for name in likely or rest.values()]
    unclear = [str(chunk.heading(name)) for name in (answer, *rest.values()) if name]
    given = json.dumps(listed, ensure_ascii=False)
    raise InputError(
        f"{chunk.source} has no column named model, and it is not clear which of "
        f"{quoted_list(unclear, 20)} hold "
        f"models' answers. Check this list of them, and set: columns = {{ response = {given} }}"
    )


def table_of_each(chunk: Chunk, models: Mapping[str, str]) -> Iterator[Chunk]:
    """For each model, the same rows with the columns `model` and `response`."""
    figures = _figures(chunk, models)
    for model, name in models.items():
        table = chunk.copy()
        # A cost that is no one model's says nothing of any.
        table.drop(*models.values(), *figures, *_COSTS, *columns.MODEL)
        table.put("model", [model] * len(chunk.rows))
        table.put("response", chunk.peek(name))
        for column, (owner, figure) in figures.items():
            if owner == model:
                table.put(figure, chunk.peek(column))
        yield table


def _named(chunk: Chunk, names: Iterable[str]) -> dict[str, str]:
    """A model's name is its heading, less a word such as "response" if the names still differ."""
    whole = {label(chunk.heading(name)): name for name in names}
    short = {_SAYS_ANSWER.sub("", heading) or heading: name for heading, name in whole.items()}
    return short if len(short) == len(whole) else whole


def _figures(chunk: Chunk, models: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """The model and the name of the figure, for a column such as `Alpha (Latency)`."""
    found = {}
    for model, figure in product(models, _FIGURES):
        own, words = _words(model), figure.split("_")
        found["_".join(own + words)] = found["_".join(words + own)] = model, figure
    return {name: found[key] for name in chunk.names if (key := "_".join(_words(name))) in found}


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", column_name(heading))


def _pattern(heading: str) -> str:
    """The part that says that it holds answers, or nothing."""
    return "".join(_SAYS_ANSWER.findall(heading)).casefold()


def _likely(chunk: Chunk, models: Mapping[str, str]) -> list[str]:
    """The columns that look like answers. Numbers do only if every column has them."""
    names = [x for model, x in models.items() if not all(map(_DOUBTFUL.fullmatch, _words(model)))]
    texts = [name for name in names if not _holds_labels(chunk, name)]
    return texts or [name for name in names if _pattern(label(chunk.heading(name)))]


def _holds_labels(chunk: Chunk, name: str) -> bool:
    """Whether a column has only numbers, blanks, or a few short texts again and again."""
    texts = [str(cell) for cell in chunk.peek(name) if is_filled(cell)]
    repeated = len(texts) >= max(2 * len(set(texts)), 4) and max(map(len, texts)) <= 40
    return repeated or not any(map(_LETTERS.search, texts))
