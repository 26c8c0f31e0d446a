"""`Wording`, which says how one kind of finding is written, and the phrases that several kinds share."""

from collections.abc import Callable
from dataclasses import dataclass

from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.report.render.text import fixed

Evidence = Callable[[Finding], str | None]


@dataclass(frozen=True)
class Wording:
    """How one kind of finding is written.

    Attributes:
        question: What the finding answers. None for a headline, which stands above the questions.
        evidence: Writes what follows "Yes.", "No." or "Unclear.". It returns None to leave the finding out.
        warns_on: Makes the kind a warning, which is shown only when it has this answer.
        note: Background that is said once, however many models have the finding.
        all_clear: How to name a warning among those that were checked and not found, as in "empty answers".
    """

    question: str | None
    evidence: Evidence
    warns_on: Answer | None = None
    note: str = ""
    all_clear: str = ""


def warning(question: str, evidence: Evidence | str, note: str = "", all_clear: str = "") -> Wording:
    """Word a warning that is shown when the answer is yes. A string is a format over the finding's details."""
    return Wording(question, from_details(evidence) if isinstance(evidence, str) else evidence, "yes", note, all_clear)


def from_details(template: str) -> Evidence:
    """Write evidence by filling `template` with a finding's details, its `estimate` and its `metric`."""
    return lambda found: template.format(**found.details, estimate=found.estimate, metric=found.metric_label)


def with_interval(found: Finding, write: Callable[[float], str], unit: str = "") -> str:
    """Write a finding's estimate and its interval, as in "52% (50% to 54%)". `write` formats one number."""
    text = f"{write(found.estimate or 0)} {unit}".rstrip()
    return text if found.lo is None or found.hi is None else f"{text} ({write(found.lo)} to {write(found.hi)})"


def percent(share: float) -> str:
    """Write a share as a whole percentage."""
    return f"{fixed(100 * share, 0)}%"


def points(found: Finding) -> str:
    """Write a difference between shares, as in "9 points (4 to 14)". An end near 0 gets a decimal, to show its sign."""
    decimals = int(any(end and abs(end) < 0.005 for end in (found.lo, found.hi)))

    def write(share: float) -> str:
        return fixed(100 * share, decimals)

    return with_interval(found, write, "point" if write(abs(found.estimate or 0)) == "1" else "points")
