"""Measures how much a final answer depends on the reasoning, by scoring it with the reasoning cut after each step."""

import math
import re
from collections.abc import Sequence

import numpy as np

from lm_eval_causal.core.keys import NON_NEGATIVE, Key
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.base import Bits, Case, Queries, Query, Values
from lm_eval_causal.metrics.reasoning_steps import split_steps

KEYS = (
    Key(
        "reasoning_dependence",
        "Dependence on reasoning",
        meaning="For the scoring model, 0 is a final answer that was settled before the first step, and 1 one that "
        "only the last step settles. It does not say whether the steps are right.",
        column=12,
        version=2,
        needs="reasoning",
        bounds=(0, 1),
    ),
    Key(
        "reasoning_gain",
        "Reasoning gain",
        "bits",
        "How much more likely all the steps make the final answer than none do.",
        column=13,
        needs="reasoning",
    ),
    Key(
        "settled_step",
        "Settled at step",
        meaning="The step from which the final answer stays at least half as likely as at the end. 0 is before "
        "any reasoning.",
        column=14,
        version=2,
        needs="reasoning",
        bounds=NON_NEGATIVE,
    ),
    Key(
        "stated_step",
        "Stated at step",
        meaning="The first step whose text holds the final answer. A model that only copies it is settled there.",
        column=15,
        needs="reasoning",
        bounds=(1, math.inf),
    ),
)
WITHOUT_CURVE = "answers_without_curve"  # names the count of answers with no reasoning step or no final answer
UNLIKELY = "unlikely_answers"  # names the count of answers whose final answer is improbable even after all the steps

_SETTLED_BITS = 1
# A one-token final answer counts as unlikely below probability 1/1,024. Each further token divides that limit by 16.
_UNLIKELY_BITS = 10
_UNLIKELY_BITS_PER_TOKEN = 4


def queries(case: Case) -> Queries:
    steps = None if case.example.choices else split_steps(case.record, case.settings.final_answer)
    if steps is None:
        return {}
    answer = case.answer
    cue = answer[steps.cuts[-1] : steps.final_tokens.start]
    return {"cuts": [Query(case.own, answer[:cut] + cue, answer[steps.final_tokens]) for cut in steps.cuts]}


def compute(case: Case, bits: Bits) -> Values:
    steps = split_steps(case.record, case.settings.final_answer) if bits else None
    if steps is None:
        return {}
    curve = np.array([tokens.sum() for tokens in bits["cuts"]])
    is_likely = not is_unlikely(curve[-1], len(bits["cuts"][-1]))
    text = "".join(case.record.token_texts)
    return {
        "answer_curve": curve.tolist(),
        "reasoning_gain": float(curve[-1] - curve[0]),
        "reasoning_dependence": _dependence(curve) if is_likely else None,
        "settled_step": first_settled_step(curve) if is_likely else None,
        "stated_step": _stated_step([text[start:end] for start, end in steps.spans], text[slice(*steps.final_span)]),
        "step_spans": list(steps.spans),
        "final_answer_span": steps.final_span,
    }


def is_unlikely(logprob_bits: float, tokens: int) -> bool:
    """Whether a final answer's log-probability after the full reasoning is implausibly low for its token count."""
    return logprob_bits < -(_UNLIKELY_BITS + _UNLIKELY_BITS_PER_TOKEN * (tokens - 1))


def _dependence(curve: Floats) -> float:
    return float(np.mean(1 - np.exp2(np.minimum(curve[:-1] - curve[-1], 0))))


def first_settled_step(curve: Floats) -> int:
    """Return the reasoning step from which the final answer stays at least half as likely as after the last step."""
    unsettled = np.flatnonzero(curve < curve[-1] - _SETTLED_BITS)
    return int(unsettled[-1]) + 1 if len(unsettled) else 0


def has_unlikely_answer(record: Record) -> bool:
    """Whether a record lacks `reasoning_dependence` because the model finds its final answer too improbable."""
    return bool(record.answer_curve) and record.reasoning_dependence is None


def shares_of_peak(curve: Sequence[float] | Floats) -> Floats:
    """Return the final answer's probability after each reasoning step, divided by its maximum over the steps."""
    return np.exp2(np.subtract(curve, np.max(curve)))


def holds_answer(text: str, answer: str) -> bool:
    """Whether `text` has `answer` as a whole word or number ("15" lacks "5"), ignoring case and a final full stop."""
    wanted = re.escape(answer.strip().rstrip(".。") or answer)
    if re.match(r"[A-Za-z0-9]", answer):
        wanted = rf"(?<![A-Za-z0-9])(?<!\d[.,]){wanted}"
    if re.search(r"[A-Za-z0-9]\.?$", answer):
        wanted += r"(?![A-Za-z0-9]|[.,]\d)"
    return re.search(wanted, text, re.IGNORECASE) is not None


def _stated_step(steps: Sequence[str], final_answer: str) -> int | None:
    return next((number for number, step in enumerate(steps, 1) if holds_answer(step, final_answer)), None)
