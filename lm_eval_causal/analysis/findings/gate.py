"""The conclusions of the regression test that compares a new run (NEW) with a baseline run (BASE)."""

from collections.abc import Iterator
from dataclasses import replace

from lm_eval_causal.analysis.findings.claims import answer_of, finding
from lm_eval_causal.analysis.findings.verdicts import comparability, flawed_answers
from lm_eval_causal.analysis.gate.checks import Check
from lm_eval_causal.analysis.gate.decision import Decision
from lm_eval_causal.analysis.gate.movement import MEASURES
from lm_eval_causal.core.findings import Answer, Finding, notice
from lm_eval_causal.metrics.outcomes import LOST, REGRADED

_SMALL_PART = 0.25  # a loss counts as one of format if wrong or missing answers make up less than this share of it


def gate_findings(decision: Decision) -> list[Finding]:
    """List the results of testing a new run against a baseline run: the verdict, each significant drop,
    the drops that are too small for a pass to rule out, and whatever could not be tested.
    """
    checks = [*decision.pooled, *decision.by_task]
    answer: Answer = "no" if decision.fails else "unclear" if decision.gaps else "yes"
    flaws = {check.subject: flaw for check in decision.by_task if (flaw := check.boards[0].rows[1].flaw)}
    details = {
        "has_tolerance": any(check.tolerance for check in checks),
        "is_worse": any(check.worse for check in checks),
        "is_within": decision.is_within,
        "flaws": {task: flaw.summary for task, flaw in flaws.items()},
    }
    found = [Finding("passes_gate", answer, details=details), *(_change(check) for check in checks if check.worse)]
    if answer == "yes":
        found += [*map(_within, decision.widest), *_power(decision)]
    for check in {tuple(check.boards): check for check in reversed(decision.widest)}.values():
        found += [replace(one, task=check.subject) for one in _movement(check)]
    found += filter(
        None, map(_cause_of_loss, [one for one in decision.widest if one.worse] or [one for one in checks if one.worse])
    )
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


def _within(check: Check) -> Finding:
    """Decide whether a metric's drop is shown to be within the tolerance, and if not, how many documents are needed."""
    change = check.change
    needed = check.outcome.documents_needed if check.outcome and not check.is_within else None
    details = {"tolerance": check.tolerance, "documents": change.n, "documents_needed": needed}
    details["worst"] = change.lo if check.sign > 0 else change.hi
    answer: Answer = "yes" if check.is_within else "unclear"
    remedy = (
        None if check.tolerance or check.is_within else "To sign it off, name a loss that you accept with --tolerance."
    )
    return Finding(
        "is_within_tolerance", answer, change.value, change.lo, change.hi, remedy, details, check.subject
    ).about(check.key)


def _movement(check: Check) -> Iterator[Finding]:
    if changed := check.movement.get("changed"):
        details = {name: check.movement[name].value if name in check.movement else None for name in MEASURES}
        yield finding("answers_changed", "yes" if changed.value else "no", changed, details | {"is_share": True})


def _cause_of_loss(check: Check) -> Finding | None:
    """Decide whether a drop in a task's accuracy comes only from answers that are badly formatted or cut off."""
    if not check.key.is_accuracy or not LOST.keys() <= check.movement.keys():
        return None
    parts = {outcome: check.movement[outcome] for outcome in LOST}
    lost = {outcome: part.value or 0 for outcome, part in parts.items()}
    is_real = parts["wrong"].is_above(0) or parts["no_answer"].is_above(0)
    is_small = lost["wrong"] + lost["no_answer"] < _SMALL_PART * sum(lost.values())
    answer = answer_of(is_small and not is_real, is_real)
    remedy = None
    if answer == "yes" and lost["misread"] >= lost["cut_off"]:
        remedy = f"To test the stated answers, use --metric {REGRADED.of(check.key.name)}."
    elif answer == "yes":
        remedy = "Run both with a higher max_gen_toks, and check the stop strings."
    return Finding("loss_is_format", answer, remedy=remedy, details={"lost": lost}, task=check.subject).about(check.key)


def _power(decision: Decision) -> Iterator[Finding]:
    """Report statistical power: the smallest drop that the regression test over the most tasks would have detected,
    and the tasks on which no drop could be detected.
    """
    tested = [check for check in decision.pooled or decision.by_task if check.outcome]
    widest = [check for check in tested if check.subject == tested[0].subject and not check.is_within]
    weak = [check for check in decision.by_task if not check.outcome or not check.outcome.can_fail]
    for check in (*widest, *weak):
        loss = None if any(check is one for one in weak) else check.smallest_loss
        if loss and check.comparison and check.comparison.paired.is_right_or_wrong:
            room = check.comparison.base if check.sign > 0 else 1 - check.comparison.base
            loss = loss if loss <= room else None  # BASE's accuracy may be too low to drop that far
        details = {"documents": check.change.n, "tolerance": check.tolerance}
        yield Finding("has_power", "yes" if loss else "no", loss, details=details, task=check.subject).about(check.key)
