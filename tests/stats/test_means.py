import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.stats.means import Estimate, column_means, corpus, mean

VALUES = np.random.default_rng(0).normal(3, 2, 24)
CLUSTERS = [f"passage {number // 4}" for number in range(24)]


def ratio(sums):
    return sums[0] / sums[1]


@pytest.mark.parametrize("clusters", [None, range(24)])
def test_mean_equals_scipy(clusters):
    lo, hi = stats.ttest_1samp(VALUES, 0).confidence_interval()
    assert astuple(mean(VALUES, clusters)) == pytest.approx((VALUES.mean(), stats.sem(VALUES), lo, hi, 24))


def test_equal_clusters_count_as_their_means():
    by_cluster = mean(VALUES.reshape(6, 4).mean(axis=1))
    assert astuple(mean(VALUES, CLUSTERS)) == pytest.approx((*astuple(by_cluster)[:4], 24))


def test_unequal_clusters_by_hand():
    # Residual sums are -4 and 4: sqrt(2/1 * 32) / 3.
    assert mean([0, 2, 7], "aab").stderr == pytest.approx(8 / 3)


def test_missing_values_go_with_their_clusters():
    assert mean([None, 1, math.nan, 2, 6], "xayab") == mean([1, 2, 6], "aab")


def test_too_little_data():
    assert mean([]) == mean([None]) == corpus([], ratio) == corpus([None], ratio) == Estimate(None, None, None, None, 0)
    assert mean([2.0]) == corpus([(4, 2)], ratio) == Estimate(2.0, None, None, None, 1)
    assert mean([1, 3], "aa") == Estimate(2.0, None, None, None, 2)


@pytest.mark.parametrize(("values", "clusters", "cause"), [([1, 2], "a", "lengths"), ([1, math.inf], None, "infinite")])
def test_bad_input(values, clusters, cause):
    with pytest.raises(InputError, match=cause):
        mean(values, clusters)


@pytest.mark.parametrize("clusters", [None, CLUSTERS])
def test_jackknife_of_a_mean_is_its_usual_standard_error(clusters):
    found = corpus([(value, 1) for value in VALUES], ratio, clusters)
    assert astuple(found) == pytest.approx(astuple(mean(VALUES, clusters)))


def test_jackknife_of_a_ratio_agrees_with_the_bootstrap():
    rng = np.random.default_rng(1)
    lengths = rng.integers(5, 60, 400)
    edits = rng.poisson(lengths * 0.8)
    expected = stats.bootstrap((edits, lengths), lambda a, b: a.sum() / b.sum(), paired=True, n_resamples=2000)
    found = corpus([*zip(edits, lengths, strict=True), None, (math.nan, 1)], ratio)
    assert (found.value, found.n) == (pytest.approx(edits.sum() / lengths.sum()), 400)
    assert found.stderr == pytest.approx(expected.standard_error, rel=0.1)


def test_order_does_not_matter():
    order = np.random.default_rng(2).permutation(23)
    shuffled = mean(VALUES[order], [CLUSTERS[row] for row in order])
    assert astuple(shuffled) == pytest.approx(astuple(mean(VALUES[:23], CLUSTERS[:23])))


@pytest.mark.parametrize("clusters", [CLUSTERS[::-1], range(24), [0] * 24])
def test_column_means_are_each_columns_mean(clusters):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((24, 9)) < np.linspace(0, 1, 9), np.nan, rng.normal(size=(24, 9)))
    table[1:, -2] = np.nan
    for found, column in zip(column_means(table, clusters), table.T, strict=True):
        assert astuple(found) == pytest.approx(astuple(mean(column, clusters)))
