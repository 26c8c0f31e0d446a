"""The opening of a report on several tasks: a models-by-tasks table whose cells link to each task."""

from collections.abc import Sequence
from dataclasses import replace

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.matrix import matrix_of
from lm_eval_causal.analysis.table import Part
from lm_eval_causal.report.leaderboard.matrix import MOST_COLUMNS, by_task_table, matrix_table
from lm_eval_causal.report.render.elements import Section, anchor_of


def sections(boards: Sequence[Board]) -> list[Section]:
    """Build the models-by-tasks section, and then a section for each group, with a row for each of its tasks."""
    matrix = matrix_of(boards)
    table = matrix_table(matrix, _link)
    if len(matrix.scores) > MOST_COLUMNS:
        turned = by_task_table(matrix, table.title, _link)
        table = replace(turned, notes=table.notes, findings=table.findings)
    found = [Section("Models by tasks", [replace(table, notes=[*table.notes, "Each cell leads to its task."])])]
    for part in matrix.parts:
        if len(part.boards) > 1:
            tasks = by_task_table(matrix.by_task(part), f"{len(part.boards)} tasks", _link)
            found.append(Section("Its tasks", [tasks], part=part.name))
    return found


def _link(part: Part) -> str:
    return "#" + anchor_of(part.name if len(part.boards) > 1 else part.boards[0].title)
