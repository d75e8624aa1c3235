"""A chat model whose texts an oracle buys: a live model's answers, or a judge's grades."""

from collections.abc import Callable
from dataclasses import dataclass

from rmo_adapters.llm.chat_service import ChatService
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_async import Cost
from rmo_async.plugins import RunContext


@dataclass(slots=True)
class _Purchase:
    """The `send` of one purchase. A batch takes its request instead of calling it."""

    supplier: ChatService
    context: RunContext
    request: ChatRequest
    read: Callable[[ChatReply], str]
    reserved: Cost | None = None

    def worst_case(self) -> Cost:
        self.supplier.watch_caps(self.context)
        self.reserved = self.supplier.chat.reservation(self.request)
        return self.reserved

    async def __call__(self) -> tuple[str, Cost]:
        reply = await self.supplier.direct.ask(self.request, self.reserved)
        return self.read(reply), reply.cost


class ChatSupplier(ChatService):
    async def buy(
        self, context: RunContext, key: str, request: ChatRequest, read: Callable[[ChatReply], str]
    ) -> str:
        """`read` gives the text to store for a reply, or raises a fault."""
        purchase = _Purchase(self, context, request, read)
        return await context.buy(self, key, purchase.worst_case, purchase)

    def _request(self, asked: _Purchase) -> ChatRequest:
        return asked.request

    def _outcome(self, asked: _Purchase, reply: ChatReply) -> str:
        return asked.read(reply)

    async def open(self) -> None:
        await self.connect()

    async def close(self) -> None:
        await self.chat.close()
