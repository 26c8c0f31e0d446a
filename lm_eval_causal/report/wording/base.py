"""`Wording`, the text templates for one kind of finding (a conclusion about a run), and shared phrasing helpers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from string import Formatter
from typing import Any, Literal

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import decimals_for, fixed
from lm_eval_causal.text.phrases import count, listed

MOST_NAMES = 4
ANSWERS = ("yes", "no", "unclear")

Evidence = Callable[[Finding], str | None]  # writes a finding's text, or returns None to leave the finding out


@dataclass(frozen=True)
class Wording:
    """How to put one kind of finding (a conclusion about a run) into words: as a headline, a question or a warning.

    Attributes:
        style: A headline stands above a card. A question is followed by "Yes.", "No." or "Unclear.", and its evidence.
            A warning stands below the cards, once for all the models and tasks that it holds for.
        topic: Writes the question, or the warning.
        evidence: Writes the headline, or the evidence.
        is_open: Whether the question asks where or how much, so that it takes no yes or no.
        alarms: The answers that put the question at the top of its card.
        unless: Another kind of finding, which makes this one redundant if its answer is yes.
    """

    style: Literal["headline", "question", "warning"]
    topic: Evidence
    evidence: Evidence
    is_open: bool = False
    alarms: Collection[str] = ()
    unless: str | None = None


class _Phrases(Formatter):
    """A formatter that writes a list as "a, b and c", and `{n:item}` as "3 items"."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return listed(map(str, value), MOST_NAMES)
        return (
            count(value, format_spec) if len(format_spec) > 1 and format_spec.isalpha() else format(value, format_spec)
        )


def fill(template: str, found: Finding) -> str:
    """Fill a format string with the fields of the finding `found`: its `details`, `estimate`, `task` and `metric`."""
    return _Phrases().format(
        template, **found.details, estimate=found.estimate, task=found.task, metric=found.metric_label
    )


def _writer(text: Evidence | str, answers: Collection[str] = ANSWERS) -> Evidence:
    return lambda found: (
        (fill(text, found) if isinstance(text, str) else text(found)) if found.answer in answers else None
    )


def headline(evidence: Evidence | str) -> Wording:
    """Define the wording of a finding that is shown as a summary's headline.
    Here and in the helpers below, a string argument is a format string that `fill` completes from the finding.
    """
    return Wording("headline", _writer(""), _writer(evidence))


def question(
    text: str,
    evidence: Evidence | str,
    only: Collection[str] = ANSWERS,
    alarms: Collection[str] = (),
    unless: str | None = None,
) -> Wording:
    """Define the wording of a finding that is shown as a yes/no question, and hidden unless its answer is in `only`.
    If `only` lists a single answer, the question is treated as an alarm and goes at the top of the summary.
    """
    alarms = alarms or (only if len(only) == 1 else ())
    return Wording("question", _writer(text), _writer(evidence, only), alarms=alarms, unless=unless)


def open_question(text: str, evidence: Evidence | str) -> Wording:
    """Define an open question, such as "Where did the points go?", which is answered by evidence, not yes or no."""
    return Wording("question", _writer(text), _writer(evidence), is_open=True, alarms=ANSWERS)


def warning(text: Evidence | str, evidence: Evidence | str = "") -> Wording:
    """Define the wording of a warning, which is shown if the finding's answer is yes."""
    return Wording("warning", _writer(text), _writer(evidence, ["yes"]))


def stated(found: Finding, unit: str = "") -> str:
    """Write a finding's estimate and its interval, as in "52% (50% to 54%)"."""
    if found.details.get("is_share"):
        return _with_ends(found, lambda share: f"{fixed(100 * share, 0)}%")
    decimals = min(decimals_for([found.estimate, found.hi]), 2 + (max(abs(found.lo or 0), abs(found.hi or 1)) < 0.1))
    return _with_ends(found, lambda value: fixed(value, decimals), unit)


def points(found: Finding) -> str:
    """Write a difference in percentage points, as in "9 points (4 to 14)". Values near 0 get one decimal place."""
    decimals = int(any(end and abs(end) < 0.005 for end in (found.lo, found.hi)) or 0 < abs(found.estimate or 0) < 0.01)
    unit = "point" if fixed(100 * abs(found.estimate or 0), decimals) == "1" else "points"
    return _with_ends(found, lambda share: fixed(100 * share, decimals), unit)


def _with_ends(found: Finding, write: Callable[[float], str], unit: str = "") -> str:
    text = f"{write(found.estimate or 0)} {unit}".rstrip()
    return text if found.lo is None or found.hi is None else f"{text} ({write(found.lo)} to {write(found.hi)})"


def metric_name(found: Finding) -> str:
    """Write the metric's label for use within a sentence: lower case, unless it is an acronym or a raw metric name."""
    label = found.metric_label or ""
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def left_out(found: Finding, noun: str = "item") -> str:
    """Write a sentence on how many items a check, such as reordering the options, skipped, and the main reason."""
    reasons = found.details.get("left_out")
    if not reasons:
        return ""
    mostly = "mostly " if len(reasons) > 1 else ""
    return f" It leaves out {count(sum(reasons.values()), noun)}, {mostly}because {next(iter(reasons))}."
