"""Whether two systems differ on the same documents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lm_eval_causal.stats.columns import Column, Labels, complete_rows, count_clusters
from lm_eval_causal.stats.means import clustered_mean
from lm_eval_causal.stats.student import t_test


@dataclass(frozen=True)
class Difference:
    """The mean of a - b over n pairs, with its 95% interval and two-sided p-value."""

    value: float | None
    lo: float | None
    hi: float | None
    p: float | None
    n: int


def paired(a: Column, b: Column, clusters: Labels | None = None) -> Difference:
    """A paired t test, with a cluster-robust standard error."""
    (first, second), cluster = complete_rows([a, b], clusters)
    estimate = clustered_mean(first - second, cluster)
    p = None
    if estimate.value is not None and estimate.stderr is not None:
        p = t_test(estimate.value, estimate.stderr, count_clusters(cluster) - 1)
    return Difference(estimate.value, estimate.lo, estimate.hi, p, estimate.n)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction for multiple comparisons. A missing p-value stays None and does not count as a test."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None and not np.isnan(p))
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(tests):
        highest = max(highest, (len(tests) - rank) * float(p))
        adjusted[index] = min(highest, 1.0)
    return adjusted
