"""Connections for httpx2 on asyncio's own streams.

By default it uses anyio's, which wrap each read and write in a cancel scope and a turn of the event
loop. That took an eighth of a judge's CPU time. HTTP itself is still httpcore2's, which is the
layer that respx mocks.
"""

import asyncio
import selectors
import socket
import ssl
from typing import Any, Self

import aiohappyeyeballs
import httpcore2
import httpx2

_KEEP_ALIVE_SECONDS = 5.0
_HAPPY_EYEBALLS_SECONDS = 0.25
"""The wait before a host's next address is tried too, as RFC 8305 advises."""
# `select` fails on a descriptor above 1,024, but Windows has nothing else.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Transport(httpx2.AsyncHTTPTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__(verify=tls)
        # httpx2 has no argument for the backend. If it renames this, its own pool is used.
        self._pool = httpcore2.AsyncConnectionPool(
            tls, keepalive_expiry=_KEEP_ALIVE_SECONDS, network_backend=_Backend()
        )


class _Backend(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> "_Stream":
        try:
            async with asyncio.timeout(timeout):
                loop = asyncio.get_running_loop()
                addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                # asyncio's own race between addresses leaks its sockets when it is cancelled.
                connected = await aiohappyeyeballs.start_connection(
                    addresses, happy_eyeballs_delay=_HAPPY_EYEBALLS_SECONDS
                )
                streams = await asyncio.open_connection(sock=connected)
        except OSError as error:  # This includes TimeoutError and SSLError, here and below.
            raise httpcore2.ConnectError(error) from error
        return _Stream(*streams)


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        try:
            await self._writer.start_tls(
                ssl_context, server_hostname=server_hostname, ssl_handshake_timeout=timeout
            )
        except OSError as error:
            raise httpcore2.ConnectError(error) from error
        return self

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            async with asyncio.timeout(timeout):
                return await self._reader.read(max_bytes)
        except OSError as error:
            raise httpcore2.ReadError(error) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        try:
            self._writer.write(buffer)
            async with asyncio.timeout(timeout):
                await self._writer.drain()
        except OSError as error:
            raise httpcore2.WriteError(error) from error

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":
            return self._writer.get_extra_info(info)
        # This tells whether the server has closed an idle connection. The socket itself is asked,
        # since the event loop may not have noticed yet.
        if self._writer.is_closing():
            return True
        with _Selector() as selector:
            selector.register(self._writer.get_extra_info("socket"), selectors.EVENT_READ)
            return bool(selector.select(0))
