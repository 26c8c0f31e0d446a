import math
from operator import attrgetter

import numpy as np
import pytest
from scipy import stats

from lm_eval_causal.stats.paired import Difference, holm, paired

A, B = np.random.default_rng(0).normal([[0.5], [0]], 1, (2, 30))
numbers = attrgetter("value", "lo", "hi", "p", "n")


def test_equals_scipy():
    expected = stats.ttest_rel(A, B)
    found = paired([*A, None, 1], [*B, 1, math.nan])
    assert numbers(found) == pytest.approx(((A - B).mean(), *expected.confidence_interval(), expected.pvalue, 30))


def test_copies_inside_a_cluster_add_no_evidence():
    copied = paired(A.repeat(5), B.repeat(5), np.arange(30).repeat(5))
    assert numbers(copied)[:4] == pytest.approx(numbers(paired(A, B))[:4])


def test_degenerate_pairs():
    assert paired(A, A) == Difference(0, 0, 0, 0, n=30, p=1)
    assert paired([2, 3], [1, 2]) == Difference(1, 0, 1, 1, n=2, p=0)
    assert paired([2], [1]) == Difference(1, n=1)
    assert paired([], []) == Difference(None)


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ([0.01, 0.04, 0.03, 0.005], [0.03, 0.06, 0.06, 0.02]),
        ([0.6, None, 0.7, math.nan, 0.01], [1, None, 1, None, 0.03]),
        ([0.02, 0.02], [0.04, 0.04]),
        ([], []),
    ],
)
def test_holm(p_values, expected):
    assert holm(p_values) == pytest.approx(expected)
