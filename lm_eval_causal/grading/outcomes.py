"""Classifying a generated answer (right, wrong, misread by the filter, cut off and so on), and finding the cause."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from lm_eval_causal.core.answer_forms import AnswerForm, Ending, Stated
from lm_eval_causal.grading.equivalence import same_value
from lm_eval_causal.grading.kinds import read_target
from lm_eval_causal.grading.reader import Reading, is_finished, statements

AnswerOutcome = Literal["right", "miscredited", "misread", "wrong", "cut_off", "no_answer"]
Cause = Literal[
    "length_limit",
    "stop_string",
    "unfinished_text",  # cut off by the length limit or a stop string; a plain harness log does not say which
    "unclosed_thinking",
    "empty",
    "own_question",  # the model invented a new question, either before answering or so that the filter read that one
    "several_answers",
    "thinking",  # the filter extracted its answer from the model's thinking
    "filter",  # the filter missed the stated answer, or took something else
]
_SHORT_ANSWER = 80  # characters up to which an answer often has no final punctuation


class Grade(NamedTuple):
    """An answer's outcome (such as "wrong" or "cut_off"), its parsed final answer, and the cause of any failure."""

    outcome: AnswerOutcome
    stated: Stated | None = None
    cause: Cause | None = None


def grade_reading(
    response: str,
    reading: Reading,
    form: AnswerForm,
    targets: Sequence[str],
    marked_right: bool,
    ending: Ending,
    extracted: str | None,
) -> Grade:
    """Classify a response as right, wrong, misread by the task's filter and so on. If the answer cannot be compared
    with the gold answer, keep the task's own score.

    Args:
        response: What the model wrote.
        reading: From `read_answer`. All of a task's filters share it.
        form: From `find_kind`.
        targets: The document's accepted answers, as text.
        marked_right: Whether the task gave it the point.
        ending: How the response ended. Where that is unknown, `cut_off` is judged from the text.
        extracted: What the task's filter took. It only helps to tell the cause.
    """
    stated = reading.stated
    if stated is None:
        return Grade("right") if marked_right else _without_answer(response, form, reading, ending)
    is_right = matches(stated.text, form, targets, is_percent="%" in response[stated.span[0] : stated.span[1] + 1])
    if is_right is None or is_right == marked_right:
        return Grade("right" if marked_right else "wrong", stated)
    return Grade("misread" if is_right else "miscredited", stated, _misreading(response, form, reading, extracted))


def matches(stated: str, form: AnswerForm, targets: Sequence[str], is_percent: bool = False) -> bool | None:
    """Whether a parsed answer equals one of the gold `targets`, or None if undecidable. 50% matches both 50 and 0.5."""
    keys = [key for target in targets if (key := read_target(target, form))]
    if form.kind != "number":
        # If the stated option has the same text as the gold option but another label, the result is undecided (None).
        has_twin = any(form.options.get(key, key) == form.options.get(stated, stated) for key in keys)
        return stated in keys or (None if has_twin or not keys else False)
    values = [stated]
    if is_percent and re.fullmatch(r"-?\d+(?:\.\d+)?", stated):
        values.append(str(Fraction(stated) / 100))
    verdicts = [same_value(key, value) for key in keys for value in values]
    return any(verdicts) or (None if None in verdicts or not verdicts else False)


def _misreading(response: str, form: AnswerForm, reading: Reading, extracted: str | None) -> Cause:
    """Find why the task's filter took the wrong text: it read the thinking or an invented question, or just failed."""
    start, end = reading.parts[:2]
    taken = (extracted or "").strip()
    elsewhere: dict[Cause, str] = {
        "thinking": response[:start],
        "own_question": response[end:] if reading.parts.goes_on else "",
    }
    for cause, text in elsewhere.items():
        others = {one.text for _, one in statements(text, form)} - {reading.stated and reading.stated.text}
        if not taken:
            is_misled = bool(others)
        else:
            is_there = taken in text or (text.strip() and text.strip() in taken)
            is_misled = read_target(taken, form) in others or bool(is_there and taken not in response[start:end])
        if is_misled:
            return cause
    return "filter"


def _without_answer(response: str, form: AnswerForm, reading: Reading, ending: Ending) -> Grade:
    """Grade a response that the task scored as wrong and that has no parsable final answer."""
    parts = reading.parts
    text = response[parts.start : parts.end].rstrip()
    is_free_text = form.kind == "text" and bool(text)
    if parts.unclosed:
        outcome: AnswerOutcome = "no_answer" if ending == "itself" else "cut_off"
        return Grade(outcome, cause="stop_string" if ending == "stop_string" else "unclosed_thinking")
    if reading.several:
        return Grade("no_answer", cause="several_answers")
    if parts.goes_on:
        return Grade("wrong" if is_free_text else "no_answer", cause="own_question")
    if ending == "length":
        return Grade("cut_off", cause="length_limit")
    if ending == "stop_string" and (not is_free_text or text.endswith((":", "："))):
        return Grade("cut_off", cause="stop_string")  # free text ends at a stop string as a rule
    if not text:
        return Grade("no_answer", cause="empty")
    if ending == "unknown" and parts.end == len(response) and looks_cut_off(text, is_free_text):
        return Grade("cut_off", cause="unfinished_text")
    return Grade("wrong" if is_free_text else "no_answer")


def looks_cut_off(text: str, is_free_text: bool = False) -> bool:
    """Whether a response seems to stop in mid-sentence, for logs that do not say how it ended."""
    if text.count("```") % 2 and not text.endswith("```"):
        return True
    if is_free_text:  # code, lists and titles end without punctuation, so only a long line of prose counts
        line = text.rpartition("\n")[2]
        is_prose = len(line) > 2 * _SHORT_ANSWER and not line[0].isspace() and re.search(r"[.。] ?\w", line)
        return text.endswith((":", "：")) or bool(is_prose and (line[-1].isalpha() or line[-1] == ","))
    return not is_finished(text) and (len(text) > _SHORT_ANSWER or text.endswith((":", "：", ",", "=", " is", "是")))
