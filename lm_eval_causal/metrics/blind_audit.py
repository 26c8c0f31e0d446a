"""The blind audit: tests whether the model answers a multiple-choice item correctly with the question removed.

The **blind prompt** holds the options where the real prompt shows them, and nothing of the question (`items/blind.py`).
Every option is scored under the real and the blind prompt.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.keys import GAIN, Key, share_key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.metrics.base import Case, Queries, Replies, Values, chosen_option

CHECK = "blind"  # its name in `Record.left_out`
BLIND = share_key("{metric}_blind", "Blind", "Accuracy without the question.", version=2)
QUESTION_GAIN = share_key(
    "{metric}_gain", "Gain", "The accuracy that the question adds.", higher_is_better=True, bounds=GAIN, version=2
)
WITHOUT = share_key("acc_without_{field}", "Without {field}", version=2)
KEYS = (
    BLIND,
    QUESTION_GAIN,
    share_key("same_choice", "Same choice", "How often the choice is the same without the question.", version=2),
    Key(
        "qaci_margin",
        "QACI margin",
        "bits",
        "By QACI (question-answer causal influence): how much more the question raises the right option's "
        "log-probability than the wrong options'.",
        role="control",
        higher_is_better=True,
        version=2,
    ),
    WITHOUT,
    share_key("acc_majority", "Majority", "The accuracy of always giving the option that is most often right."),
    share_key("own_example", "Own example", "How often an item is among its own few-shot examples, with its answer."),
)


def _applies(example: Example) -> bool:
    return (
        CHECK in example.checks and bool(example.labels) and not (example.choices and example.choices.rule == "target")
    )


def sharing_examples(example: Example) -> list[Example]:
    """Return the item without its question, if it has few-shot examples, and otherwise nothing.

    The pipeline scores both prompts in one batch, so that the examples are computed once.
    """
    with suppress(LeftOut):  # `queries` records the reason
        if _applies(example) and example.is_own_example is not None:
            return [example.without()]
    return []


def queries(case: Case) -> Queries:
    example = case.example
    if not _applies(example):
        return {}
    # The harness splits metric names at commas, so a field's name must not contain any.
    fields = {WITHOUT.of(re.sub(r"[\s,]+", "_", field)): field for field in example.removable_fields}
    return {name: case.changed(name, example.without, field) for name, field in {CHECK: None, **fields}.items()}


def compute(case: Case, replies: Replies) -> Values:
    values = _audit(case.reply, replies) if replies else {}
    choices = case.example.choices
    if choices is None or choices.rule == "target":
        return values
    if (is_own_example := case.example.is_own_example) is not None:
        values["own_example"] = float(is_own_example)
    has_majority = choices.majority is not None and len(choices.labels) > 1
    return values | {"acc_majority": float(choices.majority in choices.right) if has_majority else None}


def _audit(real: Reply, replies: Replies) -> Values:
    blind = next(iter(replies[CHECK]), None)
    values: Values = {}
    for name, real_value in real.grades.items():
        blind_value = blind.grades.get(name) if blind else None
        values[BLIND.of(name)] = blind_value
        values[QUESTION_GAIN.of(name)] = None if blind_value is None else real_value - blind_value
    values["same_choice"] = None
    if blind:
        option = values["blind_option"] = chosen_option(blind)
        values["same_choice"] = float(option is not None and option == chosen_option(real))
    if choices := real.example.choices:
        values["qaci_margin"] = blind and _margin(np.subtract(real.option_bits, blind.option_bits), choices.right)
        values["blind_logprobs_bits"] = blind and blind.option_bits
    for name in sorted(replies.keys() - {CHECK}) if "acc" in real.grades else ():
        values[name] = replies[name][0].grades.get("acc") if replies[name] else None
    return values


def _margin(qaci: Floats, right: Sequence[int]) -> float | None:
    """Return how much more the question raises the right options' log-probability than the wrong options', or None."""
    is_right = np.isin(np.arange(len(qaci)), right)
    if is_right.all() or not is_right.any():
        return None
    return float(qaci[is_right].mean() - qaci[~is_right].mean())
