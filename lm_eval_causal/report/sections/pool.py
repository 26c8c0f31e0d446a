"""The report section on how the influence of an answer's earlier tokens (CCI) depends on the number of questions
that the answer is scored under (Table 3 of Xiao et al.). It reuses subsets of the stored scores.
"""

import numpy as np
from matplotlib.figure import Figure

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Folded, Missing, Plot, Section
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.sections import curves
from lm_eval_causal.report.sections.common import causal_figures, labels_of, styles_of, unlogged
from lm_eval_causal.stats.intervals import sample_mean

_TITLE = "Pool size"


@causal_figures
def sections(board: Board) -> Section | None:
    """Build the report section on how the influence of an answer's earlier tokens (CCI) changes with the pool size,
    which is the number of questions that each answer is scored under.
    """
    sizes = curves.pool_sizes(int(board.signature.parts["pool_size"]))
    if len(sizes) == 1:
        return Section(_TITLE, [Missing("With pools of one, CCI equals PMI. Raise pool_size to see what it changes.")])
    rows = [row for row in board.logged if row.value("cci") is not None]
    missing = unlogged(board, "CCI under smaller pools")
    if not rows:
        return Section(_TITLE, missing) if missing else None
    tables = [curves.by_pool_size(row.documents, sizes) for row in rows]
    styles = [style | {"marker": "o"} for style in styles_of(board, rows)]

    def draw(figure: Figure) -> None:
        level, change = figures.panels(figure, 2)
        for row, table, style in zip(rows, tables, styles, strict=True):
            figures.band(level, sizes, curves.mean_intervals(row.documents, table), **style)
            figures.band(change, sizes, curves.mean_intervals(row.documents, table - table[:, :1]), **style)
        for axes, title in ((level, "CCI (bits)"), (change, "Change from a pool of one, which gives PMI (bits)")):
            axes.set(xscale="log", xlabel="Questions in the pool", title=title)
            axes.set_xticks(sizes, list(map(str, sizes)))
            axes.minorticks_off()
        figures.legend(figure, labels_of(rows), styles)

    caption = (
        "The same answers, with only part of each stored pool, with 95% bands. As long as a line on the "
        "right has not levelled off, CCI depends on the pool's size, and only runs of one size can be compared."
    )
    entries = []
    for row, table in zip(rows, tables, strict=True):
        means = {
            str(size): sample_mean(column, row.clusters, CAUSAL_KEYS["cci"].bounds).estimate()
            for size, column in zip(sizes, table.T, strict=True)
        }
        full = table[~np.isnan(table[:, -1]), -1]
        entries.append({"label": row.label, **means, "sd": float(full.std(ddof=1)) if len(full) > 1 else None})
    columns = [
        Column("label", board.noun.title()),
        *(Column(str(size), f"Pool of {size}", "mean", 2) for size in sizes),
    ]
    columns.append(Column("sd", "Standard deviation", "number", 2))
    note = "In bits, with 95% intervals. The standard deviation is between documents, with the whole pool."
    blocks: list[Element] = [
        Plot("CCI by pool size", caption, draw, 2.9 + figures.legend_height(labels_of(rows))),
        Folded(Table("pool", "Mean CCI at each pool size", columns, entries, notes=[note])),
    ]
    return Section(_TITLE, blocks + missing)
