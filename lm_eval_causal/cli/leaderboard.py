"""`lm-eval-causal leaderboard`: rank stored runs."""

from pathlib import Path
from typing import Annotated

import typer

from lm_eval_causal.cli.output import Format, FormatFlag, OutputFlag, chosen_format, collecting_seldom, emit
from lm_eval_causal.core.errors import InputError

Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUNS...", help="Folders that lm_eval or lm-eval-causal wrote, searched to any depth."),
]
Sort = Annotated[
    str | None,
    typer.Option(
        metavar="METRIC",
        help="The metric to rank by, such as acc_norm or exact_match,flexible-extract. By default the task's own "
        "first metric, unsupported in a retrieval log, and otherwise qaci_pool_share.",
    ),
]
Task = Annotated[str | None, typer.Option(metavar="NAME", help="Show only this task or group, in full.")]


def leaderboard(
    runs: Runs,
    sort: Sort = None,
    task: Task = None,
    form: FormatFlag = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--table",
            metavar="KIND",
            help="matrix (models by tasks), items, ranking, pairs, seeds, correlations, ratings, models, probe, "
            "probe_controls or probe_cells; or all. By default the matrix for several tasks, and else the ranking.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="METRICS", help="The metrics to show, such as acc,acc_gain; or all."),
    ] = None,
    output: OutputFlag = None,
) -> None:
    """Rank models, systems or checkpoints, with intervals and paired tests."""
    from lm_eval_causal.report.leaderboard import selection

    form = chosen_format(form, output)
    if form == "csv" and kind == selection.ALL:
        raise InputError("A CSV file holds one kind of table. Name one with --table, or use another --format.")
    names = [listed for listed in columns or () if listed.strip(", ")]
    with collecting_seldom():
        tables = selection.leaderboard(runs, sort, names, task, kind or _default_kind(form, bool(names)))
    if form == "latex" and not kind and not task:
        tables = [table for table in tables if table.kind != "ratings"]
    emit(tables, form, output, signatures=bool(task or kind == selection.ALL))


def _default_kind(form: Format, has_columns: bool) -> str:
    """Choose which tables to output by default. CSV and JSON get a fixed choice, however many tasks there are."""
    from lm_eval_causal.report.leaderboard.selection import ALL, OVERVIEW

    if form == "csv" or (form == "json" and has_columns):
        return "ranking"
    return ALL if form == "json" else OVERVIEW
