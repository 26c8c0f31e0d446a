"""Finding possible hallucinations in an answer: words that the context neither contains nor makes more likely."""

from collections.abc import Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray

from lm_eval_causal.core.keys import NON_NEGATIVE, Key
from lm_eval_causal.core.questions import as_text
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics import qaci_context
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values
from lm_eval_causal.text.words import find_words, is_japanese, stem, stems

KEYS = (
    Key(
        "unsupported",
        "Unsupported",
        "tokens",
        "About how many of an answer's tokens are neither in its passages nor made likelier by them. Lower is better.",
        higher_is_better=False,
        column=2,
        needs="context",
        bounds=NON_NEGATIVE,
    ),
)
UNSUPPORTED_FROM = 0.5  # tokens with `unsupported_trace` from here up are the ones to inspect in a flagged answer
_LOWEST_THRESHOLD = 1.5  # the lowest `unsupported` score that is flagged. An answer with no new word stays under 1

# The next four constants were tuned on data; see docs/studies/retrieval.md.
FLAGGED_SHARE = 0.11  # the flagging threshold, as a share of the median answer length in tokens
_SPREAD = 4  # tokens: the standard deviation of the window that a token is averaged over
_WHOLE_ANSWER = 0.5  # the weight of the whole answer's mean, relative to the moving average
_KNOWN_WORD = 0.5  # the weight of a token whose word is in the input, relative to one whose word is new


def queries(case: Case) -> Queries:
    return qaci_context.queries(case)


def compute(case: Case, bits: Bits) -> Values:
    """Score how many answer tokens the context does not support. Thinking tokens are excluded, and each scores 0."""
    if not bits:
        return {}
    record = case.record
    start = record.visible_start
    thinking_trace = [0.0] * start
    if start == len(record.answer_ids):
        return {"unsupported_trace": thinking_trace}

    context_gain = (bits["own"][0] - bits["without"][0])[start:]
    # Per token, P(token without the context) / P(token with it), capped at 1, which means the context did not help.
    unhelped = np.exp2(-np.maximum(context_gain, 0))
    inputs = [record.source_text, *map(as_text, case.own.fields.values())]
    is_new = in_new_words(record.token_texts[start:], inputs)
    trace = smoothed(unhelped * np.where(is_new, 1, _KNOWN_WORD))
    # Add the highest per-token score (at most 1) as a tie-break between answers whose words all occur in the prompt.
    score = unhelped[is_new].sum() + trace.max()
    return {"unsupported_trace": thinking_trace + trace.tolist(), "unsupported": float(score)}


def flag_threshold(records: Sequence[Record]) -> float:
    """Compute the `unsupported` (hallucination) score at which answers are flagged. It grows with median length."""
    lengths = [len(record.token_texts) - record.visible_start for record in records if record.unsupported is not None]
    return max(FLAGGED_SHARE * median(lengths or [0]), _LOWEST_THRESHOLD)


def needs_checking(record: Record, threshold: float | None = None) -> bool:
    """Whether an answer's `unsupported` (hallucination) score reaches `threshold`, by default set by its length."""
    return (record.unsupported or 0) >= (threshold or flag_threshold([record]))


def in_new_words(token_texts: Sequence[str], known_texts: Sequence[str]) -> NDArray[np.bool_]:
    """For each token, whether it is part of a word whose stem is in none of `known_texts`."""
    japanese = is_japanese(*known_texts)
    known_stems = {known for known_text in known_texts for known in stems(known_text, japanese)}
    text = "".join(token_texts)
    character_is_new = np.zeros(len(text), dtype=bool)
    for word in find_words(text, japanese):
        character_is_new[word.start : word.end] = stem(word.form) not in known_stems

    token_is_new = []
    start = 0
    for token_text in token_texts:
        # A token that decodes to "" is the start of a multi-byte character, so it takes that character's flag.
        length = max(1, len(token_text))
        token_is_new.append(character_is_new[start : start + length].any())
        start += len(token_text)
    return np.array(token_is_new, dtype=bool)


def smoothed(values: Floats) -> Floats:
    """Blend per-token scores' Gaussian moving average with their mean: tokens are noisy, and errors span several."""
    reach = 4 * _SPREAD
    window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / _SPREAD) ** 2)
    weighted_sums = np.convolve(values, window)[reach:-reach]
    weights = np.convolve(np.ones(len(values)), window)[reach:-reach]  # smaller near the answer's ends
    moving_average = weighted_sums / weights
    return (1 - _WHOLE_ANSWER) * moving_average + _WHOLE_ANSWER * values.mean()
