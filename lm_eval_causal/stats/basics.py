"""What every statistic shares: the rule for missing values and clusters, and Student's t."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats would take a second to import

from lm_eval_causal.core.errors import InputError

Numbers = Sequence[float | None] | np.ndarray
Labels = Sequence[Hashable] | np.ndarray


def complete_rows(columns: Sequence[Numbers] | np.ndarray, clusters: Labels | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows with no missing value, as an array (columns, rows), and each row's cluster numbered from 0."""
    lengths = [len(column) for column in columns] + ([] if clusters is None else [len(clusters)])
    if len(set(lengths)) > 1:
        raise InputError(f"The columns have different lengths ({lengths}). Give one value a row, None where missing.")
    table = np.array(columns, dtype=np.float64)
    if np.isinf(table).any():
        raise InputError("A column holds an infinite value, which has no mean or correlation. Correct or remove it.")
    kept = np.flatnonzero(~np.isnan(table).any(axis=0))
    if clusters is None:
        return table.take(kept, axis=1), np.arange(len(kept))
    return table.take(kept, axis=1), np.unique(numbered(clusters)[kept], return_inverse=True)[1]


def numbered(labels: Labels) -> np.ndarray:
    """A number for each label, which is quicker to use many times."""
    if isinstance(labels, np.ndarray) and labels.dtype == np.intp:
        return labels
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], dtype=np.intp)


def count_clusters(cluster: np.ndarray) -> int:
    return int(cluster.max(initial=-1)) + 1


def t_interval(value: float, stderr: float, df: int) -> tuple[float, float]:
    half = stderr * float(stdtrit(df, 0.975))
    return value - half, value + half


def t_test(value: float, stderr: float, df: int) -> float:
    """The two-sided p-value against a true value of 0."""
    if stderr == 0:
        return float(value == 0)
    return 2 * float(stdtr(df, -abs(value) / stderr))


def jackknife_stderr(left_out: np.ndarray) -> float:
    """The standard error of a statistic, from its values with one cluster left out at a time."""
    return math.sqrt((len(left_out) - 1) * left_out.var())
