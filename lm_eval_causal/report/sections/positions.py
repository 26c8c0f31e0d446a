"""The report section on the influence of an answer's earlier tokens (CCI) along the answer. Following Xiao et al.,
CCI is plotted beside pointwise mutual information (Figs. 2 and 3) and by relative position (Fig. 6, Table 2).
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Document, Entry
from lm_eval_causal.metrics.cci import BANDS, rises
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Folded, Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.sections import curves
from lm_eval_causal.report.sections.common import causal_figures, styles_of, unlogged
from lm_eval_causal.stats.means import average

_STYLES: list[dict[str, Any]] = [{"color": figures.BLUE}, {"color": figures.ORANGE, "linestyle": (0, (3, 2))}]
_MARGINS = {"left": 0.06, "right": 0.99, "bottom": 0.09, "top": 0.88, "wspace": 0.18, "hspace": 0.22}


@causal_figures
def sections(board: Board) -> Section:
    """Build the report section on how the influence of an answer's earlier tokens (CCI) changes along the answer."""
    rows = [row for row in board.logged if row.value("cci") is not None]
    blocks: list[Element] = []
    if rows:
        blocks.append(Gallery([(row.label, _beside_pmi(row)) for row in rows]))
        if board.noun != "checkpoint":  # the section on training has this figure
            caption = (
                "Mean CCI from the start of an answer to its end, with a 95% band. CCI gathers the surprise of all "
                "earlier tokens, so a rise is to be expected, and longer answers end higher."
            )
            groups = {row.label: row.documents for row in rows}
            blocks.append(relative_plot("CCI by relative position", caption, groups, styles_of(board, rows)))
        blocks.append(Folded(_bands(board, rows)))
    elif board.logged:
        blocks.append(Missing("CCI needs answers of at least two tokens, and these runs have none."))
    return Section("Along the answer", [*blocks, *unlogged(board, "curves by position")])


def _beside_pmi(row: Entry) -> Plot:
    def draw(figure: Figure) -> None:
        cci, pmi = (curves.by_position(row.documents, attrgetter(name)) for name in ("cci_trace", "pmi_trace"))
        tokens = range(1, cci.shape[1] + 1)
        level, gap, speed, acceleration = figures.panels(figure, 4, across=2, sharex=True)
        titles = "CCI and PMI (bits)", "Speed (bits per token)", "Acceleration (bits per token²)"
        for order, (axes, title) in enumerate(zip((level, speed, acceleration), titles, strict=True)):
            for trace, style in zip((cci, pmi), _STYLES, strict=True):
                points = curves.mean_intervals(row.documents, curves.differences(trace, order))
                figures.band(axes, tokens, points, linewidth=1.1 if order else 1.6, **style)
            axes.set_title(title)
        difference = curves.mean_intervals(row.documents, cci - pmi)
        figures.band(gap, tokens, difference, color=figures.INK, linewidth=1.1)
        gap.set_title("CCI minus PMI (bits)")
        for axes in (level, gap, speed, acceleration):
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5], integer=True))
            axes.locator_params(axis="y", nbins=4)
            if axes in (speed, acceleration):
                axes.set_xlabel("Token position")
            axes.xaxis.set_label_coords(0.5, -0.14)  # fixed label positions draw faster than automatic ones
            axes.yaxis.set_label_coords(0, 0.5)
        figures.legend(figure, ["CCI", "PMI"], _STYLES)

    caption = (
        "Means, with 95% bands, over the answers that reach each position, until fewer than a tenth do. The gap "
        "between CCI and PMI is what adjusting for the question changes; speed is the step from one token to the next, "
        "and acceleration the change in that step."
    )
    return Plot(f"CCI and PMI by position {row.label}", caption, draw, 4.9, _MARGINS)


def relative_plot(
    name: str, caption: str, groups: Mapping[str, Sequence[Document]], styles: Sequence[dict[str, Any]]
) -> Plot:
    """Plot the influence of earlier tokens (CCI) by relative position in the answer, with a line per document group."""

    def draw(figure: Figure) -> None:
        axes: Axes = figure.subplots()
        bands = min(curves.bands_for(documents) for documents in groups.values())
        for documents, style in zip(groups.values(), styles, strict=True):
            figures.band(axes, curves.band_centres(bands), curves.by_relative_position(documents, bands), **style)
        axes.set(xlim=(0, 100), xlabel="Position in the answer", ylabel="CCI (bits)")
        axes.xaxis.set_major_formatter(PercentFormatter())
        figures.legend(figure, list(groups), styles)

    return Plot(name, caption, draw, 3.0 + figures.legend_height(list(groups)))


def _bands(board: Board, rows: Sequence[Entry]) -> Table:
    spans = [(100 * band // BANDS, 100 * (band + 1) // BANDS) for band in range(BANDS)]
    bands = [Column(f"cci_band_{lo}_{hi}", f"{lo}–{hi}%", "mean") for lo, hi in spans]
    entries = []
    for row in rows:
        means = curves.by_relative_position(row.documents, BANDS)
        rising = average(average(rises(np.asarray(r.cci_trace)) for r in one.records) for one in row.documents)
        cells = {column.key: mean for column, mean in zip(bands, means, strict=True)}
        entries.append({"label": row.label, "rising": None if rising is None else 100 * rising, **cells})
    columns = [Column("label", board.noun.title()), *bands, Column("rising", "Rising (%)", "number", 0)]
    note = "In bits, with 95% intervals. Rising is the share of answers whose CCI has a positive slope."
    return Table("bands", "Mean CCI in each fifth of the answer", columns, entries, notes=[note])
