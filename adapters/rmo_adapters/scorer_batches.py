"""Gathers single requests into batches for a function that takes many at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import anyio

In = TypeVar("In")
Out = TypeVar("Out")

# A batch that is not full leaves once nothing has joined it for this many seconds.
_LINGER = 0.01


class BatchGatherer(Generic[In, Out]):
    """Each running `serve` works on one batch at a time."""

    def __init__(self, function: Callable[[list[In]], Awaitable[Sequence[Out]]], size: int) -> None:
        self._function = function
        self._size = size
        self._waiting = asyncio.Queue[tuple[In, asyncio.Future[Out]]]()
        self._filling = anyio.Lock()

    async def ask(self, request: In) -> Out:
        reply: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((request, reply))
        return await reply

    async def serve(self) -> None:
        while True:
            batch = [(request, reply) for request, reply in await self._fill() if not reply.done()]
            if not batch:
                continue
            results = await self._function([request for request, _ in batch])
            for (_, reply), result in zip(batch, results, strict=True):
                if not reply.done():
                    reply.set_result(result)

    async def _fill(self) -> list[tuple[In, asyncio.Future[Out]]]:
        async with self._filling:
            batch = [await self._waiting.get()]
            while len(batch) < self._size:
                if self._waiting.empty():
                    await anyio.sleep(_LINGER)
                if self._waiting.empty():
                    break
                batch.append(self._waiting.get_nowait())
            return batch
