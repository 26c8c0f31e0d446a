"""Preparing a response for the `forced` check, which asks the model for the answer that it did not state."""

from typing import NamedTuple

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.parts import find_parts
from lm_eval_causal.grading.phrases import language_of


class Forcing(NamedTuple):
    """The response prefix to keep, and a cue such as "The answer is". The cue closes thinking; it has no end space."""

    kept: str
    cue: str


def force(response: str, form: AnswerForm, think_end: str = "") -> Forcing | None:
    """Cut a response before any new question it invents, and pick an answer cue in its language. None for free text."""
    if form.kind == "text":
        return None
    parts = find_parts(response, form.text, think_end)
    kept = response[: parts.end].rstrip()
    cue = language_of(kept[-1000:] if len(kept) > 20 else form.text[-1000:] + kept).cue
    if parts.unclosed == "<|channel|>final<|message|>":
        return Forcing(kept, f"<|end|><|start|>assistant{parts.unclosed}{cue}")
    if parts.unclosed:
        return Forcing(kept, f"\n{parts.unclosed}\n\n{cue}")
    if kept.endswith(cue):
        return Forcing(kept, "")
    return Forcing(kept, f"\n\n{cue}" if kept else f" {cue}")
