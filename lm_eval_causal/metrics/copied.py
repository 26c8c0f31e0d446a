"""Measures how much of an answer is copied from its prompt, since copying inflates the input-dependence metrics."""

from collections.abc import Iterable

from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values
from lm_eval_causal.text.words import is_japanese, split_words

KEYS = (
    Key(
        "copied_share",
        "Copied",
        meaning="The share of the answer's three-word runs that stand in its input. Copying raises the pool share.",
        column=3,
        bounds=(0, 1),
    ),
)
MOSTLY_COPIED = 0.8  # from this share on, an answer or a run counts as a copy of its input


def queries(case: Case) -> Queries:
    return {}


def compute(case: Case, bits: Bits) -> Values:
    return {"copied_share": copied_share(case.record)}


def copied_share(record: Record) -> float | None:
    """Return the share of the answer's word trigrams, excluding thinking, that occur in the question or context."""
    return share_copied(record.visible_answer, [record.question, record.context or ""])


def share_copied(answer: str, inputs: Iterable[str]) -> float | None:
    """Return the share of the answer's word trigrams that occur in any of `inputs`. None for under three words."""
    inputs = list(inputs)
    japanese = is_japanese(*inputs)
    trigrams = _trigrams(answer, japanese)
    if not trigrams:
        return None
    known = {trigram for text in inputs for trigram in _trigrams(text, japanese)}
    copied = [trigram for trigram in trigrams if trigram in known]
    return len(copied) / len(trigrams)


def _trigrams(text: str, japanese: bool) -> list[tuple[str, str, str]]:
    """List the word trigrams of a text."""
    words = split_words(text, japanese)
    return list(zip(words, words[1:], words[2:], strict=False))
