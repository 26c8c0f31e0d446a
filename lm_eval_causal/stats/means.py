"""Means and corpus scores, with 95% intervals that allow for clusters."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lm_eval_causal.stats.basics import (
    Labels,
    Numbers,
    complete_rows,
    count_clusters,
    jackknife_stderr,
    numbered,
    t_interval,
)


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error and 95% t interval, from n items. Those need two items or clusters."""

    value: float | None
    stderr: float | None = None
    lo: float | None = None
    hi: float | None = None
    n: int = 0

    @classmethod
    def of(cls, value: float | None, stderr: float | None, df: int, n: int = 0) -> Self:
        """With the interval that follows from a standard error with `df` degrees of freedom, if there is one."""
        if value is None or stderr is None or df < 1:
            return cls(value, n=n)
        return cls(value, stderr, *t_interval(value, stderr, df), n)


def average(values: Iterable[float | None]) -> float | None:
    """The plain mean of the values that are not None."""
    present = [value for value in values if value is not None]
    if len(present) == 1:
        return present[0]  # a count stays a whole number
    return sum(present) / len(present) if present else None


def mean(values: Numbers, clusters: Labels | None = None) -> Estimate:
    """The mean over items, with a cluster-robust standard error."""
    (kept,), cluster = complete_rows([values], clusters)
    return clustered_mean(kept, cluster)


def clustered_mean(values: np.ndarray, cluster: np.ndarray) -> Estimate:
    """`mean` of values that have been through `complete_rows`."""
    n, count = len(values), count_clusters(cluster)
    value = math.fsum(values) / n if n else None
    if value is None or count < 2:
        return Estimate(value, n=n)
    residuals = np.bincount(cluster, weights=values - value)
    stderr = math.sqrt(count / (count - 1) * (residuals @ residuals)) / n
    return Estimate.of(value, stderr, count - 1, n)


def column_means(table: np.ndarray, clusters: Labels) -> list[Estimate]:
    """`mean` of each column of a table (items, columns), in which NaN is missing."""
    order = np.argsort(cluster := numbered(clusters), kind="stable")
    starts, present = np.unique(cluster[order], return_index=True)[1], ~np.isnan(table[order])
    sizes, sums = np.add.reduceat(present, starts, dtype=int), np.add.reduceat(np.nan_to_num(table[order]), starts)
    n, count = sizes.sum(axis=0), np.count_nonzero(sizes, axis=0)
    values = sums.sum(axis=0) / n.clip(1)
    stderrs = np.sqrt(count / (count - 1).clip(1) * ((sums - sizes * values) ** 2).sum(axis=0)) / n.clip(1)
    columns = zip(values.tolist(), stderrs.tolist(), count.tolist(), n.tolist(), strict=True)
    return [Estimate.of(value if n else None, stderr, count - 1, n) for value, stderr, count, n in columns]


def corpus(
    statistics: Sequence[Sequence[float] | None], score: Callable[[np.ndarray], float], clusters: Labels | None = None
) -> Estimate:
    """The score of the items' summed statistics, with a jackknife standard error."""
    width = next((len(row) for row in statistics if row is not None), 1)
    rows = [[math.nan] * width if row is None else row for row in statistics]
    table, cluster = complete_rows(np.array(rows, dtype=float).reshape(-1, width).T, clusters)
    n, count = len(cluster), count_clusters(cluster)
    if n == 0:
        return Estimate(None)
    sums = np.stack([np.bincount(cluster, weights=column) for column in table], axis=1)  # (clusters, statistics)
    total = sums.sum(axis=0)
    stderr = jackknife_stderr(np.array([score(rest) for rest in total - sums])) if count > 1 else None
    return Estimate.of(float(score(total)), stderr, count - 1, n)
