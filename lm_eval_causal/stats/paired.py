"""Whether two systems differ on the same documents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from lm_eval_causal.stats.basics import Labels, Numbers, complete_rows, count_clusters, t_test
from lm_eval_causal.stats.means import Estimate, clustered_mean


@dataclass(frozen=True)
class Difference(Estimate):
    """The mean of a - b over n pairs, with its two-sided p-value."""

    p: float | None = None


def paired(a: Numbers, b: Numbers, clusters: Labels | None = None) -> Difference:
    """A paired t test, with a cluster-robust standard error."""
    (first, second), cluster = complete_rows([a, b], clusters)
    found = Difference(**vars(clustered_mean(first - second, cluster)))
    if found.value is None or found.stderr is None:
        return found
    return replace(found, p=t_test(found.value, found.stderr, count_clusters(cluster) - 1))


def p_below(value: float, stderr: float, df: int) -> float:
    """Under 0.05 exactly where the 95% interval lies wholly below 0, so chance gives that one time in forty."""
    return t_test(value, stderr, df) if value < 0 else 1.0


def detectable(stderr: float, df: int, tests: int = 1) -> float:
    """The true difference that a test finds four times in five, as one of several under Holm's correction."""
    return stderr * float(stdtrit(df, 1 - 0.025 / tests) + stdtrit(df, 0.8))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction for multiple comparisons. A missing p-value stays None and does not count as a test."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None and not np.isnan(p))
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(tests):
        highest = max(highest, (len(tests) - rank) * float(p))
        adjusted[index] = min(highest, 1.0)
    return adjusted
