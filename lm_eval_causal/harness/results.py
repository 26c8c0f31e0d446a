"""Converts our scored answers to the harness's output: a logged sample per document, and rows of the results table."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.harness.jobs import JobBuilder
from lm_eval_causal.harness.judging import judge, targets_of
from lm_eval_causal.harness.requests import SampleResult
from lm_eval_causal.metrics.aggregations import sentence_score
from lm_eval_causal.metrics.flags import Documents
from lm_eval_causal.metrics.forced import CHECK as FORCED_CHECK
from lm_eval_causal.metrics.outcomes import add_outcome, marked_metrics, note_extracted
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.metrics.summary import Layout, document_values, summarize
from lm_eval_causal.store.keys import own_keys_of

Aggregators = Mapping[str, Callable[[list[Any]], Any]]

_CORPUS_METRICS = ("bleu", "chrf", "chrf++", "ter", "perplexity")  # harness metrics that log inputs, not scores


def samples(
    builder: JobBuilder, records: Mapping[int, Sequence[Record]], think_end: str
) -> dict[int, deque[SampleResult]]:
    """Compute the task's metrics for this process's documents under every filter, and build their logged samples.

    Args:
        builder: The task's `JobBuilder`. The task's requests hold their filtered responses by now.
        records: By `doc_id`, a document's record for each repeat. The task's scores and the outcomes are added.
        think_end: The user's `think_end_token`.

    Returns:
        By `doc_id`, a sample for each filter, in their order.
    """
    task = builder.task
    requests = defaultdict(list)
    for request in sorted(task.instances, key=lambda request: request.idx):
        requests[request.doc_id].append(request)
    judged: dict[int, list[tuple[str, Mapping[str, Any]]]] = defaultdict(list)
    for (name, suffix), (doc_id, repeats) in product(task.filter_suffixes.items(), records.items()):
        responses = [request.filtered_resps[name] for request in requests[doc_id]]
        metrics = judge(task, builder.selected[doc_id].doc, responses) if task.has_own_metrics else {}
        judged[doc_id].append((suffix[1:], metrics))
        for record in repeats:
            record.scores |= {key + suffix: value for key, value in _scores(metrics, task.own_aggregators).items()}
            if builder.answers:
                note_extracted(record, suffix[1:], responses[0])
    if builder.answers:
        names = dict.fromkeys(name for own in judged.values() for name in own[0][1])
        _add_outcomes(builder, {doc_id: repeats[0] for doc_id, repeats in records.items()}, names, think_end)
    return {
        doc_id: deque(
            _sample(task, [record.under(name) for record in records[doc_id]], metrics) for name, metrics in own
        )
        for doc_id, own in judged.items()
    }


def _add_outcomes(builder: JobBuilder, records: Mapping[int, Record], metrics: Iterable[str], think_end: str) -> None:
    assert builder.answers
    task = builder.task
    keys = own_keys_of({name: task.own_directions.get(name) for name in metrics}, {}, list(records.values()))
    marked = [name + suffix for suffix in task.filter_suffixes.values() for name in marked_metrics(keys)]
    was_forced = FORCED_CHECK in builder.options.chosen_checks(has_options=False)
    for doc_id, record in records.items() if marked else ():
        document = builder.selected[doc_id]
        form, targets = builder.forms[document.number], targets_of(task, document.doc)
        add_outcome(record, form, targets, marked, builder.answers.reason, think_end, was_forced)


def _scores(own_metrics: Mapping[str, Any], aggregators: Aggregators) -> dict[str, float | None]:
    """Return one document's score for each of the task's own metrics, where that is a single number."""
    scores = {}
    for key, part in own_metrics.items():
        value = _score_alone(key, part, aggregators[key]) if key in _CORPUS_METRICS and key in aggregators else part
        if value is None or isinstance(value, Real | np.bool_):
            scores[key] = float(value) if value is not None and math.isfinite(value) else None
    return scores


def _sample(task: Any, records: Sequence[Record], own_metrics: Mapping[str, Any]) -> SampleResult:
    """Build one document's logged sample under one filter. `records` has one scored answer per repeat."""
    corpus_parts = {
        key: part for key, part in own_metrics.items() if key in _CORPUS_METRICS and key in task.own_aggregators
    }
    values = {key: value for key, value in document_values(records).items() if "," not in key}
    logged = {**own_metrics, **records[0].to_dict(), **values, **corpus_parts}
    logged["signature"] = str(task.description_of_run.signature)
    if len(records) > 1:
        logged["repeats"] = [record.to_dict() for record in records]
    has = {None: True, "context": records[0].qaci_context_trace, "reasoning": records[0].answer_curve}
    listed = [key for key in values if key not in CAUSAL_KEYS or has[CAUSAL_KEYS[key].needs]]
    return SampleResult(logged, own_metrics, records, listed)


def _score_alone(key: str, part: Any, aggregate: Callable[[list[Any]], Any]) -> Any:
    """Compute a corpus-level metric, such as BLEU or perplexity, for a single document."""
    if isinstance(part, tuple | list):
        return sentence_score(key, part)
    try:
        return aggregate([part]) if key == "perplexity" else part
    except OverflowError:  # the perplexity of a long target
        return None


def layout(builder: JobBuilder, documents: Documents, own_table: Mapping[str, Any], thinking: bool) -> Layout:
    """Choose the results table's optional rows, and which metrics to correlate (`qaci`: quality, `cci`: coherence)."""
    setup = builder.setup
    scores = documents[0][0].scores
    quality: list[str] = []
    if builder.has_references:
        quality += ["f1"] if setup.cmrc else OVERLAP_KEYS
    if (
        not documents[0][0].is_choice or len(documents[0][0].options or ()) < 2
    ):  # in multiple choice, `qaci` mostly reflects which label was chosen
        quality += [key for key in own_table if key in scores]
    pairs = [("qaci", key) for key in quality] + [("cci", key) for key in COHERENCE_KEYS if key in scores]
    records = [record for repeats in documents for record in repeats]
    reasoning = Layout.for_records(records, builder.settings.final_answer).reasoning
    levels = sorted(set(builder.column(setup.level)))
    return Layout(pairs, levels, setup.cmrc, thinking, bool(setup.context), reasoning)


def table(documents: Documents, layout: Layout, own_table: Mapping[str, Any]) -> dict[str, Any]:
    """Build the rows that we add to the harness's results table."""
    first = documents[0][0]
    if first.is_choice and len(first.pool_ids) == 1:
        return _choice_table(documents, layout, own_table)
    rows = summarize(documents, layout, skip=own_table)
    del rows["documents"]  # the harness reports this count itself
    return _without_empty_rows(rows) if first.is_choice else rows


def _choice_table(documents: Documents, layout: Layout, own_table: Mapping[str, Any]) -> dict[str, Any]:
    """Build the result rows of a multiple-choice task. Most causal metrics say little there, so are only in samples."""
    rows = _without_empty_rows(summarize(documents, replace(layout, correlate=()), skip=own_table))
    shown = {key for repeats in documents for key in repeats[0].scores} - set(SCALAR_KEYS)
    if "same_choice" not in rows:  # without the no-question check, only these show how much the prompt matters
        shown |= {"qaci", "qaci_share"}
    if layout.context:
        shown |= {name for name, key in CAUSAL_KEYS.items() if key.needs == "context"}
    shown |= {key for key in ("truncated_prompts", "truncated_contexts") if rows.get(key)}
    return {key: value for key, value in rows.items() if key.removesuffix("_stderr") in shown}


def _without_empty_rows(rows: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in rows.items() if rows[key.removesuffix("_stderr")] is not None}
