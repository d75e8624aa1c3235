"""What the product's web pages share: the rendering of texts, its styles, and a guarded server."""

from rmo_async.report.voters import voters_html
from rmo_async.web.conversation import TurnHtml, conversation_html, text_html
from rmo_async.web.server import WebServer, file_route, listen, stylesheet_route

__all__ = [
    "TurnHtml",
    "WebServer",
    "conversation_html",
    "file_route",
    "listen",
    "stylesheet_route",
    "text_html",
    "voters_html",
]
