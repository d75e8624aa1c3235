"""What the report and the viewer's front page hold, section by section.

A section holds a document's blocks, and figures that only a page can draw. The template
`blocks.html` draws each by the name of its class.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from rmo_async.journal.records import Vote
from rmo_async.report.charts import Bars, Curve, Scatter, Trend
from rmo_async.report.document import Block, Table
from rmo_async.report.grids import Panel
from rmo_async.report.table import Row


class Standings(NamedTuple):
    """A leaderboard's table, with a bar in each row."""

    table: Table
    rows: Sequence[Row]
    bars: Bars


class Bullets(NamedTuple):
    lines: Sequence[str]


class Definitions(NamedTuple):
    entries: Sequence[tuple[str, Sequence[str]]]
    """Each term, with the pieces of its text."""
    style: str


class Meter(NamedTuple):
    share: float
    label: str


class SampleVerdict(NamedTuple):
    vote: Vote
    prompt: str


class SideBySide(NamedTuple):
    """Side by side, as far as the screen allows."""

    blocks: Sequence["PageBlock"]


class Folded(NamedTuple):
    """Shown when its summary is clicked."""

    summary: str
    blocks: Sequence["PageBlock"]


Figure: TypeAlias = Standings | Panel | Curve | Scatter | Trend | Meter | SampleVerdict
PageBlock: TypeAlias = Block | Figure | Bullets | Definitions | SideBySide | Folded


class Section(NamedTuple):
    id: str
    title: str
    """A section with none gets no link at the top of the page."""
    blocks: Sequence[PageBlock | None]
    """Empty ones are left out, and so is a section that has no others."""
