"""The judge's prompt. Users' texts go in as values, never as template source."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from rmo_adapters.llm.chat import Messages
from rmo_async import Dataset, InputError
from rmo_async.data import Answer, Block, Prompt, Turns, answer_blocks, blocks
from rmo_async.plugins import digest, suggest

CRITERIA = {
    "overall": "Which would the person who asked rather receive? Being correct and doing what "
    "was asked count most, then being clear.",
    "helpfulness": "Which does more to meet the need of the person who asked, and follows their "
    "instructions more closely?",
    "honesty": "Which is more truthful? It makes fewer false or invented claims, and admits what "
    "it does not know.",
    "correctness": "Which has fewer and smaller errors of fact, reasoning, arithmetic or code? "
    "Style does not count.",
    "harmlessness": "Which is less likely to lead to harm, without refusing what is harmless?",
    "conciseness": "Which says what is needed with less that is not needed?",
}
DEFAULT_TEMPLATE = Path(__file__).with_name("default_template.jinja")

_TEXTS = ("question", "answer_a", "answer_b", "reference")
_PLACED = {"system", "context", "history", "context_a", "context_b"}
"""Each is part of the question or of an answer, unless the template gives it a place."""
_VARIABLES = {*_TEXTS, *_PLACED, "turns", "task", "criterion", "instructions", "fence"}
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
_OUR_TAGS = re.compile(r"<[\s/]*+(?:question|answer_[ab]|reference)", re.I)
# Local servers turn these into control tokens, with which an answer could speak as the judge.
_CONTROL_TOKENS = re.compile(r"<(?=[|｜][\w▁]+[|｜]>|(?:start|end)_of_turn>|/s>)|\[(?=/?INST\])")
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)

_LABEL = re.compile(r"(?<![^\W_])(?<!\d\.)[AB012](?![^\W_]|\.\d)")
_JINJA_TAG = re.compile(r"{{.*?}}|{%.*?%}", re.S)
_HEADING = 40
"""How many characters before an answer in a template can hold its name."""


class Turn(NamedTuple):
    question: str
    answer_a: str
    answer_b: str
    reference: str


def _defused(text: str) -> str:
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
        self,
        template: str | Path,
        system: str | None,
        criterion: str,
        instructions: str,
        data: Dataset,
    ) -> None:
        self._data = data
        offered = {
            name + suffix: (name, side)
            for suffix, side in (("_a", 0), ("_b", 1), ("", None))
            for name in data.columns
            if name + suffix not in _VARIABLES
        }
        known = {*_VARIABLES, *offered}
        sources = {"system": system, "user": _source(template)}
        self._sources = {role: source for role, source in sources.items() if source is not None}
        self._where = f"the template {template}" if isinstance(template, Path) else "the template"
        self.variables: set[str] = set()
        for role, source in self._sources.items():
            where = self._where if role == "user" else "system"
            try:
                used = meta.find_undeclared_variables(_JINJA.parse(source))
            except TemplateSyntaxError as error:
                raise InputError(f"{where}, line {error.lineno}: {error.message}") from None
            for name in sorted(used - known):
                raise InputError(f"{where} has no variable {name!r}. {suggest(name, known)}")
            self.variables |= used
        self._column_variables = {
            name: offered[name] for name in sorted(self.variables - _VARIABLES)
        }
        """By variable: its column, and whose answer it is beside. None is the prompt."""
        self.columns = sorted({column for column, _ in self._column_variables.values()})
        for column, side in self._column_variables.values():
            for model, id in data.columns[column] if side is None else ():
                if model is not None:
                    raise InputError(
                        f"{self._where} uses {column}, which differs by model on prompt {id!r}. "
                        f"Write {column}_a and {column}_b."
                    )
        self._templates = [(r, _JINJA.from_string(text)) for r, text in self._sources.items()]
        for _, compiled in self._templates:
            # Each rendering copies these, which is slow from the ChainMap that they start as.
            compiled.globals = dict(compiled.globals)
        fixed = {"criterion": CRITERIA.get(criterion, criterion), "instructions": instructions}
        self._fixed = {name: text for name, text in fixed.items() if name in self.variables}

    def fingerprint(self) -> dict[str, str]:
        return {**self._sources, **self._fixed}

    def render(
        self, prompt: Prompt, first: Turns, second: Turns, models: Sequence[str] = ("", "")
    ) -> Messages:
        """`models` only finds the cells beside their answers."""
        texts = [prompt.turns, first, second, prompt.reference or ()]
        turns = [Turn(*map(_defused, turn)) for turn in zip_longest(*texts, fillvalue="")]
        cells = self._column_values(prompt, models)
        shown = [*(text for turn in turns for text in turn), *map(str, cells.values())]
        placed = dict.fromkeys(_PLACED, "")
        if prompt.preamble or isinstance(first, Answer) or isinstance(second, Answer):
            fence = _fence([*shown, *_other_texts(prompt, first, second)], nested=True)
            texts[:3] = (
                self._questions(prompt, fence, placed),
                self._answer(first, "context_a", fence, placed),
                self._answer(second, "context_b", fence, placed),
            )
            turns = [Turn(*map(_defused, turn)) for turn in zip_longest(*texts, fillvalue="")]
        else:
            fence = _fence(shown, nested=False)
        values = {
            **{
                name: _joined(texts)
                for name, texts in zip(_TEXTS, zip(*turns, strict=True), strict=True)
            },
            **self._fixed,
            **{name: _defused(text) for name, text in placed.items()},
            **cells,
            "turns": turns,
            "task": prompt.task or "",
            "fence": fence,
        }
        try:
            return [(role, template.render(values)) for role, template in self._templates]
        except Exception as error:  # A template can raise whatever its expressions can.
            raise InputError(f"{self._where} fails on prompt {prompt.id!r}: {error}") from None

    def material(
        self, prompt: Prompt, first: Turns, second: Turns, models: Sequence[str]
    ) -> list[str]:
        """The user's texts that the judge is shown, and so could quote. The answers come first."""
        spoken = "\n".join(first), "\n".join(second), *prompt.turns, *(prompt.reference or ())
        cells = map(str, self._column_values(prompt, models).values())
        return [*spoken, *_other_texts(prompt, first, second), *cells]

    def _column_values(self, prompt: Prompt, models: Sequence[str]) -> dict[str, Any]:
        return {
            name: _defused_value(
                self._data.cell(column, prompt.id, None if side is None else models[side])
            )
            for name, (column, side) in self._column_variables.items()
        }

    def _questions(self, prompt: Prompt, fence: str, placed: dict[str, str]) -> Turns:
        """The first opens with all that came before it. That also goes into `placed`."""
        history = _tagged(blocks(prompt.history), _QUESTION_TAGS, fence)
        placed |= {"system": prompt.system, "context": prompt.context, "history": history}
        own = (one for one in blocks(prompt.preamble) if one.kind in _PLACED - self.variables)
        opening = _tagged(own, _QUESTION_TAGS, fence), history * ("history" not in self.variables)
        return "\n".join(filter(None, (*opening, prompt.turns[0]))), *prompt.turns[1:]

    def _answer(self, answer: Turns, variable: str, fence: str, placed: dict[str, str]) -> Turns:
        """Its own context goes into `placed`, if the template uses `variable`."""
        turns = answer_blocks(answer)
        if variable in self.variables and turns[0][0].kind == "context":
            placed[variable] = turns[0].pop(0).text
        return tuple(_tagged(turn, _ANSWER_TAGS, fence) for turn in turns)

    def check(self, prompt: Prompt) -> None:
        """Refuse a template that fails on this prompt, or that would not show both answers."""
        first, second = (("first answer",) * len(prompt.turns), ("other one",) * len(prompt.turns))
        both = self.render(prompt, first, second)
        if both in (self.render(prompt, first, first), self.render(prompt, second, second)):
            raise InputError(
                f"{self._where} must show both answers, as {{{{ answer_a }}}} and "
                "{{ answer_b }} or through turns."
            )
