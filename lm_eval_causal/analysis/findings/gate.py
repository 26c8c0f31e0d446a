"""The findings of a comparison of NEW with BASE."""

from collections.abc import Iterator
from dataclasses import replace

from lm_eval_causal.analysis.findings.verdicts import comparability, flawed_answers
from lm_eval_causal.analysis.gate.checks import Check
from lm_eval_causal.analysis.gate.decision import Decision
from lm_eval_causal.core.findings import Answer, Finding, notice


def gate_findings(decision: Decision) -> list[Finding]:
    """List the verdict, each loss, what a pass does not rule out, and what was not tested."""
    checks = [*decision.pooled, *decision.by_task]
    answer: Answer = "no" if decision.fails else "unclear" if decision.gaps else "yes"
    flaws = {check.subject: flaw for check in decision.by_task if (flaw := check.boards[0].rows[1].flaw)}
    details = {
        "has_tolerance": any(check.tolerance for check in checks),
        "is_worse": any(check.worse for check in checks),
        "flaws": {task: flaw.summary for task, flaw in flaws.items()},
    }
    found = [Finding("passes_gate", answer, details=details), *(_change(check) for check in checks if check.worse)]
    if answer == "yes":
        found += _power(decision)
    if emptied := sum({check.subject: check.emptied for check in decision.by_task}.values()):
        found.append(notice("became_empty", answers=emptied))
    for board in dict.fromkeys(check.boards[0] for check in decision.by_task):
        own = [replace(flawed_answers(row.flaw), model=row.label) for row in board.rows if row.flaw]
        own += comparability(board, {check.key.name for check in decision.by_task})
        found += [replace(one, task=board.title) for one in own]
    return found + decision.gaps


def _change(check: Check) -> Finding:
    change = check.change
    details = {"p": check.p, "tolerance": check.tolerance}
    return Finding("is_worse", "yes", change.value, change.lo, change.hi, None, details, check.subject).about(check.key)


def _power(decision: Decision) -> Iterator[Finding]:
    """Say how large a drop the widest tests would have found, and where none could be."""
    tested = [check for check in decision.pooled or decision.by_task if check.outcome]
    widest = [check for check in tested if check.subject == tested[0].subject]
    weak = [check for check in decision.by_task if not check.outcome or not check.outcome.can_fail]
    for check in (*widest, *weak):
        loss = None if any(check is one for one in weak) else check.smallest_loss
        if loss and check.comparison and check.comparison.paired.is_right_or_wrong:
            room = check.comparison.base if check.sign > 0 else 1 - check.comparison.base
            loss = loss if loss <= room else None  # BASE may not have that much to lose
        details = {"documents": check.change.n}
        yield Finding("has_power", "yes" if loss else "no", loss, details=details, task=check.subject).about(check.key)
