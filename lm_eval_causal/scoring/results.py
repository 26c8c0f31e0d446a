"""Extra results for the `score` command and training callback: correlations, and a table per answering system."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from lm_eval_causal.core.records import SCALAR_KEYS, Record, by_document
from lm_eval_causal.metrics.reference.keys import OVERLAP_KEYS
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.stats.auroc import auroc, is_binary
from lm_eval_causal.stats.correlation import METHODS, correlate, correlate_within
from lm_eval_causal.store.runs import Run


def with_analyses(run: Run, job: Job) -> Run:
    """Add to a run a table per answering system, and correlations: `qaci` with ROUGE-L etc., metrics with ratings."""
    records = run.records
    assert records
    pairs = [("qaci", key) for key in OVERLAP_KEYS if key in records[0].scores]
    layout = replace(Layout.for_records(records, job.settings.final_answer), correlate=pairs)
    by_system = defaultdict(list)
    for record in records:
        if record.system is not None:
            by_system[record.system].append(record)
    correlations = {rating: _against_rating(job, records, rating) for rating in records[0].ratings}
    return replace(
        run,
        metrics=summarize(by_document(records), layout),
        systems={name: summarize(by_document(own), layout) for name, own in by_system.items()},
        extras={**run.extras, "template": job.template, "correlations": correlations},
    )


def _against_rating(job: Job, records: Sequence[Record], rating: str) -> dict[str, Any]:
    """Correlate each metric with a user's rating: over all rows, and within each question if questions repeat."""
    ratings = [record.ratings[rating] for record in records]
    clusters = [record.cluster for record in records]
    questions = [example.question.id for example in job.examples]
    rows = [record.values() for record in records]
    table = {}
    for key in (*SCALAR_KEYS, *records[0].scores):
        values = [row.get(key) for row in rows]
        found: dict[str, Any] = {method: correlate(values, ratings, method, clusters=clusters) for method in METHODS}
        if len(job.questions) < len(records):
            found |= {f"{method}_within": correlate_within(values, ratings, questions, method) for method in METHODS}
        if is_binary(ratings):
            found["auroc"] = auroc(values, ratings, clusters)
        table[key] = {name: asdict(result) for name, result in found.items()}
    return table
