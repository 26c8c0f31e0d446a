"""The tables that the `compare` command prints and exports when it tests a new run against a baseline run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.gate import gate_findings
from lm_eval_causal.analysis.gate.checks import Check
from lm_eval_causal.analysis.gate.decision import Decision
from lm_eval_causal.analysis.gate.movement import MEASURES
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.report.changed_items import changed_items_table
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import explanations
from lm_eval_causal.report.wording.gate import why_not_tested
from lm_eval_causal.text.phrases import count, listed, shortened

_COLUMNS = [
    Column("name", "Metric"),
    Column("metric"),
    Column("base", "BASE", "number", 3),
    Column("new", "NEW", "number", 3),
    Column("difference", "Change", "range", 3),
    Column("p_holm", "p", "p"),
    Column("result"),
    Column("outcome", "Result"),
    Column("n", "Pairs", "count"),
    *(Column(name, None, "range") for name in MEASURES),
    *map(
        Column,
        ("documents_needed", "tolerance", "confidence", "smallest_detectable_loss", "became_empty", "not_tested"),
    ),
]
# The most rows that are printed for single tasks, for tests pooled over tasks, and for documents:
_TASKS = 5
_POOLED = 6
_DOCUMENTS = 5


def exported_tables(decision: Decision) -> list[Table]:
    """Build the `compare` command's tables for CSV or JSON: each task's tests and verdict, the tests pooled over tasks,
    the documents that changed most, and the overall verdict.
    """
    tables = []
    for checks in grouped(decision.by_task, lambda check: check.boards[0]):
        board = checks[0].boards[0]
        tables.append(
            replace(_table(checks, _title(board)), about=board.about, findings=gate_findings(Decision(checks)))
        )
    for checks in grouped(decision.pooled, lambda check: check.subject):
        tables.append(replace(_table(checks, f"Pooled over {checks[0].subject}"), about={"task": checks[0].subject}))
    return [*tables, _worst_documents(decision), _changed_items(decision), _closing(decision)]


def tables_to_read(decision: Decision) -> list[Table]:
    """Build the `compare` command's tables for people: main tests, most changed or worsened items, and the verdict."""
    boards = list(dict.fromkeys(check.boards[0] for check in decision.by_task))
    table = _table(decision.by_task, _title(boards[0])) if len(boards) == 1 else _suite_table(decision, boards)
    changed = _changed_items(decision)
    return [table, changed if changed.rows else _worst_documents(decision), _closing(decision)]


def _title(board: Board) -> str:
    base, new = board.rows
    return f"{board.title}: {new.label} against {base.label}"


def _suite_table(decision: Decision, boards: Sequence[Board]) -> Table:
    def worst_first(check: Check) -> tuple[Any, ...]:
        return not check.fails, not check.gap, check.sign * (check.change.value or 0) / (check.change.stderr or 1e-9)

    pooled = [*decision.pooled[:1], *sorted(decision.pooled[1:], key=worst_first)][:_POOLED]
    tasks = sorted(decision.by_task, key=worst_first)[:_TASKS]
    base, new = boards[0].rows
    table = _table([*pooled, *tasks], f"{count(len(boards), 'task')}: {new.label} against {base.label}")
    has_one_metric = len({check.key.name for check in (*pooled, *tasks)}) == 1
    hidden = ("n", "name") if has_one_metric else ("n",)
    columns = [Column("subject", tasks[0].key.label if has_one_metric else "Task")]
    columns += [replace(column, title=None) if column.key in hidden else column for column in _COLUMNS]
    notes = list(table.notes)
    if pooled:
        notes.append("A pooled row weighs its tasks as their group does, or else by their documents.")
    if len(tasks) < len(decision.by_task):
        notes.append(f"Of {len(decision.by_task)} tests of single tasks, the {len(tasks)} worst. --format csv has all.")
    return replace(table, columns=columns, notes=notes)


