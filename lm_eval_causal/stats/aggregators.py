"""Aggregation functions for the harness, which reduce one value or tuple per document to a reported number.

The harness knows those in `BY_NAME` as `causal_<name>`. A part that holds a missing value is left out.

    Aggregator          A document's part
    mean, stderr        value, or (value, cluster)
    a correlation       (x, y) or (x, y, cluster)
    a partial one       (x, y, cluster, control)
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from lm_eval_causal.stats import means
from lm_eval_causal.stats.coefficient import Method
from lm_eval_causal.stats.correlation import METHODS, correlate

DocumentPart = float | Sequence[Any] | None  # one document's value, or a tuple such as (value, cluster); see above

UNKNOWN = "N/A"  # stands for an undefined standard error, because the harness's table fails on None


def mean(parts: Sequence[DocumentPart]) -> float | None:
    """Compute the mean of the documents' values."""
    return means.mean(_column(parts, 0)).value


def stderr(parts: Sequence[DocumentPart]) -> float | str:
    """Compute the cluster-robust standard error of the mean, or return `UNKNOWN` if it is undefined."""
    estimate = means.mean(_column(parts, 0), _clusters(parts, 1))
    return UNKNOWN if estimate.stderr is None else estimate.stderr


def _column(parts: Sequence[DocumentPart], position: int) -> list[Any]:
    """Take the element at index `position` from each document's tuple, skipping tuples too short to have one."""
    rows = [part if isinstance(part, tuple | list) else (part,) for part in parts]
    return [row[position] for row in rows if position < len(row)]


def _clusters(parts: Sequence[DocumentPart], position: int) -> list[Hashable] | None:
    """Take the cluster label at `position` from each document's tuple. None if no document has one."""
    labels = _column(parts, position)
    return labels if any(label is not None for label in labels) else None


def _correlation(method: Method, field: str, parts: Sequence[DocumentPart]) -> float | None:
    """Compute a correlation over documents. `field` picks the coefficient ("r") or an interval end ("lo", "hi")."""
    control = _column(parts, 3) or None
    found = correlate(_column(parts, 0), _column(parts, 1), method, control=control, clusters=_clusters(parts, 2))
    return getattr(found, field)


BY_NAME: dict[str, Callable[[Sequence[DocumentPart]], float | str | None]] = {"mean": mean, "stderr": stderr} | {
    method + suffix: partial(_correlation, method, field)
    for method in METHODS
    for suffix, field in {"": "r", "_lo": "lo", "_hi": "hi"}.items()
}
