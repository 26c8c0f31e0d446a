"""Reads scored answers (`Record`) that earlier releases stored, and upgrades them to the current file format."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lm_eval_causal.core.clusters import ClusterItem, Clusters
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.records import FORMAT_VERSION, SCALAR_KEYS, Record
from lm_eval_causal.metrics import qaci_pool
from lm_eval_causal.metrics.aggregations import sentence_score
from lm_eval_causal.metrics.base import store_values
from lm_eval_causal.metrics.copied import copied_share
from lm_eval_causal.metrics.reasoning import first_settled_step, is_unlikely
from lm_eval_causal.store.validation import require_consistent, require_type


def _add_pool_metrics(record: Record) -> None:
    record.copied_share = copied_share(record)
    if len(record.pool_logprobs_bits):
        values = qaci_pool.against_others(record.pool_logprobs_bits, record.own_index, _all_others(record))
        store_values(qaci_pool, values, record)


def _add_pool_others(record: Record) -> None:
    """Set `pool_others` (the questions an answer is compared with) to all but its own, as before file format 3."""
    record.pool_others = _all_others(record)


def _all_others(record: Record) -> list[int]:
    return [index for index in range(len(record.pool_ids)) if index != record.own_index]


def _update_from_curve(record: Record) -> None:
    """Recompute an old record's reasoning metrics (before file format 4) from its stored per-step log-probabilities."""
    if not record.answer_curve or not record.final_answer_span:
        return
    start, end = record.final_answer_span
    tokens = bisect_left([0, *accumulate(map(len, record.token_texts))], end) - record.token_at(start)
    if is_unlikely(record.answer_curve[-1], tokens):
        record.reasoning_dependence = record.settled_step = None
    else:
        record.settled_step = first_settled_step(np.array(record.answer_curve))


# For each format version, the function that upgrades a record from the previous version.
_RECORD_STEPS: dict[int, Callable[[Record], None]] = {2: _add_pool_metrics, 3: _add_pool_others, 4: _update_from_curve}


def read_record(row: Mapping[str, Any]) -> Record:
    """Load a record stored by any release, and compute the fields that earlier formats lack."""
    require_type(row, Record, f"record {row.get('id')!r}")
    record = Record.from_dict(row)
    require_consistent(record)
    for version, step in _RECORD_STEPS.items():
        if version > row.get("format_version", FORMAT_VERSION):
            step(record)
    return record


def records_in_sample(sample: dict[str, Any], filters: int) -> list[Record]:
    """Read the scored answers (one per repeat) in a sample that our task logged. `filters` counts the filters."""
    if filters > 1 and sample.get("format_version", FORMAT_VERSION) <= 2:
        _restore_own_scores(sample)
    return [read_record(row) for row in sample.get("repeats", [sample])]


def _restore_own_scores(sample: dict[str, Any]) -> None:
    """Repair a logged sample of file format 1 or 2, which wrongly stored the last filter's `scores` for every filter.

    Each score is also at the top level of the sample, where it has the right filter's value.
    """
    repeats = [record["scores"] for record in sample.get("repeats", [sample])]
    for key in list(repeats[0]):
        # Repair only the task's own metrics, which are equal across repeats. No filter affects our other scores.
        if key in SCALAR_KEYS or any(scores.get(key) != repeats[0][key] for scores in repeats):
            continue
        value = _as_score(key, sample.get(key))
        for scores in repeats:
            scores[key] = value


def _as_score(key: str, logged: Any) -> float | None:
    """Convert a sample's logged metric to a number. BLEU, chrF and TER are computed from the logged texts."""
    if isinstance(logged, int | float):
        return float(logged)
    if not isinstance(logged, list) or key not in ("bleu", "chrf", "chrf++", "ter"):
        return None
    return sentence_score(key, logged)


def split_wording_clusters(records: Sequence[Record]) -> None:
    """Regroup documents that an old run clustered by shared boilerplate. Clusters that the task defined are kept."""
    sizes = Counter(record.cluster for record in records)
    if max(sizes.values(), default=0) < 2:
        return
    items = [ClusterItem((record.context, record.question), tuple(record.options or ())) for record in records]
    clusters = Clusters(items)
    for record, item in zip(records, items, strict=True):
        if any(text and clusters.is_wording(text) and record.cluster == fingerprint(text) for text in item.texts):
            record.cluster = clusters.of(item)
