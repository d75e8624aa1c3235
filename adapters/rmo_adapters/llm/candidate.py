"""A model that is ranked on answers bought during the run."""

from functools import partial
from typing import Unpack

from rmo_adapters.llm.chat import Chat, ChatOptions, Messages, naming, split_options
from rmo_adapters.llm.chat_service import ChatService
from rmo_adapters.llm.thinking import without_opening_thoughts
from rmo_adapters.llm.token_bounds import TYPICAL_ANSWER_TOKENS
from rmo_async.budget import Cost
from rmo_async.data.dataset import Candidate, Prompt, Turns
from rmo_async.data.messages import Message
from rmo_async.faults import NoVerdict
from rmo_async.oracle import RunContext
from rmo_async.service import ServiceOptions


class CandidateOptions(ChatOptions, ServiceOptions, total=False):
    """The keywords for the model and for the scheduler."""


class LLMCandidate(ChatService, Candidate):
    """Change `version` when the model behind the same name and address has changed."""

    def __init__(
        self, name: str, *, system: str | None = None, **options: Unpack[CandidateOptions]
    ) -> None:
        chat_options, service_options = split_options(options)
        super().__init__(name, **service_options)
        with naming(name):
            self._chat = Chat(self, chat_options)
        self.system = system
        self.endpoint = self._chat.endpoint.identity()
        self._price = self._chat.typical_price(TYPICAL_ANSWER_TOKENS, TYPICAL_ANSWER_TOKENS)

    async def answer(self, context: RunContext, prompt: Prompt) -> Turns:
        answers: list[str] = []
        for _ in prompt.turns:
            chat = prompt.chat(answers, self.system)
            messages = [(one.role, one.spelled_out) for one in chat]
            worst_case, send = self._chat.worst_case(messages), partial(self._write, messages, chat)
            key = self._chat.fingerprint(self.version, self._chat.given_limit, messages)
            answers.append(await context.buy(self, key, worst_case, send))
        return tuple(answers)

    async def _write(self, messages: Messages, chat: list[Message]) -> tuple[str, Cost]:
        reply = await self._chat.ask(messages, [one.to_json() for one in chat])
        text = without_opening_thoughts(reply.text) or reply.refusal or ""
        # The user's limit is a term of the contest. Any other would handicap the model unseen.
        if reply.cut_off and not (text.strip() and self._chat.given_limit):
            raise self._chat.cut_off(reply, self.name)
        if not text.strip():
            raise NoVerdict(f"The answer of {self.name} is empty.", cost=reply.cost)
        return text, reply.cost

    async def open(self) -> None:
        with naming(self.name):
            self._chat.connect()

    async def close(self) -> None:
        await self._chat.close()

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "system": self.system}
