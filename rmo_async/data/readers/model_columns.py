"""Reads a table that has a column of answers for each model.

Headings alone cannot tell a model from a note. So a table is read as it stands only if no column
is in doubt. Otherwise it is refused, with the setting that says which columns are models.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from rmo_async.data import columns
from rmo_async.data.cells import is_filled, label, some
from rmo_async.data.chunk import Chunk, column_name
from rmo_async.data.columns import Headings
from rmo_async.errors import InputError

_ANSWER = r"(?:response|answer|output|completion)"
_SAYS_ANSWER = re.compile(rf"^{_ANSWER}[\s_:.-]+|[\s_:.-]+{_ANSWER}$|\s*\({_ANSWER}\)$", re.I)
_DOUBTFUL = re.compile(
    r"(id|notes?|comments?|difficulty|language|topic|tags?|type|date|score|rating|winner"
    r"|label|target|correct|right|true|gold|golden|expected|ideal|reference|truth|article|title"
    r"|url|rubric|reason|reasoning|explanation|feedback|status|error|latency|cost|tokens)"
)
"""Words in a heading that may well be no model's. They never decide: they only cause a refusal."""
_LETTERS = re.compile(r"[^\W\d]")
_COSTS = (*columns.COST, *columns.LATENCY)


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
    if len(marked) < 2 and (answer or len(free) < 2):
        return {}
    models = marked if len(marked) > 1 else named
    figures = _figures(chunk, models)
    rest = [name for name in free if name not in figures]
    words = {name: _words(model).split("_") for model, name in named.items() if name in rest}
    likely = [
        name
        for name in rest
        if not all(map(_DOUBTFUL.fullmatch, words[name]))
        and (name in marked.values() or not _holds_labels(chunk, name))
    ]
    # Two columns can only be two models, since a ranking needs two. A third could be anything.
    if (
        len(rest) == max(len(marked), 2)
        and likely == rest
        and not (answer or any(map(_DOUBTFUL.fullmatch, chain(*words.values()))))
    ):
        return _named(chunk, rest)
    given = json.dumps([str(chunk.heading(name)) for name in likely or rest], ensure_ascii=False)
    raise InputError(
        f"{chunk.source} has no column named model, and it is not clear which of "
        f"{some([str(chunk.heading(name)) for name in filter(None, (answer, *rest))], 20)} hold "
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
    # The longest name comes last, so that `gpt_mini_cost` is not taken for a figure of `gpt`.
    for model in sorted(models, key=len):
        own = _words(model)
        for name in chunk.names:
            words = _words(name)
            figure = words.removeprefix(f"{own}_") if words.startswith(f"{own}_") else ""
            figure = figure or (words.removesuffix(f"_{own}") if words.endswith(f"_{own}") else "")
            if figure in (*_COSTS, "tokens", "error", "finish_reason"):
                found[name] = model, figure
    return found


def _words(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", column_name(heading)))


def _holds_labels(chunk: Chunk, name: str) -> bool:
    """Whether a column has only numbers, blanks, or a few short texts again and again."""
    texts = [str(cell) for cell in chunk.peek(name) if is_filled(cell)]
    repeated = len(texts) >= max(2 * len(set(texts)), 4) and max(map(len, texts)) <= 40
    return repeated or not any(map(_LETTERS.search, texts))
