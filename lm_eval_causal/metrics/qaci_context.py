"""Context QACI: an answer's log-probability with the context passages in the prompt, minus that without them."""

import math

from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.sources import without
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values

KEYS = (
    Key(
        "qaci_context_share",
        "Context share",
        meaning="How much an answer needs its passages: 0 if the model would give it without, and 1 if only with them.",
        higher_is_better=True,
        column=5,
        needs="context",
        bounds=(-math.inf, 1),
    ),
    Key("qaci_context", "Context QACI", "bits", higher_is_better=True, needs="context"),
)


def queries(case: Case) -> Queries:
    if case.record.truncated_context or not (case.own.context and case.own.has_context):
        return {}
    return {"own": case.answer_under(case.own), "without": case.answer_under(without(case.own, case.own.context))}


def compute(case: Case, bits: Bits) -> Values:
    if not bits:
        return {}
    (own,) = bits["own"]
    (bare,) = bits["without"]
    if not len(own):
        return {"qaci_context_trace": []}
    qaci = float((own - bare).sum())
    return {
        "qaci_context_trace": (own - bare).tolist(),
        "qaci_context": qaci,
        "qaci_context_share": qaci / max(1.0, -float(bare.sum())),
    }
