"""Prepares a response that states no final answer, so that the model can be prompted to continue it with one."""

from typing import NamedTuple

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.parts import find_parts
from lm_eval_causal.grading.phrases import language_of
from lm_eval_causal.text.thinking import KNOWN_MARKERS


class Forcing(NamedTuple):
    """The part of a response to keep, and a cue to append, such as "The answer is", to force a final answer. The cue
    closes any open thinking block, and has no trailing space.
    """

    kept: str
    cue: str


def force(response: str, form: AnswerForm, think_end: str = "") -> Forcing | None:
    """Trim a response before any new question the model invented, and pick a cue such as "The answer is" in the
    response's language. Returns None for a free-text task.
    """
    if form.kind == "text":
        return None
    parts = find_parts(response, form.text, think_end)
    kept = response[: parts.end].rstrip()
    cue = language_of(kept[-1000:] if len(kept) > 20 else form.text[-1000:] + kept).cue
    if channels := next((one for one in KNOWN_MARKERS if one.direct == parts.unclosed), None):
        return Forcing(kept, channels.closings[0] + cue)
    if parts.unclosed:
        return Forcing(kept, f"\n{parts.unclosed}\n\n{cue}")
    if kept.endswith(cue):
        return Forcing(kept, "")
    return Forcing(kept, f"\n\n{cue}" if kept else f" {cue}")
