"""Pool QACI: how much likelier an answer is after its own question than after other questions of the task. Prompt
templates, few-shot examples and canned replies therefore add nothing to the score.
"""

import math

import numpy as np

from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values

KEYS = (
    Key(
        "qaci_pool_share",
        "Pool share",
        meaning="How specific an answer is to its input, against a pool of other inputs: 0 if the model would give it "
        "for any of them, and 1 if only for its own. That is dependence on the input, which is not quality.",
        higher_is_better=True,
        column=1,
        bounds=(-math.inf, 1),
    ),
    Key(
        "qaci_pool",
        "Pool QACI",
        "bits",
        "How much more likely the answer is under its own question than under the pool's others.",
        higher_is_better=True,
        column=6,
    ),
)


def queries(case: Case) -> Queries:
    return {"pool": case.answer_under(*case.pool)}


def compute(case: Case, bits: Bits) -> Values:
    return against_others(np.array(bits["pool"]), case.record.own_index, case.record.pool_others or [])


def against_others(pool_bits: Floats, own_index: int, other_indices: list[int]) -> Values:
    """Compare an answer's log-probability after its own prompt and after others. `pool_bits` is (prompts, tokens)."""
    own = pool_bits[own_index]
    others = pool_bits[other_indices]
    if not len(others):
        return {}
    if not len(own):
        return {"qaci_pool_trace": []}
    mixture = np.logaddexp2.reduce(np.cumsum(others, axis=1), axis=0) - np.log2(len(others))  # of each prefix
    qaci = float(own.sum() - mixture[-1])
    return {
        "qaci_pool_trace": (own - np.diff(mixture, prepend=0)).tolist(),
        "qaci_pool": qaci,
        "qaci_pool_share": qaci / max(1.0, -float(mixture[-1])),  # near 0 for an answer that is certain anyway
    }
