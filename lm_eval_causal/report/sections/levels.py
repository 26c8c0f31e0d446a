"""The report section on metrics by the questions' level of difficulty or length (Figs. 7 and 8 of Xiao et al.)."""

import re

from matplotlib.figure import Figure

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.report.leaderboard.correlations import across_documents
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Folded, Gallery, Plot, Section
from lm_eval_causal.report.render.text import axis_title
from lm_eval_causal.report.sections.common import causal_figures, labels_of, styles_of, unlogged
from lm_eval_causal.report.sections.positions import relative_plot
from lm_eval_causal.stats.intervals import SampleMean, sample_mean
from lm_eval_causal.stats.means import Estimate


def _keys(board: Board) -> tuple[str, ...]:
    """List the metrics to plot against the questions' level of difficulty or length.
    `qaci_pool_share` is listed only with logged samples, since the harness's results lack its per-level means.
    """
    return "cci", "qaci", board.share if len(board.logged) == len(board.rows) else "qaci_share", "answer_tokens"


@causal_figures
def sections(board: Board) -> Section | None:
    """Build the section that shows the metrics at each level of difficulty or length. None if there are no levels."""
    found = {document.level for row in board.rows for document in row.documents if document.level is not None}
    stored = [re.fullmatch(r"qaci_level(\d+)", key) for row in board.rows for key in row.run.metrics]
    grades = sorted(found | {int(match[1]) for match in stored if match})
    if not grades:
        return None
    blocks: list[Element] = [_means(board, grades)]
    if rows := [row for row in board.logged if any(document.level is not None for document in row.documents)]:
        blocks.append(Gallery([(row.label, _trajectories(row, grades)) for row in rows]))
        blocks.append(Folded(across_documents(board, [(key, "level") for key in _keys(board)], ["spearman"])))
    return Section("By level", [*blocks, *unlogged(board, "curves and correlations by level")])


def level_mean(row: Entry, key: str, level: int) -> Estimate:
    """Compute a metric's mean at one level of difficulty. Without logged samples, read it from the stored results."""
    if row.documents:
        documents = [document for document in row.documents if document.level == level]
        return sample_mean(
            [d.values[key] for d in documents], [d.cluster for d in documents], CAUSAL_KEYS[key].bounds
        ).estimate()
    value = row.value(f"{key}_level{level}")
    stderr = row.value(f"{key}_level{level}_stderr")
    clusters = row.run.counts.get(f"{key}_level{level}_clusters", 0)
    return SampleMean(value, stderr, clusters=clusters, bounds=CAUSAL_KEYS[key].bounds).estimate()


def _means(board: Board, grades: list[int]) -> Plot:
    styles = [style | {"marker": "o"} for style in styles_of(board, board.rows)]

    def draw(figure: Figure) -> None:
        for axes, key in zip(figures.panels(figure, 4, across=4), _keys(board), strict=True):
            for row, style in zip(board.rows, styles, strict=True):
                figures.band(axes, grades, [level_mean(row, key, level) for level in grades], **style)
            axes.set(title=axis_title(board.key(key)), xlabel="Level", xticks=grades[:: -(-len(grades) // 8)])
        figures.legend(figure, labels_of(board.rows), styles)

    caption = (
        "Means at each level of question, with 95% bands. If the length on the right climbs as CCI or QACI does, "
        "longer answers may be the whole reason."
    )
    return Plot("Means by level", caption, draw, 2.7 + figures.legend_height(labels_of(board.rows)))


def _trajectories(row: Entry, grades: list[int]) -> Plot:
    groups = {}
    styles = []
    for level, style in zip(grades, figures.ordered_styles(len(grades)), strict=True):
        if documents := [document for document in row.documents if document.level == level]:
            groups[f"Level {level}"] = documents
            styles.append(style)
    caption = (
        "Mean CCI along the answer at each level, darker for higher, with 95% bands. "
        "Where the bands stand apart, the levels differ, if only in the length of their answers."
    )
    return relative_plot(f"CCI by level {row.label}", caption, groups, styles)
