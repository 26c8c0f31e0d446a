"""How `leaderboard` and `compare` print their tables, or write them to a file."""

import gc
import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lm_eval_causal.core.errors import InputError

if TYPE_CHECKING:
    from lm_eval_causal.report.render.tables import Table

log = logging.getLogger(__name__)

Format = Literal["table", "csv", "markdown", "json", "latex"]
FormatFlag = Annotated[
    Format | None, typer.Option("--format", help="By default what --output's suffix says, or else table.")
]
OutputFlag = Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of printing.")]
_BY_SUFFIX: dict[str, Format] = {".csv": "csv", ".md": "markdown", ".json": "json", ".tex": "latex"}
_FILE_WIDTH = 120


def require_output_file(output: Path) -> None:
    """Refuse an --output that cannot be written, or that would replace a file of a stored run."""
    from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE

    if output.is_dir():
        raise InputError(f"--output {output} is a folder. Name a file.")
    if output.name in (SUMMARY_FILE, *ROW_FILES.values()):
        raise InputError(f"--output {output} has the name of a run's own file. Choose another name.")


def chosen_format(form: Format | None, output: Path | None) -> Format:
    """Return the format that --format names, or else the one that the suffix of --output implies."""
    if output:
        require_output_file(output)
    return form or _BY_SUFFIX.get(output.suffix.lower() if output else "", "table")


def emit(tables: Sequence["Table"], form: Format, output: Path | None, signatures: bool = False) -> None:
    """Print the tables, or write them to the file `output`. In CSV format, warnings go to standard error instead."""
    from rich.console import Console

    from lm_eval_causal.report.render.export import EXPORTS
    from lm_eval_causal.report.render.terminal import print_tables
    from lm_eval_causal.report.render.text import printable
    from lm_eval_causal.report.wording.verdict import verdict_of
    from lm_eval_causal.store.files import write_atomically

    for table in tables if form == "csv" else ():
        for warning in verdict_of(table.findings).warnings:
            log.warning("Warning (%s): %s", printable(table.about.get("task", table.title)), printable(warning))
    if form != "table":
        text = EXPORTS[form](tables)
    elif output:
        file = io.StringIO()
        print_tables(tables, Console(file=file, width=_FILE_WIDTH, color_system=None), signatures)
        text = file.getvalue()
    else:
        print_tables(tables, Console(), signatures)
        return
    if output:
        write_atomically(output, [text])
        log.info("Wrote %s", printable(str(output)))
    else:
        sys.stdout.buffer.write(text.encode())  # UTF-8, as in a file, whatever the locale


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Run Python's garbage collector less often, since it wastes time rescanning a run's millions of live objects."""
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
