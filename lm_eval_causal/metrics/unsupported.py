"""Where the context gives an answer little support: words that it neither holds nor makes more likely."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lm_eval_causal.core.questions import as_text
from lm_eval_causal.core.records import Floats
from lm_eval_causal.metrics import qaci_context
from lm_eval_causal.metrics.base import Bits, Case, Key, Prompts, Values
from lm_eval_causal.metrics.reference.words import stems, word_spans

KEYS = (
    Key(
        "unsupported",
        "Unsupported",
        "tokens",
        "About how many of the answer's tokens the context neither holds nor makes more likely. It grows with length.",
        higher_is_better=False,
        column=2,
        needs_context=True,
    ),
)
# The three constants that were chosen on data; see docs/retrieval.md.
_SPREAD = 4  # tokens: the standard deviation of the window that a token is averaged over
_WHOLE_ANSWER = 0.5  # the weight of the whole answer's mean, against that window's
_KNOWN_WORD = 0.5  # the weight of a token whose word is in the input, against one whose word is new


def prompts(case: Case) -> Prompts:
    return qaci_context.prompts(case)


def compute(case: Case, bits: Bits) -> Values:
    if not bits:
        return {}
    if not case.record.answer_ids:
        return {"unsupported_trace": []}
    unhelped = np.exp2(np.minimum(bits["without"][0] - bits["own"][0], 0))  # 1 where the context adds nothing
    new = in_new_words(case.record.token_texts, [case.record.source_text, *map(as_text, case.own.fields.values())])
    trace = smoothed(unhelped * np.where(new, 1, _KNOWN_WORD))
    # The second term is at most 1. It orders the answers that have no new word.
    return {"unsupported_trace": trace.tolist(), "unsupported": float(unhelped @ new + trace.max())}


def in_new_words(token_texts: Sequence[str], known_texts: Iterable[str]) -> np.ndarray:
    """For each token, whether it is part of a word whose stem is in none of `known_texts`."""
    known, text = {stem for one in known_texts for stem in stems(one)}, "".join(token_texts)
    new = np.zeros(len(text) + 1, dtype=bool)
    for start, end in word_spans(text):
        new[start:end] = not known.issuperset(stems(text[start:end]))
    ends = np.cumsum(list(map(len, token_texts)))
    # A token without text begins the character that follows it.
    return np.array([new[end - len(one) : end + (not one)].any() for one, end in zip(token_texts, ends, strict=True)])


def smoothed(values: Floats) -> Floats:
    """Single tokens are noisy, and errors come in stretches."""
    reach = 4 * _SPREAD
    window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / _SPREAD) ** 2)
    total, weight = (np.convolve(one, window)[reach:-reach] for one in (values, np.ones(len(values))))
    return (1 - _WHOLE_ANSWER) * total / weight + _WHOLE_ANSWER * values.mean()
