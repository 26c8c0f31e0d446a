"""What `lm_eval` prints after running this package's tasks: a shortened results table, then a summary of findings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.verdicts import matrix_findings
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.matrix import matrix_of
from lm_eval_causal.analysis.table import parts_of
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.blind_audit import BLIND
from lm_eval_causal.metrics.order import REORDERED
from lm_eval_causal.metrics.outcomes import REGRADED
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.terminal import verdict_text
from lm_eval_causal.report.views import main_keys
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.folders import PROBE_MEMBER, Stored, runs_in_results
from lm_eval_causal.store.reading import read_run

_TERMS = (
    "QACI: how much the question raises an answer's log-probability.\n"
    "CCI: how much an answer rests on its own earlier words. Neither is quality."
)

Results = Mapping[str, Any]  # the dict that the harness's `simple_evaluate` returns


def with_few_rows(results: Results, column: str) -> Results:
    """Trim the harness's `results[column]` to the main metrics of this package's tasks and groups.
    The summary that is printed below the harness's table covers the other metrics.
    """
    kept: dict[str, set[str]] = {}
    for board in _boards(results):
        run = board.rows[0].run
        is_averaged = any(group.values for group in run.group_definitions)
        names = board.names("task") if is_averaged and board.kind != "probe" else _main_rows(board)
        for name in (run.task, *run.groups):
            kept.setdefault(name, set()).update(names)
    for task, config in results["configs"].items():  # the probe's results are stored with one task of its group
        if group := (config.get("metadata") or {}).get(PROBE_MEMBER):
            kept[task] = kept.get(group, set())

    def is_shown(name: str, key: str) -> bool:
        metric, comma, _ = key.partition(",")
        return not comma or not kept.get(name) or metric.removesuffix("_stderr") in kept[name]

    tables = {
        name: {key: value for key, value in table.items() if is_shown(name, key)}
        for name, table in results[column].items()
    }
    return {**results, column: tables}


def _main_rows(board: Board) -> list[str]:
    if board.kind == "probe":
        return ["output_acc", "probe_acc", "gap"]
    if board.kind == "written":
        return [*board.main_quality, *board.names("task"), board.share, "qaci", "cci"]
    own = board.names("task")
    derived = [key.of(name) for name in own[:1] for key in (BLIND, REORDERED, REGRADED)]
    return [name for name in (*own, *derived) if name in board.keys] or main_keys(board)


def closing_text(results: Results) -> str:
    """Format the summary printed below the harness's results table: findings, correlations and means by difficulty."""
    boards = [board for board in _boards(results) if board.kind == "written"]
    text = verdict_text(closing_findings(results), [_correlations(boards), _levels(boards)])
    return f"{text}\n\n{_TERMS}" if boards else text


def closing_findings(results: Results) -> list[Finding]:
    """Collect the findings of each task group that has an aggregate value, and of each task outside such a group."""
    by_task = {
        one.about["task"]: [Finding(**found) for found in one.about.get("findings", ())] for one in _ours(results)
    }
    findings = []
    for part in parts_of(_boards(results)):
        is_group = len(part.boards) > 1 and part.definitions[0].values
        own = [one for board in part.boards for one in by_task[board.task]]
        findings += [_with_example(one, own) for one in matrix_findings(matrix_of(part.boards))] if is_group else own
    return findings


def _ours(results: Results) -> list[Stored]:
    return [one for one in runs_in_results(results, Path("results.json")) if one.kind != "plain"]


def _boards(results: Results) -> list[Board]:
    return boards_of([run for one in _ours(results) for run in read_run(one)])


def _with_example(found: Finding, of_tasks: Sequence[Finding]) -> Finding:
    """Copy an example answer into a task group's finding from a matching finding of one of the group's tasks.
    The harness's results dict has no samples from which to take an example directly.
    """
    alike = (
        one for one in of_tasks if (one.kind, one.details.get("cause")) == (found.kind, found.details.get("cause"))
    )
    return replace(found, details=next(alike, found).details) if "example" in found.details else found


def _correlations(boards: Sequence[Board]) -> Table:
    rows = []
    for board in boards:
        table = board.rows[0].run.metrics
        for name in (name for name in board.keys if f"pearson_qaci_{name}" in table):
            row: dict[str, Any] = {"task": board.task, "metric": board.key(name).label}
            for method in ("pearson", "spearman"):
                r, lo, hi = (table[f"{method}_qaci_{name}{end}"] for end in ("", "_lo", "_hi"))
                row[method] = Estimate(r, lo=lo, hi=hi)
            rows += [row] if row["pearson"].value is not None else []
    columns = [Column("task", "Task"), Column("metric", "Against")]
    columns += [Column("pearson", "Pearson", "range", 2), Column("spearman", "Spearman", "range", 2)]
    return Table("correlations", "Correlations of QACI over documents, with 95% Fisher intervals", columns, rows, 2)


def _levels(boards: Sequence[Board]) -> Table:
    keys = [key for key in CAUSAL_KEYS.values() if key.by_level]
    rows = []
    for board in boards:
        table = board.rows[0].run.metrics
        for level in (found[1] for name in table if (found := re.fullmatch(r"qaci_level(\d+)", name))):
            means = {key.name: table.get(f"{key.name}_level{level}") for key in keys}
            rows += [{"task": board.task, "level": int(level), **means}] if means["qaci"] is not None else []
    columns = [Column("task", "Task"), Column("level", "Level", "count")]
    columns += [Column(key.name, key.label, "number") for key in keys]
    return Table("levels", "Means at each level", columns, rows, 2)
