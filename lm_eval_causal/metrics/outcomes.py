"""Classifies generated answers without a model: right, wrong, mis-scored by the task, cut off or unanswered."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.core.keys import Keys, share_key
from lm_eval_causal.core.records import Record
from lm_eval_causal.grading.kinds import read_target
from lm_eval_causal.grading.outcomes import grade_reading, matches
from lm_eval_causal.grading.parts import after_thinking
from lm_eval_causal.grading.reader import read_answer
from lm_eval_causal.metrics.option_scores import add_option_scores

_LOST = partial(share_key, role="diagnostic", higher_is_better=False, by_filter=True)
REGRADED = share_key(
    "{metric}_regraded",
    "Regraded",
    "The score if each answer's stated answer counted, in place of what the task's filter took.",
    role="diagnostic",
    higher_is_better=True,
)
MISCREDITED = _LOST("miscredited", "Miscredited", "Answers that are marked right, but state a wrong answer.")
LOST = {
    "wrong": _LOST("lost_wrong", "Wrong", "Answers that state a wrong answer."),
    "misread": _LOST("lost_misread", "Misread", "Answers that state the right answer, but are marked wrong."),
    "cut_off": _LOST("lost_cut_off", "Cut off", "Answers that were ended before they stated an answer."),
    "no_answer": _LOST("lost_no_answer", "No answer", "Answers that end by themselves, and state no answer."),
}
FORCED = share_key(
    "{metric}_forced",
    "Forced",
    "The regraded score, after the model was made to answer wherever it stated nothing.",
    role="diagnostic",
    higher_is_better=True,
)
GUESSED = share_key(
    "{metric}_guessed",
    "Guessed",
    "The same, with a random guess in place of each forced answer.",
    role="diagnostic",
    is_outcome=False,
)
KEYS = (REGRADED, MISCREDITED, *LOST.values(), FORCED, GUESSED)
REGRADING = "regraded"  # its name in `Record.left_out`
UNANSWERED = ("cut_off", "no_answer")


def marked_metrics(keys: Keys) -> list[str]:
    """Return the names of the task's metrics that score each answer right or wrong, under every filter."""
    return [name for name, key in keys.items() if key.is_accuracy and key.is_outcome and key.higher_is_better]


def note_extracted(record: Record, filter_name: str, filtered: Any) -> None:
    """Store on the record what a filter extracted from the answer. "" means the task's first filter."""
    while isinstance(filtered, list) and len(filtered) == 1:
        filtered = filtered[0]
    if filter_name:
        record.filters[filter_name] = {"extracted": str(filtered)}
    else:
        record.extracted = str(filtered)


def add_outcome(
    record: Record,
    form: AnswerForm,
    targets: Sequence[str],
    metrics: Sequence[str],
    why_unreadable: str,
    think_end: str = "",
    was_forced: bool = False,
) -> None:
    """Parse a response's final answer, and store it on the record with its outcome (such as cut off) and new scores.

    Args:
        record: The record to update. It has the answer, the task's scores and what each filter extracted.
        form: The form of answer that the document asks for.
        targets: The document's accepted answers.
        metrics: From `marked_metrics`. The first under each filter decides the outcome.
        why_unreadable: Why the task's answers cannot be regraded. Empty if they are options, numbers, or yes or no.
        think_end: The user's `think_end_token`.
        was_forced: Whether the `forced` check ran.
    """
    is_readable = not why_unreadable
    if why_unreadable:
        record.left_out[REGRADING] = why_unreadable
    if record.closing_span:
        form = after_thinking(form)
    # Parse unfinished thinking as a bare "<think>", since the stored response may lack that opening tag.
    response = "<think>" if record.unfinished_thinking else record.answer
    reading = read_answer(response, form, record.ending, think_end)
    if reading.stated:
        record.stated_answer, record.stated_span = reading.stated
    if form.options:
        _add_options(record, form, targets)

    for name in metrics:
        filter_name = name.partition(",")[2]
        mark = record.scores.get(name)
        if mark is None:
            continue
        extracted = record.filters[filter_name]["extracted"] if filter_name else record.extracted
        outcome, _, cause = grade_reading(response, reading, form, targets, bool(mark), record.ending, extracted)
        regraded = float(outcome in ("right", "misread"))
        record.scores[REGRADED.of(name)] = regraded if is_readable else None
        if is_readable and was_forced:
            _add_forced(record, name, regraded, outcome in UNANSWERED, form, targets)
        if MISCREDITED.of(name) in record.scores:
            continue
        record.scores[MISCREDITED.of(name)] = float(outcome == "miscredited") if is_readable else None
        record.scores |= {key.of(name): float(outcome == lost) for lost, key in LOST.items()}
        if filter_name:
            record.filters[filter_name] |= {"outcome": outcome, "cause": cause}
        else:
            record.outcome, record.cause = outcome, cause


def _add_options(record: Record, form: AnswerForm, targets: Sequence[str]) -> None:
    labels = list(form.options)
    right = {read_target(target, form) for target in targets}
    record.options, record.option_labels = list(form.options.values()), labels
    record.right_options = [index for index, label in enumerate(labels) if label in right]
    record.chosen_option = labels.index(record.stated_answer) if record.stated_answer in labels else None
    add_option_scores(record)


def _add_forced(
    record: Record, name: str, regraded: float, is_unanswered: bool, form: AnswerForm, targets: Sequence[str]
) -> None:
    forced = guessed = regraded
    if is_unanswered:
        forced = float(bool(record.forced_answer and matches(record.forced_answer, form, targets)))
        guessed = {"option": len(record.right_options or ()) / max(len(form.options), 1), "yes_no": 0.5}.get(
            form.kind, 0
        )
    record.scores |= {FORCED.of(name): forced, GUESSED.of(name): guessed}
