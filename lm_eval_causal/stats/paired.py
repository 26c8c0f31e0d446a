"""Paired tests of whether two systems differ on the same documents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lm_eval_causal.stats.basics import Labels, Numbers, complete_rows, count_clusters, t_test
from lm_eval_causal.stats.means import Estimate, clustered_mean


@dataclass(frozen=True)
class Difference(Estimate):
    """The mean difference over `n` pairs.

    Attributes:
        p: The two-sided p-value against no difference. None where there is no standard error.
    """

    p: float | None = None


def paired(a: Numbers, b: Numbers, clusters: Labels | None = None) -> Difference:
    """A paired t test of a - b, with a cluster-robust standard error.

    Args:
        a: One system's value for each document.
        b: The other system's values, in the same order.
        clusters: Each document's cluster. None takes the documents as independent.
    """
    table, cluster_ids = complete_rows([a, b], clusters)
    estimate = clustered_mean(table[0] - table[1], cluster_ids)
    if estimate.value is None or estimate.stderr is None:
        return Difference(estimate.value, n=estimate.n)
    p = t_test(estimate.value, estimate.stderr, count_clusters(cluster_ids) - 1)
    return Difference(estimate.value, estimate.stderr, estimate.lo, estimate.hi, estimate.n, p)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction for multiple comparisons. A missing p-value stays None and does not count as a test."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None and not np.isnan(p))
    adjusted: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for rank, (p, index) in enumerate(ascending):
        remaining_tests = len(ascending) - rank
        running_max = max(running_max, remaining_tests * float(p))
        adjusted[index] = min(running_max, 1.0)
    return adjusted
