"""Selects the runs and the tables that the `leaderboard` command shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.verdicts import incomplete_runs
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.loading import stored_under
from lm_eval_causal.analysis.matrix import matrix_of
from lm_eval_causal.analysis.metric_names import known_metrics
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.progress import passing_bar
from lm_eval_causal.report.leaderboard.items import items_table
from lm_eval_causal.report.leaderboard.matrix import by_task_table, has_several_tasks, matrix_table
from lm_eval_causal.report.leaderboard.tables import board_tables
from lm_eval_causal.report.render.tables import Table
from lm_eval_causal.report.views import all_keys
from lm_eval_causal.report.wording.verdict import WORDINGS

ALL = "all"
OVERVIEW = "overview"  # the default for people: models by tasks if there are several tasks, and otherwise the ranking
_RANKINGS = ("ranking", "probe")
_MORE = "For more, add --columns all or --table all, or write a page with lm-eval-causal report."


def leaderboard(
    paths: Sequence[str | Path],
    sort: str | None = None,
    columns: Sequence[str] = (),
    task: str | None = None,
    kind: str = ALL,
) -> list[Table]:
    """Build the leaderboard tables for the runs under `paths`.

    Args:
        paths: Folders or files.
        sort: The user's name for the metric to rank by.
        columns: The only metrics to show, or "all".
        task: The only task or group to show.
        kind: Which tables to build: one `Table.kind`, ALL, or OVERVIEW.
    """
    found = stored_under(paths, task)
    boards = boards_of(found.runs, sort)
    if list(columns) == [ALL]:
        columns = list(dict.fromkeys(key for board in boards for key in all_keys(board)))
    else:
        columns = known_metrics(columns, boards, "show")
    if kind == OVERVIEW:
        tables = _overview(boards, columns, in_full=task is not None)
    elif kind == "matrix":
        tables = _matrix(boards, columns)[:1]
    elif kind == "items":
        tables = [items_table(boards)]
    else:
        tables = _of_kind(boards, columns, kind)
    if not any(table.rows for table in tables):
        raise InputError(f"The table {kind!r} is empty. {' '.join(tables[0].notes)}")
    first, *others = tables
    findings = [*first.findings, *incomplete_runs(found.problems)]
    return [replace(first, findings=findings, brief=first.brief and replace(first.brief, findings=findings)), *others]


def _overview(boards: Sequence[Board], columns: Sequence[str], in_full: bool) -> list[Table]:
    if has_several_tasks(boards):
        tables = _matrix(boards, columns)
        return tables if in_full else tables[:1]
    tables = _of_kind(boards, columns, ALL)
    if in_full:
        return tables
    shown = [table for table in tables if table.kind in _RANKINGS or (table.kind == "ratings" and not columns)]
    last = shown[-1].brief or shown[-1]
    return [*shown[:-1], replace(shown[-1], brief=replace(last, notes=[*last.notes, _MORE]))]


def _matrix(boards: Sequence[Board], columns: Sequence[str]) -> list[Table]:
    """Build the models-by-tasks table, followed by a per-task table for each group."""
    matrix = matrix_of(boards, columns)
    groups = [part for part in matrix.parts if len(part.boards) > 1]
    return [
        matrix_table(matrix),
        *(by_task_table(matrix.by_task(part), f"The tasks of {part.name}") for part in groups),
    ]


def _of_kind(boards: Sequence[Board], columns: Sequence[str], kind: str) -> list[Table]:
    each = passing_bar("Ranking", len(boards), "leaderboards", iterable=boards)
    everything = [table for board in each for table in board_tables(board, columns)]
    if kind == ALL:
        return everything + (_matrix(boards, columns)[:1] if has_several_tasks(boards) else [])
    if kind == "ranking" and all(board.kind == "probe" for board in boards):
        kind = "probe"
    tables = [table for table in everything if table.kind == kind]
    if not tables:
        kinds = ", ".join([*dict.fromkeys(table.kind for table in everything), "matrix", "items"])
        raise InputError(f"These runs have no table {kind!r}. Give --table one of: {kinds}.")
    if kind in _RANKINGS:
        return tables
    warnings = [one for table in everything for one in table.findings if WORDINGS[one.kind].style == "warning"]
    return [replace(tables[0], findings=warnings), *tables[1:]]  # the ranking's warnings apply to these tables too
