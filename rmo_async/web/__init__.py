"""What the product's web pages share: the rendering of texts, its styles, and a guarded server."""

from rmo_async.report.voters import voters_html
from rmo_async.web.markdown import as_typed, to_html
from rmo_async.web.server import WebServer, file_route, listen, stylesheet_route

__all__ = [
    "WebServer",
    "as_typed",
    "file_route",
    "listen",
    "stylesheet_route",
    "to_html",
    "voters_html",
]
