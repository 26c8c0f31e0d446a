"""The style of figures, and rendering them to files. Matplotlib's global settings are left unchanged."""

import io
import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text

from lm_eval_causal.report.render.elements import Plot
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.stats.means import Estimate

log = logging.getLogger(__name__)

WIDTH = 9.0  # inches
INK, GREY, FAINT = "#22272e", "#667080", "#e6e9ed"
BLUE, ORANGE = "#2a6fb0", "#d9772b"
PALETTE = (BLUE, ORANGE, "#2f9e77", "#b5508f", "#7a68c4", "#a8921c", "#3fa7c4", "#c4483f", "#6b7a3a", "#5b6472")
DASHES = ("-", "--", ":", "-.")

_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "SimHei", "WenQuanYi Zen Hei")
_STYLE = {
    "font.family": ["sans-serif", *(name for name in _CJK_FONTS if name in fontManager.get_font_names())],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a model's name must not start math mode
    "axes.edgecolor": "#b8bfc9",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # automatic title placement is slow
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.wspace": 0.09,
    "figure.constrained_layout.hspace": 0.06,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, in whichever of the reader's fonts has the characters
    "svg.hashsalt": "lm-eval-causal",
}
_METADATA: dict[str, dict[str, Any]] = {"svg": dict.fromkeys(("Date", "Creator", "Format", "Type"))}
_METADATA["pdf"] = {"CreationDate": None}


def render(plot: Plot, formats: Sequence[str]) -> dict[str, bytes]:
    """Draw a plot once, and return its file in each format."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(WIDTH, plot.height), layout="constrained")
        FigureCanvasSVG(figure)
        plot.draw(figure)
        figure.set_layout_engine(None)  # otherwise each format is drawn twice, once just for the layout
        if plot.margins:
            figure.subplots_adjust(**plot.margins)
        else:
            ConstrainedLayoutEngine().execute(figure)
        # Embed TrueType fonts in PDFs, as journals require, unless there is CJK text, whose fonts embed only as Type 3.
        wide = "pdf" in formats and any(max(text.get_text(), default="") >= "\u2e80" for text in figure.findobj(Text))
        matplotlib.rcParams["pdf.fonttype"] = 3 if wide else 42
        return {kind: _save(figure, kind) for kind in formats}


def _save(figure: Figure, kind: str) -> bytes:
    with warnings.catch_warnings(record=True, action="always") as raised:
        figure.savefig(file := io.BytesIO(), format=kind, dpi=200, metadata=_METADATA.get(kind))
    if kind != "svg" and any("Glyph" in str(warning.message) for warning in raised):  # an SVG's viewer draws its text
        log.warning("No installed font has some of a figure's characters. Install Noto Sans CJK, or use SVG.")
    return file.getvalue()


def label(text: str, most: int = 44) -> str:
    """Escape and shorten a label for a figure. The middle is cut, since model names may differ at either end."""
    text = printable(text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return f" {text}" if text.startswith("_") else text  # legends skip labels that start with _


def line_style(index: int) -> dict[str, Any]:
    """Pick a line's colour by its index, and add dashes once the colours are used up."""
    return {"color": PALETTE[index % len(PALETTE)], "linestyle": DASHES[index // len(PALETTE) % len(DASHES)]}


def ordered_styles(number: int) -> list[dict[str, Any]]:
    """Return line styles from light to dark, for levels and checkpoints."""
    return [{"color": colour} for colour in matplotlib.colormaps["viridis"](np.linspace(0.82, 0.05, number))]


def panels(figure: Figure, number: int, across: int = 3, **shared: Any) -> list[Axes]:
    """Create `number` axes in rows of `across`. `shared` goes to matplotlib's `subplots`."""
    across = min(across, number)
    axes = list(figure.subplots(math.ceil(number / across), across, squeeze=False, **shared).flat)
    for spare in axes[number:]:
        spare.remove()
    return axes[:number]


def _legend_columns(names: Sequence[str]) -> int:
    return max(1, min(len(names), 118 // (max(len(label(name)) for name in names) + 7)))


def legend_height(names: Sequence[str]) -> float:
    """Compute the height, in inches, of a legend with these names."""
    return 0.1 + 0.2 * math.ceil(len(names) / _legend_columns(names))


def legend(figure: Figure, names: Sequence[str], styles: Sequence[dict[str, Any]]) -> None:
    """Add a legend above the figure's axes."""
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, list(map(label, names)), loc="outside upper left", ncols=_legend_columns(names))


def _arrays(points: Sequence[Estimate]) -> np.ndarray:
    return np.array([(point.value, point.lo, point.hi) for point in points], dtype=float).reshape(-1, 3).T


def band(axes: Axes, x: Sequence[float], points: Sequence[Estimate], **style: Any) -> None:
    """Draw a line with its shaded 95% confidence band, skipping the points that have no value."""
    value, lo, hi = _arrays(points)
    kept = ~np.isnan(value)
    places = np.asarray(x)[kept]
    axes.fill_between(places, lo[kept], hi[kept], color=style["color"], linewidth=0)
    for shade in axes.collections:  # paler when many bands overlap
        shade.set_alpha(min(0.14, 0.45 / len(axes.collections)))
    if kept.sum() == 1:
        style["marker"] = "o"
    axes.plot(places, value[kept], **style)


def dots(axes: Axes, y: Sequence[float], points: Sequence[Estimate], colours: Sequence[Any], **style: Any) -> None:
    """Draw values as dots along the x axis, each with a bar for its 95% interval."""
    value, lo, hi = _arrays(points)
    places = np.asarray(y, dtype=float)
    for colour in dict.fromkeys(map(to_rgba, colours)):
        own = [to_rgba(one) == colour for one in colours]
        bars = np.column_stack([lo, hi, lo * np.nan])[own].ravel()  # one line, broken between the bars
        axes.plot(bars, places[own].repeat(3), color=colour, alpha=0.55, solid_capstyle="butt")
        axes.plot(value[own], places[own], "o", color=colour, **style)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the y axis with `names`, from the top down."""
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", labelcolor=INK)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y", visible=False)
    axes.locator_params(axis="x", nbins=4)
    axes.margins(x=0.1)
