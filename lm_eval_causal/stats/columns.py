"""The one rule for missing values and clusters, shared by every statistic."""

from collections.abc import Hashable, Sequence

import numpy as np

from lm_eval_causal.core.errors import InputError

Column = Sequence[float | None] | np.ndarray
Labels = Sequence[Hashable]


def complete_rows(columns: Sequence[Column], clusters: Labels | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows with no missing value, as an array (columns, rows), and each row's cluster numbered from 0."""
    lengths = [len(column) for column in columns] + ([] if clusters is None else [len(clusters)])
    if len(set(lengths)) > 1:
        raise InputError(f"The columns have different lengths ({lengths}). Give one value a row, None where missing.")
    table = np.array(columns, dtype=np.float64)
    if np.isinf(table).any():
        raise InputError("A column holds an infinite value, which has no mean or correlation. Correct or remove it.")
    kept = np.flatnonzero(~np.isnan(table).any(axis=0))
    if clusters is None:
        return table[:, kept], np.arange(len(kept))
    labels = list(clusters)
    numbers: dict[Hashable, int] = {}
    return table[:, kept], np.array([numbers.setdefault(labels[row], len(numbers)) for row in kept], dtype=np.intp)


def count_clusters(cluster: np.ndarray) -> int:
    return int(cluster.max(initial=-1)) + 1
