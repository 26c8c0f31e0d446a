"""The HTML report's leaderboard section: the ranking of the models, with its notes and warnings."""

from dataclasses import replace

from matplotlib.figure import Figure

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.report.leaderboard.tables import ranking_tables
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Folded, Plot, Section
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import axis_title
from lm_eval_causal.report.sections.common import labels_of, styles_of
from lm_eval_causal.report.views import all_keys, main_keys


def sections(board: Board, with_figure: bool) -> list[Section]:
    """Build the leaderboard section: the ranking, a figure of its means, and its other tables, collapsed."""
    board = board.on_shared_documents()
    ranking, *others, models = ranking_tables(board)
    blocks: list[Element] = [replace(ranking, title=ranking.title.removeprefix(f"{board.title}: "))]
    if with_figure and len(board.rows) > 1 and any(row.value(board.sort) is not None for row in board.rows):
        blocks.append(_means(board))
    keys = all_keys(board)
    columns = [replace(column, title=board.key(column.key).label) for column in ranking.columns if column.key in keys]
    label = Column("label", board.noun.title())
    everything = Table("ranking", "All metrics", [label, *columns], ranking.rows)
    others = [everything, *others, replace(models, notes=[*models.notes, f"Signature: {board.signature}"])]
    blocks += [Folded(table) for table in others if table.rows]
    return [Section("Leaderboard", blocks, glossary=list(map(board.key, keys)))]


def _means(board: Board) -> Plot:
    keys = [key for key in main_keys(board) if any(row.value(key) is not None for row in board.rows)][:4]

    def draw(figure: Figure) -> None:
        colours = [style["color"] for style in styles_of(board, board.rows)]
        for axes, key in zip(figures.panels(figure, len(keys), across=4, sharey=True), keys, strict=True):
            figures.dots(axes, range(len(board.rows)), [row.estimate(key) for row in board.rows], colours)
            figures.name_rows(axes, labels_of(board.rows))
            axes.set_title(axis_title(board.key(key)))

    caption = f"Each dot is a {board.noun}'s mean, and its bar the 95% interval."
    return Plot("Means", caption, draw, height=0.75 + 0.29 * len(board.rows))
