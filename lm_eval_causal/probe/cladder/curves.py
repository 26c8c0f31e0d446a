"""Computes probe and logit-lens accuracy at each layer, and the model's own accuracy in each question format."""

from dataclasses import replace
from typing import Any

import numpy as np

from lm_eval_causal.data.item_files import TEST
from lm_eval_causal.probe.cladder import wording
from lm_eval_causal.probe.cladder.examination import Examination
from lm_eval_causal.probe.cladder.reader import Readings
from lm_eval_causal.probe.estimates import ratio, share

_LENS_ROWS = 256  # states per batch, since each needs a full row of logits


def by_layer(exam: Examination) -> list[dict[str, Any]]:
    """Compute the test accuracy of each layer's probe, and of the logit lens at that layer."""
    folds = {item: fold for number, fold in enumerate(exam.fitted) for item in exam.held_out(number, TEST)}
    items = list(folds)
    states = exam.readings.states[items]
    labels = exam.labels[items]
    groups = [exam.items[item].group for item in items]
    lens_margins = _lens_margins(exam, states)

    rows = []
    for layer in range(states.shape[1]):
        margins = np.array([folds[item].probes[layer].margin(exam.readings.states[item, layer]) for item in items])
        row = {
            "layer": layer + 1,
            "chosen_by": sum(fold.layer == layer for fold in exam.fitted),
            "probe": share((margins > 0) == labels, groups),
            "lens": share((lens_margins[:, layer] > 0) == labels, groups),
        }
        rows.append(row)
    return rows


def _lens_margins(exam: Examination, states: np.ndarray) -> np.ndarray:
    """Compute the logit lens's log-odds of Yes for each hidden state, as an array (items, layers)."""
    rows = states.reshape(-1, states.shape[2])
    margins = []
    for start in range(0, len(rows), _LENS_ROWS):
        logits = exam.reader.backend.logit_lens(rows[start : start + _LENS_ROWS])
        yes, no = exam.prompts[0].answers.logprobs(logits)
        margins.append(yes - no)  # the softmax's denominator cancels
    return np.concatenate(margins).reshape(states.shape[:2])


def by_interface(exam: Examination) -> tuple[dict[str, Any], dict[str, Any]]:
    """Score the model's own answers to the test items in each question format (yes/no, A/B, free form) and phrasing."""
    tested = [index for index, item in enumerate(exam.items) if item.arm == TEST]
    items = [exam.items[index] for index in tested]
    groups = [item.group for item in items]
    labels = exam.labels[tested]

    def describe(readings: Readings, rows: list[int], first_is_yes: np.ndarray) -> dict[str, Any]:
        says_yes = readings.margin[rows] > 0
        entropy = ratio(readings.entropy_bits[rows], np.ones(len(rows)), groups)
        return {
            "accuracy": share(says_yes == labels, groups),
            "first_rate": float(np.mean(says_yes == first_is_yes)),
            "entropy_bits": entropy if entropy.lo is None else replace(entropy, lo=max(entropy.lo, 0.0)),
            "answer_mass": float(readings.mass[rows].mean()),
        }

    already_read = wording.LADDER["yes_no"]
    questions = {}
    for interface in (*wording.LADDER.values(), *wording.SURFACE_FORMS.values()):
        if interface is not already_read:
            questions[interface] = [interface(item.claim, row // 2) for row, item in enumerate(items) if item.claim]
    # Run all the formats together, so that they share each story's prefix tokens.
    prompts = [prompt for own in questions.values() for prompt in exam.reader.prompts(items, own)]
    readings = exam.reader.read(prompts, "Other ways to ask", keep_states=False)

    results = {already_read: describe(exam.readings, tested, np.array(True))}
    for number, (interface, own) in enumerate(questions.items()):
        rows = list(range(number * len(items), (number + 1) * len(items)))
        results[interface] = describe(readings, rows, np.array([question.answers != ("B", "A") for question in own]))
    ladder = {name: results[interface] for name, interface in wording.LADDER.items()}
    return ladder, {name: results[interface] for name, interface in wording.SURFACE_FORMS.items()}
