"""A correlation with each cluster left out in turn, for the jackknife.

Computing it afresh for each cluster would take clusters × rows steps. Instead, each cluster's terms are subtracted from
the *scatter matrix*: the sums of products of the columns' deviations from their means. Only the clusters for which that
would be slow or imprecise are computed afresh. Tables are those of `coefficient.py`.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from lm_eval_causal.stats.coefficient import Method, coefficient, midranks, scaled_deviations

# For Spearman's correlation, removing a cluster by subtracting its terms costs one step per pair of its rows.
# One such per-pair step takes as long as recomputing a correlation from scratch on this many rows.
_ROWS_PER_PAIR = 200

# Limits past which subtracting a cluster's terms is imprecise: little sum of squares left, or a correlation near ±1.
_MIN_SHARE_WITHOUT_CLUSTER = 0.5
_MIN_SHARE_WITHOUT_CONTROL = 1e-4
_MAX_PRECISE_COEFFICIENT = 0.9999


class _RowPairs(NamedTuple):
    """Pairs of row numbers, as two arrays of equal length."""

    first: np.ndarray
    second: np.ndarray


def leave_one_out_coefficients(table: np.ndarray, cluster_ids: np.ndarray, method: Method) -> np.ndarray | None:
    """Compute the correlation with each cluster left out in turn. None if any result is undefined, 1 or -1.

    Args:
        table: The columns x, y and any control variable, as for `coefficient`.
        cluster_ids: Each row's cluster, numbered from 0 without gaps.
        method: Which coefficient.
    """
    coefficients = _by_subtraction(table, cluster_ids, method)
    for cluster in np.flatnonzero(np.isnan(coefficients)):
        other_rows = table.compress(cluster_ids != cluster, axis=1)
        r = coefficient(other_rows, method)
        if r is None or abs(r) == 1:
            return None
        coefficients[cluster] = r
    return coefficients


def _by_subtraction(table: np.ndarray, cluster_ids: np.ndarray, method: Method) -> np.ndarray:
    """Compute the correlation with each cluster left out, by subtracting the cluster's terms from the full sums.
    The result is NaN for a cluster where that shortcut would be slow or imprecise.
    """
    cluster_sizes = np.bincount(cluster_ids)
    if method == "spearman":
        usable = cluster_sizes**2 <= max(1, len(cluster_ids) / _ROWS_PER_PAIR)
        scatter = _rank_scatter(table, cluster_ids, usable)
    else:
        usable = np.full(len(cluster_sizes), True)
        scatter = _value_scatter(table, cluster_ids)

    squares = scatter.diagonal(axis1=1, axis2=2)  # (clusters, columns)
    usable &= (squares > _MIN_SHARE_WITHOUT_CLUSTER * squares.max(axis=0)).all(axis=1)
    with np.errstate(all="ignore"):  # clusters that are not usable may divide by 0
        if len(table) == 3:  # there is a control variable, so this is a partial correlation
            scatter = scatter - scatter[:, :, 2:] * scatter[:, 2:] / scatter[:, 2:, 2:]
            residual_squares = scatter.diagonal(axis1=1, axis2=2)
            usable &= (residual_squares[:, :2] > _MIN_SHARE_WITHOUT_CONTROL * squares[:, :2]).all(axis=1)
        r = scatter[:, 0, 1] / np.sqrt(scatter[:, 0, 0] * scatter[:, 1, 1])
    usable &= np.abs(r) < _MAX_PRECISE_COEFFICIENT
    return np.where(usable, r, np.nan)


def _value_scatter(table: np.ndarray, cluster_ids: np.ndarray) -> np.ndarray:
    """Compute scatter matrices (unscaled covariances) with each cluster left out, as (clusters, columns, columns)."""
    deviations = scaled_deviations(table)
    cluster_sums = np.array([np.bincount(cluster_ids, column) for column in deviations]).T
    cluster_products = np.array([[np.bincount(cluster_ids, x * y) for x in deviations] for y in deviations]).T
    num_remaining = _num_remaining(cluster_ids)
    # Leaving a cluster out shifts the mean, so recentre the sums of products on the remaining rows' mean.
    recentring = cluster_sums[:, :, None] * cluster_sums[:, None] / num_remaining[:, None, None]
    return deviations @ deviations.T - cluster_products - recentring


def _rank_scatter(table: np.ndarray, cluster_ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Compute the scatter matrix (unnormalised covariance) of the ranks, re-ranking with each cluster left out.
    The result's shape is (clusters, columns, columns).

    The result is meaningless for a cluster that is False in `wanted`.
    """
    pairs = _pairs_within_clusters(cluster_ids, wanted)
    num_columns = len(table)
    scatter = np.empty((len(wanted), num_columns, num_columns))
    for i in range(num_columns):
        scatter[:, i, i] = _rank_squares(table[i], cluster_ids)
    for i, j in combinations(range(num_columns), 2):
        scatter[:, i, j] = _rank_products(table[i], table[j], cluster_ids, pairs)
        scatter[:, j, i] = scatter[:, i, j]
    return scatter