def _table(checks: Sequence[Check], title: str) -> Table:
    notes = explanations({check.key.name: check.key for check in checks}.values())
    if any(check.outcome for check in checks):
        notes.append(
            "Paired tests. The 95% intervals and p are corrected for all the tests. A row fails where its whole "
            "interval is a loss beyond the tolerance."
        )
    if any(_outcome(check) == "pass" for check in checks):
        notes.append("A pass means that no loss was shown, not that there is none.")
    tolerances = dict.fromkeys(f"{one.tolerance:g} for {one.key.label}" for one in checks if one.tolerance)
    if tolerances:
        notes.append(f"The tolerance is {listed(tolerances)}.")
    return Table("comparison", title, _COLUMNS, [_row(check) for check in checks], 1, notes)


def _row(check: Check) -> dict[str, Any]:
    return {
        "subject": f"{check.subject}, pooled" if check.is_pooled else check.subject,
        "name": check.key.label,
        "metric": check.key.name,
        "base": check.base,
        "new": check.new,
        "n": check.change.n,
        "difference": check.change,
        "p_holm": check.p,
        "result": _result(check),
        "outcome": _outcome(check),
        **{name: check.movement[name].estimate() for name in MEASURES if name in check.movement},
        "documents_needed": check.outcome.documents_needed
        if _outcome(check) == "cannot tell" and check.outcome
        else None,
        "tolerance": check.tolerance,
        "confidence": check.outcome.confidence if check.outcome else None,
        "smallest_detectable_loss": check.smallest_loss,
        "became_empty": check.emptied,
        "not_tested": check.gap and why_not_tested(check.gap),
    }


def _result(check: Check) -> str:
    if check.worse:
        return "worse"
    if check.fails:
        return "fail"
    if check.gap or not check.outcome:
        return "not tested"
    return "pass" if check.outcome.can_fail else "cannot tell"


def _outcome(check: Check) -> str:
    """Return a regression test's result in words. If the user allowed some drop (a tolerance), "pass" is replaced
    by "within" where the drop is shown to be smaller than that, and otherwise by "cannot tell".
    """
    result = _result(check)
    if result != "pass" or not check.tolerance:
        return result
    return "within" if check.is_within else "cannot tell"


def _worst_documents(decision: Decision) -> Table:
    """Tabulate the documents whose score dropped most from the baseline run, in the metric with the lowest p-value.
    Among equal drops, documents of the worst task come first.
    """
    checks = [check for check in decision.by_task if check.changes]
    checks.sort(key=lambda check: (check.p if check.p is not None else 1, check.sign * (check.change.value or 0)))
    same_metric = [check for check in checks if check.key.name == checks[0].key.name]
    changes = [(check.sign * (one.new - one.base), check, one) for check in same_metric for one in check.changes]
    losses = sorted((change for change in changes if change[0] < 0), key=lambda change: change[0])
    gains = sum(amount > 0 for amount, _, _ in changes)
    has_several_tasks = len({check.subject for check in decision.by_task}) > 1
    rows = [
        {"task": check.subject, "id": one.record.id, "base": one.base, "new": one.new}
        | {"question": shortened(one.record.question, 30 if has_several_tasks else 50)}
        for _, check, one in losses[:_DOCUMENTS]
    ]
    columns = [Column("task", "Task" if has_several_tasks else None), Column("id", "Id")]
    columns += [Column("base", "BASE", "number", 2), Column("new", "NEW", "number", 2), Column("question", "Question")]
    metric = f" by {checks[0].key.label}" if checks else ""
    title = f"The documents that got worst{metric} ({len(losses):,} got worse, and {gains:,} better)"
    return Table("documents", title, columns, rows)


def _changed_items(decision: Decision) -> Table:
    by_task = {check.subject: check.changed_items for check in reversed(decision.by_task)}
    return changed_items_table(by_task, ("BASE", "NEW"), _DOCUMENTS)


def _closing(decision: Decision) -> Table:
    return Table("verdict", "Verdict", [], [], findings=gate_findings(decision))
