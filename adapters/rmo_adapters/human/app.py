"""The page's web application. Its files hold no data, and every other request needs a secret.

The secret is the link's fragment, which a browser never sends by itself: the page's script puts
it in a header. So there is no cookie for another site to ride on, and no secret in an access log.
"""

import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import TypeVar
from urllib.parse import urlsplit

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rmo_adapters.human.desk import Desk
from rmo_adapters.human.links import Secrets
from rmo_adapters.human.task import Choice, Task
from rmo_async.errors import JournalError
from rmo_async.web import to_html

MAX_BODY_BYTES = 4_096
MAX_REQUESTS_PER_SECOND = 100
MAX_REQUEST_SECONDS = 10.0
# An open page asks every second, so this is long enough for it to learn that the run has ended.
FAREWELL_SECONDS = 2.0

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _AboutTask(_Body):
    task: str = Field(max_length=64)


class _Keep(_AboutTask):
    active: bool


class _Vote(_AboutTask):
    choice: Choice


Body = TypeVar("Body", bound=_Body)


class PageApp:
    def __init__(self, desk: Desk, secrets: Secrets, public_url: str | None) -> None:
        self._desk = desk
        self._secrets = secrets
        self._public_host = urlsplit(public_url).netloc.lower() if public_url else None
        self._requests = defaultdict[str, deque[float]](
            lambda: deque(maxlen=MAX_REQUESTS_PER_SECOND)
        )
        self._gone: set[str] = set()
        routes = [
            *(_file_route(path, *file) for path, file in _FILES.items()),
            self._route("/api/take", _Body, self._take),
            self._route("/api/keep", _Keep, self._keep),
            self._route("/api/vote", _Vote, self._vote),
            self._route("/api/leave", _Body, self._leave),
        ]
        self.asgi = Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)

    async def farewell(self) -> None:
        """Wait until each page that is open has been told that the run has ended."""
        while any(
            name not in self._gone and anyio.current_time() < times[-1] + FAREWELL_SECONDS
            for name, times in self._requests.items()
        ):
            await anyio.sleep(0.05)

    async def _take(self, annotator: str, body: _Body) -> dict[str, object]:
        task = self._desk.board.take_now(annotator)
        return {
            "annotator": annotator,
            "votes": self._desk.votes(annotator),
            "task": task and await anyio.to_thread.run_sync(_shown, task),
        }

    async def _keep(self, annotator: str, body: _Keep) -> dict[str, object]:
        return {"yours": await self._desk.keep(annotator, body.task, renew=body.active)}

    async def _vote(self, annotator: str, body: _Vote) -> dict[str, object]:
        outcome = await self._desk.vote(annotator, body.task, body.choice)
        self._refuse_if_ended(annotator)
        return {"outcome": outcome, "votes": self._desk.votes(annotator)}

    async def _leave(self, annotator: str, body: _Body) -> dict[str, object]:
        self._desk.leave(annotator)
        self._gone.add(annotator)
        return {}

    def _route(
        self,
        path: str,
        model: type[Body],
        handle: Callable[[str, Body], Awaitable[dict[str, object]]],
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            annotator = self._admit(request)
            try:
                with anyio.fail_after(MAX_REQUEST_SECONDS):
                    body = model.model_validate_json(await request.body() or "{}")
                    self._refuse_if_ended(annotator)
                    reply = await handle(annotator, body)
            except ValidationError as error:
                first = error.errors()[0]
                raise HTTPException(400, f"{first['loc']}: {first['msg']}") from None
            except (TimeoutError, ClientDisconnect, JournalError):
                raise HTTPException(503, "Send it again.") from None
            # Starlette's JSONResponse fails on half an emoji, which a cut-off answer can end in.
            return Response(json.dumps(reply), media_type="application/json")

        return Route(path, endpoint, methods=["POST"])

    def _admit(self, request: Request) -> str:
        headers = request.headers
        own_hosts = headers.get("host"), self._public_host
        if headers.get("sec-fetch-site", "same-origin") != "same-origin" or (
            "origin" in headers and headers["origin"].partition("://")[2] not in own_hosts
        ):
            raise HTTPException(403, "Requests from other sites are refused.")
        annotator = self._secrets.owner(headers.get("authorization", "").removeprefix("Bearer "))
        if annotator is None:
            raise HTTPException(401, "This needs your own link.", {"WWW-Authenticate": "Bearer"})
        now, times = anyio.current_time(), self._requests[annotator]
        if len(times) == times.maxlen and now < times[0] + 1:
            limit = f"A link is limited to {MAX_REQUESTS_PER_SECOND} requests a second."
            raise HTTPException(429, limit, {"Retry-After": "1"})
        times.append(now)
        self._gone.discard(annotator)
        return annotator

    def _refuse_if_ended(self, annotator: str) -> None:
        if self._desk.board.closed:
            self._gone.add(annotator)
            raise HTTPException(410, "The run has ended.")


def _file_route(path: str, name: str, media_type: str) -> Route:
    content = files("rmo_adapters.human").joinpath("page", name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, endpoint)


def _shown(task: Task) -> dict[str, object]:
    texts = {
        part: [{"html": to_html(text), "text": text} for text in getattr(task, part)]
        for part in ("prompt", "left", "right", "reference")
    }
    return {"id": task.id, "question": task.question, **texts}
