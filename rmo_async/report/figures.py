"""The report's plots, as inline SVG. Sizes are in CSS pixels, at 16 to the rem."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rmo_async.ranking import Ranking
from rmo_async.report.text import printable, shortened

ROW_HEIGHT = 30
"""The leaderboard's rows are this high, so that its plot lines up with them."""
NAME_LENGTH = 48
_PAGE_WIDTH = 1150

_INK, _MUTED, _RULE, _BLUE, _PALE = "#1c2433", "#667085", "#e4e7ec", "#2456c7", "#a9c1f2"
_SCALE = LinearSegmentedColormap.from_list(
    "score", ["#e0803a", "#f3c59c", "#f7f7f5", "#a9c1f2", "#5a88e3"]
).with_extremes(bad="white")

_STYLE: dict[Any, Any] = {
    # The browser draws the text, with its own fonts for every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "rmo",
    "text.parse_math": False,
    "text.color": _INK,
    "font.size": 12,
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _MUTED,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "grid.color": _RULE,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw inside this. It sets aside the user's own matplotlib settings."""
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def shade(score: float | None) -> str:
    """The heat map's colour for a mean score."""
    return "#ffffff" if score is None else to_hex(_SCALE(float(score)))


def plot_width(items: Sequence[str]) -> int:
    """What the leaderboard's names and figures leave for its plot."""
    return int(min(380, max(230, _PAGE_WIDTH - 520 - 14 * _ems(items))))


def intervals(records: Sequence[dict[str, Any]], size: int) -> Markup:
    """Win rates, or else rank ranges among `size` items: an axis, then one row for each record."""

    def column(key: str) -> Any:
        return np.array([record.get(key) for record in records], dtype=float)

    by_win_rate = "win_rate" in records[0]
    keys = ("win_rate", "win_rate_low", "win_rate_high")
    value, low, high = map(column, keys if by_win_rate else ("rank", "best_rank", "worst_rank"))
    wide = column("new_prompts_low"), column("new_prompts_high")
    height = ROW_HEIGHT * (len(records) + 1)
    width = plot_width([record["item"] for record in records])
    figure, axes = _canvas(width, height, left=18, right=18, top=ROW_HEIGHT)
    if by_win_rate:
        ends = np.concatenate([low, high, *wide, [0.45, 0.55]])
        ticks = MaxNLocator(width // 55, steps=[1, 2, 2.5, 5, 10]).tick_values(
            np.nanmin(ends), np.nanmax(ends)
        )
        labels = {float(tick): f"{100 * tick:.3g}%" for tick in ticks if -1e-9 < tick < 1.001}
        axes.set_xlim(min(labels), max(labels))
    else:
        ticks = MaxNLocator(5, integer=True).tick_values(1, max(size, 2))
        labels = {1.0: "1st"} | {float(t): f"{t:.0f}" for t in ticks if 1 < t <= size}
        axes.set_xlim(max(size, 2), 1)
    rows = np.arange(len(records))
    axes.set_ylim(len(records) - 0.5, -0.5)
    axes.set_axis_off()
    axes.vlines(list(labels), -0.5, len(records) - 0.5, color=_RULE, lw=1, clip_on=False)
    for tick, label in labels.items():
        axes.text(tick, -0.87, label, ha="center", color=_MUTED, size=11)
    axes.hlines(rows + 0.28, *wide, color=_MUTED, lw=1.5, clip_on=False)
    axes.hlines(rows, low, high, color=_PALE, lw=10, clip_on=False)
    axes.plot(value, rows, "o", color=_BLUE, ms=7, mew=0, clip_on=False)
    return _svg(figure, "Win rates with intervals" if by_win_rate else "Proven ranges of rank")


def head_to_head(ranking: Ranking, items: Sequence[str]) -> Markup:
    """Each row's mean score against each column, with a dot where the row is proven better."""
    size = len(items)
    proven = np.array([[(row, column) in ranking.proven for column in items] for row in items])
    scores = np.array(
        [[ranking.head_to_head.get(row, {}).get(column) for column in items] for row in items],
        dtype=float,
    )
    if not ranking.head_to_head:
        scores = 0.5 + 0.25 * (proven.astype(float) - proven.T)
    np.fill_diagonal(scores, np.nan)
    font = 13 if size <= 12 else 12 if size <= 40 else 11
    margin = 14 + font * _ems(items)
    angle = 45 if size <= 12 else 90
    top, right = 8 + margin * math.sin(math.radians(angle)), margin * math.cos(math.radians(angle))
    side = min(48, max(font + 1.5, (_PAGE_WIDTH - margin - right) / size))
    numbered = bool(ranking.head_to_head) and side >= 40
    figure, axes = _canvas(
        margin + size * side + right, top + size * side, left=margin, right=right, top=top
    )
    axes.imshow(scores, cmap=_SCALE, vmin=0, vmax=1, interpolation="none", aspect="auto")
    edges = np.arange(size + 1) - 0.5
    for lines in (axes.hlines, axes.vlines):
        lines(edges, edges[0], edges[-1], color="white", lw=3 if side >= 40 else 1)
    axes.set_axis_off()
    outside = -0.5 - 6 / side
    for place, name in enumerate(map(_label, items)):
        axes.text(outside, place, name, ha="right", va="center_baseline", size=font)
        axes.text(
            place, outside, name, rotation=angle, rotation_mode="anchor", va="center", size=font
        )
    rows, columns = np.nonzero(proven)
    unknown = np.nonzero(np.isnan(scores) & ~np.eye(size, dtype=bool))
    axes.plot(*unknown[::-1], "_", color=_MUTED, ms=side / 5, mew=0.7)
    corner = 0.33 if numbered else 0
    axes.plot(columns + corner, rows - corner, "o", color=_INK, ms=min(6, side / 3.6), mew=0)
    for row, column in np.argwhere(np.isfinite(scores) & numbered):
        label = f"{scores[row, column]:.0%}"
        axes.text(column, row, label, ha="center", va="center_baseline", size=font)
    return _svg(figure, "Head-to-head heat map")


def curve(
    x: Sequence[float],
    y: Sequence[float],
    *,
    title: str,
    x_label: str,
    y_format: str | Callable[[float, float], str],
    y_top: float | None = None,
    restarts: Sequence[float] = (),
) -> Markup:
    figure, axes = _canvas(360, 220, left=68, right=26, top=10, bottom=44)
    axes.fill_between(x, y, color=_PALE, alpha=0.3, lw=0)
    axes.plot(x, y, color=_BLUE, lw=2, clip_on=False, marker="o", ms=5, markevery=[-1], zorder=3)
    axes.set(xlim=(0, max(x) or 1), ylim=(0, y_top or 1.08 * max(y) or 1), xlabel=x_label)
    axes.vlines(restarts, *axes.get_ylim(), color=_MUTED, lw=1, linestyles="dotted")
    for axis, pattern, values in ((axes.xaxis, "{x:,.10g}", x), (axes.yaxis, y_format, y)):
        whole = all(isinstance(value, int) for value in values)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))
        axis.set_major_formatter(pattern)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(length=0, pad=6, labelsize=11)
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    return _svg(figure, title)


def _label(item: str) -> str:
    return printable(shortened(item, NAME_LENGTH))


def _ems(items: Sequence[str]) -> float:
    """About how wide the widest label is. Wide scripts take twice the room of Latin letters."""
    return max(
        (sum(0.6 if letter.isascii() else 1.05 for letter in _label(item)) for item in items),
        default=0,
    )


def _canvas(
    width: float, height: float, *, left: float, right: float, top: float, bottom: float = 0
) -> tuple[Figure, Axes]:
    # Fixed margins: an automatic layout draws everything twice. The SVG's units are points.
    figure = Figure(figsize=(width / 72, height / 72), dpi=72)
    box = left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height
    return figure, figure.add_axes(box)


def _svg(figure: Figure, label: str) -> Markup:
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    _, _, drawing = text.getvalue().partition("<svg ")
    rems = figure.get_figwidth() * 72 / 16
    opening = Markup('<svg role="img" aria-label="{}" style="width:{:.3f}rem" ')
    return opening.format(label, rems) + Markup(drawing)
