"""The correction of p-values for multiple comparisons."""

from collections.abc import Sequence

import numpy as np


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
