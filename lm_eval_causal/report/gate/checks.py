"""One check of NEW against BASE: of one metric on one task, or pooled over several tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lm_eval_causal.analysis.gate.outcomes import Comparison, Outcome
from lm_eval_causal.analysis.gate.paired import Paired
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.report.gate.values import Change, Pair, count_emptied, values_of
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry, paired_documents
from lm_eval_causal.report.leaderboard.standing import BASELINE_KEYS
from lm_eval_causal.report.render.text import count, name_of
from lm_eval_causal.stats.means import Estimate


@dataclass(frozen=True, kw_only=True)
class Check:
    """What is tested, and with what result.

    Attributes:
        subject: The task, or what was pooled.
        boards: Those that it covers, each with the two rows BASE and NEW.
        key: The metric.
        sign: 1 where higher is better, and -1 where lower is.
        tolerance: The loss to allow.
        comparison: The paired values. None where there are none to test.
        outcome: What the test found. None where there was no test.
        changes: The documents behind the test of one task.
        emptied: How many documents' answers became empty.
        gap: Why some or all of BASE's documents are not tested, with the remedy. A check that has one never passes.
    """

    subject: str
    boards: Sequence[Board]
    key: str
    sign: int
    tolerance: float
    comparison: Comparison | None = None
    outcome: Outcome | None = None
    changes: Sequence[Change] = ()
    emptied: int = 0
    gap: str | None = None

    @property
    def is_pooled(self) -> bool:
        """Whether it covers several tasks."""
        return len(self.boards) > 1

    @property
    def base(self) -> float | None:
        """The metric in BASE: on the paired documents, or else as the run reports it."""
        return self.comparison.base if self.comparison else self.boards[0].rows[0].value(self.key)

    @property
    def new(self) -> float | None:
        """The same in NEW."""
        return self.comparison.new if self.comparison else self.boards[0].rows[1].value(self.key)

    @property
    def change(self) -> Estimate:
        """NEW less BASE, with the interval of the test."""
        if self.outcome:
            return self.outcome.change
        if self.comparison:
            return Estimate(self.comparison.new - self.comparison.base, n=len(self.comparison.paired))
        return Estimate(None)

    @property
    def p(self) -> float | None:
        """The corrected p-value. None without a test."""
        return self.outcome.p if self.outcome else None

    @property
    def smallest_loss(self) -> float | None:
        """The smallest drop that the test detects with 80% power. None where there is none."""
        return self.outcome.smallest_loss if self.outcome else None

    @property
    def worse(self) -> bool:
        """Whether the test found a loss beyond the tolerance."""
        return bool(self.outcome and self.outcome.worse)

    @property
    def fails(self) -> bool:
        """A NEW whose answers are flawed fails whatever it scores."""
        return self.worse or (not self.is_pooled and self.boards[0].rows[1].flaw is not None)


def check_task(board: Board, key: str, tolerance: float) -> Check:
    """Prepare the test of one metric of one task. What stands in its way becomes the check's `gap`."""
    higher = board.higher_is_better(key)
    if higher is None:
        raise InputError(f"Neither a higher nor a lower {key} is worse, so it cannot fail a run. Choose another.")
    base, new = board.rows
    pairs = paired_documents(base, new)
    check = Check(subject=board.title, boards=[board], key=key, sign=1 if higher else -1, tolerance=tolerance)
    if base.run.kind == new.run.kind == "causal":
        check = replace(check, emptied=count_emptied(pairs))
    if obstacle := _obstacle(board, key, pairs):
        return replace(check, gap=obstacle)
    try:
        values = values_of(board.rows, pairs, key, check.sign)
    except InputError as error:
        return replace(check, gap=str(error))

    gap = None
    if missing := _count_missing(base, pairs):
        gap = (
            f"NEW lacks {count(missing, 'document')} of {board.title} that BASE has. "
            "Run both on the same documents, with the same --limit and pool_seed."
        )
    elif values.lost:
        gap = (
            f"{name_of(key)} has a value in BASE but none in NEW for {count(values.lost, 'document')} of "
            f"{board.title}. Choose a --metric that every document has."
        )
    comparison = Comparison(values.paired, check.sign, tolerance) if values.paired else None
    return replace(check, comparison=comparison, changes=values.changes, gap=gap)


def check_pooled(subject: str, checks: Sequence[Check], weights: Sequence[float]) -> Check:
    """Prepare one test of the weighted mean of several tasks, whose metrics are of one family."""
    first = checks[0]
    tolerance = max(check.tolerance for check in checks)
    paired = Paired.pooled([check.comparison.paired for check in checks if check.comparison], weights)
    return Check(
        subject=subject,
        boards=[board for check in checks for board in check.boards],
        key=first.key,
        sign=first.sign,
        tolerance=tolerance,
        comparison=Comparison(paired, first.sign, tolerance),
    )


def has_usable_base(board: Board, key: str) -> bool:
    """Whether BASE's value means anything. A flaw inflates the causal metrics, and NaN spoils every metric."""
    flaw = board.rows[0].flaw
    return not flaw or (flaw.kind != "nan" and key not in SCALAR_KEYS)


def _obstacle(board: Board, key: str, pairs: Sequence[Pair]) -> str | None:
    """Why no document can be tested, if that is so."""
    base, new = board.rows
    if base.flaw and not has_usable_base(board, key):
        return (
            f"BASE's answers to {board.title} {base.flaw.summary}, so it is not a usable baseline. "
            "Use a sound run as BASE."
        )
    if len(pairs) < min(2, base.size, new.size):
        return (
            f"The runs of {board.title} share {count(len(pairs), 'document')} under one pool_seed, and a test needs "
            "at least 2. Run both on the same documents, with the same pool_seed."
        )
    inflated = [f"{row.label}, {row.poor_baseline}" for row in board.rows if row.poor_baseline]
    if key in BASELINE_KEYS and inflated:
        return (
            f"{name_of(key)} cannot decide a gate here, as the baseline predicts worse than uniform guessing "
            f"({'; '.join(inflated)}). Choose a --metric without a baseline, such as qaci_pool_share."
        )
    return None


def _count_missing(base: Entry, pairs: Sequence[Pair]) -> int:
    """Count BASE's documents that are paired under none of its pool seeds."""
    paired = {(document.id, document.question) for before, _ in pairs for document in before}
    return len({(document.id, document.question) for document in base.documents} - paired)
