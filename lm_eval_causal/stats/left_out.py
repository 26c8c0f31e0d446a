"""Sums of products with each small cluster left out in turn, for the jackknife, without a pass over the rows for each.

Both functions take a table (columns, rows) and each row's cluster. They return (clusters, columns, columns): the sums
of products of the remaining rows' deviations from their own means.
"""

from itertools import combinations

import numpy as np


def value_products(table: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    centred = table - table.mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True)  # so that squares neither overflow nor vanish
    sums = np.array([np.bincount(cluster, column) for column in centred]).T
    own = np.array([[np.bincount(cluster, a * b) for a in centred] for b in centred]).T
    rest = len(cluster) - np.bincount(cluster)
    return centred @ centred.T - own - sums[:, :, None] * sums[:, None] / rest[:, None, None]


def rank_products(levels: np.ndarray, cluster: np.ndarray, small: np.ndarray) -> np.ndarray:
    """Of the ranks that the remaining rows have among themselves. It holds for the clusters marked `small` only.

    With h(d) = 1, 1/2 or 0 for d above, at or below 0, row i's rank from the top is the sum of h(x_j - x_i) over the
    rows j. Leaving out a cluster takes away its rows' terms, and the product of two such ranks is multiplied out.
    """
    count, rest = len(small), (len(cluster) - np.bincount(cluster)).astype(float)
    first, second = _pairs(cluster, small)
    products = np.empty((count, len(levels), len(levels)))
    ranks = [len(cluster) - _below(column, np.ones(len(cluster))) for column in levels]
    remaining = [
        rank - np.bincount(first, np.sign(column[second] - column[first]) / 2 + 0.5, len(cluster))
        for rank, column in zip(ranks, levels, strict=True)
    ]
    for a, column in enumerate(levels):  # the variance of ranks depends on their ties alone
        ties = np.bincount(column).astype(float)
        cells, taken = np.unique(cluster * len(ties) + column, return_counts=True)
        before = ties[cells % len(ties)]
        lost = np.bincount(cells // len(ties), before**3 - (before - taken) ** 3)
        products[:, a, a] = (rest**3 - (ties**3).sum() + lost) / 12
    for a, b in combinations(range(len(levels)), 2):
        lost = _below(levels[a], ranks[b]) + _below(levels[b], ranks[a]) + remaining[a] * remaining[b]
        twice = np.bincount(cluster[first], _below_both(levels[a], levels[b], first, second), count)
        products[:, a, b] = products[:, b, a] = ranks[a] @ ranks[b] - np.bincount(cluster, lost) + twice - rest**3 / 4
    return products


def _pairs(cluster: np.ndarray, small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of rows within a small cluster, each row with itself too."""
    order, sizes = np.argsort(cluster), np.bincount(cluster)
    partners = (sizes * small)[cluster]
    first = np.repeat(np.arange(len(cluster)), partners)
    offsets = np.arange(len(first)) - (np.cumsum(partners) - partners)[first]
    return first, order[(np.cumsum(sizes) - sizes)[cluster[first]] + offsets]


def _below(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the weight of the rows below it, with ties counting half."""
    at = np.bincount(levels, weights)
    return (np.cumsum(at) - at / 2)[levels]


def _below_both(x: np.ndarray, y: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, how many rows are below its first row in x and below its second in y, with ties counting half.

    The levels under a limit fall into one block for each bit that is set in the limit, as in a Fenwick tree.
    """
    if y.max() > x.max():
        x, y, first, second = y, x, second, first
    span, found = x.max() + 2, np.zeros(len(first))
    for bit in range(int(y.max() + 1).bit_length()):
        keys = np.sort((y >> bit) * span + x)
        for limit in (y[second] >> bit, (y[second] + 1) >> bit):
            pairs = np.flatnonzero(limit & 1)
            block = (limit[pairs] - 1) * span
            start, below, through = np.searchsorted(keys, [block, block + x[first[pairs]], block + x[first[pairs]] + 1])
            found[pairs] += (below + through) / 4 - start / 2
    return found
