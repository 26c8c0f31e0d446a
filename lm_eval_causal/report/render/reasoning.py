"""Shows how the final answer's probability grows with each reasoning step, in the report and in a notebook."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.reasoning import has_unlikely_answer, shares_of_peak
from lm_eval_causal.report.render.text import fixed
from lm_eval_causal.text.phrases import shortened

CAPTION = (
    "A bar is the probability of the final answer with the reasoning cut after that step, as a share of the "
    "highest. The number is the probability itself, under the scoring model."
)
_LONGEST_TEXT = 1500  # the most characters of a reasoning step that are shown


def least_dependent_first(records: Iterable[Record]) -> list[Record]:
    """Sort answers by how much they depend on their chain of thought, starting with those fixed before any reasoning.
    Answers that the model finds improbable even after all the reasoning come last.
    """
    with_curve = [record for record in records if record.answer_curve]
    return sorted(
        with_curve, key=lambda one: (has_unlikely_answer(one), one.settled_step != 0, one.reasoning_dependence)
    )


def curve_view(record: Record) -> dict[str, Any]:
    """Collect the values for `curve.html`: each reasoning step, with the final answer's probability after it."""
    assert record.answer_curve
    text = "".join(record.token_texts)
    texts = ["", *(shortened(text[start:end], _LONGEST_TEXT) for start, end in record.step_spans or ())]
    # Scale the probability bars to their peak, except for an improbable answer, which that would make look certain.
    shares = np.exp2(record.answer_curve) if has_unlikely_answer(record) else shares_of_peak(record.answer_curve)
    steps = []
    for number, (step, bits, share) in enumerate(zip(texts, record.answer_curve, shares, strict=True)):
        marks = {"settled": record.settled_step, "first stated": record.stated_step}
        own_marks = [mark for mark, place in marks.items() if place == number]
        steps.append({"text": step, "probability": _percent(bits), "width": round(100 * share), "marks": own_marks})
    return {
        "id": record.id,
        "question": shortened(record.question, 600),
        "steps": steps,
        "final_answer": shortened(record.final_answer or "", 600),
        "dependence": None if record.reasoning_dependence is None else fixed(record.reasoning_dependence, 2),
    }


def _percent(bits: float) -> str:
    return "<1%" if 2**bits < 0.005 else f"{2**bits:.0%}"
