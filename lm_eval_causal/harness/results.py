"""From a run's records to what the harness stores: a sample for each document, and a table."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.harness.jobs import JobBuilder
from lm_eval_causal.harness.requests import SampleResult
from lm_eval_causal.metrics.aggregations import sentence_score
from lm_eval_causal.metrics.flags import Documents
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.metrics.summary import Layout, document_values, summarize

Aggregators = Mapping[str, Callable[[list[Any]], Any]]

_CORPUS_METRICS = ("bleu", "chrf", "chrf++", "ter", "perplexity")  # of the harness: a document's part is no score


def sample(
    records: Sequence[Record], own_metrics: Mapping[str, Any], aggregators: Aggregators, signature: str
) -> SampleResult:
    """One document's result.

    Args:
        records: Its record, or one for each repeat.
        own_metrics: Its part of each of the task's own metrics. Those that are one number join the records' scores.
        aggregators: How the harness aggregates those.
        signature: Of the run.
    """
    scores = {}
    corpus_parts = {}
    for key, part in own_metrics.items():
        value = part
        if key in _CORPUS_METRICS and key in aggregators:
            corpus_parts[key] = part
            value = _score_alone(key, part, aggregators[key])
        if value is None or isinstance(value, Real | np.bool_):
            scores[key] = float(value) if value is not None and math.isfinite(value) else None
    records = [replace(record, scores=record.scores | scores) for record in records]  # each filter has its own

    values = document_values(records)
    logged = {**own_metrics, **records[0].to_dict(), **values, **corpus_parts, "signature": signature}
    if len(records) > 1:
        logged["repeats"] = [record.to_dict() for record in records]
    has = {None: True, "context": records[0].qaci_context_trace, "reasoning": records[0].answer_curve}
    listed = [key for key in values if key not in CAUSAL_KEYS or has[CAUSAL_KEYS[key].needs]]
    return SampleResult(logged, own_metrics, records, listed)


def _score_alone(key: str, part: Any, aggregate: Callable[[list[Any]], Any]) -> Any:
    """Compute a corpus metric over one document."""
    if isinstance(part, tuple | list):
        return sentence_score(key, part)
    try:
        return aggregate([part]) if key == "perplexity" else part
    except OverflowError:  # the perplexity of a long target
        return None


def layout(builder: JobBuilder, documents: Documents, own_table: Mapping[str, Any], thinking: bool) -> Layout:
    """QACI is correlated with each measure of quality, and CCI with each of coherence."""
    setup = builder.setup
    scores = documents[0][0].scores
    quality: list[str] = []
    if builder.has_references:
        quality += ["f1"] if setup.cmrc else OVERLAP_KEYS
    if len(documents[0][0].options or ()) < 2:  # the QACI of a chosen option mostly says which label it is
        quality += [key for key in own_table if key in scores]
    pairs = [("qaci", key) for key in quality] + [("cci", key) for key in COHERENCE_KEYS if key in scores]
    records = [record for repeats in documents for record in repeats]
    reasoning = Layout.for_records(records, builder.settings.final_answer).reasoning
    levels = sorted(set(builder.column(setup.level)))
    return Layout(pairs, levels, setup.cmrc, thinking, bool(setup.context), reasoning)


def table(documents: Documents, layout: Layout, own_table: Mapping[str, Any]) -> dict[str, Any]:
    """Our rows of the harness's table."""
    first = documents[0][0]
    if first.options is not None and len(first.pool_ids) == 1:
        return _choice_table(documents, layout, own_table)
    rows = summarize(documents, layout, skip=own_table)
    del rows["documents"]  # which the harness has itself
    return _without_empty_rows(rows) if first.options is not None else rows


def _choice_table(documents: Documents, layout: Layout, own_table: Mapping[str, Any]) -> dict[str, Any]:
    """The blind audit. The chosen option's own metrics mean little beside it, so they stay in the samples."""
    rows = _without_empty_rows(summarize(documents, replace(layout, correlate=()), skip=own_table))
    shown = {key for repeats in documents for key in repeats[0].scores} - set(SCALAR_KEYS)
    if "same_choice" not in rows:  # there is no audit, so this is what says how much the prompt matters
        shown |= {"qaci", "qaci_share"}
    if layout.context:
        shown |= {name for name, key in CAUSAL_KEYS.items() if key.needs == "context"}
    shown |= {key for key in ("truncated_prompts", "truncated_contexts") if rows.get(key)}
    return {key: value for key, value in rows.items() if key.removesuffix("_stderr") in shown}


def _without_empty_rows(rows: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in rows.items() if rows[key.removesuffix("_stderr")] is not None}
