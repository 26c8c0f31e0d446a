"""What several sections share."""

from collections.abc import Sequence
from typing import Any

from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.render.elements import Element, Missing
from lm_eval_causal.report.render.figures import line_style, ordered_styles
from lm_eval_causal.report.render.text import listed


def styles_of(board: Board, rows: Sequence[Entry]) -> list[dict[str, Any]]:
    """A row has the same colour in every figure of its board. The checkpoints of one training run darken in order."""
    if len({row.run.training and row.run.training.run for row in board.rows}) == 1 and board.noun == "checkpoint":
        in_order = sorted(board.rows, key=lambda row: row.point.step)
        styles = dict(zip(in_order, ordered_styles(len(in_order)), strict=True))
        return [styles[row] for row in rows]
    return [line_style(board.rows.index(row)) for row in rows]


def labels_of(rows: Sequence[Entry]) -> list[str]:
    return [row.label for row in rows]


def unlogged(board: Board, what: str) -> list[Element]:
    """A line on the rows whose samples `what` lacks, if there are any."""
    rows = [row.label for row in board.rows if not all(run.records for run in row.runs)]
    if not rows:
        return []
    return [Missing(f"For {what}, run lm_eval again with --log_samples. Samples are missing for {listed(rows)}.")]
