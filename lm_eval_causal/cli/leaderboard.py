"""`lm-eval-causal leaderboard`: rank stored runs."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from lm_eval_causal.core.errors import InputError

Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUNS...", help="Folders that lm_eval or lm-eval-causal wrote, searched to any depth."),
]
Sort = Annotated[str, typer.Option(metavar="METRIC", help="The metric to rank by and to test, such as qaci or rougeL.")]
Format = Literal["table", "csv", "markdown", "json", "latex"]

_BY_SUFFIX: dict[str, Format] = {".csv": "csv", ".md": "markdown", ".json": "json", ".tex": "latex"}
_FILE_WIDTH = 120


def require_output_file(output: Path) -> None:
    from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE

    if output.is_dir():
        raise InputError(f"--output {output} is a folder. Name a file.")
    if output.name in (SUMMARY_FILE, *ROW_FILES.values()):
        raise InputError(f"--output {output} has the name of a run's own file. Choose another name.")


def leaderboard(
    runs: Runs,
    sort: Sort = "qaci_share",
    form: Annotated[
        Format | None, typer.Option("--format", help="By default what --output's suffix says, or else table.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--table",
            metavar="KIND",
            help="Only these tables: ranking, seeds, pairs, correlations, ratings, models, probe, probe_controls "
            "or probe_cells. CSV holds one kind, by default the ranking.",
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of printing.")] = None,
) -> None:
    """Rank models, systems or checkpoints, with intervals and paired tests."""
    import io

    from rich.console import Console

    from lm_eval_causal.report.leaderboard.tables import leaderboard as tables_of
    from lm_eval_causal.report.render.export import EXPORTS
    from lm_eval_causal.report.render.terminal import print_tables
    from lm_eval_causal.report.render.text import printable
    from lm_eval_causal.store.files import write_atomically

    logger = logging.getLogger(__name__)
    if output:
        require_output_file(output)
    form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", "table")

    everything = tables_of(runs, sort)
    kinds = list(dict.fromkeys(table.kind for table in everything))
    kind = kind or (kinds[0] if form == "csv" else None)
    tables = [table for table in everything if kind in (None, table.kind)]
    if not tables:
        raise InputError(f"These runs have no table {kind!r}. Give --table one of: {', '.join(kinds)}.")
    if not any(table.rows for table in tables):
        raise InputError(f"The table {kind!r} is empty. {' '.join(tables[0].notes)}")
    for table in everything:
        # Warnings that the output has no place for still have to be seen.
        if form == "csv" or kind not in (None, table.kind):
            for warning in table.warnings:
                logger.warning("Warning (%s): %s", printable(table.about.get("task", table.title)), printable(warning))

    if form != "table":
        text = EXPORTS[form](tables)
    elif output:
        print_tables(tables, Console(file=(file := io.StringIO()), width=_FILE_WIDTH, color_system=None))
        text = file.getvalue()
    else:
        print_tables(tables, Console())
        return
    if output:
        write_atomically(output, [text])
        logger.info("Wrote %s", printable(str(output)))
    else:
        sys.stdout.buffer.write(text.encode())  # UTF-8, as in a file, whatever the locale
