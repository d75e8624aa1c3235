"""An LLM that compares two answers to a prompt."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, Unpack

from rmo_adapters.llm.chat import Chat, ChatOptions, ChatReply, ChatRequest, Messages, split_options
from rmo_adapters.llm.chat_service import ChatService
from rmo_adapters.llm.modes import MODES
from rmo_adapters.llm.prompting import CRITERIA, DEFAULT_TEMPLATE, JudgePrompt, check_numbering
from rmo_adapters.llm.reading import VerdictReader
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN, TYPICAL_ANSWER_TOKENS
from rmo_async import Cost, Dataset, InputError, NoVerdict, Query, Verdict
from rmo_async.data import AnswerOracle, Prompt
from rmo_async.plugins import OracleOptions, RunContext, errors_in, suggest

_PROMPTS_SAMPLED = 200
_SHOWN_OF_A_REPLY = 500


class JudgeOptions(ChatOptions, OracleOptions, total=False):
    """The keywords for the model and for the scheduler."""


class LLMJudge(ChatService, AnswerOracle):
    """A judge behind an OpenAI-compatible endpoint. It sees the answers, never their models."""

    def __init__(
        self,
        name: str,
        data: Dataset,
        *,
        criterion: str | None = None,
        tasks: Collection[str] | None = None,
        verdict: Literal["text", "json", "logprobs"] = "text",
        template: str | Path | None = None,
        system: str | None = None,
        pattern: str | None = None,
        labels: Mapping[str, float] | None = None,
        **options: Unpack[JudgeOptions],
    ) -> None:
        """`criterion` is one of `CRITERIA`, or your own words. Left out, it is the judge's name
        if that is one of them. `template` is Jinja source, or a `Path` to it.
        """
        chat_options, oracle_options = split_options(options)
        super().__init__(name, data, tasks=tasks, **oracle_options)
        self.criterion = criterion or (name if name in CRITERIA else "overall")
        self.verdict = verdict
        self._own_template = bool(template)
        self._reading = {"pattern": pattern, "labels": dict(labels or {})}
        with errors_in(name):
            if verdict not in MODES:
                raise InputError(f"unknown verdict {verdict!r}. {suggest(str(verdict), MODES)}")
            self._mode = mode = MODES[verdict]
            self._prompt = JudgePrompt(
                template or DEFAULT_TEMPLATE, system, self.criterion, mode.instructions, data
            )
            asks_for_a_mark = verdict == "text" and "instructions" in self._prompt.variables
            strict = asks_for_a_mark and not (pattern or labels)
            self._reader = VerdictReader(pattern, labels, strict=strict)
            if template and not labels:
                check_numbering("\n".join(self._prompt.fingerprint().values()))
            self.columns = self._prompt.columns
            only_its_name = criterion in (None, name.partition("/")[0])
            if not only_its_name and "criterion" not in self._prompt.variables:
                raise InputError("criterion is set, but the template has no {{ criterion }}.")
            prompts = [data.prompts[id] for id in self._prompt_ids]
            shapes = {(len(p.turns), len(p.reference or ()), p.task): p for p in prompts}
            for prompt in shapes.values():
                self._prompt.check(prompt)
            sample = prompts[:: 1 + len(prompts) // _PROMPTS_SAMPLED]
            typical = 1 + round(fmean(map(self._typical_tokens, sample))), mode.typical_tokens
            chat = Chat(
                chat_options,
                self.usd_per_call,
                mode.parameters,
                concurrency=self.concurrency,
                default_limit=mode.default_limit,
            )
            self._set_up_chat(chat, chat_options, typical, may_shorten=True)

    def _typical_tokens(self, prompt: Prompt) -> float:
        blank = ("",) * len(prompt.turns)
        frame = sum(len(text) for _, text in self._prompt.render(prompt, blank, blank))
        answers = [
            sum(map(len, answers[prompt.id])) / CHARACTERS_PER_TOKEN
            for answers in self.data.answers.values()
            if prompt.id in answers
        ] + [TYPICAL_ANSWER_TOKENS * len(blank)] * len(self.data.candidates)
        return frame / CHARACTERS_PER_TOKEN + 2 * fmean(answers or [0])

    def fingerprint(self) -> str:
        """Without the limit on output: a reply that is cut off gives no verdict to change."""
        return self._chat.fingerprint(self._prompt.fingerprint(), self.verdict, self._reading)

    def key(self, query: Query) -> str:
        key = super().key(query)
        return f"{key} {self.task(query.case)!r}" if "task" in self._prompt.variables else key

    def messages(self, query: Query) -> Messages:
        """The roles and texts that are sent for a query."""
        return self._prompt.render(self.data.prompts[query.case], *self.answers(query), query[:2])

    def worst_case(self, query: Query) -> Cost:
        return self._chat.worst_case(self._request(query))

    def dearest_call(self, items: Sequence[str]) -> float | None:
        return super().dearest_call(items) if self._chat.billing.by_token else self.price

    async def compare(self, query: Query) -> Verdict:
        return self._outcome(query, await self._chat.ask(self._request(query), self._extra_call))

    def _extra_call(self) -> bool:
        # Outside a run it has no context, and no cap.
        return not hasattr(self, "context") or self.context.extra_call(self)

    def _request(self, query: Query) -> ChatRequest:
        return ChatRequest(self.messages(query))

    def _outcome(self, query: Query, reply: ChatReply) -> Verdict:
        if reply.refusal:
            raise NoVerdict(
                f"The judge refused: {reply.refusal[:_SHOWN_OF_A_REPLY]}", cost=reply.cost
            )
        shown = self._prompt.material(
            self.data.prompts[query.case], *self.answers(query), query[:2]
        )
        score = self._mode.score(reply, self._reader, shown)
        if score is not None:
            return Verdict(score, *reply.cost, reason=reply.text)
        if reply.cut_off:
            raise self._chat.cut_off(reply, self.name)
        if not (ending := reply.text.strip()[-_SHOWN_OF_A_REPLY:]):
            raise NoVerdict("The judge's reply is empty.", cost=reply.cost)
        raise NoVerdict(f"No clear verdict in the reply, which ends: {ending!r}", cost=reply.cost)

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        await self._connect()

    async def close(self) -> None:
        await self._chat.close()
        await super().close()

    def settings(self) -> dict[str, object]:
        shown = self.criterion if "criterion" in self._prompt.variables else None
        sources = self._prompt.fingerprint()
        template = sources["user"] if self._own_template else "default"
        given = {"system": sources.get("system"), **self._reading}
        own = {"criterion": shown, "verdict": self.verdict, "template": template}
        return {
            **super().settings(),
            **own,
            **{key: value for key, value in given.items() if value},
        }
