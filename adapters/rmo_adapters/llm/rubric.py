"""What a judge is asked about the answers in one call, and what its reply means."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, TypedDict
from zlib import crc32

from rmo_adapters.llm.chat import DEFAULT_MAX_TOKENS, Chat, ChatOptions
from rmo_adapters.llm.criteria import (
    CRITERIA,
    MAX_CRITERIA_TOGETHER,
    check_name_promises_no_criterion,
    short_names,
    wording,
)
from rmo_adapters.llm.image_tokens import image_tokens
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.modes import VERDICTS, GroupFormat, PairFormat
from rmo_adapters.llm.orderings import LETTERS, Merits
from rmo_adapters.llm.prompting import JudgePrompt, Shown, check_numbering
from rmo_adapters.llm.reading import TAKEN_BACK, VerdictReader, spoken_span
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN, TYPICAL_ANSWER_TOKENS
from rmo_async import Dataset, InputError, NoVerdict
from rmo_async.data import Prompt, images_in
from rmo_async.plugins import digest, suggest

_PROMPTS_SAMPLED = 200
_SHOWN_OF_A_REPLY = 500
_LIMIT_FOR_LOGPROBS = 256
# A guess at a reply's length, for forecasts: 250 tokens for a pair and one criterion.
_TOKENS_IN_ANY_REPLY = 100
_TOKENS_ON_EACH_ANSWER = 75


class RubricOptions(TypedDict, total=False):
    criterion: str | None
    """One of `CRITERIA`, or your own words. Left out, it is the judge's name if that is one of
    them, and otherwise "overall"."""
    answers_per_call: int
    """From 3 to 8, the judge puts that many answers in order. With 1, it grades each alone."""
    criteria_together: Sequence[str] | Mapping[str, str]
    """The criteria that one call judges, each with a judge of that name. Give every one of those
    judges the same settings. If their names are not their criteria, give the criteria by name."""
    verdict: Literal["text", "json", "logprobs"]
    template: str | Path | None
    """Jinja source, or a `Path` to it."""
    system: str | None
    pattern: str | None
    labels: Mapping[str, float] | None


class Rubric:
    def __init__(
        self,
        name: str,
        data: Dataset,
        prompts: Sequence[Prompt],
        options: RubricOptions,
        chat_options: ChatOptions,
        usd_per_call: float | None,
    ) -> None:
        self._name, self._data, self._options = name, data, options
        self.size = options.get("answers_per_call", 2)
        self.verdict = options.get("verdict", "text")
        self.criteria = _criteria_by_judge(name, options)
        self.of_pairs = (self.size, len(self.criteria)) == (2, 1)
        """Whether each call gives one score, and not an order or a grade."""
        self._names = short_names(list(self.criteria.values()))
        self._reading = {
            "pattern": options.get("pattern"),
            "labels": {**(options.get("labels") or {})},
        }
        self._check_mode()

        own, kind = options.get("template"), "grade" if self.size == 1 else "group"
        default = Path(__file__).with_name(f"{'default' if self.of_pairs else kind}_template.jinja")
        self._prompt = JudgePrompt(
            own or default, options.get("system"), data, most=self.size, listed=not self.of_pairs
        )
        self.variables, self.columns = self._prompt.variables, self._prompt.columns
        self.criterion = self._stated_criterion(name, str(chat_options.get("model")))
        self._asks_for_marks = (
            self.verdict == "text"
            and "instructions" in self.variables
            and not any(self._reading.values())
        )
        self._format: PairFormat | GroupFormat
        if self.of_pairs:
            pattern, labels = options.get("pattern"), options.get("labels")
            reader = VerdictReader(pattern, labels, strict=self._asks_for_marks)
            self._format = PairFormat(self.verdict, reader)
            if own and not labels:
                check_numbering("\n".join(self._sources().values()))
        else:
            templates = self._prompt.sources.values()
            self._format = GroupFormat(self.verdict, self.size, self._names, templates)
        # A template can fail only on some kinds of prompt, so one of each kind is tried.
        shapes = {(len(one.turns), len(one.reference or ()), one.task): one for one in prompts}
        for prompt in shapes.values():
            self._prompt.check(prompt, self._wording())
        self._sample = prompts[:: 1 + len(prompts) // _PROMPTS_SAMPLED]
        self.chat = Chat(
            chat_options,
            usd_per_call,
            self._format.parameters(self.size, self._names),
            default_limit=_LIMIT_FOR_LOGPROBS if self.verdict == "logprobs" else DEFAULT_MAX_TOKENS,
        )
        self.fingerprint = self.chat.fingerprint(self._sources(), self.verdict, self._reading)
        """It leaves out the limit on output, since a reply that is cut off gives no verdict."""

    def _check_mode(self) -> None:
        if self.verdict not in VERDICTS:
            hint = suggest(str(self.verdict), VERDICTS)
            raise InputError(f"unknown verdict {self.verdict!r}. {hint}")
        if type(self.size) is not int or not 1 <= self.size <= len(LETTERS):
            raise InputError(
                f"answers_per_call must be from 1 to {len(LETTERS)}, not {self.size!r}."
            )
        if self.verdict == "logprobs" and (self.size > 2 or len(self.criteria) > 1):
            raise InputError(
                'verdict = "logprobs" reads one token, which can hold neither an order of answers '
                'nor several criteria. Use "text" or "json".'
            )
        if any(self._reading.values()) and not self.of_pairs:
            raise InputError("pattern and labels work only for pairs, judged by one criterion.")

    def _stated_criterion(self, name: str, model: str) -> str | None:
        """The criterion that reports name. None if the user's template has its own wording."""
        given, several = self._options.get("criterion"), len(self.criteria) > 1
        if "criterion" not in self.variables:
            if several or given not in (None, name.partition("/")[0]):
                raise InputError("criterion is set, but the template has no {{ criterion }}.")
            return given or (name if name in CRITERIA else None)
        if not (given or several or name in CRITERIA or self._options.get("system")):
            check_name_promises_no_criterion(name.replace(model, ""))
        return self.criteria[name]

    def _wording(self, first: int = 0, signature: str = "") -> dict[str, str]:
        """`first` is the criterion to list first."""
        lines = [wording(criterion) for criterion in self.criteria.values()]
        if len(lines) > 1:
            lines = [
                name if name == line else f"{name}: {line}"
                for name, line in zip(self._names, lines, strict=True)
            ]
        instructions = self._format.instructions
        if signature:
            instructions += (
                f" Write {signature} straight after the closing brackets of each verdict."
            )
        return {"criterion": "\n".join(lines[first:] + lines[:first]), "instructions": instructions}

    def _sources(self) -> dict[str, str]:
        used = {name: text for name, text in self._wording().items() if name in self.variables}
        return self._prompt.sources | used

    def settings(self) -> dict[str, object]:
        sources = self._prompt.sources
        own = {
            "criterion": self.criterion if "criterion" in self.variables else None,
            "verdict": self.verdict,
            "template": sources["user"] if self._options.get("template") else "default",
        }
        optional = {
            "system": sources.get("system"),
            **self._reading,
            "answers_per_call": self.size != 2 and self.size,
            "criteria_together": len(self.criteria) > 1,
        }
        return own | {key: value for key, value in optional.items() if value}

    def price_with(self, answers_per_call: int) -> float | None:
        read, written = self.typical_tokens(answers_per_call)
        return self.chat.billing.typical(read, min(written, self.chat.limit or written))

    def typical_tokens(self, answers_per_call: int | None = None) -> tuple[int, int]:
        """In and out, for one call."""
        answers = min(answers_per_call or self.size, max(2, len(self._data.models)))
        tokens = (self._typical_input(prompt, answers) for prompt in self._sample)
        reasons = _TOKENS_IN_ANY_REPLY + _TOKENS_ON_EACH_ANSWER * answers * len(self.criteria)
        return 1 + round(fmean(tokens)), 2 if self.verdict == "logprobs" else reasons

    def _typical_input(self, prompt: Prompt, shown: int) -> float:
        blank, places = ("",) * len(prompt.turns), min(shown, self.size)
        frame = self._prompt.render(Shown(prompt, [blank] * places, [""] * places), self._wording())
        answers = [
            self._tokens_in(answers[prompt.id])
            for answers in self._data.answers.values()
            if prompt.id in answers
        ] + [TYPICAL_ANSWER_TOKENS * len(blank)] * len(self._data.candidates)
        return self._tokens_in([text for _, text in frame]) + shown * fmean(answers or [0])

    def _tokens_in(self, texts: Sequence[str]) -> float:
        images = sum(image_tokens(self.chat.model, image).typical for image in images_in(texts))
        return images + sum(map(len, texts)) / CHARACTERS_PER_TOKEN

    def request(self, shown: Shown) -> ChatRequest:
        first = 0
        if len(self.criteria) > 1:
            # The texts choose the order of the criteria, so a call's key covers it.
            texts = repr((shown.prompt.turns, list(shown.answers)))
            first = crc32(texts.encode()) % len(self.criteria)
        messages = self._prompt.render(shown, self._wording(first, self._signature(shown)))
        names = self._names[first:] + self._names[:first]
        return ChatRequest(messages, needs=self._format.parameters(len(shown.answers), names))

    def _signature(self, shown: Shown) -> str:
        """If an answer holds what looks like a verdict, a code with which the judge signs its own.

        It is a hash of the answers, so none of them can hold it. Without it, such an answer could
        never win, since the readers give it nothing for a mark that it holds.
        """
        texts = (text for answer in shown.answers for text in answer if "[[" in text)
        if not (self._asks_for_marks and any(map(self._format.holds_a_mark, texts))):
            return ""
        return "#" + digest(list(shown.answers), 8).hex()

    def merits(self, shown: Shown, reply: ChatReply) -> list[Merits]:
        """For each criterion, a number for each answer. Higher is better."""
        merits = self._format.read(*self._own_words(shown, reply), len(shown.answers))
        if merits is None:
            raise self._no_verdict(reply)
        return merits

    def _no_verdict(self, reply: ChatReply) -> NoVerdict:
        if reply.cut_off:
            return self.chat.cut_off(reply, self._name)
        if not (ending := reply.text.strip()[-_SHOWN_OF_A_REPLY:]):
            return NoVerdict("The judge's reply is empty.", cost=reply.cost)
        return NoVerdict(f"No clear verdict in the reply, which ends: {ending!r}", cost=reply.cost)

    def _own_words(self, shown: Shown, reply: ChatReply) -> tuple[ChatReply, Sequence[str]]:
        """The reply, and the texts that it may be quoting. If it has signed marks, only those."""
        if reply.refusal:
            said = reply.refusal[:_SHOWN_OF_A_REPLY]
            raise NoVerdict(f"The judge refused: {said}", cost=reply.cost)
        material = self._prompt.material(shown)
        if signature := self._signature(shown):
            spoken = reply.text[slice(*spoken_span(reply.text, material))]
            if signed := "\n".join(_signed_marks(spoken, signature)):
                return reply._replace(text=signed), ()
        return reply, material


def _criteria_by_judge(name: str, options: RubricOptions) -> dict[str, str]:
    """The judges that share its calls, itself among them, and the criterion of each."""
    own, together = options.get("criterion"), options.get("criteria_together") or ()
    if not together:
        return {name: own or (name if name in CRITERIA else "overall")}
    if isinstance(together, str | bool):
        raise InputError("criteria_together takes the list of criteria. Make a judge for each.")
    criteria = dict(together) if isinstance(together, Mapping) else {x: x for x in together}
    if name not in criteria or own not in (None, criteria[name]):
        raise InputError("criteria_together must hold this judge's own name and criterion.")
    if len(criteria) > MAX_CRITERIA_TOGETHER:
        raise InputError(f"one call can judge at most {MAX_CRITERIA_TOGETHER} criteria.")
    return criteria


def _signed_marks(text: str, signature: str) -> Iterable[str]:
    """Each with the words that lead up to it, which may be a criterion's name or a hedge."""
    if TAKEN_BACK.search(text.rpartition(signature)[2]):
        return
    for line in text.splitlines():
        for words in line.split(signature)[:-1]:
            if mark := re.search(r"[^\[\]]*\[\[[^\[\]]*\]\][ *]*$", words[-200:]):
                yield mark[0]
