"""Paired tests between the rows of a board, on the metric that it is sorted by."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations

from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import grouped
from lm_eval_causal.stats.means import average
from lm_eval_causal.stats.paired import Difference, holm, paired

ALPHA = 0.05

Values = dict[Hashable, tuple[float | None, Hashable]]  # what pairs a document -> its value and cluster


@dataclass(frozen=True)
class Comparison:
    """The row at index `first` of the board, less the one at `second`."""

    first: int
    second: int
    difference: Difference
    p_holm: float | None

    @property
    def real(self) -> bool | None:
        return None if self.p_holm is None else self.p_holm < ALPHA


def comparisons(board: Board) -> list[Comparison]:
    """Every pair of rows that have their samples, corrected as one family."""
    values = {index: _values(row, board.sort) for index, row in enumerate(board.rows) if row.documents}
    pairs = list(combinations(values, 2))
    differences = [_difference(values[first], values[second]) for first, second in pairs]
    corrected = holm([difference.p for difference in differences])
    return [Comparison(*pair, found, p) for pair, found, p in zip(pairs, differences, corrected, strict=True)]


def _values(row: Entry, key: str) -> tuple[Values, Values]:
    """By id and by question, each within its seed. An id counts only with its question: it may be a row number."""
    by_id: Values = {(d.seed, d.id, d.question): (d.values.get(key), d.cluster) for d in row.documents}
    by_question: Values = {
        (same[0].seed, same[0].question): (average(d.values.get(key) for d in same), same[0].cluster)
        for same in grouped(row.documents, lambda d: (d.seed, d.question))
    }
    return by_id, by_question


def _difference(first: tuple[Values, Values], second: tuple[Values, Values]) -> Difference:
    ways = [[(*a[key], b[key][0]) for key in a if key in b] for a, b in zip(first, second, strict=True)]
    shared = max(ways, key=len)
    return paired([a for a, _, _ in shared], [b for _, _, b in shared], [cluster for _, cluster, _ in shared])
