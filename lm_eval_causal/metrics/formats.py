"""The `format` check: measures accuracy under single prompt changes, such as adding BOS (`harness/formats.py`)."""

from itertools import chain

import numpy as np

from lm_eval_causal.core.keys import GAIN, SHARE, Key, share_key
from lm_eval_causal.metrics.base import Case, Queries, Replies, Values, variant_of

CHECK = "format"


def _keys(name: str, label: str, how: str) -> tuple[Key, Key]:
    """Declare two metric keys for a prompt format variant: its accuracy, and its gain over the original format."""
    return (
        share_key(name, label, f"Accuracy {how}.", higher_is_better=True, is_sampled=True),
        share_key(f"{name}_gain", f"{label}: gain", f"What is gained {how}.", bounds=GAIN, is_sampled=True),
    )


VARIANTS = {
    "bos": _keys("{metric}_with_bos_changed", "BOS changed", "with the BOS token added or left out"),
    "chat": _keys("{metric}_with_chat_changed", "Chat changed", "with the chat template applied or left off"),
    "delimiter": _keys(
        "{metric}_with_delimiter_changed", "Space changed", "with the space before each option removed or added"
    ),
    "letters": _keys("{metric}_as_letters", "As letters", "with the options listed, and their letters scored"),
    "texts": _keys("{metric}_as_texts", "As texts", "with no list of options, and their texts scored"),
}
LABEL_MASS = Key(
    "label_mass",
    "Label mass",
    meaning="The probability that the model writes any of the labels. Near 0, the prompt does not suit the model.",
    role="control",
    bounds=SHARE,
    is_sampled=True,
)
KEYS = (*chain(*VARIANTS.values()), LABEL_MASS)


def queries(case: Case) -> Queries:
    if CHECK not in case.example.checks or case.example.choices is None:
        return {}
    return {name: case.changed(name, case.example.reformatted, name) for name in VARIANTS}


def compute(case: Case, replies: Replies) -> Values:
    if not replies:
        return {}
    values: Values = {"variants": dict(case.record.variants)}
    for variant, (score, gain) in VARIANTS.items():
        reply = next(iter(replies[variant]), None)
        for name, own in case.reply.grades.items():
            values[score.of(name)] = reply.grades[name] if reply else None
            values[gain.of(name)] = reply.grades[name] - own if reply else None
        if reply:
            values["variants"][variant] = variant_of(reply)
    mass = min(float(np.exp2(case.reply.option_bits).sum()), 1.0)
    return values | {LABEL_MASS.name: mass if case.record.option_labels else None}
