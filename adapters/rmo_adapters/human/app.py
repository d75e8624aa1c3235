"""The voting page's web application. Its files hold no data, and all else needs a secret.

The secret is the link's fragment, which a browser never sends by itself: the page's script puts
it in a header. So there is no cookie for another site to ride on, and no secret in an access log.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from rmo_adapters.human.links import ORGANISER, Secrets
from rmo_adapters.human.task import Choice
from rmo_adapters.human.voting import Voting
from rmo_async import InputError
from rmo_async.plugins import JournalError, RunContext
from rmo_async.web import WebServer, conversation_html, file_route, stylesheet_route, voters_html

if TYPE_CHECKING:
    from rmo_adapters.human.queue import HumanQueue

MAX_REQUESTS_PER_SECOND = 100
MAX_REQUEST_SECONDS = 10.0
MAX_TABS = 16
# An open page asks every second, so this is long enough for it to learn that the run has ended.
FAREWELL_SECONDS = 2.0
# How long a request waits for a new task, before the page says that there is none.
TAKE_SECONDS = 0.5
# How long a hidden tab's request waits for the run to end. A browser allows a site only six
# connections, so annotators' tabs give theirs up often.
ORGANISER_WATCH_SECONDS, ANNOTATOR_WATCH_SECONDS = 240.0, 1.0

# Running out of tasks and running out of money both mean that no more votes are wanted.
_ENDINGS: dict[str | None, str] = {
    "done": "finished",
    "budget": "finished",
    "oracle-failed": "failed",
}
_FILES = ("page.css", "page.js", "connection.js", "display.js")


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    tab: str = Field("", max_length=64)


class _Take(_Body):
    plain: bool = False


class _AboutTask(_Body):
    task: str = Field(max_length=64)


class _Keep(_AboutTask):
    active: bool


class _Vote(_AboutTask):
    choice: Choice


Body = TypeVar("Body", bound=_Body)


class VotingPage:
    def __init__(self, oracle: "HumanQueue", context: RunContext, voting: Voting) -> None:
        self._oracle, self._context, self._voting = oracle, context, voting
        self._requests = defaultdict[str, deque[float]](
            lambda: deque(maxlen=MAX_REQUESTS_PER_SECOND)
        )
        # Each person's open tabs that have not heard of the end, and when each last asked.
        self._tabs = defaultdict[str, dict[str, float]](dict)
        address = oracle.address
        listener = address.listen(oracle.name, int(context.load(oracle, "port") or 0))
        try:
            port = listener.getsockname()[1]
            context.save(oracle, "port", str(port))
            self._secrets = Secrets(oracle, context, oracle.annotators)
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
            self._route("watch", _Body, None),
            self._route("take", _Take, self._take),
            self._route("keep", _Keep, self._keep),
            self._route("vote", _Vote, self._vote),
            self._route("undo", _AboutTask, self._undo),
            self._route("leave", _Body, self._leave),
            Route("/{damaged:path}", _damaged_link),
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

    async def _take(self, annotator: str, body: _Take) -> dict[str, object]:
        task = None
        with anyio.move_on_after(TAKE_SECONDS):
            task = await self._voting.take(annotator)
        if not task:
            return {"task": None}
        prompt, *answers = self._oracle.shown(task.query)
        draw = partial(conversation_html, prompt, answers, plain=body.plain)
        turns = [turn._asdict() for turn in await anyio.to_thread.run_sync(draw)]
        return {"task": {"id": task.id, "question": self._oracle.question, "turns": turns}}

    async def _keep(self, annotator: str, body: _Keep) -> dict[str, object]:
        return {"yours": await self._voting.keep(annotator, body.task, renew=body.active)}

    async def _vote(self, annotator: str, body: _Vote) -> dict[str, object]:
        outcome = await self._voting.choose(annotator, body.task, body.choice, undoable=True)
        standing = self._voting.log.choice_on(annotator, body.task)
        return {"outcome": outcome, "standing": standing and standing.choice}

    async def _undo(self, annotator: str, body: _AboutTask) -> dict[str, object]:
        return {"undone": self._voting.undo(annotator, body.task)}

    async def _leave(self, annotator: str, body: _Body) -> dict[str, object]:
        self._tabs[annotator].pop(body.tab, None)
        if not self._tabs[annotator]:
            await self._voting.leave(annotator)
        return {}

    async def _watch(self, annotator: str) -> None:
        seconds = ORGANISER_WATCH_SECONDS if annotator == ORGANISER else ANNOTATOR_WATCH_SECONDS
        with anyio.move_on_after(seconds):
            await self._voting.ended.wait()

    def _status(self, annotator: str) -> dict[str, object]:
        """What every reply tells."""
        voting, last = self._voting, self._voting.log.last_of(annotator)
        cast, most = voting.progress()
        ending = _ENDINGS.get(self._context.stopped, "paused")
        status: dict[str, object] = {
            "annotator": annotator,
            "votes": voting.log.votes[annotator],
            "progress": {"cast": cast, "most": most},
            "ending": ending if self._oracle.ended else None,
            "last": None,
        }
        if last:
            undoable = voting.can_undo(annotator, last.task)
            status["last"] = {"task": last.task, "choice": last.choice, "undoable": undoable}
        if annotator == ORGANISER:
            tasks = voting.unfinished()
            answered = Counter(name for task in tasks for name in task.answered_by)
            open_to = {name: len(tasks) - answered[name] for name in self._oracle.annotators}
            status["voters"] = voters_html(self._oracle.voters(), open_to)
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
                    if handle and annotator != ORGANISER and not self._oracle.ended:
                        reply = await handle(annotator, body)
            except ValidationError as error:
                first = error.errors()[0]
                raise HTTPException(400, f"{first['loc']}: {first['msg']}") from None
            except (TimeoutError, ClientDisconnect, JournalError, InputError) as error:
                if isinstance(error, JournalError | InputError):
                    self._voting.fail(error)
                raise HTTPException(503, "Send it again.") from None
            if action == "watch":
                await self._watch(annotator)
            if self._oracle.ended:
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


async def _damaged_link(request: Request) -> Response:
    return HTMLResponse(files(__package__).joinpath("page/damaged.html").read_bytes(), 404)
