"""Defines `Finding`: a yes/no/unclear conclusion about a run, such as "needs the question", with its evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from lm_eval_causal.core.keys import Key

Answer = Literal["yes", "no", "unclear"]


@dataclass(frozen=True)
class Finding:
    """One question about a run, and what the evidence says. docs/reports.md lists the kinds.

    Attributes:
        kind: Names the question, such as `needs_question`. It never changes between releases.
        answer: "yes" or "no" where the evidence shows it, and otherwise "unclear".
        estimate: The quantity that the answer rests on. None where there is none.
        lo: The lower end of the estimate's 95% interval.
        hi: The upper end of the estimate's 95% interval.
        remedy: What to do about it, where there is something to do.
        details: Further numbers and names that the evidence consists of, as plain JSON.
        task: The task or group that the finding is about. None if it is about several.
        model: The label of the model, system or checkpoint that the finding is about. None if it is about several.
        metric: The key of the metric that the finding is about, if it is about one.
        metric_label: That metric's name for readers.
    """

    kind: str
    answer: Answer
    estimate: float | None = None
    lo: float | None = None
    hi: float | None = None
    remedy: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    task: str | None = None
    model: str | None = None
    metric: str | None = None
    metric_label: str | None = None

    def about(self, key: Key) -> Self:
        """Return a copy of the finding that refers to the metric `key`."""
        return replace(
            self, metric=key.name, metric_label=key.label, details={**self.details, "is_share": key.is_share}
        )


def notice(kind: str, remedy: str | None = None, **details: Any) -> Finding:
    """Build a `Finding` (a conclusion about a run) that states a plain fact and needs no statistical test."""
    return Finding(kind, "yes", remedy=remedy, details=details)
