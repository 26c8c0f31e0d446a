"""The metrics that every job runs, and all the keys that tables, exports and pages know."""

import math
import re
from collections.abc import Sequence

from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics import (
    attribution,
    blind_audit,
    cci,
    copied,
    qaci,
    qaci_context,
    qaci_pool,
    reasoning,
    unsupported,
)
from lm_eval_causal.metrics.base import Key, Metric
from lm_eval_causal.metrics.reference.keys import REFERENCE_KEYS
from lm_eval_causal.stats.intervals import GAIN, SHARE, UNBOUNDED, Bounds

# Of an answer. Each asks for nothing where it does not apply.
METRICS: Sequence[Metric] = (qaci, qaci_pool, cci, qaci_context, unsupported, attribution, copied, reasoning)
# Of a multiple-choice document's options. They run before one is chosen, and share their prompts' work with that.
OPTION_METRICS: Sequence[Metric] = (blind_audit,)

_DECLARED = [*(key for metric in (*METRICS, *OPTION_METRICS) for key in metric.KEYS), *REFERENCE_KEYS]
KEYS: dict[str, Key] = {key.name: key for key in _DECLARED if key.label}
CAUSAL_KEYS = [KEYS[name] for name in SCALAR_KEYS]
CONTEXT_KEYS = [key.name for key in CAUSAL_KEYS if key.needs_context]
REASONING_KEYS = [key.name for key in CAUSAL_KEYS if key.needs_reasoning]
SHOWN_KEYS = sorted((key for key in CAUSAL_KEYS if key.column), key=lambda key: key.column or 0)

_PROPORTION = re.compile(r"(acc|exact_match)(_.+)?|.+_acc|same_choice")
# The ranges of the harness's built-in metrics, other than its accuracies.
_HARNESS_BOUNDS: dict[str, Bounds] = {
    "mcc": (-1, 1),
    "bleu": (0, 100),
    "brier_score": (0, 2),
    "bits_per_byte": (0, math.inf),
    **dict.fromkeys(("perplexity", "word_perplexity", "byte_perplexity"), (1, math.inf)),
}


def is_accuracy(key: str) -> bool:
    """Whether a key, ours or a task's own, is by its name a share of the documents, such as `acc_norm`."""
    return bool(_PROPORTION.fullmatch(key)) and not key.endswith(("_gain", "_stderr"))


def bounds_of(key: str) -> Bounds:
    """Return the range of a key's values, as far as it is known."""
    if is_accuracy(key):
        return SHARE
    if _is_gain_in_accuracy(key):
        return GAIN
    return KEYS[key].bounds if key in KEYS else _HARNESS_BOUNDS.get(key, UNBOUNDED)


def is_outcome(key: str) -> bool:
    """Check whether a key marks each document right or wrong, or is the difference of two such marks."""
    return (is_accuracy(key) and key != "acc_chance") or _is_gain_in_accuracy(key)


def _is_gain_in_accuracy(key: str) -> bool:
    return key.endswith("_gain") and key not in SCALAR_KEYS and blind_audit.is_audit_key(key)
