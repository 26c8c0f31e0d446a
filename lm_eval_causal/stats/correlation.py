"""Pearson and Spearman correlations: plain, partial, clustered, and within groups."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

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
from lm_eval_causal.stats.left_out import rank_products, value_products
from lm_eval_causal.stats.paired import paired

Method = Literal["pearson", "spearman"]
METHODS: tuple[Method, ...] = ("pearson", "spearman")

_ROUNDING = 1e-12  # a relative spread below this is rounding, not variation
_ROWS_PER_PAIR = 200  # that take as long to go through as one pair of a cluster's rows in `rank_products`


@dataclass(frozen=True)
class Correlation:
    """r over n points, with its 95% interval and two-sided p-value. `reason` says why any of them is None."""

    r: float | None
    lo: float | None = None
    hi: float | None = None
    p: float | None = None
    n: int = 0
    reason: str | None = None


def correlate(
    x: Numbers, y: Numbers, method: Method, *, control: Numbers | None = None, clusters: Labels | None = None
) -> Correlation:
    """The correlation of x and y with a Fisher interval; the partial correlation where `control` is given."""
    if method not in METHODS:
        raise InputError(f"Unknown correlation method {method!r}. Use 'pearson' or 'spearman'.")
    table, cluster = complete_rows([x, y] if control is None else [x, y, control], clusters)
    n, count = len(cluster), count_clusters(cluster)
    spent = len(table) + 1  # degrees of freedom that Fisher's z loses: 3, or 4 with a control
    if n <= spent:
        return Correlation(None, n=n, reason=f"fewer than {spent + 1} points")
    if _constant(table[:2]).any():
        return Correlation(None, n=n, reason="a column is constant")
    if _constant(table[2:]).any():
        return Correlation(None, n=n, reason="the control is constant, so the plain correlation already holds it fixed")

    if method == "spearman":
        table = _levels(table)
    r = _coefficient(table, method)
    if r is None:
        return Correlation(None, n=n, reason="the control explains a column completely")
    if count < 2:
        return Correlation(r, n=n, reason="an interval needs at least 2 clusters")
    if abs(r) == 1:
        return Correlation(r, r, r, 0.0, n)
    if count < n:
        return _jackknife(r, table, cluster, method)

    variance = (1 + r * r / 2 if method == "spearman" else 1) / (n - spent)
    z, half = math.atanh(r), NormalDist().inv_cdf(0.975) * math.sqrt(variance)
    df = n - spent + 1
    return Correlation(r, math.tanh(z - half), math.tanh(z + half), t_test(r, math.sqrt((1 - r * r) / df), df), n)


def correlate_within(x: Numbers, y: Numbers, groups: Labels, method: Method) -> Correlation:
    """The mean correlation inside the groups where both columns vary, with a t interval over those n groups."""
    table, group = complete_rows([x, y], groups)
    inside = _inside_groups(table, group, method) if len(group) else np.empty(0)
    test = paired(inside, np.zeros(len(inside)))
    if test.n == 0:
        return Correlation(None, n=0, reason="no group in which both columns vary")
    if test.lo is None or test.hi is None:
        return Correlation(test.value, n=test.n, reason="an interval needs at least 2 groups")
    return Correlation(test.value, max(test.lo, -1.0), min(test.hi, 1.0), test.p, test.n)


def _inside_groups(table: np.ndarray, group: np.ndarray, method: Method) -> np.ndarray:
    """r in each group where both columns vary."""
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    table, group, starts = table[:, order], group[order], np.cumsum(sizes) - sizes
    if method == "spearman":  # ranked by group first, a row has its rank inside its group, plus a constant
        table = np.array([_ranks(column) for column in _levels(group * len(group) + _levels(table))])
    highest, lowest = np.maximum.reduceat(table, starts, axis=1), np.minimum.reduceat(table, starts, axis=1)
    varies = (highest - lowest > _ROUNDING * np.maximum(highest, -lowest)).all(axis=0)
    centred = table - (np.add.reduceat(table, starts, axis=1) / sizes)[:, group]
    x, y = centred / np.where(varies, highest - lowest, np.inf)[:, group]
    xy, xx, yy = (np.bincount(group, product)[varies] for product in (x * y, x * x, y * y))
    r = xy / np.sqrt(xx * yy)
    return np.where(np.abs(r) > 1 - _ROUNDING, np.sign(r), r)


def _without_each(table: np.ndarray, cluster: np.ndarray, method: Method) -> np.ndarray:
    """r without each cluster, all at once; NaN where that would be slow or lose digits."""
    small = np.bincount(cluster) ** 2 <= max(1, len(cluster) / _ROWS_PER_PAIR)
    products = rank_products(table, cluster, small) if method == "spearman" else value_products(table, cluster)
    squares = products.diagonal(axis1=1, axis2=2)
    sound = (squares > squares.max(axis=0) / 2).all(axis=1) & (small | (method == "pearson"))
    with np.errstate(all="ignore"):
        if len(table) == 3:
            products = products - products[:, :, 2:] * products[:, 2:] / products[:, 2:, 2:]
            sound &= (products.diagonal(axis1=1, axis2=2) > 1e-4 * squares)[:, :2].all(axis=1)
        r = products[:, 0, 1] / np.sqrt(products[:, 0, 0] * products[:, 1, 1])
    return np.where(sound & (np.abs(r) < 0.9999), r, np.nan)


def _jackknife(r: float, table: np.ndarray, cluster: np.ndarray, method: Method) -> Correlation:
    """The interval and the test share one standard error, so p < 0.05 exactly where the interval excludes 0."""
    n, count = len(cluster), count_clusters(cluster)
    left_out = np.arctanh(_without_each(table, cluster, method))
    for number in np.flatnonzero(np.isnan(left_out)):
        rest = _coefficient(table.compress(cluster != number, axis=1), method)
        if rest is None or abs(rest) == 1:
            return Correlation(r, n=n, reason="without one of its clusters the correlation is undefined or perfect")
        left_out[number] = math.atanh(rest)
    z, stderr = math.atanh(r), jackknife_stderr(left_out)
    lo, hi = t_interval(z, stderr, count - 1)
    return Correlation(r, math.tanh(lo), math.tanh(hi), t_test(z, stderr, count - 1), n)


def _constant(table: np.ndarray) -> np.ndarray:
    highest, lowest = table.max(axis=1), table.min(axis=1)
    return highest - lowest <= _ROUNDING * np.maximum(highest, -lowest)


def _levels(table: np.ndarray) -> np.ndarray:
    """Number each column's distinct values in order, so that the jackknife can rank any subset without sorting."""
    return np.array([np.unique(column, return_inverse=True)[1] for column in table])


def _ranks(levels: np.ndarray) -> np.ndarray:
    ties = np.bincount(levels)
    return (np.cumsum(ties) - ties / 2)[levels]


def _coefficient(table: np.ndarray, method: Method) -> float | None:
    """r of the first two columns, less any third; None where undefined. Spearman's table holds `_levels`."""
    constant = _constant(table)
    if constant[:2].any():
        return None
    if method == "spearman":
        table = np.array([_ranks(column) for column in table])
    table = table[~constant]
    centred = table - table.mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True)  # so that squares neither overflow nor vanish
    products = centred @ centred.T
    if len(table) == 3:
        residual = products - np.outer(products[2], products[2]) / products[2, 2]
        if (residual.diagonal()[:2] <= _ROUNDING * products.diagonal()[:2]).any():
            return None
        products = residual
    r = float(products[0, 1] / math.sqrt(products[0, 0] * products[1, 1]))
    return math.copysign(1.0, r) if abs(r) > 1 - _ROUNDING else r
