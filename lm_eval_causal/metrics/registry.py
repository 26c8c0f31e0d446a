"""The list of metrics that every evaluation computes, and the lookup of a metric's definition by its name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from lm_eval_causal.core.keys import NON_NEGATIVE, SHARE, Key, Keys, share_key
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics import (
    attribution,
    blind_audit,
    cci,
    copied,
    forced,
    formats,
    option_scores,
    order,
    outcomes,
    qaci,
    qaci_context,
    qaci_pool,
    reasoning,
    unsupported,
)
from lm_eval_causal.metrics.base import Metric
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS, REFERENCE_KEYS

# Every metric runs on every example, but sends the model no queries where it does not apply.
METRICS: list[Metric] = [
    *(qaci, qaci_pool, cci, qaci_context, unsupported, attribution, copied, reasoning),
    *(blind_audit, order, formats, forced),
]

_DECLARED = {key.name: key for metric in METRICS for key in metric.KEYS}
CAUSAL_KEYS = {name: replace(_DECLARED[name], role="causal") for name in SCALAR_KEYS}
SHOWN_KEYS = sorted((key for key in CAUSAL_KEYS.values() if key.column), key=lambda key: key.column or 0)

# Labels and ranges of the harness's built-in metrics, since its results files record only `higher_is_better`.
_HARNESS_KEYS = {
    key.name: key
    for key in (
        share_key("acc", "Accuracy"),
        share_key("acc_norm", "Normalised accuracy"),
        share_key("exact_match", "Exact match"),
        *map(share_key, ("acc_bytes", "acc_mutual_info", "acc_all")),
        *(Key(name, bounds=(1, NON_NEGATIVE[1])) for name in ("perplexity", "word_perplexity", "byte_perplexity")),
        Key("mcc", bounds=(-1, 1)),
        Key("bleu", bounds=(0, 100)),
        Key("brier_score", bounds=(0, 2)),
        Key("bits_per_byte", bounds=NON_NEGATIVE),
        *REFERENCE_KEYS,
    )
}


def task_key(name: str, higher_is_better: bool | None, values: Iterable[float | None] = ()) -> Key:
    """Define one of a task's metrics. One of unknown scale is taken as a proportion if all `values` are in [0, 1]."""
    key = replace(_HARNESS_KEYS.get(name) or Key(name), role="task", higher_is_better=higher_is_better)
    if name in CMRC_KEYS:  # a task's own `em` or `f1` may be on another scale
        key = replace(key, meaning="")
    seen = set(values) - {None}
    has_known_scale = name in _HARNESS_KEYS and (name not in ("em", "f1") or not any(seen))
    if seen and not has_known_scale and all(0 <= (value or 0) <= 1 for value in seen):
        return replace(key, bounds=SHARE, is_outcome=seen <= {0, 1})
    return key


def keys_of(table: Mapping[str, object], known: Keys, metrics: Sequence[Metric] = METRICS) -> dict[str, Key]:
    """Find the definition of each metric in a results table. `known` ones, such as the task's own, take precedence."""
    declared = [*CAUSAL_KEYS.values(), *REFERENCE_KEYS, *outcomes.KEYS, *option_scores.KEYS]
    declared += [key for metric in metrics for key in metric.KEYS]
    keys = {name: key for name, key in known.items() if name in table}
    means = [name.partition(",") for name in table if not name.endswith("_stderr")]
    names = dict.fromkeys(name for name, comma, _ in means if not comma)
    for template in declared:
        for name in names if "{" in template.name else names.keys() & {template.name}:
            key = template.match(name)
            if key and ("{metric}" not in template.name or key.source in known):
                keys.setdefault(name, key)
    for name, _, filter_name in means:
        if filter_name and name in keys and (key := keys[name].under(filter_name)):
            keys.setdefault(key.name, key)
    return keys
