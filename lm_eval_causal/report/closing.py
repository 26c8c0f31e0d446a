"""The score cards that `lm_eval` prints below its table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval_causal.analysis.boards import boards_of
from lm_eval_causal.analysis.findings.verdicts import matrix_findings
from lm_eval_causal.analysis.matrix import matrix_of
from lm_eval_causal.analysis.table import parts_of
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.terminal import verdict_text
from lm_eval_causal.store.folders import runs_in_results
from lm_eval_causal.store.reading import read_run


def closing_text(results: Mapping[str, Any]) -> str:
    """Lay out the `closing_findings`."""
    return verdict_text(closing_findings(results))


def closing_findings(results: Mapping[str, Any]) -> list[Finding]:
    """Collect the findings in the results of `simple_evaluate`: those of each group, and of each task outside one."""
    stored = [one for one in runs_in_results(results, Path("results.json")) if one.kind != "plain"]
    boards = boards_of([run for one in stored for run in read_run(one)])
    by_task = {one.about["task"]: [Finding(**found) for found in one.about.get("findings", ())] for one in stored}
    findings = []
    for part in parts_of(boards):
        is_group = len(part.boards) > 1 and part.definitions[0].values
        own = [one for board in part.boards for one in by_task[board.task]]
        findings += [_with_example(one, own) for one in matrix_findings(matrix_of(part.boards))] if is_group else own
    return findings


def _with_example(found: Finding, of_tasks: Sequence[Finding]) -> Finding:
    """The results hold no samples, so a group's finding takes its example from that of one of its tasks."""
    alike = (
        one for one in of_tasks if (one.kind, one.details.get("cause")) == (found.kind, found.details.get("cause"))
    )
    return replace(found, details=next(alike, found).details) if "example" in found.details else found
