"""Formatting estimates as the cells of a table."""

from lm_eval_causal.stats.correlation import Correlation
from lm_eval_causal.stats.means import Estimate


def with_margin(estimate: Estimate, decimals: int = 1) -> str:
    """The value and half the width of its 95% interval, as in "20.8 ±1.5"."""
    if estimate.value is None:
        return "-"
    text = f"{estimate.value:.{decimals}f}"
    if estimate.hi is None:
        return text
    return f"{text} ±{estimate.hi - estimate.value:.{decimals}f}"


def with_interval(estimate: Correlation | Estimate, decimals: int = 2) -> str:
    """The value and its 95% interval, as in "0.79 [0.72, 0.85]"."""
    value = estimate.r if isinstance(estimate, Correlation) else estimate.value
    if value is None:
        return "-"
    text = f"{value:.{decimals}f}"
    if estimate.lo is None:
        return text
    return f"{text} [{estimate.lo:.{decimals}f}, {estimate.hi:.{decimals}f}]"
