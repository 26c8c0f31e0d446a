"""The results of a job on a user's rows: the table, each system's table, and the correlations with ratings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.reference.keys import OVERLAP_KEYS
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.pipeline import Scored
from lm_eval_causal.scoring.summary import Layout, summarize
from lm_eval_causal.stats.auroc import auroc, is_binary
from lm_eval_causal.stats.correlation import METHODS, Correlation, correlate, correlate_within
from lm_eval_causal.store.folders import save


def save_results(
    folder: Path, job: Job, about: RunDescription, scored: Sequence[Scored], **more: Any
) -> dict[str, Any]:
    """Store the run. Returns what `summary.json` holds beside its description, which includes `more`."""
    records = [result.record for result in scored]
    pairs = tuple(("qaci", key) for key in OVERLAP_KEYS if key in records[0].scores)
    thinking = any(record.unfinished_thinking for record in records)
    layout = Layout(pairs, thinking=thinking, context=any(record.context for record in records))
    systems = defaultdict(list)
    for record in records:
        if record.system is not None:
            systems[record.system].append(record)
    results = more | {
        "template": job.template,
        "metrics": summarize(records, layout),
        "systems": {name: summarize(group, layout) for name, group in systems.items()},
        "correlations": {name: _correlations(job, records, name) for name in records[0].ratings},
    }
    save(folder, "causal", about, results, map(Record.to_dict, records))
    return results


def _correlations(job: Job, records: Sequence[Record], rating: str) -> dict[str, Any]:
    """Each metric against a rating: over all rows, and within each question where questions repeat."""
    ratings, clusters = [record.ratings[rating] for record in records], [record.cluster for record in records]
    rows, questions, table = [record.values() for record in records], [item.question.id for item in job.items], {}
    for key in (*SCALAR_KEYS, *records[0].scores):
        values = [row[key] for row in rows]
        found: dict[str, Correlation] = {
            method: correlate(values, ratings, method, clusters=clusters) for method in METHODS
        }
        within = METHODS if len(job.questions) < len(records) else ()
        found |= {f"{method}_within": correlate_within(values, ratings, questions, method) for method in within}
        table[key] = {name: asdict(correlation) for name, correlation in found.items()}
        if is_binary(ratings):
            table[key]["auroc"] = asdict(auroc(values, ratings, clusters))
    return table
