"""What `compare` prints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.identity.models import same_model
from lm_eval_causal.report.gate.checks import Check
from lm_eval_causal.report.gate.decision import Decision
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.cautions import comparability, flaw_warning
from lm_eval_causal.report.leaderboard.grouping import grouped
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import count, decimals_for, explanations, fixed, listed, name_of, shortened

_COLUMNS = [
    Column("name", "Metric"),
    Column("metric"),
    Column("base", "BASE", "number", 3),
    Column("new", "NEW", "number", 3),
    Column("difference", "Change", "range", 3),
    Column("p_holm", "p", "p"),
    Column("result", "Result"),
    Column("n", "Pairs", "count"),
    *map(Column, ("tolerance", "confidence", "smallest_detectable_loss", "became_empty", "not_tested")),
]
# The most that are listed of each:
_TASKS = 5
_POOLED = 6
_DOCUMENTS = 5
_WARNINGS = 4


def exported_tables(decision: Decision) -> list[Table]:
    """For programs: a table with a verdict for each task, then the pooled tests, the documents and the verdict."""
    tables = []
    for checks in grouped(decision.by_task, lambda check: id(check.boards[0])):
        board = checks[0].boards[0]
        table = _table(checks, _title(board), list(_warnings(board, decision)))
        tables.append(replace(table, about=board.about, verdict=_verdict(Decision(checks))))
    for checks in grouped(decision.pooled, lambda check: check.subject):
        tables.append(
            replace(_table(checks, f"Pooled over {checks[0].subject}", []), about={"task": checks[0].subject})
        )
    return [*tables, _worst_documents(decision), _closing(decision)]


def tables_to_read(decision: Decision) -> list[Table]:
    """For people: one table of the tests that matter, the documents that got worst, and last the verdict."""
    boards = list({id(check.boards[0]): check.boards[0] for check in decision.by_task}.values())
    warnings = list(dict.fromkeys(warning for board in boards for warning in _warnings(board, decision)))
    if len(warnings) > _WARNINGS:
        warnings[_WARNINGS:] = [f"--format json has {count(len(warnings) - _WARNINGS, 'more warning')}."]
    if len(boards) == 1:
        table = _table(decision.by_task, _title(boards[0]), warnings)
    else:
        table = _suite_table(decision, boards, warnings)
    return [table, _worst_documents(decision), _closing(decision)]


def _title(board: Board) -> str:
    base, new = board.rows
    return f"{board.title}: {new.label} against {base.label}"


def _suite_table(decision: Decision, boards: Sequence[Board], warnings: Sequence[str]) -> Table:
    def worst_first(check: Check) -> tuple[Any, ...]:
        return not check.fails, not check.gap, check.sign * (check.change.value or 0) / (check.change.stderr or 1e-9)

    pooled = [*decision.pooled[:1], *sorted(decision.pooled[1:], key=worst_first)][:_POOLED]
    tasks = sorted(decision.by_task, key=worst_first)[:_TASKS]
    base, new = boards[0].rows
    table = _table([*pooled, *tasks], f"{count(len(boards), 'task')}: {new.label} against {base.label}", warnings)
    has_one_metric = len({check.key for check in (*pooled, *tasks)}) == 1
    hidden = ("n", "name") if has_one_metric else ("n",)
    columns = [Column("subject", name_of(tasks[0].key) if has_one_metric else "Task")]
    columns += [replace(column, title=None) if column.key in hidden else column for column in _COLUMNS]
    notes = list(table.notes)
    if pooled:
        notes.append("A pooled row weighs its tasks as their group does, or else by their documents.")
    if len(tasks) < len(decision.by_task):
        notes.append(f"Of {len(decision.by_task)} tests of single tasks, the {len(tasks)} worst. --format csv has all.")
    return replace(table, columns=columns, notes=notes)


def _table(checks: Sequence[Check], title: str, warnings: Sequence[str]) -> Table:
    notes = explanations(dict.fromkeys(check.key for check in checks))
    if any(check.outcome for check in checks):
        notes.append(
            "Paired tests. The 95% intervals and p are corrected for all the tests. A row fails where its whole "
            "interval is a loss beyond the tolerance, which is where p < 0.05. A pass means that no loss was shown, "
            "not that there is none."
        )
    tolerances = dict.fromkeys(f"{one.tolerance:g} for {name_of(one.key)}" for one in checks if one.tolerance)
    if tolerances:
        notes.append(f"The tolerance is {listed(tolerances)}.")
    return Table("comparison", title, _COLUMNS, [_row(check) for check in checks], 1, notes, warnings)


def _row(check: Check) -> dict[str, Any]:
    return {
        "subject": f"{check.subject}, pooled" if check.is_pooled else check.subject,
        "name": name_of(check.key),
        "metric": check.key,
        "base": check.base,
        "new": check.new,
        "n": check.change.n,
        "difference": check.change,
        "p_holm": check.p,
        "result": _result(check),
        "tolerance": check.tolerance,
        "confidence": check.outcome.confidence if check.outcome else None,
        "smallest_detectable_loss": check.smallest_loss,
        "became_empty": check.emptied,
        "not_tested": check.gap,
    }


def _result(check: Check) -> str:
    if check.outcome and check.outcome.finding.answer == "yes":
        return "worse"
    if check.fails:
        return "fail"
    if check.gap or not check.outcome:
        return "not tested"
    return "pass" if check.outcome.can_fail else "cannot tell"


def _warnings(board: Board, decision: Decision) -> Iterator[str]:
    base, new = board.rows
    yield from (flaw_warning(row) for row in board.rows if row.flaw)
    if board.given and not same_model(base.run, new.run):
        yield "Different models scored the two files, and the causal metrics depend on the scoring model."
    yield from board.notices
    yield from comparability(board, {check.key for check in decision.by_task})


def _worst_documents(decision: Decision) -> Table:
    """By the metric of the test that came nearest to failing. Among equal losses, the worst task's come first."""
    checks = [check for check in decision.by_task if check.changes]
    checks.sort(key=lambda check: (check.p if check.p is not None else 1, check.sign * (check.change.value or 0)))
    same_metric = [check for check in checks if check.key == checks[0].key]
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
    metric = f" by {name_of(checks[0].key)}" if checks else ""
    title = f"The documents that got worst{metric} ({len(losses):,} got worse, and {gains:,} better)"
    return Table("documents", title, columns, rows)


