"""Serves a page as a guest on the caller's event loop, and keeps other sites away from it."""

import errno
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from rmo_async.errors import InputError

MAX_BODY_BYTES = 4_096
MAX_CONNECTIONS = 4_096

_HEADERS = {
    # Formulas and tables align themselves by style attributes, which have nothing they could load.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def listen(host: str, port: int, *, who: str, advice: str) -> socket.socket:
    """Port 0 takes a free one. `who` starts an error's message; `advice` is for a port in use."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = f"the port is in use. {advice}" if in_use else f"{error.strerror}."
        raise InputError(f"{who} cannot listen on {host}, port {port}: {cause}") from None


def file_route(path: str, package: str, name: str) -> Route:
    """Serves one of a package's files at `path`."""
    content = files(package).joinpath(name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[PurePosixPath(name).suffix])

    return Route(path, endpoint)


def stylesheet_route() -> Route:
    """`/text.css`: the colours of both themes, and the styles of rendered texts."""
    return file_route("/text.css", "rmo_async.web", "text.css")


class WebServer:
    """Another site can link to its pages, but can't read, embed or post to them."""

    def __init__(
        self,
        routes: Sequence[BaseRoute],
        listener: socket.socket,
        *,
        public_url: str | None = None,
        any_host: bool = False,
    ) -> None:
        """It answers only to loopback's names and `public_url`'s, so that no site can read it by
        pointing a name of its own here. Set `any_host` only if all data needs a secret.
        """
        self._listener = listener
        self._app = Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)
        self._public_host = urlsplit(public_url).netloc.lower() if public_url else None
        self._any_host = any_host
        self._stopped = anyio.Event()
        self._server = _Server(
            _Config(
                self._guarded,
                interface="asgi3",
                http=_Protocol,
                ws="none",
                lifespan="off",
                proxy_headers=False,
                server_header=False,
                headers=list(_HEADERS.items()),
                limit_concurrency=MAX_CONNECTIONS,
                timeout_graceful_shutdown=1,
            )
        )

    async def serve(self) -> None:
        """Until `stop`, or until it is cancelled. It leaves signals and logging alone."""
        try:
            await self._server.serve([self._listener])
        except anyio.get_cancelled_exc_class():
            # uvicorn itself would leave the connections open.
            if self._server.started:
                with anyio.CancelScope(shield=True):
                    await self._server.shutdown([self._listener])
            raise
        finally:
            self._listener.close()
            self._stopped.set()

    async def stop(self) -> None:
        self._server.should_exit = True
        await self._stopped.wait()

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._from_elsewhere(Request(scope)):
            refusal = PlainTextResponse("Requests from other sites are refused.", 403)
            await refusal(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _from_elsewhere(self, request: Request) -> bool:
        headers = request.headers
        host = headers.get("host", "").lower()
        loopback = host in _LOOPBACK_NAMES or host.rpartition(":")[0] in _LOOPBACK_NAMES
        if not (self._any_host or loopback or host == self._public_host):
            return True
        if request.method == "GET" and headers.get("sec-fetch-dest") == "document":
            return False
        origin = headers.get("origin", f"://{host}").partition("://")[2]
        site = headers.get("sec-fetch-site", "none")
        return site not in ("same-origin", "none") or origin not in (host, self._public_host)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """Even `access_log=False` would strip the handlers of a host that runs uvicorn too."""


class _Protocol(H11Protocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.access_log = False
