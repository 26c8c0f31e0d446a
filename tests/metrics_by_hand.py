"""A record from log-probabilities that a test makes up, through the real metrics."""

import numpy as np

from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.questions import NO_PROMPT
from lm_eval_causal.core.records import Record
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.metrics.base import Case, store_values
from lm_eval_causal.metrics.registry import METRICS


def record_of(pool_bits, own_index, baseline_bits, **fields):
    text = {"id": "0", "question": "Why?", "answer": "", "answer_ids": [], "token_texts": [], "pool_ids": []}
    text["pool_others"] = [index for index in range(len(pool_bits)) if index != own_index]
    record = Record(**text | fields, own_index=own_index)
    pool, baseline = np.asarray(pool_bits, dtype=float), np.asarray([baseline_bits], dtype=float)
    case = Case(
        Reply(Example(id=record.id, question=NO_PROMPT)), record, Settings(), NO_PROMPT, [NO_PROMPT] * len(pool)
    )
    for metric in METRICS:
        bits = {"pool": pool, "own": pool[[own_index]], "baseline": baseline}
        store_values(metric, metric.compute(case, {name: bits[name] for name in metric.queries(case)}), record)
    for name, value in fields.items():  # a test may set a metric itself
        setattr(record, name, value)
    return record
