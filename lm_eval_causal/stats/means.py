"""Means and corpus scores such as chrF, with 95% confidence intervals that allow for clusters of dependent rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lm_eval_causal.stats.basics import (
    Labels,
    Numbers,
    clustered_stderr,
    complete_rows,
    count_clusters,
    jackknife_stderr,
    numbered,
    t_interval,
)

CorpusScore = Callable[[np.ndarray], float]  # a score such as chrF, from the sum of the documents' statistics


@dataclass(frozen=True)
class Estimate:
    """A value with its uncertainty.

    Attributes:
        value: The estimate. None where there is no data.
        stderr: Its standard error. This and the interval are None with fewer than two clusters.
        lo: The lower end of the 95% confidence interval.
        hi: The upper end.
        n: The number of rows that were used.
    """

    value: float | None
    stderr: float | None = None
    lo: float | None = None
    hi: float | None = None
    n: int = 0

    @classmethod
    def of(cls, value: float | None, stderr: float | None, df: int, n: int = 0) -> Self:
        """An estimate with the t interval that follows from its standard error.

        Args:
            value: The estimate.
            stderr: Its standard error. None gives no interval.
            df: The standard error's degrees of freedom: the number of clusters less 1.
            n: The number of rows that were used.
        """
        if value is None or stderr is None or df < 1:
            return cls(value, n=n)
        lo, hi = t_interval(value, stderr, df)
        return cls(value, stderr, lo, hi, n)

    def is_above(self, level: float) -> bool:
        """Whether the whole interval lies above `level`. False where there is no interval."""
        return self.lo is not None and self.lo > level

    def is_below(self, level: float) -> bool:
        """Whether the whole interval lies below `level`. False where there is no interval."""
        return self.hi is not None and self.hi < level


def average(values: Iterable[float | None]) -> float | None:
    """The plain mean of the values that are not None. None if there are none."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    if len(present) == 1:
        return present[0]  # without a division, a count stays an int
    return sum(present) / len(present)


def mean(values: Numbers, clusters: Labels | None = None) -> Estimate:
    """The mean over rows, with a cluster-robust standard error.

    Args:
        values: One value a row.
        clusters: Each row's cluster. None takes the rows as independent.
    """
    table, cluster_ids = complete_rows([values], clusters)
    return clustered_mean(table[0], cluster_ids)


def clustered_mean(values: np.ndarray, cluster_ids: np.ndarray) -> Estimate:
    """Compute a mean and its cluster-robust standard error, given no missing values and cluster ids numbered from 0."""
    n = len(values)
    if n == 0:
        return Estimate(None)
    value = math.fsum(values) / n
    num_clusters = count_clusters(cluster_ids)
    if num_clusters < 2:
        return Estimate(value, n=n)
    stderr = clustered_stderr(values - value, cluster_ids) / n
    return Estimate.of(value, stderr, num_clusters - 1, n)


def column_means(table: np.ndarray, clusters: Labels) -> list[Estimate]:
    """Compute each column's mean with a cluster-robust standard error, much faster than calling `mean` per column.

    Args:
        table: The values, as (rows, columns). NaN is missing, and drops only its own cell.
        clusters: Each row's cluster.
    """
    cluster_ids = numbered(clusters)
    by_cluster = np.argsort(cluster_ids, kind="stable")
    table = table[by_cluster]
    _, cluster_starts = np.unique(cluster_ids[by_cluster], return_index=True)
    # `cluster_sizes` and `cluster_sums` both have the shape (clusters, columns).
    cluster_sizes = np.add.reduceat(~np.isnan(table), cluster_starts, dtype=int)
    cluster_sums = np.add.reduceat(np.nan_to_num(table), cluster_starts)

    # The arrays below hold one value per column. Clipping divisors at 1 only affects columns with too little data.
    num_rows = cluster_sizes.sum(axis=0)
    num_clusters = np.count_nonzero(cluster_sizes, axis=0)
    means = cluster_sums.sum(axis=0) / num_rows.clip(1)
    squared_residuals = ((cluster_sums - cluster_sizes * means) ** 2).sum(axis=0)
    stderrs = np.sqrt(num_clusters / (num_clusters - 1).clip(1) * squared_residuals) / num_rows.clip(1)

    estimates = []
    for column, n in enumerate(num_rows.tolist()):
        value = float(means[column]) if n else None
        df = int(num_clusters[column]) - 1
        estimates.append(Estimate.of(value, float(stderrs[column]), df, n))
    return estimates


def corpus(
    statistics: Sequence[Sequence[float] | None], score: CorpusScore, clusters: Labels | None = None
) -> Estimate:
    """A corpus score, such as chrF or TER, with a jackknife standard error.

    Args:
        statistics: Each document's counts, such as its edits and its reference's length. None is missing.
        score: Turns a sum of such counts into the score.
        clusters: Each document's cluster. None takes the documents as independent.
    """
    width = next((len(row) for row in statistics if row is not None), 1)
    rows = [[math.nan] * width if row is None else row for row in statistics]
    columns = np.array(rows, dtype=float).reshape(-1, width).T
    table, cluster_ids = complete_rows(columns, clusters)
    n = len(cluster_ids)
    if n == 0:
        return Estimate(None)

    cluster_sums = np.stack([np.bincount(cluster_ids, weights=column) for column in table], axis=1)
    total = cluster_sums.sum(axis=0)
    value = float(score(total))
    num_clusters = count_clusters(cluster_ids)
    if num_clusters < 2:
        return Estimate(value, n=n)
    leave_one_out = np.array([score(remaining) for remaining in total - cluster_sums])
    return Estimate.of(value, jackknife_stderr(leave_one_out), num_clusters - 1, n)
