"""`lm-eval-causal report`: one HTML page about stored runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lm_eval_causal.cli.leaderboard import Runs, Sort, Task
from lm_eval_causal.cli.output import collecting_seldom, require_output_file
from lm_eval_causal.core.errors import InputError

FigureFormat = Literal["svg", "pdf"]


def report(
    runs: Runs,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each figure here.")] = None,
    figure_format: Annotated[FigureFormat | None, typer.Option(help="Of those files; svg by default.")] = None,
    sort: Sort = None,
    task: Task = None,
) -> None:
    """Write one HTML page that works offline: the leaderboard, figures, and answers coloured token by token."""
    require_output_file(output)
    if figure_format and not figures:
        raise InputError("--figure-format applies to the files that --figures writes. Add --figures DIR.")
    if figures and figures.exists() and not figures.is_dir():
        raise InputError(f"--figures {figures} is a file. Name a folder.")

    from lm_eval_causal.report.page import report_sections, write_report
    from lm_eval_causal.report.render.text import printable
    from lm_eval_causal.text.phrases import count

    with collecting_seldom():
        files = write_report(report_sections(runs, sort, task), output, figures, figure_format or "svg")
    also = f", and {count(len(files), 'figure')} in {figures}" if figures else ""
    typer.echo(printable(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB){also}"))
