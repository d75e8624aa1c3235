"""The viewer's addresses, and what it answers when a run or a journal is not there.

An address holds all of a page's state. It names its run, so it keeps its meaning after later runs.
Only the printed address names none, and shows the newest.

Any user of the machine can connect to loopback, so every address starts with a secret. It can't
be a cookie, which a browser also sends to the machine's other ports. All links are relative.
"""

import math
import secrets
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from rmo_async.errors import InputError, JournalError
from rmo_async.journal.reader import read_image
from rmo_async.journal.records import RunSummary
from rmo_async.report.check import behind
from rmo_async.report.stored_texts import prompt_summary
from rmo_async.report.table import interval
from rmo_async.stats.seeds import digest
from rmo_async.text import counted, percent, printable, shortened
from rmo_async.view import pages
from rmo_async.view.labels import label_counts
from rmo_async.view.match import text_ids
from rmo_async.view.runs import Runs
from rmo_async.web import file_route, stylesheet_route, text_html

# A journal can come from someone else, and any other type could hold a script.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rmo_async.view"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(behind=behind, label_counts=label_counts, text_ids=text_ids)
_TEMPLATES.filters.update(
    rendered=lambda text, plain: Markup(text_html(text, plain=plain)),
    name=lambda text: shortened(printable(str(text)), 120),
    start=lambda text: shortened(printable(" ".join(text[:2_000].split())), 220),
    percent=lambda share: "–" if math.isnan(share) else percent(share),
    time=lambda started: f"{started[:10]} {started[11:16]} UTC",
    number="{:,.10g}".format,
    counted=counted,
    interval=interval,
    prompt_summary=prompt_summary,
)


class Viewer:
    def __init__(self, journal: Path) -> None:
        self.secret = secrets.token_urlsafe(18)
        self._runs = Runs(journal)
        self._lock = threading.Lock()

    def routes(self) -> list[BaseRoute]:
        served = [
            Route("/", self._endpoint("front.html", pages.front)),
            Route("/prompts", self._endpoint("prompts.html", pages.prompts)),
            Route("/match", self._endpoint("match.html", pages.match)),
            Route("/disagreements", self._endpoint("disagreements.html", pages.disagreements)),
            Route("/runs", self._endpoint("runs.html", lambda run, query, link: {})),
            Route("/images/{digest}", self._image),
            file_route("/report.css", "rmo_async.report", "templates/report.css"),
            file_route("/view.css", "rmo_async.view", "view.css"),
            file_route("/refresh.js", "rmo_async.view", "refresh.js"),
            stylesheet_route(),
        ]
        refusal = PlainTextResponse("Open the whole address that `rmo view` printed.", 403)
        return [Mount(f"/{self.secret}", routes=served), Route("/{_:path}", refusal)]

    def read_ahead(self) -> None:
        """Reads the newest run of each kind, so that no page of theirs has to wait for that."""
        for newest in {run.kind: run for run in self._runs.listed()}.values():
            self._runs.open(newest)

    def _endpoint(self, template: str, content: pages.Page) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            try:
                with self._lock:
                    return self._page(request, template, content)
            except JournalError as error:
                return _message("The journal can't be read", str(error), 503)
            except InputError as error:
                return _message("This can't be shown", str(error), 400)

        return endpoint

    def _page(self, request: Request, template: str, content: pages.Page) -> Response:
        query, runs = request.query_params, self._runs.listed()
        named = [run for run in runs if run.uid == query["run"]] if "run" in query else runs[-1:]
        if not named:
            if "run" not in query:
                return _message("No run yet", "This page will show one as soon as it starts.", 200)
            cause = "The journal no longer has the run that this address names."
            return _message("That run is gone", cause, 404)
        [summary] = named
        # The front page asks every few seconds whether it is still current.
        version = "" if summary.state == "live" else _version(runs)
        if version and request.headers.get("if-none-match") == version:
            return Response(status_code=304)
        run, link = self._runs.open(summary), partial(_link, run=summary.uid)
        finished = {
            one.kind: one for one in runs if one.stopped in ("done", "budget") and one.informed
        }
        shared = {
            "run": summary,
            "runs": runs,
            "result": run.result,
            "index": run.index,
            "newest": {one.kind: one for one in runs},
            "last_finished": finished.get(summary.kind),
            "link": link,
            "version": version,
        }
        page = _TEMPLATES.get_template(template).render(shared | content(run, query, link))
        return HTMLResponse(page)

    def _image(self, request: Request) -> Response:
        try:
            with self._lock:
                image = read_image(self._runs.journal, request.path_params["digest"])
        except JournalError:
            image = None
        if not image or image[0] not in _IMAGE_TYPES:
            return PlainTextResponse("The journal has no such image.", 404)
        return Response(image[1], media_type=image[0])


def _link(path: str, filters: Mapping[str, Any] | None = None, **more: object) -> str:
    query = {"run": more.pop("run")} | dict(filters or {}) | more
    return f".{path}?{urlencode({key: value for key, value in query.items() if value})}"


def _version(runs: list[RunSummary]) -> str:
    return f'"{digest([(run.uid, run.state) for run in runs], 8).hex()}"'


def _message(title: str, text: str, status: int) -> Response:
    page = _TEMPLATES.get_template("message.html")
    return HTMLResponse(page.render(title=title, text=printable(text), status=status), status)
