"""Splitting a prompt's text into passages or sentences, to test which of them caused the answer."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lm_eval_causal.core.errors import MAX_SOURCES, InputError
from lm_eval_causal.core.questions import EARLIER_TURNS, Question, Span, as_text
from lm_eval_causal.core.sources import Sources
from lm_eval_causal.text.sentences import sentences_within, stripped

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")


def find_sources(question: Question, kind: str, document: str, listed: Sequence[Span] | None = None) -> Sources:
    """Split the question's context (or else its first non-empty field) into passages or sentences for attribution.

    Args:
        question: The question to split.
        kind: "passages" or "sentences".
        document: Its id, for a message.
        listed: The passages of the main field, where it came as a list.
    """
    if question.logged:
        raise InputError(
            "A stock task's samples hold only whole prompts, whose sources cannot be told from their template. "
            "To split a whole prompt all the same, give --template '{question}'."
        )
    if question.retrieved_nothing:
        return Sources(question.main_field, [])
    texts = {name: as_text(value) for name, value in question.fields.items() if name != EARLIER_TURNS}
    field = next((name for name in (question.main_field, *texts) if texts[name].strip()), question.main_field)
    text = texts[field]
    is_main = field == question.main_field

    if listed and is_main:
        spans = list(listed)
    elif kind == "sentences":
        spans = [(0, len(text))]
    else:
        spans = _paragraphs(text)
    if kind == "sentences":
        spans = sentences_within(text, spans) or spans
    if len(spans) > MAX_SOURCES:
        remedy = "Attribute to passages, or shorten it" if kind == "sentences" else "Join some, or leave some out"
        raise InputError(f"Document {document!r} has {len(spans):,} {kind}, over the limit of {MAX_SOURCES}. {remedy}.")
    shown_question, _ = question.shown()
    return Sources(field, spans, 0 if is_main else shown_question.find(text))


def _paragraphs(text: str) -> list[Span]:
    """Find the spans between blank lines, without surrounding whitespace."""
    boundaries = [0, *(blank_line.end() for blank_line in _BLANK_LINE.finditer(text)), len(text)]
    return [span for start, end in pairwise(boundaries) if (span := stripped(text, start, end))]
