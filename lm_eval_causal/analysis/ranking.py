"""Paired significance tests between ranked models, on one task or on a mean over several tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import bdtr

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.stats.basics import t_test
from lm_eval_causal.stats.intervals import SampleMean
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.stats.multiple_tests import holm

ALPHA = 0.05
_FEWEST_FOR_T = 6  # with fewer clusters, all differ in one direction by chance over 5% of the time


@dataclass(frozen=True)
class PairTest:
    """A paired test of leaderboard row `first` minus row `second`. `p_holm` is Holm-corrected over all row pairs."""

    first: int
    second: int
    difference: Estimate
    p: float | None
    p_holm: float | None

    @property
    def significant(self) -> bool | None:
        """Whether the two rows differ significantly. None if there was no test."""
        return None if self.p_holm is None else self.p_holm < ALPHA


def pair_tests(places: Sequence[int], difference: Callable[[int, int], tuple[SampleMean, Floats]]) -> list[PairTest]:
    """Run a paired test between every two leaderboard rows whose indices are in `places`, with Holm's correction.
    `difference` takes two row indices, and returns the mean and per-item differences between those rows.
    """
    pairs = list(combinations(places, 2))
    tests = [_paired_test(*difference(*pair)) for pair in pairs]
    corrected = holm([p for _, p in tests])
    return [PairTest(*pair, *test, p) for pair, test, p in zip(pairs, tests, corrected, strict=True)]


def board_tests(board: Board) -> list[PairTest]:
    """Run paired tests on the ranking metric, between all ranked leaderboard rows that have logged samples."""
    places = [index for index, row in enumerate(board.rows) if row.documents and board.is_ranked(row)]
    key = board.key(board.sort)
    return pair_tests(places, lambda first, second: Pairs(board.rows[first], board.rows[second]).difference(key))


def _paired_test(mean: SampleMean, differences: Floats) -> tuple[Estimate, float | None]:
    """Run a paired t test, and return the difference with its two-sided p-value.

    A t test is overconfident on a few right-or-wrong documents, so those must also pass McNemar's exact test. If the
    differences are all equal, or very few, p is at least that of the sign test.
    """
    if mean.value is None or mean.stderr is None:
        return Estimate(mean.value, n=mean.n), None
    if mean.is_outcome and not len(differences):  # a mean over tasks, to which McNemar's test does not apply
        p = mean.score_p()
    elif mean.is_constant:
        p = 0.0 if mean.value else 1.0
    else:
        mean = replace(mean, is_outcome=False)
        p = t_test(mean.value or 0, mean.stderr or 0, mean.clusters - 1)
    if mean.is_constant or mean.clusters < _FEWEST_FOR_T:
        p = max(p, 2 * 0.5**mean.clusters)
    if len(differences) and np.isin(known := differences[~np.isnan(differences)], (-1, 0, 1)).all():
        gains, losses = int((known > 0).sum()), int((known < 0).sum())
        p = max(p, min(1.0, 2 * float(bdtr(min(gains, losses), gains + losses, 0.5))))
    return mean.estimate(), p


def rows_below(index: int, tests: Sequence[PairTest], key: Key) -> list[int] | None:
    """List the leaderboard rows, by index, that are significantly worse than row `index`. None if it was not tested.

    On the shared documents two rows may be in the opposite order, so the sign of the difference decides.
    """
    own = [test for test in tests if index in (test.first, test.second) and test.significant is not None]
    below = []
    for test in own:
        first_leads = ((test.difference.value or 0) < 0) == (key.higher_is_better is False)
        leader, other = (test.first, test.second) if first_leads else (test.second, test.first)
        if test.significant and leader == index:
            below.append(other)
    return below if own else None


def has_clear_winner(labels: Sequence[str], tests: Sequence[PairTest], key: Key, best: Estimate) -> Finding:
    """Decide whether the top-ranked row, whose value is `best`, is significantly ahead of every other."""
    below = rows_below(0, tests, key) or []
    tested = {test.second for test in tests if test.first == 0 and test.significant is not None}
    details = {
        "ranked": list(labels),
        "tied": [labels[place] for place in sorted(tested - {*below})],
        "untested": [label for place, label in enumerate(labels) if place and place not in tested],
    }
    answer: Answer = "yes" if len(below) == len(labels) - 1 > 0 else "unclear"
    return Finding("has_clear_winner", answer, best.value, best.lo, best.hi, details=details).about(key)
