import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.stats.correlation import Correlation, correlate, correlate_within

SCIPY = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}
both_methods = pytest.mark.parametrize("method", SCIPY)

# The paper's Table 1, one value a model.
CCI = [14.66, 15.35, 14.45, 22.25, 17.57, 19.37]
QACI = [322.19, 471.43, 877.39, 168.46, 334.27, 166.35]


def sample(seed, n=40):
    """x, y and a control, related and with ties."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(3, n)) + rng.normal(size=n)).round(1)


def residuals(x, y, control, method):
    if method == "spearman":
        x, y, control = map(stats.rankdata, (x, y, control))
    return [column - np.polyval(np.polyfit(control, column, 1), control) for column in (x, y)]


@pytest.mark.parametrize(
    ("x", "y", "r", "interval"),
    [
        (QACI, [26.43, 24.14, 30.63, 17.21, 25.24, 19.63], 0.859, (0.15, 0.98)),
        (QACI, [34.60, 34.86, 41.83, 29.62, 41.12, 35.10], 0.688, (-0.28, 0.96)),
        (QACI, [90.41, 95.64, 88.91, 162.01, 122.18, 168.16], -0.739, (-0.97, 0.18)),
        (CCI, [0.72, 0.56, 0.50, 0.62, 0.86, 0.66], 0.177, None),
        (CCI, [0.16, 0.03, 0.06, 0.06, 0.05, 0.05], -0.319, None),
        (CCI, [0.80, 0.93, 0.70, 0.65, 0.62, 0.63], -0.598, None),
    ],
)
def test_the_papers_six_models(x, y, r, interval):
    found = correlate(x, y, "pearson")
    assert (round(found.r, 3), found.n) == (r, 6)
    if interval:
        assert (round(found.lo, 2), round(found.hi, 2)) == interval


@pytest.mark.parametrize("seed", range(5))
def test_plain_correlations_equal_scipy(seed):
    x, y, _ = sample(seed)
    pearson, spearman = stats.pearsonr(x, y), stats.spearmanr(x, y)
    expected = (pearson.statistic, *pearson.confidence_interval(), pearson.pvalue, 40, None)
    assert astuple(correlate(x, y, "pearson")) == pytest.approx(expected)
    rho = spearman.statistic
    interval = np.tanh(stats.norm.interval(0.95, np.arctanh(rho), np.sqrt((1 + rho**2 / 2) / 37)))
    assert astuple(correlate(x, y, "spearman")) == pytest.approx((rho, *interval, spearman.pvalue, 40, None))


@both_methods
def test_partial_is_the_correlation_of_residuals(method):
    x, y, control = sample(0)
    r = stats.pearsonr(*residuals(x, y, control, method)).statistic
    variance = (1 + r**2 / 2 * (method == "spearman")) / 36
    interval = np.tanh(stats.norm.interval(0.95, np.arctanh(r), np.sqrt(variance)))
    p = stats.f.sf(37 * r**2 / (1 - r**2), 1, 37)
    assert astuple(correlate(x, y, method, control=control)) == pytest.approx((r, *interval, p, 40, None))


@both_methods
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [[6] * 5 + [5] * 2, [1] * 30 + [2] * 3, [1, 2, 3] * 70 + [4] * 5 + [900, 700]],
    ids=["even", "tiny", "mixed"],
)
@pytest.mark.parametrize("ties", ["some", "many", "outlier"])
def test_jackknife_equals_refitting_without_each_cluster(method, partial, sizes, ties):
    count, n = len(sizes), sum(sizes)
    table, clusters = sample(1, n), np.random.default_rng(0).permutation(np.arange(count).repeat(sizes))
    table[1] = table[1].round() if ties == "many" else table[1]
    table[0, 0] += 1e6 * (ties == "outlier")

    def z(x, y, control):
        return np.arctanh((stats.pearsonr(*residuals(x, y, control, method)) if partial else SCIPY[method](x, y))[0])

    pseudo = count * z(*table) - (count - 1) * np.array([z(*table[:, clusters != one]) for one in range(count)])
    spread = stats.t(count - 1, z(*table), stats.sem(pseudo))
    found = correlate(*table[:2], method, control=table[2] if partial else None, clusters=clusters)
    expected = (np.tanh(z(*table)), *np.tanh(spread.interval(0.95)), 2 * min(spread.cdf(0), spread.sf(0)), n, None)
    assert astuple(found) == pytest.approx(expected)


def test_clustered_intervals_cover_where_plain_ones_do_not():
    rng = np.random.default_rng(0)
    clusters = np.arange(20).repeat(8)
    plain = clustered = 0
    for _ in range(200):
        x, y = rng.normal(size=(2, 20))[:, clusters] + rng.normal(0, 0.4, (2, 160))
        found = correlate(x, y, "pearson", clusters=clusters)
        assert (found.p >= 0.05) == (found.lo <= 0 <= found.hi)
        clustered += found.p >= 0.05
        plain += correlate(x, y, "pearson").p >= 0.05
    assert plain < 150 < 180 < clustered


@both_methods
def test_singletons_order_scale_and_missing_rows_change_nothing(method):
    x, y, control = sample(2)
    clusters = np.arange(40) // 3
    assert correlate(x, y, method, clusters=range(40)) == correlate(x, y, method)
    padded = correlate([*x, None, 1, 1], [*y, 1, math.nan, 1], method, control=[*control, 1, 1, None])
    assert padded == correlate(x, y, method, control=control)
    order = np.random.default_rng(0).permutation(40)
    shuffled = correlate(x[order] * 1e200, y[order] * 1e-200, method, clusters=clusters[order])
    assert astuple(shuffled) == pytest.approx(astuple(correlate(x, y, method, clusters=clusters)))


@both_methods
@pytest.mark.parametrize("clusters", [None, "aabbcc"])
def test_perfect_correlation(method, clusters):
    found = correlate(CCI, [1 - 0.3 * x for x in CCI], method, clusters=clusters)
    assert found == Correlation(-1, n=6, reason=found.reason)


@both_methods
@pytest.mark.parametrize(
    ("x", "y", "control", "reason"),
    [
        ([], [], None, "fewer than 4"),
        ([1, 2, 3, None], [1, 3, 2, 4], None, "fewer than 4"),
        ([1, 2, 3, 4], [1, 3, 2, 4], [2, 1, 1, 2], "fewer than 5"),
        ([0] * 6, QACI, None, "constant"),
        ([0.3, 0.1 + 0.2] * 3, QACI, None, "constant"),
        (CCI, QACI, [128] * 6, "control is constant"),
        (CCI, QACI, [3 * x for x in QACI], "explains"),
    ],
)
def test_null_with_a_reason(method, x, y, control, reason):
    found = correlate(x, y, method, control=control)
    assert astuple(found)[:4] == (None,) * 4
    assert reason in found.reason


@pytest.mark.parametrize("clusters", ["aaaaaa", "aaaaab"])
def test_too_few_clusters_keep_r_but_give_no_interval(clusters):
    found = correlate(CCI, QACI, "pearson", clusters=clusters)
    assert astuple(found)[:4] == (correlate(CCI, QACI, "pearson").r, None, None, None)
    assert "clusters" in found.reason


def test_unknown_method():
    with pytest.raises(InputError, match="spearman"):
        correlate(CCI, QACI, "kendall")


@both_methods
def test_within_averages_the_groups_that_vary(method):
    x, y, _ = sample(3)
    groups = np.arange(40) % 5
    y[groups == 4] = 5
    inside = [SCIPY[method](x[groups == number], y[groups == number])[0] for number in range(4)]
    test = stats.ttest_1samp(inside, 0)
    expected = (np.mean(inside), *np.clip(test.confidence_interval(), -1, 1), test.pvalue, 4, None)
    assert astuple(correlate_within([*x, 1, None], [*y, 1, 1], [*groups, "a", "b"], method)) == pytest.approx(expected)


@both_methods
def test_within_too_few_groups(method):
    for found in correlate_within([], [], [], method), correlate_within([1, 2], [1, 2], "ab", method):
        assert (found.r, found.n, found.reason) == (None, 0, "no group in which both columns vary")
    assert astuple(correlate_within([1, 2], [2, 1], "aa", method))[:5] == (-1, None, None, None, 1)
