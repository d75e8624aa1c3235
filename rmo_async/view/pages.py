"""The pages. Each has an address that holds all its state, and none has a script.

Any user of the machine can connect to loopback, so every address starts with a secret. It can't
be a cookie, which a browser also sends to the machine's other ports. All links are relative.
"""

import math
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from rmo_async.errors import JournalError
from rmo_async.journal.reader import latest_runs, read_run, read_texts
from rmo_async.ranking import Ranking
from rmo_async.report import table, wording
from rmo_async.report.conclusion import conclusion
from rmo_async.report.document import Table, as_html
from rmo_async.report.stored_texts import answer_parts, prompt_parts, stored_prompt
from rmo_async.report.views import document
from rmo_async.text import counted, percent, printable, shortened
from rmo_async.view.index import Filters, VoteIndex
from rmo_async.web import file_route, stylesheet_route, to_html

PAGE_SIZE = 50
MOST_ROWS = 1_000
MOST_IN_THE_GRID = 30
_OUTCOMES = {
    "lost": "Lost",
    "won": "Won",
    "tied": "Tied or split",
    "flipped": "Changed with the order",
    "failed": "No verdict",
}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rmo_async.view"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    rendered=lambda text: Markup(to_html(text)),
    name=lambda text: shortened(printable(str(text)), 120),
    start=lambda text: shortened(printable(" ".join(text[:2_000].split())), 220),
    percent=lambda share: "–" if math.isnan(share) else percent(share),
    counted=counted,
    prompt_parts=prompt_parts,
    answer_parts=answer_parts,
)

Parameters = Mapping[str, str]


class Viewer:
    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self.secret = secrets.token_urlsafe(18)
        self._indexes: dict[str, VoteIndex] = {}
        self._rankings: dict[str, tuple[int, Ranking]] = {}
        self._lock = threading.Lock()

    def routes(self) -> list[BaseRoute]:
        pages = [
            Route("/", self._endpoint("overview.html", self._overview)),
            Route("/prompts", self._endpoint("prompts.html", self._prompts)),
            Route("/match", self._endpoint("match.html", self._match)),
            file_route("/view.css", "rmo_async.view", "view.css"),
            stylesheet_route(),
        ]
        refusal = PlainTextResponse("Open the whole address that `rmo view` printed.", 403)
        return [Mount(f"/{self.secret}", routes=pages), Route("/{_:path}", refusal)]

    def load(self, kind: str = "") -> dict[str, Any]:
        """Read what is new in the journal. It gives what every page shows."""
        runs = latest_runs(self._journal)
        if not runs:
            raise JournalError(f"{self._journal} holds no verdict yet. Try again in a moment.")
        default = next(iter(runs))
        kind = kind if kind in runs else default
        run, ended = runs[kind]
        if kind not in self._indexes or self._indexes[kind].run != run:
            self._indexes[kind] = VoteIndex(self._journal, run)
        self._indexes[kind].catch_up()
        ranking = None
        if ended and kind != "check":
            if self._rankings.get(kind, (None,))[0] != run:
                self._rankings[kind] = run, read_run(self._journal, gate=kind == "gate").ranking
            ranking = self._rankings[kind][1]

        def link(path: str, **query: object) -> str:
            query = {"run": "" if kind == "leaderboard" else kind} | query
            words = urlencode({key: value for key, value in query.items() if value})
            return f".{path}?{words}" if words else f".{path}"

        index = self._indexes[kind]
        about_runs = {"kinds": list(runs), "kind": kind, "ended": ended}
        return about_runs | {"index": index, "ranking": ranking, "link": link}

    def _endpoint(
        self,
        template: str,
        content: Callable[[Parameters, VoteIndex, Ranking | None], dict[str, Any]],
    ) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            query = request.query_params
            try:
                with self._lock:
                    shared = self.load(query.get("run", ""))
                    own = content(query, shared["index"], shared["ranking"])
                    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | own))
            except JournalError as error:
                return Response(printable(str(error)), 503, media_type="text/plain")

        return endpoint

    def _overview(
        self, query: Parameters, index: VoteIndex, ranking: Ranking | None
    ) -> dict[str, Any]:
        if ranking and not ranking.gate:
            board = table.leaderboard(ranking, table.rows(ranking, MOST_ROWS))
        else:
            # No means: those of the close calls that a run buys can be in any order.
            rows = [["", name, f"{count:,}"] for name, count in index.verdicts_by_item().items()]
            board = Table(["", "Item", "Verdicts"], rows[:MOST_ROWS], (1,))
        names = [row[1] for row in board.rows[:MOST_IN_THE_GRID]]
        scores, counts = index.head_to_head(names)
        return {
            "wording": wording,
            "conclusion": conclusion,
            "gate": ranking and ranking.gate and Markup(as_html(document(ranking))),
            "board": board,
            "names": names,
            "scores": scores.tolist(),
            "counts": counts.astype(int).tolist(),
            "estimates": ranking.head_to_head if ranking else {},
        }

    def _prompts(self, query: Parameters, index: VoteIndex, _: Ranking | None) -> dict[str, Any]:
        filters = Filters(*(query.get(field.name, "") for field in fields(Filters)))
        number, page = _page(query)
        matches, total = index.matches(filters, page)
        texts = read_texts(self._journal, (one.vote.prompt_text or 0 for one in matches))
        return {
            "filters": asdict(filters),
            "outcomes": _OUTCOMES,
            "matches": matches,
            "prompts": {id: " ".join(stored_prompt(value).turns) for id, value in texts.items()},
            **_paging(number, total),
        }

    def _match(self, query: Parameters, index: VoteIndex, _: Ranking | None) -> dict[str, Any]:
        asked = {name: query.get(name, "") for name in ("model", "opponent", "prompt")}
        number, page = _page(query)
        pair = Filters(asked["model"], asked["opponent"])
        whole = pair.model and pair.opponent
        matches, total = index.votes_on(asked["prompt"], pair, page) if whole else ([], 0)
        ids = (id for one, *_ in matches for id in (one.prompt_text, one.left_text, one.right_text))
        texts = read_texts(self._journal, filter(None, ids))
        return {"asked": asked, "matches": matches, "texts": texts, **_paging(number, total)}


def _page(query: Parameters) -> tuple[int, slice]:
    word = query.get("page", "")[:9]
    number = max(int(word), 1) if word.isdecimal() else 1
    return number, slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE)


def _paging(number: int, total: int) -> dict[str, int]:
    return {"page": number, "pages": math.ceil(total / PAGE_SIZE), "total": total}
