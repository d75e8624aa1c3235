"""The judge's prompt. Users' texts go in as values, never as template source."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from rmo_async import Dataset, InputError
from rmo_async.data import (
    Answer,
    Block,
    Prompt,
    Turns,
    answer_blocks,
    answer_images,
    blocks,
    with_images,
)
from rmo_async.plugins import digest, suggest

_LETTERS = "abcdefgh"
_OF_THE_QUESTION = {"system", "context", "history"}
"""Each is part of the question, unless the template gives it a place."""
_VARIABLES = {"question", "reference", "turns", "task", "criterion", "instructions", "fence"}
_QUESTION_TAGS = {
    "system": "system_message",
    "context": "context",
    "user": "earlier_user_message",
    "assistant": "earlier_assistant_message",
}
_ANSWER_TAGS = {
    "context": "context_given_to_this_model",
    "assistant": "",
    "user": "later_user_message",
}
_INNER_TAGS = re.compile(r"<[\s/]*+(?:system_message|context|earlier_|later_|tool_)", re.I)
_OUR_TAGS = re.compile(r"<[\s/]*+(?:question|answer_[a-h]|reference)", re.I)
# Local servers turn these into control tokens, with which an answer could speak as the judge.
_CONTROL_TOKENS = re.compile(r"<(?=[|｜][\w▁]+[|｜]>|(?:start|end)_of_turn>|/s>)|\[(?=/?INST\])")

_LABEL = re.compile(r"(?<![^\W_])(?<!\d\.)[AB012](?![^\W_]|\.\d)")
_JINJA_TAG = re.compile(r"{{.*?}}|{%.*?%}", re.S)
_HEADING = 40
"""How many characters before an answer in a template can hold its name."""


class _Sandbox(SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A turn's fields are our own texts. Checking them took a third of a rendering."""
        if type(obj) is SimpleNamespace and attribute in vars(obj):
            return vars(obj)[attribute]
        return super().getattr(obj, attribute)


