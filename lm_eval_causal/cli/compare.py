"""`lm-eval-causal compare`: tests whether a new run is worse than a baseline run, so that CI can fail on it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lm_eval_causal.cli.output import FormatFlag, OutputFlag, chosen_format, collecting_seldom, emit
from lm_eval_causal.core.errors import InputError

WORSE = 3  # the exit code if NEW is worse; 1 is an error, and 2 a mistake in the flags
CANNOT_TELL = 4
_MOST_GAPS = 10


def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The folder of the run to measure against.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The folder of the run to test.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(help="Repeatable. By default what the leaderboard ranks by, and the task's own first metric."),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LOSS", help="The loss to allow, in each metric's own units: 0.02, or rougeL=1. Repeatable."
        ),
    ] = None,
    non_inferiority: Annotated[
        bool, typer.Option("--non-inferiority", help="Exit with 4 unless NEW is shown to be within --tolerance.")
    ] = False,
    form: FormatFlag = None,
    output: OutputFlag = None,
) -> None:
    """Test whether NEW is broken or worse than BASE. Exits with 3 if so, 0 if not, 1 if some of BASE is untested."""
    from lm_eval_causal.analysis.gate.checks import not_tested
    from lm_eval_causal.analysis.gate.decision import gate
    from lm_eval_causal.analysis.gate.matching import read_runs
    from lm_eval_causal.report.compare import exported_tables, tables_to_read
    from lm_eval_causal.report.wording.gate import why_not_tested
    from lm_eval_causal.report.wording.verdict import verdict_of

    form = chosen_format(form, output)
    tolerances = dict(map(_tolerance, tolerance or ()))
    if non_inferiority and not any(tolerances.values()):
        raise InputError("--non-inferiority needs the loss that you accept. Add --tolerance, such as 0.01.")
    with collecting_seldom():
        before, after = read_runs(base), read_runs(new)
        decision = gate(before.runs, after.runs, metric or (), tolerances)
    damaged = [not_tested("damaged", "", message=problem) for problem in (*before.problems, *after.problems)]
    decision = replace(decision, unchecked=[*damaged, *decision.unchecked])
    gaps = list(dict.fromkeys(f"{why_not_tested(gap)}. {gap.remedy}".rstrip() for gap in decision.gaps))
    if not decision.fails and not any(check.outcome for check in (*decision.by_task, *decision.pooled)):
        raise _not_tested(gaps)
    tables = tables_to_read(decision) if form in ("table", "markdown") else exported_tables(decision)
    closing = tables[-1]
    if form == "table" and not output and decision.gaps and not decision.fails:  # the error below gives the reasons
        tables[-1] = replace(closing, findings=[one for one in closing.findings if one.kind != "not_tested"])
    if form in ("csv", "latex"):
        tables = [table for table in tables if table.kind == "comparison"]
    emit(tables, form, output)
    if output or form == "csv":
        typer.echo("\n".join(verdict_of(closing.findings).sentences), err=True)
    if decision.fails:
        raise typer.Exit(WORSE)
    if decision.gaps:
        raise _not_tested(gaps)
    if non_inferiority and not decision.is_within:
        raise typer.Exit(CANNOT_TELL)


def _not_tested(gaps: list[str]) -> InputError:
    more = [f"{len(gaps) - _MOST_GAPS:,} more could not be tested."] if len(gaps) > _MOST_GAPS else []
    return InputError("\n".join([*gaps[:_MOST_GAPS], *more]))


def _tolerance(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"--tolerance must be a number of at least 0, as in 0.02 or rougeL=1, not {text!r}.")
    return name, value
