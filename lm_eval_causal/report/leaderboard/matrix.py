"""Lays out the models-by-tasks results as tables: with a row for each model, or transposed for many tasks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.verdicts import matrix_findings
from lm_eval_causal.analysis.matrix import Matrix, Mean, Score
from lm_eval_causal.analysis.table import Part
from lm_eval_causal.report.leaderboard.tables import INTERVAL_NOTE
from lm_eval_causal.report.probe import rankings
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import explanations
from lm_eval_causal.store.groups import Weighting
from lm_eval_causal.text.phrases import count, listed

Link = Callable[[Part], str | None]  # gives the link target of a task's or group's cells in the HTML report

MOST_COLUMNS = 8  # the most that a terminal or the HTML report shows side by side
_BRIEF_COLUMNS = 4
_WEIGHTINGS = {
    Weighting(by_size=True, nested=False): "the mean over all its documents",
    Weighting(by_size=False, nested=False): "the mean of its tasks, each with the same weight",
    Weighting(by_size=True, nested=True): "the mean of its members' own values, weighted by their sizes",
    Weighting(by_size=False, nested=True): "the mean of its members' own values, each with the same weight",
    None: "the one that its run reports, which cannot be rebuilt from its tasks, and so has no paired test",
}


def matrix_table(matrix: Matrix, link: Link = lambda _: None) -> Table:
    """Tabulate models by tasks. In a terminal, a wide table keeps the means and the tasks where models differ most."""
    means = [mean for mean in matrix.means if len(mean.scores) > 1]
    keys = _keys(matrix, means)
    rows = []
    for place, model in enumerate(matrix.models, 1):
        row: dict[str, Any] = {"rank": place if matrix.means[0].ranks(model) else None, "label": model.label}
        row |= {keys[mean]: mean.of(model) for mean in means}
        for score in matrix.scores:
            row |= {keys[score]: score.of(model), f"{keys[score]}_link": link(score.part)}
        rows.append(row)

    def columns(scores: Sequence[Score]) -> list[Column]:
        found = [Column("rank"), Column("label", "Model")]
        for mean in means:
            title = "Mean" if len(matrix.means) == 1 else f"Mean {mean.key.label}"
            found.append(_column(keys[mean], title, mean.scores[0]))
        return found + [_column(keys[score], _title(matrix, score), score) for score in scores]

    title = f"{count(len(matrix.models), 'model')} on {count(len(matrix.boards), 'task')}"
    table = Table(
        "matrix", title, columns(matrix.scores), rows, 1, _notes(matrix), findings=matrix_findings(matrix), chosen=True
    )
    more = "For one task or group in full, add --task NAME."
    if len(matrix.parts) <= MOST_COLUMNS:
        return replace(table, brief=replace(table, notes=[*table.notes, more]))
    shown = sorted(matrix.scores, key=lambda score: _spread(matrix, score), reverse=True)[:_BRIEF_COLUMNS]
    note = f"Shown are the {len(shown)} of {len(matrix.scores)} columns in which the models differ most. "
    note += "--format markdown has all."
    return replace(table, brief=replace(table, columns=columns(shown), notes=[*table.notes, note, more]))


def by_task_table(matrix: Matrix, title: str, link: Link = lambda _: None) -> Table:
    """Build the tasks-by-models table: a column per model, and rows for the overall means and each task or group."""
    keys = [f"model {number}" for number in range(len(matrix.models))]
    rows: list[dict[str, Any]] = []
    for mean in (mean for mean in matrix.means if len(mean.scores) > 1):
        rows.append({"task": f"Mean {mean.key.label}"} | dict(zip(keys, map(mean.of, matrix.models), strict=True)))
    for score in matrix.scores:
        row = {"task": _title(matrix, score)} | dict(zip(keys, map(score.of, matrix.models), strict=True))
        rows.append(row | {f"{key}_link": link(score.part) for key in ("task", *keys)})
    columns = [_column(key, model.label, matrix.scores[0]) for key, model in zip(keys, matrix.models, strict=True)]
    columns = [replace(column, higher_is_better=None) for column in columns]
    return Table("tasks", title, [Column("task", "Task"), *columns], rows, chosen=True)


def _keys(matrix: Matrix, means: Sequence[Mean]) -> dict[Score | Mean, str]:
    """Return the name that each column of the models-by-tasks table has in CSV and JSON exports."""
    has_one_metric = len({score.metric for score in matrix.scores}) == 1
    keys: dict[Score | Mean, str] = {}
    for score in matrix.scores:
        keys[score] = score.part.name if has_one_metric else f"{score.part.name}/{score.key.name}"
    for mean in means:
        keys[mean] = "mean" if len(matrix.means) == 1 else f"mean/{mean.key.name}"
    return keys


def _column(key: str, title: str, score: Score) -> Column:
    return Column(key, title, "mean", 3 if score.key.bounds[1] == 1 else None, score.key.higher_is_better)


def _title(matrix: Matrix, score: Score) -> str:
    has_one_metric = len({one.key.name for one in matrix.scores}) == 1
    return score.part.name if has_one_metric else f"{score.part.name} {score.key.label}"


def _spread(matrix: Matrix, score: Score) -> float:
    values = [value for model in matrix.models if (value := score.of(model).value) is not None]
    return max(values, default=0) - min(values, default=0)


def _notes(matrix: Matrix) -> list[str]:
    keys = {score.key.name: score.key for score in matrix.scores}.values()
    notes = [f"The cells hold {listed(key.label for key in keys)}. {INTERVAL_NOTE}", *explanations(keys)]
    if any(board.kind == "probe" for board in matrix.boards):
        notes.append(rankings.NOTE)
    groups = defaultdict(list)
    for part in matrix.parts:
        if len(part.boards) > 1:
            score = next(score for score in matrix.scores if score.part is part)
            groups[_WEIGHTINGS[part.weighting(score.key)]].append(f"{part.name} ({count(len(part.boards), 'task')})")
    return notes + [f"A group's value is {how}: {listed(names)}." for how, names in groups.items()]


def has_several_tasks(boards: Sequence[Board]) -> bool:
    """Whether the leaderboards cover several tasks, in which case the models-by-tasks table is shown first."""
    return len({board.name for board in boards}) > 1
