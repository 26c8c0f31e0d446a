"""Helpers and thresholds for turning a run's results into findings: yes, no or unclear answers with evidence."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.core.keys import SHARE, Keys
from lm_eval_causal.metrics.flags import LEFT_OUT
from lm_eval_causal.stats.intervals import SampleMean

MARGIN = 0.05  # a difference in accuracy that is shown to be smaller than this counts as none
_NEARLY_ALWAYS = 0.8  # the observed rate from which something "nearly always" happens
_CLEARLY_ABOVE = 2 / 3  # the true rate must also be significantly above this


class Scores(Protocol):
    """The interface to one model's metrics, shared by `Entry` (one task) and `Cell` (a task or a task group)."""

    @property
    def keys(self) -> Keys: ...

    @property
    def counts(self) -> Counter[str]: ...

    def mean(self, name: str, /) -> SampleMean: ...


def left_out_reasons(scores: Scores, check: str) -> dict[str, int]:
    """Count the items that a check, such as reordering the options, had to skip, by reason, the commonest first."""
    prefix = f"{LEFT_OUT}{check}: "
    return {name.removeprefix(prefix): n for name, n in scores.counts.most_common() if name.startswith(prefix)}


def answer_of(is_shown: bool, is_refuted: bool) -> Answer:
    """Answer "yes" if a claim is shown, "no" if it is refuted, and "unclear" if neither significance test succeeds."""
    if is_shown:
        return "yes"
    return "no" if is_refuted else "unclear"


def finding(kind: str, answer: Answer, mean: SampleMean, details: Mapping[str, Any] | None = None) -> Finding:
    """Build a `Finding` (a conclusion with its evidence) whose estimate and 95% interval are taken from `mean`."""
    estimate = mean.estimate()
    return Finding(kind, answer, estimate.value, estimate.lo, estimate.hi, details=details or {})


def share_of(value: float, n: int) -> SampleMean:
    """Build the mean and binomial standard error of a proportion `value` of `n` independent items."""
    return SampleMean(value, math.sqrt(value * (1 - value) / max(n - 1, 1)), n, n, SHARE, is_outcome=True)


def nearly_always(kind: str, times: int, out_of: int, clusters: int) -> Finding:
    """Decide whether an event seen `times` in `out_of` cases nearly always happens. `clusters` is the sample size.
    Each cluster of related cases counts as one observation.
    """
    if not out_of:
        return Finding(kind, "unclear")
    share = share_of(times / out_of, min(clusters, out_of))
    answer = answer_of(
        times / out_of >= _NEARLY_ALWAYS and share.is_above(_CLEARLY_ABOVE), share.is_below(_NEARLY_ALWAYS)
    )
    return finding(kind, answer, share, {"times": times, "out_of": out_of})
