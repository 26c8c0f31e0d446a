"""The blind audit of a multiple-choice document: does the model need the question?

The **blind prompt** holds the options where the real prompt shows them, and nothing of the question (`items/blind.py`).
Every option is scored under the real and the blind prompt. Three baselines need no model at all.
"""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.core.records import FIELD_NAMES, Floats
from lm_eval_causal.metrics.base import Bits, Case, Key, Queries, Values

BLIND = "blind"  # names the blind prompt in `Audit` and in `Record.left_out`
WITHOUT = "acc_without_"
STOCK_ACCURACIES = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")  # of the harness
KEYS = (
    Key("acc_blind", "Blind", meaning="Accuracy without the question."),
    Key("acc_gain", "Gain", meaning="The accuracy that the question adds.", higher_is_better=True),
    Key("acc_norm_blind", "Blind, normalised", meaning="Length-normalised accuracy without the question."),
    Key("acc_norm_gain", "Gain, normalised", higher_is_better=True),
    Key("acc_bytes_blind", "Blind, by bytes", meaning="Accuracy normalised by bytes, without the question."),
    Key("acc_bytes_gain", "Gain, by bytes", higher_is_better=True),
    Key("acc_mutual_info_blind", "Blind, by PMI", meaning="Accuracy by mutual information, without the question."),
    Key("acc_mutual_info_gain", "Gain, by PMI", higher_is_better=True),
    Key("exact_match_blind", "Blind, exact match", meaning="Exact match without the question."),
    Key("exact_match_gain", "Gain, exact match", higher_is_better=True),
    Key("*_blind"),  # of a task's own accuracies
    Key("*_gain", higher_is_better=True),
    Key("same_choice", "Same choice", meaning="How often the model chooses the same option without the question."),
    Key(
        "qaci_margin",
        "QACI margin",
        "bits",
        "By QACI (question-answer causal influence): how much more the question raises the right option's "
        "log-probability than the wrong options'.",
        higher_is_better=True,
    ),
    Key(f"{WITHOUT}*"),
    Key("acc_chance", "Chance", meaning="The accuracy of a random option."),
    Key("acc_majority", "Majority", meaning="The accuracy of always giving the option that is most often right."),
    Key("acc_longest", "Longest", meaning="The accuracy of always giving the longest option."),
    Key("own_example", "Own example", meaning="How often an item is among its own few-shot examples, with its answer."),
    Key("blind_option"),
    Key("blind_logprobs_bits"),
)


def is_audit_key(name: str) -> bool:
    """Whether a score comes from this metric, rather than from the task."""
    return name not in FIELD_NAMES and any(key.covers(name) for key in KEYS)


def key_without(field: str) -> str:
    """Name the accuracy without one field."""
    return WITHOUT + re.sub(r"[\s,]+", "_", field)  # the harness splits its keys at commas


def blind_queries(choices: Choices) -> list[TextQuery]:
    """Each option after the blind prompt. Empty where the item has none."""
    prompt = choices.audit().prompts.get(BLIND) if choices.audit else None
    return [] if prompt is None else _options_after(choices, prompt)


def queries(case: Case) -> Queries:
    choices = case.example.choices
    if choices is None or choices.audit is None:
        return {}
    changed = {key: _options_after(choices, prompt) for key, prompt in choices.audit().prompts.items()}
    return {"real": choices.queries, **changed}


def compute(case: Case, bits: Bits) -> Values:
    choices = case.example.choices
    if choices is None or choices.audit is None:
        return {}
    audit = choices.audit()
    case.record.left_out |= audit.left_out
    count = len(choices.labels)
    responses = {key: list(zip(_total_nats(group), case.greedy[key], strict=True)) for key, group in bits.items()}
    unprompted = responses["real"][count:]  # for acc_mutual_info, which no change of the prompt alters
    responses |= {key: responses[key] + unprompted for key in audit.prompts}
    metrics = {key: _numbers(choices.judge(group)) for key, group in responses.items()}

    values: Values = {}
    for name, real_value in metrics["real"].items():
        if name in choices.accuracies:
            blind_value = metrics.get(BLIND, {}).get(name)
            values[f"{name}_blind"] = blind_value
            values[f"{name}_gain"] = None if blind_value is None else real_value - blind_value
    values |= {"same_choice": None, "qaci_margin": None}
    if BLIND in responses:
        real, blind = ([nats for nats, _ in responses[key]] for key in ("real", BLIND))
        values["same_choice"] = float(choices.choose(blind) == choices.choose(real))
        values["qaci_margin"] = _margin(np.subtract(real[:count], blind[:count]) / math.log(2), choices.right)
        values["blind_option"] = choices.choose(blind)
        values["blind_logprobs_bits"] = [nats / math.log(2) for nats in blind[:count]]
    for key in sorted({*audit.prompts, *audit.left_out} - {BLIND}):
        if "acc" in metrics["real"]:
            values[key] = metrics.get(key, {}).get("acc")
    if audit.is_own_example is not None:
        values["own_example"] = float(audit.is_own_example)
    baselines = _baselines(choices)
    return values | (baselines if count > 1 else dict.fromkeys(baselines))


def _options_after(choices: Choices, prompt: str) -> list[TextQuery]:
    return [TextQuery(prompt, query.continuation) for query in choices.queries[: len(choices.labels)]]


def _total_nats(bits: Sequence[Floats]) -> list[float]:
    return [float(tokens.sum()) * math.log(2) for tokens in bits]


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Those of a task's metrics that are one number for a document."""
    return {
        key: float(value)
        for key, value in metrics.items()
        if isinstance(value, Real | np.bool_) and math.isfinite(value)
    }


def _margin(qaci: Floats, right: Sequence[int]) -> float | None:
    """The right options' mean QACI less the wrong ones'. None unless there are both."""
    is_right = np.isin(np.arange(len(qaci)), right)
    if is_right.all() or not is_right.any():
        return None
    return float(qaci[is_right].mean() - qaci[~is_right].mean())


def _baselines(choices: Choices) -> Values:
    """Options that tie for the longest share the credit, since no model could go by their order."""
    lengths = [len(text.strip()) for text in choices.texts]
    longest = [index for index, length in enumerate(lengths) if length == max(lengths)]
    return {
        "acc_chance": len(choices.right) / len(choices.labels),
        "acc_majority": None if choices.majority is None else float(choices.majority in choices.right),
        "acc_longest": sum(index in choices.right for index in longest) / len(longest),
    }
