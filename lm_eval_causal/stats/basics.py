"""Helpers for all the statistics: dropping missing values, cluster-robust standard errors, and Student's t."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats would take a second to import

from lm_eval_causal.core.errors import InputError

Numbers = Sequence[float | None] | np.ndarray  # one value a row
Labels = Sequence[Hashable] | np.ndarray  # one label a row; rows with equal labels form a cluster


def complete_rows(columns: Sequence[Numbers] | np.ndarray, clusters: Labels | None) -> tuple[np.ndarray, np.ndarray]:
    """Drop the rows that have a missing value.

    Args:
        columns: Columns of equal length.
        clusters: Each row's cluster. None makes each row a cluster of its own.

    Returns:
        The remaining values as an array (columns, rows), and their clusters, numbered from 0 without gaps.

    Raises:
        InputError: The lengths differ, or a value is infinite.
    """
    lengths = [len(column) for column in columns]
    if clusters is not None:
        lengths.append(len(clusters))
    if len(set(lengths)) > 1:
        raise InputError(f"The columns have different lengths ({lengths}). Give one value a row, None where missing.")
    table = np.array(columns, dtype=np.float64)
    if np.isinf(table).any():
        raise InputError("A column holds an infinite value, which has no mean or correlation. Correct or remove it.")

    has_missing_value = np.isnan(table).any(axis=0)
    kept_rows = np.flatnonzero(~has_missing_value)
    if clusters is None:
        cluster_ids = np.arange(len(kept_rows))
    else:
        _, cluster_ids = np.unique(numbered(clusters)[kept_rows], return_inverse=True)
    return table.take(kept_rows, axis=1), cluster_ids


def numbered(labels: Labels) -> np.ndarray:
    """Replace each distinct cluster label by an integer id. Do this only once if many statistics share the labels."""
    if isinstance(labels, np.ndarray) and labels.dtype == np.intp:
        return labels
    id_of: dict[Hashable, int] = {}
    ids = [id_of.setdefault(label, len(id_of)) for label in labels]
    return np.array(ids, dtype=np.intp)


def count_clusters(cluster_ids: np.ndarray) -> int:
    """Count the clusters (groups of dependent rows), given cluster ids that are numbered from 0 without gaps."""
    return int(cluster_ids.max(initial=-1)) + 1


def t_interval(value: float, stderr: float, df: int, tail: float = 0.025) -> tuple[float, float]:
    """Compute the t interval of `value`, with `df` degrees of freedom. The default `tail` makes it a 95% interval."""
    half_width = stderr * float(stdtrit(df, 1 - tail))
    return value - half_width, value + half_width


def t_test(value: float, stderr: float, df: int) -> float:
    """The two-sided p-value of `value` against a true value of 0. Its standard error has `df` degrees of freedom."""
    if stderr == 0:
        return 1.0 if value == 0 else 0.0
    return 2 * float(stdtr(df, -abs(value) / stderr))


def clustered_stderr(influence: np.ndarray, cluster_ids: np.ndarray) -> float:
    """Compute a statistic's cluster-robust standard error from `influence`, each row's contribution to its error."""
    num_clusters = count_clusters(cluster_ids)
    cluster_sums = np.bincount(cluster_ids, weights=influence)
    return math.sqrt(num_clusters / (num_clusters - 1) * (cluster_sums @ cluster_sums))


def jackknife_stderr(leave_one_out: np.ndarray) -> float:
    """The standard error of a statistic, from its values with one cluster left out at a time."""
    return math.sqrt((len(leave_one_out) - 1) * leave_one_out.var())
