"""Functions from the documents' parts to one number of a table. The harness knows each as `causal_<name>`.

A mean's part is a value or (value, cluster). A correlation's is (x, y), (x, y, cluster), or, for the partial forms,
(x, y, cluster, control). Parts that hold None are left out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lm_eval_causal.stats import means
from lm_eval_causal.stats.correlation import METHODS, Method, correlate

UNKNOWN = "N/A"  # a standard error that cannot be had: None would crash the harness's table


def _columns(parts: Sequence[Any], count: int) -> list[Any]:
    """The first `count` columns of the parts, and an empty one for each that they lack."""
    columns = list(zip(*(part if isinstance(part, tuple | list) else (part,) for part in parts), strict=True))
    columns += [()] * count
    return columns[:count]


def _clusters(labels: Sequence[Any]) -> Sequence[Any] | None:
    return labels if any(label is not None for label in labels) else None


def mean(parts: Sequence[Any]) -> float | None:
    return means.mean(_columns(parts, 1)[0]).value


def stderr(parts: Sequence[Any]) -> float | str:
    values, labels = _columns(parts, 2)
    error = means.mean(values, _clusters(labels)).stderr
    return UNKNOWN if error is None else error


def corpus_score(score: Callable[[np.ndarray], float], parts: Sequence[Any]) -> float | None:
    rows = [row for row, _ in parts if row is not None]
    return score(np.sum(rows, axis=0)) if rows else None


def corpus_stderr(score: Callable[[np.ndarray], float], parts: Sequence[Any]) -> float | str:
    rows, labels = _columns(parts, 2)
    error = means.corpus(rows, score, _clusters(labels)).stderr
    return UNKNOWN if error is None else error


def _correlation(method: Method, end: str, parts: Sequence[Any]) -> float | None:
    x, y, labels, control = _columns(parts, 4)
    return getattr(correlate(x, y, method, control=control or None, clusters=_clusters(labels)), end)


_ENDS = {"": "r", "_lo": "lo", "_hi": "hi"}
CORRELATIONS = {
    method + suffix: partial(_correlation, method, end) for method in METHODS for suffix, end in _ENDS.items()
}
BY_NAME: dict[str, Callable[..., Any]] = {"mean": mean, "stderr": stderr, **CORRELATIONS}
