"""Whether an answer is a plain copy of its input, judged from the text alone.

A copy is almost certain under its own input and very unlikely under any other, so it would top every input-dependence
metric (QACI). `copied_share` cannot single it out, because a good summariser also reuses most of its word trigrams. But
a summariser shortens and joins what it takes, while a plain copy consists of long unbroken stretches.
"""

from collections.abc import Sequence

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.copied import MOSTLY_COPIED, share_copied
from lm_eval_causal.text.words import split_words

_STRETCH_WORDS = 10  # the shortest unbroken stretch that counts as copied
_COVERED_SHARE = 0.9  # the share of a plain copy's words that lie in such stretches
_CUT_WORDS = 2  # this many words may always lie outside them, since a copy can begin and end inside a word
_LONGEST_EXTRACT = 20  # words: up to this length, a quotation from a context is an ordinary answer to a question
_SHORTEST_ECHO = 4  # words


def is_plain_copy(record: Record) -> bool:
    """Whether the answer only repeats its input."""
    # Check the stored trigram overlap first, which rules out most answers without splitting their prompt into words.
    if record.copied_share is None or record.copied_share < MOSTLY_COPIED:
        return False
    answer = split_words(record.answer)
    question = split_words(record.question)
    context = split_words(record.context or "")
    return _echoes(answer, question) or _is_long_quotation(answer, question, context)


def asks_for_a_copy(record: Record) -> bool:
    """Whether one of the references is itself copied from the input, as in extractive question answering."""
    inputs = [record.question, record.context or ""]
    return any(_is_copied_reference(reference, inputs) for reference in record.references)


def _echoes(answer: list[str], question: list[str]) -> bool:
    """Whether the answer repeats the question or the question's first words, which counts as a copy even if short."""
    return len(answer) >= _SHORTEST_ECHO and answer == question[: len(answer)]


def _is_long_quotation(answer: list[str], question: list[str], context: list[str]) -> bool:
    """Whether nearly every word of the answer lies in a long stretch copied from the question or the context."""
    if len(answer) < _STRETCH_WORDS or (context and len(answer) <= _LONGEST_EXTRACT):
        return False
    known = {*_stretches(question), *_stretches(context)}
    covered: set[int] = set()
    for start, stretch in enumerate(_stretches(answer)):
        if stretch in known:
            covered.update(range(start, start + _STRETCH_WORDS))
    return len(covered) >= min(_COVERED_SHARE * len(answer), len(answer) - _CUT_WORDS)


def _stretches(words: Sequence[str]) -> list[tuple[str, ...]]:
    """List the text's word n-grams, where n is `_STRETCH_WORDS`."""
    starts = range(len(words) - _STRETCH_WORDS + 1)
    return [tuple(words[start : start + _STRETCH_WORDS]) for start in starts]


def _is_copied_reference(reference: str, inputs: Sequence[str]) -> bool:
    """Whether a reference answer occurs verbatim in the question or context, or most of its word trigrams do."""
    span = " ".join(split_words(reference))
    if span and any(f" {span} " in f" {' '.join(split_words(text))} " for text in inputs):
        return True
    return (share_copied(reference, inputs) or 0) >= MOSTLY_COPIED
