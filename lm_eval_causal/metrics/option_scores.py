"""Multiple-choice scores that need no model call, such as chance accuracy, and so can be added to any stored run."""

import math

import numpy as np

from lm_eval_causal.core.keys import Key, share_key
from lm_eval_causal.core.records import Record

RIGHT_LOGPROB = Key(
    "right_logprob_bits",
    "Right option",
    "bits",
    "The right option's log-probability. It moves before any answer flips, so it needs fewer items than accuracy.",
    higher_is_better=True,
    bounds=(-math.inf, 0.0),
)
CHANCE = share_key("acc_chance", "Chance", "The accuracy of a random option.", is_outcome=False)
LONGEST = share_key("acc_longest", "Longest", "The accuracy of always giving the longest option.")
KEYS = (CHANCE, LONGEST, RIGHT_LOGPROB)


def add_option_scores(record: Record, has_options: bool = True) -> None:
    """Add to a record the chance and longest-option baselines, and the total log-probability of its right options.

    Args:
        record: The record to update, which already lists its options and which of them are right.
        has_options: False in a task that scores one target, which has no baselines.
    """
    options, right = record.options or (), record.right_options
    if has_options:
        record.scores |= {CHANCE.name: None, LONGEST.name: None}
    if len(options) > 1 and right is not None:
        lengths = [len(text.strip()) for text in options]
        most = max(lengths)
        record.scores[CHANCE.name] = len(right) / len(options)
        # Accuracy of always picking the longest option. Options that tie for the longest share the credit.
        record.scores[LONGEST.name] = sum(lengths[option] == most for option in right) / lengths.count(most)
    if record.option_logprobs_bits is not None:
        logprobs = [record.option_logprobs_bits[option] for option in right or ()]
        bits = logprobs[0] if len(logprobs) == 1 else float(np.logaddexp2.reduce(logprobs))
        record.scores[RIGHT_LOGPROB.name] = min(bits, 0.0) if math.isfinite(bits) else None
