"""Regression tests of a new run (NEW) against a baseline run (BASE), each of one metric on one or several tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.gate.movement import ItemChange, Movement, Moves, marking_accuracy, pooled_movement
from lm_eval_causal.analysis.gate.outcomes import Comparison, Outcome
from lm_eval_causal.analysis.gate.paired import Paired
from lm_eval_causal.analysis.gate.values import Change, count_emptied, values_of
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.analysis.standing import BASELINE_KEYS
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.findings import Finding, notice
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.stats.means import Estimate

_SAME_DOCUMENTS = "Run both on the same documents, with the same --limit and pool_seed."


@dataclass(frozen=True, kw_only=True)
class Check:
    """One test of whether a new run (NEW) scores worse than a baseline run (BASE), with the test's result.

    Attributes:
        subject: The name of the task, or of the pooled group.
        boards: The leaderboards of the tasks that it covers, each with the two rows BASE and NEW.
        key: The metric.
        tolerance: The loss to allow.
        comparison: The paired values. None where there are none to test.
        outcome: What the test found. None where there was no test.
        changes: Each document's value in both runs, in a test of one task.
        emptied: How many documents' answers became empty.
        gap: Why some or all of BASE's documents are not tested. A check that has one never passes.
        members: In a pooled check, each task with the name of its metric.
        movement: How many answers changed, and how.
        changed_items: The items of one task whose answer changed.
    """

    subject: str
    boards: Sequence[Board]
    key: Key
    tolerance: float
    comparison: Comparison | None = None
    outcome: Outcome | None = None
    changes: Sequence[Change] = ()
    emptied: int = 0
    gap: Finding | None = None
    members: Sequence[tuple[Board, str]] = ()
    movement: Movement = field(default_factory=dict)
    changed_items: Sequence[ItemChange] = ()

    @property
    def sign(self) -> int:
        """1 if a higher value of the metric is better, and -1 if a lower one is."""
        return 1 if self.key.higher_is_better else -1

    @property
    def is_pooled(self) -> bool:
        """Whether the test is pooled over several tasks."""
        return len(self.boards) > 1

    @property
    def base(self) -> float | None:
        """The baseline run's value of the metric: on the documents both runs have, or else as the run reports it."""
        return self.comparison.base if self.comparison else self.boards[0].rows[0].value(self.key.name)

    @property
    def new(self) -> float | None:
        """The new run's value of the metric: on the documents that both runs have, or else as the run reports it."""
        return self.comparison.new if self.comparison else self.boards[0].rows[1].value(self.key.name)

    @property
    def change(self) -> Estimate:
        """The metric's change from the baseline run to the new run, with the test's confidence interval."""
        if self.outcome:
            return self.outcome.change
        if self.comparison:
            return Estimate(self.comparison.new - self.comparison.base, n=len(self.comparison.paired))
        return Estimate(None)

    @property
    def p(self) -> float | None:
        """The p-value, corrected for multiple comparisons. None if there was no test."""
        return self.outcome.p if self.outcome else None

    @property
    def smallest_loss(self) -> float | None:
        """The smallest drop that the test detects with 80% power. None if it can detect no drop."""
        return self.outcome.smallest_loss if self.outcome else None

    @property
    def worse(self) -> bool:
        """Whether the new run is significantly worse than the baseline run by more than the allowed tolerance."""
        return bool(self.outcome and self.outcome.worse)

    @property
    def is_within(self) -> bool:
        """Whether the test showed that any drop from the baseline run is smaller than the allowed tolerance."""
        return bool(self.outcome and self.outcome.is_within and not self.gap and not self.fails)

    @property
    def fails(self) -> bool:
        """Whether the new run fails: it is significantly worse than the baseline, or has broken or copied answers."""
        return self.worse or (not self.is_pooled and self.boards[0].rows[1].flaw is not None)


def not_tested(reason: str, remedy: str, task: str | None = None, **details: Any) -> Finding:
    """Build the warning that some of the baseline run's tasks or documents could not be compared with the new run."""
    return replace(notice("not_tested", remedy, reason=reason, **details), task=task)


def check_task(board: Board, pairs: Pairs, moves: Moves, key: Key, tolerance: float) -> Check:
    """Prepare the regression test of one metric on one task. The result's `gap` says why any documents go untested."""
    if key.higher_is_better is None:
        raise InputError(f"Neither a higher nor a lower {key.name} is worse, so it cannot fail a run. Choose another.")
    base, new = board.rows
    check = Check(subject=board.title, boards=[board], key=key, tolerance=tolerance)
    if base.run.kind == new.run.kind == "causal":
        check = replace(check, emptied=count_emptied(pairs))
    if obstacle := _obstacle(board, key.name, pairs):
        return replace(check, gap=obstacle.about(key))
    try:
        values = values_of(pairs, key.name, check.sign)
    except InputError as error:
        return replace(check, gap=not_tested("damaged", "", message=str(error)))

    gap = None
    # A baseline document is missing only if the new run has no match for it under any seed.
    paired = {(one.id, one.records[0].question) for before, _ in pairs.documents for one in before}
    if missing := len({(one.id, one.records[0].question) for one in base.documents} - paired):
        gap = not_tested("missing_documents", _SAME_DOCUMENTS, board.title, documents=missing)
    elif values.lost:
        remedy = "Choose a --metric that every document has."
        gap = not_tested("missing_values", remedy, board.title, documents=values.lost).about(key)
    comparison = Comparison(values.paired, check.sign, tolerance) if values.paired else None
    accuracy = marking_accuracy([key, board.key(key.source or key.name), *board.keys.values()])
    check = replace(check, movement=moves.summary(accuracy), changed_items=moves.changes(accuracy))
    return replace(check, comparison=comparison, changes=values.changes, gap=gap)


def check_pooled(subject: str, checks: Sequence[Check], weights: Sequence[float]) -> Check:
    """Prepare one regression test of the weighted mean of several tasks' comparable metrics, such as accuracies."""
    first = checks[0]
    tolerance = max(check.tolerance for check in checks)
    paired = Paired.pooled([check.comparison.paired for check in checks if check.comparison], weights)
    return Check(
        subject=subject,
        boards=[board for check in checks for board in check.boards],
        key=first.key,
        tolerance=tolerance,
        comparison=Comparison(paired, first.sign, tolerance),
        members=[(check.boards[0], check.key.name) for check in checks],
        movement=pooled_movement([check.movement for check in checks], weights),
    )


def has_usable_base(board: Board, key: str) -> bool:
    """Whether the baseline run's value of the metric `key` can be trusted. NaN log-probabilities spoil every metric,
    and broken or copied answers inflate the causal metrics, such as the question's influence (QACI).
    """
    flaw = board.rows[0].flaw
    return not flaw or (flaw.kind != "nan" and key not in SCALAR_KEYS)


def _obstacle(board: Board, key: str, pairs: Pairs) -> Finding | None:
    """Return why the metric cannot be compared between the baseline and new runs at all, or None if it can be."""
    base, new = board.rows
    if base.flaw and not has_usable_base(board, key):
        return not_tested("flawed_base", "Use a sound run as BASE.", board.title, summary=base.flaw.summary)
    if len(pairs) < min(2, base.size, new.size):
        return not_tested("few_shared", _SAME_DOCUMENTS, board.title, documents=len(pairs))
    if key in BASELINE_KEYS and (inflated := [row.label for row in board.rows if row.poor_baseline]):
        remedy = "Choose a --metric without a baseline, such as qaci_pool_share."
        return not_tested("poor_baseline", remedy, board.title, rows=inflated)
    return None
