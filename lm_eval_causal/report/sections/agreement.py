"""The report section that correlates the causal metrics, such as the question's influence on the answer (QACI),
with reference metrics such as ROUGE-L (Table 1 of Xiao et al.) and with the user's ratings.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.report.leaderboard.correlations import across_documents, across_models, metric_pairs, with_ratings
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Folded, Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.tables import Table
from lm_eval_causal.report.render.text import axis_title
from lm_eval_causal.report.sections.common import causal_figures, labels_of, styles_of, unlogged
from lm_eval_causal.stats.means import Estimate

_MOST_VECTOR_DOTS = 600  # more dots are rasterised, which keeps the files small and quick to open
_MARKERS = dict(zip(figures.DASHES, "os^D", strict=True))  # tell apart models that share a colour
_PLAIN = figures.GREY
_FIXED = figures.BLUE
_WITHIN = figures.ORANGE


@causal_figures
def sections(board: Board) -> Section:
    """Build the report section that correlates causal metrics, such as the question's influence on the answer (QACI),
    with the user's ratings and with reference metrics such as ROUGE-L.
    """
    rated = with_ratings(board)
    plots = [(table.rows[0]["model"], plot) for table in rated for plot in _ratings(table)]
    blocks: list[Element] = [Gallery(plots)] if plots else []
    blocks += map(Folded, rated)
    if pairs := metric_pairs(board):
        families = [(same[0][0], [y for _, y in same]) for same in grouped(pairs, lambda pair: pair[0])]
        if board.logged:
            table = across_documents(board, pairs)
            blocks.append(Gallery([(board.key(x).label, _scatter(board, x, ys)) for x, ys in families]))
            if any(entry["r"].value is not None for entry in table.rows):
                blocks.append(Gallery([(board.key(x).label, _forest(board, table, x, ys)) for x, ys in families]))
            blocks.append(Folded(table))
        if models := across_models(board):
            blocks.append(Folded(models) if models.rows else Missing(f"{models.title}: {models.notes[0].lower()}"))
        blocks += unlogged(board, "correlations across documents")
    if not any(key not in COHERENCE_KEYS for key in board.scores):
        remedy = "Use a task that has references, or give the file a column of them."
        blocks.append(Missing(f"These runs have no references, so no ROUGE-L, chrF or TER to compare with. {remedy}"))
    return Section("Against ratings and references" if board.names("rating") else "Against reference metrics", blocks)


def _scatter(board: Board, x: str, ys: Sequence[str]) -> Plot:
    rows = board.logged
    styles = [{"color": s["color"], "marker": _MARKERS[s.get("linestyle", "-")]} for s in styles_of(board, rows)]
    dots = sum(len(row.points) for row in rows)

    def draw(figure: Figure) -> None:
        for axes, y in zip(figures.panels(figure, len(ys), sharey=True), ys, strict=True):
            for row, style in zip(rows, styles, strict=True):
                across = row.point_column(y)
                up = row.point_column(x)
                many = dots > _MOST_VECTOR_DOTS
                axes.scatter(across, up, s=5 if many else 13, alpha=0.4, linewidths=0, rasterized=many, **style)
                across, up = np.array([row.value(y), row.value(x)], dtype=float)
                axes.scatter(across, up, s=70, edgecolors=figures.INK, linewidths=0.7, zorder=3, **style)
            axes.set_xlabel(figures.label(axis_title(board.key(y))))
            if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                axes.set_ylabel(axis_title(board.key(x)))
        figures.legend(figure, labels_of(rows), [style | {"linestyle": ""} for style in styles])

    downhill = "".join(
        f" (downhill for {board.key(y).label}, where lower is better)"
        for y in ys
        if board.key(y).higher_is_better is False
    )
    caption = (
        f"Each small dot is a document and each large one a {board.noun}'s overall "
        f"score. Where {board.key(x).label} follows a "
        f"metric, the dots of one colour lie along a slope{downhill}."
    )
    height = 2.9 * -(-len(ys) // 3) + figures.legend_height(labels_of(rows))
    return Plot(f"{board.key(x).label} against other metrics", caption, draw, height)


def _forest_plot(
    name: str, caption: str, names: Sequence[str], panels: dict[str, dict[str, list[Estimate]]], across: int
) -> Plot:
    """Build a forest plot of correlations, with a row for each of `names`.
    `panels` maps a panel's title to its named series, and each series lists one correlation per row.
    """
    series = [
        key for key in next(iter(panels.values())) if any(i.value is not None for p in panels.values() for i in p[key])
    ]
    colours = dict(zip(next(iter(panels.values())), (_PLAIN, _FIXED, _WITHIN), strict=False))

    def draw(figure: Figure) -> None:
        for axes, (title, found) in zip(
            figures.panels(figure, len(panels), across, sharey=True), panels.items(), strict=True
        ):
            axes.axvline(0, color=figures.INK, linewidth=0.7)
            for index, key in enumerate(series):
                places = np.arange(len(names)) + 0.24 * (index - (len(series) - 1) / 2)
                figures.dots(axes, places.tolist(), found[key], [colours[key]] * len(names))
            figures.name_rows(axes, names)
            axes.set(xlim=(-1.05, 1.05), xticks=(-1, -0.5, 0, 0.5, 1), title=figures.label(title))
            axes.set_xticklabels(["−1", "", "0", "", "1"])
        figures.legend(figure, series, [{"color": colours[key], "marker": "o"} for key in series])

    return Plot(
        name, caption, draw, 0.35 + -(-len(panels) // across) * (0.6 + (0.14 + 0.11 * len(series)) * len(names))
    )


def _forest(board: Board, table: Table, x: str, ys: Sequence[str]) -> Plot:
    def column(y: str, key: str) -> list[Estimate]:
        return [e[key] for e in table.rows if (e["x"], e["y"], e["method"]) == (x, y, "Spearman")]

    panels = {
        f"{board.key(x).label} with {board.key(y).label}": {
            "Plain": column(y, "r"),
            "Length fixed": column(y, "partial_r"),
        }
        for y in ys
    }
    caption = (
        "Spearman's correlation over documents, with its 95% interval. A bar that crosses zero shows no clear link; "
        "where the blue dot lies nearer zero than the grey one, the answer's length explains part of the link."
    )
    return _forest_plot(f"{board.key(x).label} correlations", caption, labels_of(board.logged), panels, across=3)


def _ratings(table: Table) -> list[Plot]:
    entries = [entry for entry in table.rows if entry["method"] == "Spearman"]
    if all(entry["r"].value is None for entry in entries):
        return []
    by_rating = grouped(entries, lambda entry: entry["rating"])
    series = {"All answers": "r", "Length fixed": "partial_r", "Within a question": "within_r"}
    panels = {
        same[0]["rating"]: {name: [entry.get(key, Estimate(None)) for entry in same] for name, key in series.items()}
        for same in by_rating
    }
    caption = (
        "Spearman's correlation of each metric with your ratings, and its 95% "
        "interval. The further a dot lies from zero, the more closely the metric follows the rating."
    )
    names = [entry["metric"] for entry in by_rating[0]]
    return [_forest_plot(f"Ratings {entries[0]['model']}", caption, names, panels, across=4)]
