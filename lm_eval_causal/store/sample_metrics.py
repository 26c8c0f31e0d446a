"""Each sample's part in the metrics that a run of the harness reports."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval_causal.core.records import Record


def add_sample_metrics(
    records: Sequence[Record], samples: Sequence[Mapping[str, Any]], table: Mapping[str, float | None]
) -> None:
    """Give each record its sample's value of the metrics whose value in `table` is the mean over the samples."""
    means = [key for key, value in table.items() if _is_mean(value, [sample.get(key) for sample in samples])]
    for record, sample in zip(records, samples, strict=True):
        record.scores |= {key: float(sample[key]) for key in means}


def _is_mean(total: float | None, values: Sequence[Any]) -> bool:
    """Not so for perplexity, BLEU or F1, of which a sample holds only a part."""
    if total is None or not all(isinstance(value, int | float) for value in values):
        return False
    return math.isclose(sum(values) / len(values), total, rel_tol=1e-6, abs_tol=1e-9)