_JINJA = _Sandbox(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@lru_cache(32)
def _variables_in(source: str) -> frozenset[str]:
    return frozenset(meta.find_undeclared_variables(_JINJA.parse(source)))


@lru_cache(32)
def _compiled(source: str) -> Template:
    """A panel's judges share one template, which is slow to compile."""
    template = _JINJA.from_string(source)
    # Each rendering copies these, which is slow from the ChainMap that they start as.
    template.globals = dict(template.globals)
    return template


class Shown(NamedTuple):
    """What one call shows the judge."""

    prompt: Prompt
    answers: Sequence[Turns]
    models: Sequence[str]
    """Never shown. They are for looking up the answers' other columns."""


def _defused(text: str) -> str:
    """With a zero-width space in each control token, which makes it plain text."""
    if "<" not in text and "INST]" not in text:
        return text
    return _CONTROL_TOKENS.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _defused_value(value: Any) -> Any:
    """A cell of any column, which may hold lists and objects."""
    if isinstance(value, Mapping):
        return {_defused_value(name): _defused_value(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_defused_value, value))
    return _defused(value) if isinstance(value, str) else "" if value is None else value


def _fence(texts: Sequence[str], nested: bool) -> str:
    """A suffix for the tags, so that a text that holds such tags cannot close or forge one."""
    patterns = (_OUR_TAGS, _INNER_TAGS) if nested else (_OUR_TAGS,)
    if not any("<" in text and tags.search(text) for text in texts for tags in patterns):
        return ""
    return "_" + digest(texts, 8).hex()


def _tagged(shown: Iterable[Block], tags: Mapping[str, str], fence: str) -> str:
    parts = []
    for kind, text, tool in shown:
        tag = tags.get(kind, kind)
        body = f"{tool}: {text}" if tool else text
        parts.append(f"<{tag}{fence}>\n{body}\n</{tag}{fence}>" if tag else body)
    return "\n".join(parts)


def _other_texts(prompt: Prompt, *answers: Turns) -> Iterator[str]:
    """What a judge is shown besides the turns' own texts."""
    yield from (text for block in blocks(prompt.preamble) for text in (block.text, block.tool))
    yield from (one.context for one in answers if isinstance(one, Answer) and one.context)


def _joined(texts: Sequence[str]) -> str:
    if len(texts) == 1 or not any(texts):
        return texts[0]
    return "\n\n".join(f"[Turn {number}]\n{text}" for number, text in enumerate(texts, 1))


def _source(template: str | Path) -> str:
    if isinstance(template, str):
        return template
    try:
        return template.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the template {template} as UTF-8: {error}") from None


def check_numbering(template: str) -> None:
    """Refuse a template in which the usual labels, 1 or A for the first answer, mean otherwise."""
    names = ""
    for slot in "ab":
        before = re.split(rf"{{{{[^}}]*answer_{slot}", template)[0]
        names += "".join(_LABEL.findall(_JINJA_TAG.sub("", before)[-_HEADING:])[-1:]).upper()
    offered = set(_LABEL.findall(_JINJA_TAG.sub("", template)))
    from_zero = {"0", "1"} <= offered and "B" not in offered and names != "12"
    if from_zero or names in ("01", "10", "21", "BA"):
        raise InputError(
            "the template seems not to call the first answer 1 or A and the second 2 or B, so its "
            "verdicts could be read backwards. Set labels to the first answer's score for each, "
            'such as { "0" = 1, "1" = 0 }.'
        )


class JudgePrompt:
    def __init__(
        self, template: str | Path, system: str | None, data: Dataset, *, most: int, listed: bool
    ) -> None:
        """A call shows at `most` this many answers. If they are `listed`, `answers` holds them.

        A template gets no variable that it can't use, since that would hide a column of its name.
        """
        self._data, self._letters = data, _LETTERS[:most]
        own = {f"{name}_{letter}" for name in ("answer", "context") for letter in self._letters}
        built_in = {*_VARIABLES, *_OF_THE_QUESTION, *own}
        if listed:
            built_in.add("answers")
        suffixes = [(f"_{letter}", place) for place, letter in enumerate(self._letters)]
        offered = {
            name + suffix: (name, place)
            for suffix, place in (*suffixes, ("", None))
            for name in data.columns
            if name + suffix not in built_in
        }
        known = {*built_in, *offered}
        sources = {"system": system, "user": _source(template)}
        self.sources = {role: source for role, source in sources.items() if source is not None}
        self._where = f"the template {template}" if isinstance(template, Path) else "the template"
        self.variables: set[str] = set()
        for role, source in self.sources.items():
            where = self._where if role == "user" else "system"
            try:
                used = _variables_in(source)
            except TemplateSyntaxError as error:
                raise InputError(f"{where}, line {error.lineno}: {error.message}") from None
            for name in sorted(used - known):
                raise InputError(f"{where} has no variable {name!r}. {suggest(name, known)}")
            self.variables |= used
        self._column_variables = {name: offered[name] for name in sorted(self.variables - built_in)}
        """By variable: its column, and whose answer it is beside. None is the prompt."""
        self.columns = sorted({column for column, _ in self._column_variables.values()})
        for column, side in self._column_variables.values():
            if side is None:
                self._check_same_for_all_models(column)
        self._templates = [(r, _compiled(text)) for r, text in self.sources.items()]

    def _check_same_for_all_models(self, column: str) -> None:
        for model, id in self._data.columns[column]:
            if model is not None:
                raise InputError(
                    f"{self._where} uses {column}, which differs by model on prompt {id!r}. "
                    f"Write {column}_a and {column}_b."
                )

    def render(self, shown: Shown, wording: Mapping[str, str]) -> list[tuple[str, str]]:
        """Roles and their texts. `wording` holds `criterion` and `instructions`."""
        prompt, answers, _ = shown
        questions, cells = prompt.turns, self._column_values(shown)
        nested = bool(prompt.preamble) or any(isinstance(one, Answer) for one in answers)
        spoken = zip_longest(questions, *answers, prompt.reference or (), fillvalue="")
        texts = [*(_defused(text) for turn in spoken for text in turn), *map(str, cells.values())]
        fence = _fence([*texts, *_other_texts(prompt, *answers)], nested)
        placed = dict.fromkeys([*_OF_THE_QUESTION, *(f"context_{x}" for x in self._letters)], "")
        if nested:
            questions = self._questions(prompt, fence, placed)
            answers = [
                self._answer(answer, f"context_{letter}", fence, placed)
                for letter, answer in zip(self._letters, answers, strict=False)
            ]
        by_name = {"question": questions, "reference": prompt.reference or ()} | {
            f"answer_{letter}": answer
            for letter, answer in zip_longest(self._letters, answers, fillvalue=())
        }
        turns = [
            dict(zip(by_name, map(_defused, turn), strict=True))
            for turn in zip_longest(*by_name.values(), fillvalue="")
        ]
        whole = {name: _joined([turn[name] for turn in turns]) for name in by_name}
        values = {
            "answers": {x.upper(): whole[f"answer_{x}"] for x in self._letters[: len(answers)]},
            **whole,
            **wording,
            **{name: _defused(text) for name, text in placed.items()},
            **cells,
            "turns": [SimpleNamespace(**turn) for turn in turns],
            "task": prompt.task or "",
            "fence": fence,
        }
        try:
            rendered = [(role, template.render(values)) for role, template in self._templates]
        except Exception as error:  # A template can raise whatever its expressions can.
            raise InputError(f"{self._where} fails on prompt {prompt.id!r}: {error}") from None
        images = [*prompt.images, *(image for one in shown.answers for image in answer_images(one))]
        return [(role, with_images(text, images)) for role, text in rendered]

    def material(self, shown: Shown) -> list[str]:
        """The user's texts that the judge is shown, and so could quote. The answers come first."""
        prompt, answers, _ = shown
        spoken = *map("\n".join, answers), *prompt.turns, *(prompt.reference or ())
        cells = map(str, self._column_values(shown).values())
        return [*spoken, *_other_texts(prompt, *answers), *cells]

    def _column_values(self, shown: Shown) -> dict[str, Any]:
        """The cell beside an answer that this call does not show is empty."""
        models: dict[int | None, str | None] = {None: None, **dict(enumerate(shown.models))}
        return {
            name: _defused_value(self._data.cell(column, shown.prompt.id, models[place]))
            if place in models
            else ""
            for name, (column, place) in self._column_variables.items()
        }

    def _questions(self, prompt: Prompt, fence: str, placed: dict[str, str]) -> Turns:
        """The first opens with all that came before it. That also goes into `placed`."""
        history = _tagged(blocks(prompt.history), _QUESTION_TAGS, fence)
        placed |= {"system": prompt.system, "context": prompt.context, "history": history}
        unplaced = _OF_THE_QUESTION - self.variables
        own = (one for one in blocks(prompt.preamble) if one.kind in unplaced)
        opening = _tagged(own, _QUESTION_TAGS, fence), history if "history" in unplaced else ""
        return "\n".join(filter(None, (*opening, prompt.turns[0]))), *prompt.turns[1:]

    def _answer(self, answer: Turns, variable: str, fence: str, placed: dict[str, str]) -> Turns:
        """Its own context goes into `placed`, if the template uses `variable`."""
        turns = answer_blocks(answer)
        if variable in self.variables and turns[0][0].kind == "context":
            placed[variable] = turns[0].pop(0).text
        return tuple(_tagged(turn, _ANSWER_TAGS, fence) for turn in turns)

    def check(self, prompt: Prompt, wording: Mapping[str, str]) -> None:
        """Refuse a template that fails on this prompt, or that would not show every answer."""
        size = len(self._letters)

        def rendered(different: int | None) -> list[tuple[str, str]]:
            texts = ["other one" if place == different else "an answer" for place in range(size)]
            answers = [(text,) * len(prompt.turns) for text in texts]
            return self.render(Shown(prompt, answers, [""] * size), wording)

        if rendered(None) in map(rendered, range(size)):
            how = {
                1: "the answer, as {{ answer_a }} or through turns",
                2: "both answers, as {{ answer_a }} and {{ answer_b }} or through turns",
            }.get(size, f"all {size} answers, as in {{% for letter, answer in answers.items() %}}")
            raise InputError(f"{self._where} must show {how}.")
