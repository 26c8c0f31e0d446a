"""Accuracy by layer, and by the way that the question is put."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from lm_eval_causal.probe import wording
from lm_eval_causal.probe.estimates import ratio, share
from lm_eval_causal.probe.examination import Examination
from lm_eval_causal.probe.items import TEST
from lm_eval_causal.probe.reader import Readings, answer_logprobs

_LENS_ROWS = 256  # at a time, since each takes a row of logits


def by_layer(exam: Examination) -> list[dict[str, Any]]:
    """Each layer's probe, and its logit lens, on the test items."""
    tested = [(place, fold) for number, fold in enumerate(exam.fitted) for place in exam.places(number, TEST)]
    places = [place for place, _ in tested]
    states, labels = exam.readings.states[places], exam.labels[places]
    groups = [exam.items[place].group for place in places]
    lens = _lens_margins(exam, states)
    rows = []
    for layer in range(states.shape[1]):
        probe = np.array([fold.probes[layer].margin(states[row, layer]) for row, (_, fold) in enumerate(tested)])
        rows.append(
            {
                "layer": layer + 1,
                "chosen_by": sum(fold.layer == layer for fold in exam.fitted),
                "probe": asdict(share((probe > 0) == labels, groups)),
                "lens": asdict(share((lens[:, layer] > 0) == labels, groups)),
            }
        )
    return rows


def _lens_margins(exam: Examination, states: np.ndarray) -> np.ndarray:
    margins = []
    for rows in torch.from_numpy(states).flatten(0, 1).split(_LENS_ROWS):
        yes, no = answer_logprobs(exam.reader.capture.layers.unembed(rows), exam.prompts[0].answers)
        margins.append(yes - no)  # the softmax's denominator cancels
    return torch.cat(margins).view(states.shape[:2]).numpy()


def by_interface(exam: Examination) -> dict[str, dict[str, Any]]:
    """The test items' output under each rung of the ladder, and each surface form of the choice between edges."""
    places = [place for place, item in enumerate(exam.items) if item.arm == TEST]
    items = [exam.items[place] for place in places]
    groups, labels = [item.group for item in items], exam.labels[places]
    new = list(dict.fromkeys([*wording.LADDER.values(), *wording.SURFACE_FORMS.values()]))
    new.remove(wording.LADDER["yes_no"])
    asked = {ask: [ask(item.claim, row // 2) for row, item in enumerate(items) if item.claim] for ask in new}
    prompts = [prompt for questions in asked.values() for prompt in exam.reader.prompts(items, questions)]
    readings = exam.reader.read(prompts, "Other ways to ask", keep_states=False)  # together, to share each story

    def describe(found: Readings, rows: list[int], first_is_yes: np.ndarray) -> dict[str, Any]:
        says_yes = found.margin[rows] > 0
        return {
            "accuracy": asdict(share(says_yes == labels, groups)),
            "first_rate": float(np.mean(says_yes == first_is_yes)),
            "entropy_bits": asdict(ratio(found.entropy_bits[rows], np.ones(len(rows)), groups)),
            "answer_mass": float(found.mass[rows].mean()),
        }

    results = {wording.LADDER["yes_no"]: describe(exam.readings, places, np.array(True))}
    for number, (ask, questions) in enumerate(asked.items()):
        rows = list(range(number * len(items), (number + 1) * len(items)))
        results[ask] = describe(readings, rows, np.array([one.answers != ("B", "A") for one in questions]))
    return {
        "ladder": {name: results[ask] for name, ask in wording.LADDER.items()},
        "surface_forms": {name: results[ask] for name, ask in wording.SURFACE_FORMS.items()},
    }
