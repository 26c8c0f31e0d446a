"""What `compare` prints."""

from collections.abc import Sequence

from lm_eval_causal.report.leaderboard.cautions import breakage, comparability
from lm_eval_causal.report.leaderboard.gate import Check
from lm_eval_causal.report.leaderboard.grouping import grouped, model_identity
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import count, decimals_for, fixed, listed, name_of

_COLUMNS = [
    Column("name", "Metric"),
    Column("metric"),
    Column("base", "BASE", "number", 3),
    Column("new", "NEW", "number", 3),
    Column("difference", "NEW less BASE", "range", 3),
    Column("p_holm", "p", "p"),
    Column("result", "Result"),
    Column("n", "Pairs", "count"),
    *map(Column, ("tolerance", "smallest_detectable_loss", "became_empty")),
]


def comparison_tables(checks: Sequence[Check]) -> list[Table]:
    return [_table(same, len(checks)) for same in grouped(checks, lambda check: id(check.board))]


def _amount(check: Check, value: float) -> str:
    return f"{fixed(value, max(decimals_for([value]) - 1, 0))} in {name_of(check.key)}"


def _table(checks: Sequence[Check], tests: int) -> Table:
    board = checks[0].board
    base, new = board.rows
    rows = [
        {"name": name_of(check.key), "metric": check.key, "base": check.base, "new": check.new, "n": check.change.n}
        | {"difference": check.change, "p_holm": check.p, "result": "worse" if check.worse else "pass"}
        | {"tolerance": check.tolerance, "smallest_detectable_loss": check.smallest_loss, "became_empty": check.emptied}
        for check in checks
    ]
    beyond = " by more than the tolerance" * any(check.tolerance for check in checks)
    if losses := [_amount(check, abs(check.change.value or 0)) for check in checks if check.worse]:
        headline = f"FAIL: NEW is worse than BASE{beyond}. It loses {listed(losses)}."
    else:
        headline = f"PASS: NEW is not significantly worse than BASE{beyond}."
    smallest = listed(_amount(check, check.smallest_loss) for check in checks)
    verdict = [headline, f"These documents would show a loss of {smallest} four times in five. A smaller one may pass."]
    if emptied := checks[0].emptied:
        verdict.append(f"{count(emptied, 'answer')} became empty, which counts against NEW.")
    allowed = listed(f"{check.tolerance:g} for {name_of(check.key)}" for check in checks if check.tolerance)
    note = (
        f"Paired t tests, with Holm's correction for {count(tests, 'test')}. A metric fails where p < 0.05; "
        f"the 95% intervals are not corrected.{f' The tolerance is {allowed}.' if allowed else ''}"
    )
    warnings = [
        f"The answers of {row.label} look broken: {'; '.join(breakage(row))}." for row in board.rows if breakage(row)
    ]
    if board.given and model_identity(base.run) != model_identity(new.run):
        warnings.append("The two files had different scorers, so the causal metrics differ for that reason too.")
    warnings += [*board.notices, *comparability(board)]
    title = f"{board.title}: {new.label} against {base.label}"
    return Table("comparison", title, _COLUMNS, rows, 1, [note], warnings, board.about, verdict=verdict)
