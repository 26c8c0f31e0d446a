"""Computes Pearson's and Spearman's correlation coefficients, plain or partial, without confidence intervals.

A `table` is an array (columns, rows) whose columns are x, y and, for a partial correlation, the control. For Spearman's
coefficient it holds `dense_ranks`, from which any subset of the rows can be ranked without sorting again.
"""

import math
from typing import Literal

import numpy as np

Method = Literal["pearson", "spearman"]

RELATIVE_ROUNDING = 1e-12  # a relative difference below this is rounding error


def coefficient(table: np.ndarray, method: Method) -> float | None:
    """Correlate the first two variables in `table`, controlling for the third if there is one. None if undefined."""
    constant = is_constant(table)
    if constant[:2].any():
        return None
    if method == "spearman":
        table = np.array([midranks(column) for column in table])
    table = table[~constant]  # a constant control variable has no effect

    deviations = scaled_deviations(table)
    scatter = deviations @ deviations.T
    if len(table) == 3:  # there is a control variable, so this is a partial correlation
        # The sums of squares and cross-products of x's and y's residuals, after regression on the control variable.
        residual = scatter - np.outer(scatter[2], scatter[2]) / scatter[2, 2]
        if (residual.diagonal()[:2] <= RELATIVE_ROUNDING * scatter.diagonal()[:2]).any():
            return None
        scatter = residual
    r = float(scatter[0, 1] / math.sqrt(scatter[0, 0] * scatter[1, 1]))
    return math.copysign(1.0, r) if abs(r) > 1 - RELATIVE_ROUNDING else r


def coefficients_within(table: np.ndarray, group_ids: np.ndarray, method: Method) -> np.ndarray:
    """Correlate x and y within each group of rows, vectorised. Groups in which x or y is constant are skipped.

    Args:
        table: The values of x and y, also for Spearman's coefficient.
        group_ids: Each row's group, numbered from 0 without gaps.
        method: Which coefficient.
    """
    if len(group_ids) == 0:
        return np.empty(0)
    by_group = np.argsort(group_ids, kind="stable")
    table = table[:, by_group]
    group_ids = group_ids[by_group]
    group_sizes = np.bincount(group_ids)
    group_starts = np.cumsum(group_sizes) - group_sizes
    if method == "spearman":
        # Rank all rows by (group, value). That gives within-group ranks plus an offset, which correlation ignores.
        sort_keys = group_ids * len(group_ids) + dense_ranks(table)
        table = np.array([midranks(column) for column in dense_ranks(sort_keys)])

    # `highest`, `lowest` and `means` each have the shape (columns, groups).
    highest = np.maximum.reduceat(table, group_starts, axis=1)
    lowest = np.minimum.reduceat(table, group_starts, axis=1)
    means = np.add.reduceat(table, group_starts, axis=1) / group_sizes
    both_vary = ~_equal_but_for_rounding(highest, lowest).any(axis=0)

    # Scale each group by its range, so that squares neither overflow nor underflow.
    scales = np.where(both_vary, highest - lowest, np.inf)
    x, y = (table - means[:, group_ids]) / scales[:, group_ids]
    sum_xy = np.bincount(group_ids, x * y)[both_vary]
    sum_xx = np.bincount(group_ids, x * x)[both_vary]
    sum_yy = np.bincount(group_ids, y * y)[both_vary]
    r = sum_xy / np.sqrt(sum_xx * sum_yy)
    return np.where(np.abs(r) > 1 - RELATIVE_ROUNDING, np.sign(r), r)


def is_constant(table: np.ndarray) -> np.ndarray:
    """For each column, whether its values differ by no more than rounding error."""
    return _equal_but_for_rounding(table.max(axis=1), table.min(axis=1))


def scaled_deviations(table: np.ndarray) -> np.ndarray:
    """Centre each column and scale it into [-1, 1], so that squares neither overflow nor underflow."""
    deviations = table - table.mean(axis=1, keepdims=True)
    return deviations / np.abs(deviations).max(axis=1, keepdims=True)


def dense_ranks(table: np.ndarray) -> np.ndarray:
    """Number each column's distinct values in ascending order, from 0."""
    return np.array([np.unique(column, return_inverse=True)[1] for column in table])


def midranks(column: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Compute each row's midrank: the number of rows below it, where ties and the row itself count half.

    Args:
        column: One column of `dense_ranks`.
        weights: How much each row counts. By default, 1.
    """
    ties = np.bincount(column, weights)
    return (np.cumsum(ties) - ties / 2)[column]


def _equal_but_for_rounding(highest: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    magnitude = np.maximum(highest, -lowest)
    return highest - lowest <= RELATIVE_ROUNDING * magnitude