def _rank_squares(column: np.ndarray, cluster_ids: np.ndarray) -> np.ndarray:
    """Compute the ranks' sum of squares with each cluster left out: (n³ - Σt³) / 12, for n rows and tie sizes t."""
    tie_sizes = np.bincount(column).astype(float)
    num_values = len(tie_sizes)
    # Count the rows of each (cluster, value): leaving that cluster out removes this many of the ties at that value.
    keys, num_removed = np.unique(cluster_ids * num_values + column, return_counts=True)
    key_clusters, key_values = np.divmod(keys, num_values)
    size_before = tie_sizes[key_values]
    size_after = size_before - num_removed
    removed_cubes = np.bincount(key_clusters, size_before**3 - size_after**3)
    return (_num_remaining(cluster_ids) ** 3 - (tie_sizes**3).sum() + removed_cubes) / 12


def _rank_products(x: np.ndarray, y: np.ndarray, cluster_ids: np.ndarray, pairs: _RowPairs) -> np.ndarray:
    """Compute the sum of products of x's and y's centred ranks, with each cluster left out in turn.

    Ranks are counted from the top: a row's rank R is the number of rows above it, where ties count half. Without a
    cluster it is R - C, where C counts only that cluster's rows. So over all rows, the products sum to

        Σ Rx Ry - Σ Cx Ry - Σ Rx Cy + Σ Cx Cy

    and each of the last three sums can be rewritten with one term for each row, or pair of rows, of the cluster.
    The products of the cluster's own rows are then subtracted, and so is the product of the means.
    """
    num_rows = len(cluster_ids)
    num_remaining = _num_remaining(cluster_ids)
    x_ranks = num_rows - midranks(x)
    y_ranks = num_rows - midranks(y)

    # Each row's term of the docstring's Σ Cx Ry + Σ Rx Cy: the y ranks summed over rows below it in x, and vice versa.
    mixed_terms = midranks(x, weights=y_ranks) + midranks(y, weights=x_ranks)
    own_products = (x_ranks - _count_above_in_cluster(x, pairs)) * (y_ranks - _count_above_in_cluster(y, pairs))
    subtracted = np.bincount(cluster_ids, mixed_terms + own_products)
    sum_cx_cy = np.bincount(cluster_ids[pairs.first], _count_below_both(x, y, pairs), minlength=len(num_remaining))
    product_of_means = num_remaining**3 / 4  # n ranks, whose mean is n / 2 in each column
    return x_ranks @ y_ranks - subtracted + sum_cx_cy - product_of_means


def _num_remaining(cluster_ids: np.ndarray) -> np.ndarray:
    """Count the rows outside each cluster, as floats, because callers cube the counts and integers could overflow."""
    return (len(cluster_ids) - np.bincount(cluster_ids)).astype(float)


def _pairs_within_clusters(cluster_ids: np.ndarray, wanted: np.ndarray) -> _RowPairs:
    """List every ordered pair of rows, self-pairs included, within each cluster that is True in the mask `wanted`."""
    rows_by_cluster = np.argsort(cluster_ids)
    cluster_sizes = np.bincount(cluster_ids)
    cluster_starts = np.cumsum(cluster_sizes) - cluster_sizes

    num_partners = np.where(wanted, cluster_sizes, 0)[cluster_ids]
    first = np.repeat(np.arange(len(cluster_ids)), num_partners)
    start_of_rows_pairs = np.cumsum(num_partners) - num_partners
    partner_number = np.arange(len(first)) - start_of_rows_pairs[first]
    second = rows_by_cluster[cluster_starts[cluster_ids[first]] + partner_number]
    return _RowPairs(first, second)


def _count_above_in_cluster(column: np.ndarray, pairs: _RowPairs) -> np.ndarray:
    """For each row, the number of its cluster's rows that are above it, where ties count half."""
    second_is_above = np.sign(column[pairs.second] - column[pairs.first]) / 2 + 0.5  # 1, 1/2 or 0
    return np.bincount(pairs.first, second_is_above, minlength=len(column))


def _count_below_both(x: np.ndarray, y: np.ndarray, pairs: _RowPairs) -> np.ndarray:
    """For each pair of row indices (i, j) in `pairs`, count the rows with x < x[i] and y < y[j]. Ties count half.

    As in a Fenwick tree, the y values under a limit fall into one block for each bit that is set in the limit. For each
    bit, the rows are sorted by block and then by x, so that a binary search counts a block's rows below any x.
    """
    if y.max() > x.max():  # the loop runs over the bits of y, so let that be the column with fewer values
        return _count_below_both(y, x, _RowPairs(pairs.second, pairs.first))

    x_limits = x[pairs.first]
    y_limits = y[pairs.second]
    keys_per_block = x.max() + 2
    counts = np.zeros(len(x_limits))
    for bit in range(int(y.max() + 1).bit_length()):
        sorted_keys = np.sort((y >> bit) * keys_per_block + x)
        # For ties to count half, average four counts: with and without the ties in y, and likewise in x.
        for blocks_below in (y_limits >> bit, (y_limits + 1) >> bit):
            has_block = np.flatnonzero(blocks_below & 1)
            first_key = (blocks_below[has_block] - 1) * keys_per_block
            limit_key = first_key + x_limits[has_block]
            block_start = np.searchsorted(sorted_keys, first_key)
            num_below = np.searchsorted(sorted_keys, limit_key, "left") - block_start
            num_below_or_equal = np.searchsorted(sorted_keys, limit_key, "right") - block_start
            counts[has_block] += (num_below + num_below_or_equal) / 4
    return counts
