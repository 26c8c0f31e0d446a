"""Estimates as cells of a table."""

from lm_eval_causal.stats.correlation import Correlation
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.stats.paired import Difference


def plus_minus(found: Estimate, decimals: int = 1) -> str:
    """With half of the 95% interval."""
    if found.value is None:
        return "-"
    return f"{found.value:.{decimals}f}" + ("" if found.hi is None else f" ±{found.hi - found.value:.{decimals}f}")


def ranged(found: Correlation | Difference | Estimate, decimals: int = 2) -> str:
    value = found.r if isinstance(found, Correlation) else found.value
    if value is None:
        return "-"
    return f"{value:.{decimals}f}" + (
        "" if found.lo is None else f" [{found.lo:.{decimals}f}, {found.hi:.{decimals}f}]"
    )
