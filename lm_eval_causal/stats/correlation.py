"""Pearson and Spearman correlations with their intervals: plain, partial, clustered, and within groups."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.stats.basics import (
    Labels,
    Numbers,
    complete_rows,
    count_clusters,
    jackknife_stderr,
    t_interval,
    t_test,
)
from lm_eval_causal.stats.coefficient import Method, coefficient, coefficients_within, dense_ranks, is_constant
from lm_eval_causal.stats.leave_one_out import leave_one_out_coefficients
from lm_eval_causal.stats.means import mean

METHODS: tuple[Method, ...] = ("pearson", "spearman")


@dataclass(frozen=True)
class Correlation:
    """A correlation with its uncertainty.

    Attributes:
        r: The coefficient.
        lo: The lower end of its 95% confidence interval.
        hi: The upper end.
        p: The two-sided p-value against no correlation.
        n: The number of points that were used, or of groups for `correlate_within`.
        reason: Why any of the above is None.
    """

    r: float | None
    lo: float | None = None
    hi: float | None = None
    p: float | None = None
    n: int = 0
    reason: str | None = None


def correlate(
    x: Numbers, y: Numbers, method: Method, *, control: Numbers | None = None, clusters: Labels | None = None
) -> Correlation:
    """Compute the correlation of `x` and `y`, with a 95% confidence interval from Fisher's z transform.

    Args:
        x: One value a row.
        y: Another value for each row.
        method: "pearson" or "spearman".
        control: A third value to hold fixed, which gives the partial correlation.
        clusters: Each row's cluster. Where rows share one, the interval comes from a jackknife over the clusters.
    """
    if method not in METHODS:
        raise InputError(f"Unknown correlation method {method!r}. Use 'pearson' or 'spearman'.")
    columns = [x, y] if control is None else [x, y, control]
    table, cluster_ids = complete_rows(columns, clusters)
    n = len(cluster_ids)
    num_controls = len(columns) - 2
    min_points = 4 + num_controls
    if n < min_points:
        return Correlation(None, n=n, reason=f"fewer than {min_points} points")
    if is_constant(table[:2]).any():
        return Correlation(None, n=n, reason="a column is constant")
    if is_constant(table[2:]).any():
        return Correlation(None, n=n, reason="the control is constant, so the plain correlation already holds it fixed")

    if method == "spearman":
        table = dense_ranks(table)
    r = coefficient(table, method)
    if r is None:
        return Correlation(None, n=n, reason="the control explains a column completely")
    num_clusters = count_clusters(cluster_ids)
    if num_clusters < 2:
        return Correlation(r, n=n, reason="an interval needs at least 2 clusters")
    if abs(r) == 1:
        return Correlation(r, n=n, reason="a perfect correlation has no interval")
    if num_clusters < n:
        return _with_jackknife_interval(r, table, cluster_ids, method)
    return _with_fisher_interval(r, n, num_controls, method)


def correlate_within(x: Numbers, y: Numbers, groups: Labels, method: Method) -> Correlation:
    """The mean of the correlations inside groups, with a t interval over the groups.

    Args:
        x: One value a row.
        y: Another value for each row.
        groups: Each row's group, such as the question that it answers. A group counts if both columns vary in it.
        method: "pearson" or "spearman".
    """
    table, group_ids = complete_rows([x, y], groups)
    coefficients = coefficients_within(table, group_ids, method)
    test = mean(coefficients)
    if test.n == 0:
        return Correlation(None, n=0, reason="no group in which both columns vary")
    if test.value is None or test.stderr is None or test.lo is None or test.hi is None:
        return Correlation(test.value, n=test.n, reason="an interval needs at least 2 groups")
    if test.lo == test.hi:
        return Correlation(test.value, n=test.n, reason="every group has the same correlation, so there is no interval")
    p = t_test(test.value, test.stderr, test.n - 1)
    return Correlation(test.value, lo=max(test.lo, -1.0), hi=min(test.hi, 1.0), p=p, n=test.n)


def _with_fisher_interval(r: float, n: int, num_controls: int, method: Method) -> Correlation:
    """Add the usual Fisher z interval and t test to a correlation of `n` independent points."""
    inflation = 1 + r * r / 2 if method == "spearman" else 1  # Bonett and Wright's correction for ranks
    z_variance = inflation / (n - 3 - num_controls)
    z = math.atanh(r)
    half_width = NormalDist().inv_cdf(0.975) * math.sqrt(z_variance)
    df = n - 2 - num_controls
    p = t_test(r, math.sqrt((1 - r * r) / df), df)
    return Correlation(r, lo=math.tanh(z - half_width), hi=math.tanh(z + half_width), p=p, n=n)


def _with_jackknife_interval(r: float, table: np.ndarray, cluster_ids: np.ndarray, method: Method) -> Correlation:
    """Add a cluster jackknife interval and p-value to the correlation `r`. They share a standard error, so agree."""
    n = len(cluster_ids)
    coefficients = leave_one_out_coefficients(table, cluster_ids, method)
    if coefficients is None:
        return Correlation(r, n=n, reason="without one of its clusters the correlation is undefined or perfect")
    z = math.atanh(r)
    stderr = jackknife_stderr(np.arctanh(coefficients))
    df = count_clusters(cluster_ids) - 1
    lo, hi = t_interval(z, stderr, df)
    return Correlation(r, lo=math.tanh(lo), hi=math.tanh(hi), p=t_test(z, stderr, df), n=n)
