"""The voting page's web application. Its files hold no data, and all else needs a secret.

The secret is the link's fragment, which a browser never sends by itself: the page's script puts
it in a header. So there is no cookie for another site to ride on, and no secret in an access log.
"""

import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rmo_adapters.human.address import Address
from rmo_adapters.human.links import ORGANISER, Secrets
from rmo_adapters.human.task import Choice, Task
from rmo_adapters.human.voting import Voting
from rmo_async import Oracle
from rmo_async.plugins import JournalError, RunContext
from rmo_async.web import WebServer, as_typed, file_route, stylesheet_route, to_html, voters_html

MAX_REQUESTS_PER_SECOND = 100
MAX_REQUEST_SECONDS = 10.0
MAX_TABS = 16
# An open page asks every second, so this is long enough for it to learn that the run has ended.
FAREWELL_SECONDS = 2.0

_FILES = ("page.css", "page.js", "connection.js", "display.js")


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    tab: str = Field("", max_length=64)


class _AboutTask(_Body):
    task: str = Field(max_length=64)


class _Keep(_AboutTask):
    active: bool


class _Vote(_AboutTask):
    choice: Choice


Body = TypeVar("Body", bound=_Body)


class VotingPage:
    def __init__(
        self,
        oracle: Oracle,
        context: RunContext,
        voting: Voting,
        annotators: Sequence[str],
        address: Address,
    ) -> None:
        self._oracle, self._context, self._voting = oracle, context, voting
        self._requests = defaultdict[str, deque[float]](
            lambda: deque(maxlen=MAX_REQUESTS_PER_SECOND)
        )
        # Each person's open tabs that have not heard of the end, and when each last asked.
        self._tabs = defaultdict[str, dict[str, float]](dict)
        listener = address.listen(oracle.name, int(context.load(oracle, "port") or 0))
        try:
            port = listener.getsockname()[1]
            context.save(oracle, "port", str(port))
            self._secrets = Secrets(oracle, context, annotators)
        except BaseException:
            listener.close()
            raise
        url = address.url(port)
        self.links = {name: f"{url}#{secret}" for name, secret in self._secrets.issued.items()}
        routes = [
            stylesheet_route(),
            file_route("/", __package__, "page/index.html"),
            *(file_route(f"/{name}", __package__, f"page/{name}") for name in _FILES),
            self._route("status", _Body, None),
            self._route("take", _Body, self._take),
            self._route("keep", _Keep, self._keep),
            self._route("vote", _Vote, self._vote),
            self._route("undo", _AboutTask, self._undo),
            self._route("leave", _Body, self._leave),
        ]
        self._server = WebServer(routes, listener, public_url=address.public_url, any_host=True)

    async def serve(self) -> None:
        await self._server.serve()

    async def stop(self) -> None:
        """First wait a moment, until each page that is open has been told that the run ended."""
        with anyio.move_on_after(FAREWELL_SECONDS):
            while any(
                anyio.current_time() < seen + FAREWELL_SECONDS
                for tabs in self._tabs.values()
                for seen in tabs.values()
            ):
                await anyio.sleep(0.05)
        await self._server.stop()

    async def _take(self, annotator: str, body: _Body) -> dict[str, object]:
        task = self._voting.take_now(annotator)
        return {"task": task and await anyio.to_thread.run_sync(_shown, task)}

    async def _keep(self, annotator: str, body: _Keep) -> dict[str, object]:
        return {"yours": await self._voting.keep(annotator, body.task, renew=body.active)}

    async def _vote(self, annotator: str, body: _Vote) -> dict[str, object]:
        outcome = await self._voting.choose(annotator, body.task, body.choice, undoable=True)
        standing = self._voting.choice_on(annotator, body.task)
        return {"outcome": outcome, "standing": standing and standing.choice}

    async def _undo(self, annotator: str, body: _AboutTask) -> dict[str, object]:
        return {"undone": self._voting.undo(annotator, body.task)}

    async def _leave(self, annotator: str, body: _Body) -> dict[str, object]:
        self._tabs[annotator].pop(body.tab, None)
        if not self._tabs[annotator]:
            self._voting.leave(annotator)
        return {}

    def _status(self, annotator: str) -> dict[str, object]:
        """What every reply tells."""
        voting, last = self._voting, self._voting.log.last_of(annotator)
        cast, most = voting.progress()
        # Running out of tasks and running out of money both mean that no more votes are wanted.
        ending = "finished" if self._context.stopped in ("done", "budget") else "paused"
        status: dict[str, object] = {
            "annotator": annotator,
            "votes": voting.log.votes[annotator],
            "progress": {"cast": cast, "most": most},
            "ending": ending if voting.ended else None,
            "last": None,
        }
        if last:
            undoable = voting.can_undo(annotator, last.task)
            status["last"] = {"task": last.task, "choice": last.choice, "undoable": undoable}
        if annotator == ORGANISER:
            status["voters"] = voters_html(self._oracle.voters(), voting.open_tasks())
        return status

    def _route(
        self,
        action: str,
        model: type[Body],
        handle: Callable[[str, Body], Awaitable[dict[str, object]]] | None,
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            annotator, reply = self._admit(request), {}
            try:
                with anyio.fail_after(MAX_REQUEST_SECONDS):
                    body = model.model_validate_json(await request.body() or "{}")
                    self._note_tab(annotator, body.tab)
                    if handle and annotator != ORGANISER and not self._voting.ended:
                        reply = await handle(annotator, body)
            except ValidationError as error:
                first = error.errors()[0]
                raise HTTPException(400, f"{first['loc']}: {first['msg']}") from None
            except (TimeoutError, ClientDisconnect, JournalError):
                raise HTTPException(503, "Send it again.") from None
            if self._voting.ended:
                self._tabs[annotator].pop(body.tab, None)
            # Starlette's JSONResponse fails on half an emoji, which a cut-off answer can end in.
            content = json.dumps(reply | self._status(annotator))
            return Response(content, media_type="application/json")

        return Route(f"/api/{action}", endpoint, methods=["POST"])

    def _admit(self, request: Request) -> str:
        secret = request.headers.get("authorization", "").removeprefix("Bearer ")
        if (annotator := self._secrets.owner(secret)) is None:
            raise HTTPException(401, "This needs your own link.", {"WWW-Authenticate": "Bearer"})
        now, times = anyio.current_time(), self._requests[annotator]
        if len(times) == times.maxlen and now < times[0] + 1:
            limit = f"A link is limited to {MAX_REQUESTS_PER_SECOND} requests a second."
            raise HTTPException(429, limit, {"Retry-After": "1"})
        times.append(now)
        return annotator

    def _note_tab(self, annotator: str, tab: str) -> None:
        tabs = self._tabs[annotator]
        tabs[tab] = anyio.current_time()
        if len(tabs) > MAX_TABS:
            del tabs[min(tabs, key=tabs.__getitem__)]


def _shown(task: Task) -> dict[str, object]:
    texts = {
        part: [{"html": to_html(text), "plain": as_typed(text)} for text in getattr(task, part)]
        for part in ("prompt", "left", "right", "reference")
    }
    return {"id": task.id, "question": task.question, **texts}