def _closing(decision: Decision) -> Table:
    return Table("verdict", "Verdict", [], [], verdict=_verdict(decision))


def _amount(check: Check, value: float) -> str:
    return f"{fixed(value, max(decimals_for([value]) - 1, 0))} in {name_of(check.key)}"


def _verdict(decision: Decision) -> list[str]:
    """The first line starts with PASS, FAIL or NOT TESTED."""
    checks = [*decision.pooled, *decision.by_task]
    has_several_tasks = len({check.subject for check in decision.by_task}) > 1

    def on(found: Sequence[Check]) -> str:
        return f" on {listed(dict.fromkeys(check.subject for check in found), 3)}" if has_several_tasks else ""

    def loss(check: Check) -> str:
        return _amount(check, abs(check.change.value or 0)) + on([check])

    beyond = " by more than the tolerance" if any(check.tolerance for check in checks) else ""
    losses = [loss(check) for check in checks if check.worse]
    flawed = [check for check in decision.by_task if check.boards[0].rows[1].flaw]
    gaps = decision.gaps
    if losses:
        lines = [f"FAIL: NEW is worse than BASE{beyond}. It loses {listed(losses, 4)}."]
    elif flawed:
        lines = [f"FAIL: NEW's answers {_flaw(flawed[0])}{on(flawed)}, so it fails whatever it scores."]
    elif gaps:
        lines = ["NOT TESTED: Some of BASE could not be tested, so NEW does not pass."]
    else:
        lines = [f"PASS: NEW is not significantly worse than BASE{beyond}.", *_power(decision, on)]
    lines += [f"Not tested: {gap}" for gap in gaps[:_WARNINGS]]
    if len(gaps) > _WARNINGS:
        lines.append(f"Not tested: {len(gaps) - _WARNINGS:,} more.")
    emptied = sum(same[0].emptied for same in grouped(decision.by_task, lambda check: check.subject))
    if emptied:
        lines.append(f"{count(emptied, 'answer')} became empty, which counts against NEW.")
    return lines


def _flaw(check: Check) -> str:
    flaw = check.boards[0].rows[1].flaw
    assert flaw
    return flaw.summary


def _power(decision: Decision, on: Callable[[Sequence[Check]], str]) -> Iterator[str]:
    """What a pass does not rule out. `on` names the tasks of some checks."""
    tested = [check for check in decision.pooled or decision.by_task if check.outcome]
    widest = [check for check in tested if check.subject == tested[0].subject]
    with_figure = [check for check in widest if _could_drop_that_far(check)]
    if with_figure:
        documents = count(max(check.change.n for check in with_figure), "document")
        drops = listed(_amount(check, check.smallest_loss or 0) for check in with_figure)
        yield f"With {documents}, the smallest detectable drop is {drops}{on(with_figure)} (80% power)."
    weak = [check for check in decision.by_task if not check.outcome or not check.outcome.can_fail]
    weak += [check for check in widest if _is_accuracy(check) and not _could_drop_that_far(check)]
    if weak:
        names = listed(dict.fromkeys(name_of(check.key) for check in weak))
        yield f"These documents cannot tell whether {names} fell{on(weak)}: no possible drop has 80% power."


def _is_accuracy(check: Check) -> bool:
    return bool(check.comparison and check.comparison.paired.is_right_or_wrong)


def _could_drop_that_far(check: Check) -> bool:
    """Whether there is a smallest detectable drop, and BASE has that much to lose."""
    if check.smallest_loss is None or check.base is None:
        return False
    return not _is_accuracy(check) or check.smallest_loss <= (check.base if check.sign > 0 else 1 - check.base)
