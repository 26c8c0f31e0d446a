"""Student's t intervals and tests, on scipy.special because scipy.stats takes about a second to import."""

import math

import numpy as np

NORMAL_QUANTILE = 1.959963984540054  # the 97.5th percentile


def t_interval(value: float, stderr: float, df: int) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = stderr * float(stdtrit(df, 0.975))
    return value - half, value + half


def t_test(value: float, stderr: float, df: int) -> float:
    """The two-sided p-value against a true value of 0."""
    from scipy.special import stdtr

    if stderr == 0:
        return float(value == 0)
    return 2 * float(stdtr(df, -abs(value) / stderr))


def jackknife_stderr(left_out: np.ndarray) -> float:
    """The standard error of a statistic, from its values with one cluster left out at a time."""
    return math.sqrt((len(left_out) - 1) * left_out.var())
