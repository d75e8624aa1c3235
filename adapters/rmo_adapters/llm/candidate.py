"""A model that is ranked on answers bought during the run."""

from typing import Any, Unpack

from rmo_adapters.llm.chat import Chat, ChatOptions, take_options
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.supplier import ChatSupplier
from rmo_adapters.llm.token_bounds import TYPICAL_ANSWER_TOKENS
from rmo_async import NoVerdict
from rmo_async.data import Candidate, Prompt, Turns, without_opening_thoughts
from rmo_async.plugins import RunContext, ServiceOptions, errors_in


class CandidateOptions(ChatOptions, ServiceOptions, total=False):
    """The keywords for the model and for the scheduler."""


class LLMCandidate(ChatSupplier, Candidate):
    """Change `version` when the model behind the same name and address has changed."""

    takes_images = True

    def __init__(
        self, name: str, *, system: str | None = None, **options: Unpack[CandidateOptions]
    ) -> None:
        rest: dict[str, Any] = dict(options)
        chat_options = take_options(rest, ChatOptions)
        super().__init__(name, **rest)
        self.system = system
        with errors_in(name):
            chat = Chat(chat_options, self.usd_per_call)
            typical = TYPICAL_ANSWER_TOKENS
            # Asking again for the long answers alone would favour short ones.
            self.attach(chat, (typical, typical), may_lower_limit=False)

    async def answer(self, context: RunContext, prompt: Prompt) -> Turns:
        answers: list[str] = []
        for _ in prompt.turns:
            chat = prompt.chat(answers, self.system)
            messages = [(one.role, one.spelled_out) for one in chat]
            request = ChatRequest(messages, [one.to_json() for one in chat])
            key = self.chat.fingerprint(self.version, self.chat.parameters.given_limit, messages)
            answers.append(await self.buy(context, key, request, self._answer_in))
        return tuple(answers)

    def _answer_in(self, reply: ChatReply) -> str:
        text = without_opening_thoughts(reply.text) or reply.refusal or ""
        # An answer may be cut at the user's own limit. Any other would be a hidden handicap.
        if reply.cut_off and not (text.strip() and self.chat.parameters.given_limit):
            raise self.chat.cut_off(reply, self.name)
        if not text.strip():
            raise NoVerdict(f"The answer of {self.name} is empty.", cost=reply.cost)
        return text

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "system": self.system}
