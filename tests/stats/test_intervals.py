"""Intervals keep to their metric's range, have some width, and cover the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from verdicts import declared

from lm_eval_causal.stats.intervals import combined, effective_clusters, sample_mean


def interval(key, values, clusters=None):
    found = sample_mean(values, clusters, declared(key).bounds, declared(key).is_outcome).estimate()
    return found.lo, found.hi


@pytest.mark.parametrize(("right", "n"), [(0, 5), (1, 2), (7, 20), (46, 48), (300, 300)])
def test_an_accuracy_has_wilsons_interval(right, n):
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert interval("acc", np.arange(n) < right) == pytest.approx(tuple(expected), abs=1e-9)


def test_another_mean_has_the_t_interval():
    values = np.random.default_rng(0).normal(30, 5, 20)
    assert interval("rougeL", values) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.parametrize(
    "key", ["acc", "acc_gain", "qaci_pool_share", "copied_share", "rougeL", "settled_step", "qaci"]
)
@given(st.lists(st.tuples(st.sampled_from([-1, 0, 0.1, 1, 100]), st.integers(0, 4)), min_size=1, max_size=9))
def test_an_interval_holds_its_mean_lies_in_the_range_and_has_some_width(key, rows):
    lowest, highest = declared(key).bounds
    values = np.clip([value for value, _ in rows], lowest, highest)
    for clusters in (None, [cluster for _, cluster in rows]):
        lo, hi = interval(key, values, clusters)
        if lo is not None:
            assert lowest <= lo <= values.mean() <= hi <= highest
            assert hi - lo > 1e-6


def test_an_interval_that_says_nothing_is_not_given():
    assert interval("qaci_pool_share", [0.47, 1.0]) == (None, None)
    assert interval("acc_chance", [1 / 3] * 30) == (None, None)


def test_values_that_are_all_at_an_end_of_their_range_have_an_interval():
    assert interval("reasoning_dependence", [1.0] * 104) == pytest.approx((0.96, 1), abs=0.01)
    assert interval("acc_gain", [0] * 100) == pytest.approx((-0.04, 0.04), abs=0.005)


def test_unanimous_clusters_count_as_one_document_each():
    lo, hi = interval("acc", np.repeat(np.arange(400) < 300, 5), np.repeat(np.arange(400), 5))
    assert (lo, hi) == pytest.approx(interval("acc", np.arange(400) < 300), abs=1e-3)


def test_a_few_large_clusters_lower_the_effective_number():
    assert [effective_clusters(sizes) for sizes in ([5] * 9, [1, 2, 3, 2], [100] + [1] * 50)] == [9, 4, 2]


def test_tasks_that_are_weighted_by_size_combine_to_their_pooled_mean():
    values = np.random.default_rng(0).random(900) < 0.6
    means = [sample_mean(part, None, (0, 1), is_outcome=True) for part in (values[:300], values[300:])]
    found = combined(means, [300, 600]).estimate()
    assert (found.value, found.lo, found.hi) == pytest.approx((values.mean(), *interval("acc", values)), abs=1e-3)
