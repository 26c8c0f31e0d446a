"""Paired tests between the rows of a board, on the metric that it is sorted by."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lm_eval_causal.analysis.findings.ranking import paired_difference
from lm_eval_causal.core.records import Floats
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry, are_aligned, paired_documents
from lm_eval_causal.stats.basics import Labels
from lm_eval_causal.stats.means import average
from lm_eval_causal.stats.paired import Difference, holm

ALPHA = 0.05


@dataclass(frozen=True)
class Comparison:
    """The row at index `first` of the board, less the one at `second`."""

    first: int
    second: int
    difference: Difference
    p_holm: float | None

    @property
    def significant(self) -> bool | None:
        """After Holm's correction. None where there was no test."""
        return None if self.p_holm is None else self.p_holm < ALPHA


def comparisons(board: Board) -> list[Comparison]:
    """Every pair of ranked rows that have their samples, corrected as one family."""
    testable = [index for index, row in enumerate(board.rows) if row.documents and board.is_ranked(row)]
    places = list(combinations(testable, 2))
    differences = [difference_between(board.rows[first], board.rows[second], board.sort) for first, second in places]
    corrected = holm([difference.p for difference in differences])
    return [Comparison(*pair, found, p) for pair, found, p in zip(places, differences, corrected, strict=True)]


def rows_below(board: Board, index: int, tests: Sequence[Comparison]) -> list[int] | None:
    """The places of the rows that a test puts behind this one; None where it has no test.

    On the shared documents a pair may stand the other way round, so the sign of the difference decides.
    """
    own = [test for test in tests if index in (test.first, test.second) and test.significant is not None]
    below = []
    for test in own:
        first_leads = ((test.difference.value or 0) < 0) == board.lowest_first
        leader, other = (test.first, test.second) if first_leads else (test.second, test.first)
        if test.significant and leader == index:
            below.append(other)
    return below if own else None


def paired_differences(first: Entry, second: Entry, key: str) -> tuple[Floats, Labels]:
    """Subtract the second row's values from the first's on the documents that they share, and give their clusters."""
    if are_aligned(first, second):
        return first.column(key) - second.column(key), first.clusters
    pairs = paired_documents(first, second)
    first_values = [average(document.values.get(key) for document in ours) for ours, _ in pairs]
    second_values = [average(document.values.get(key) for document in theirs) for _, theirs in pairs]
    differences = np.array(first_values, dtype=float) - np.array(second_values, dtype=float)
    return differences, [ours[0].cluster for ours, _ in pairs]


def difference_between(first: Entry, second: Entry, key: str) -> Difference:
    """Test the first row less the second, on the documents that they share."""
    return paired_difference(key, *paired_differences(first, second, key))
