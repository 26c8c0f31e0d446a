"""QACI (question-answer causal influence): an answer's log-probability with its question minus that without it."""

import math

from lm_eval_causal.core.keys import NON_NEGATIVE, Key
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values

KEYS = (
    Key(
        "qaci",
        "QACI",
        "bits",
        "Question-answer causal influence: how much more likely the answer is with its question than without it.",
        higher_is_better=True,
        column=8,
        by_level=True,
    ),
    Key("qaci_per_token", "QACI/token", "bits", higher_is_better=True, column=9, by_level=True),
    Key(
        "qaci_share",
        "QACI share",
        meaning="How much an answer needs its question, by QACI (question-answer causal influence): 0 if it is as "
        "likely without it, and 1 if the question makes it certain.",
        higher_is_better=True,
        column=7,
        by_level=True,
        bounds=(-math.inf, 1),
    ),
    Key("logp_with_question_bits", "log P with question", "bits", higher_is_better=True, bounds=(-math.inf, 0)),
    Key("logp_without_question_bits", "log P without", "bits", bounds=(-math.inf, 0)),
    Key("answer_tokens", "Tokens", meaning="The answer's length.", column=4, by_level=True, bounds=NON_NEGATIVE),
)


def queries(case: Case) -> Queries:
    return {"own": case.answer_under(case.own), "baseline": case.answer_under(case.baseline)}


def compute(case: Case, bits: Bits) -> Values:
    (own,) = bits["own"]
    (baseline,) = bits["baseline"]
    values = {"answer_tokens": len(own), "qaci_trace": (own - baseline).tolist(), "baseline_logprobs_bits": baseline}
    if not len(own):
        return values
    qaci = float((own - baseline).sum())
    without = float(baseline.sum())
    return values | {
        "qaci": qaci,
        "qaci_per_token": qaci / len(own),
        "qaci_share": qaci / -without if without else None,
        "logp_with_question_bits": float(own.sum()),
        "logp_without_question_bits": without,
    }
