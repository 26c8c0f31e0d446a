"""Upgrades runs stored in earlier file formats: their descriptions, results tables, metric definitions and counts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.metrics import blind_audit, option_scores
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE
from lm_eval_causal.metrics.reference.keys import REFERENCE_KEYS
from lm_eval_causal.metrics.registry import CAUSAL_KEYS, keys_of
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.folders import Stored
from lm_eval_causal.store.keys import own_keys_of
from lm_eval_causal.store.legacy.records import split_wording_clusters
from lm_eval_causal.store.predictions import read_prediction
from lm_eval_causal.store.probe_results import ProbeResults, probe_key
from lm_eval_causal.store.runs import Metrics, Run

_CHANGED_IN_FORMAT_4 = ("reasoning_dependence", "settled_step")
# An old run without samples or counts is taken to copy its prompts if its mean scores meet these thresholds:
_ALL_COPIED = 0.99  # `copied_share`
_LONG_ANSWER = 30  # `answer_tokens`
_LIKE_THE_REFERENCES = 50  # ROUGE-L, which shows that the task asks for copies


def migrate_run(run: Run) -> Run:
    """Upgrade a loaded run to the current format. A run that is already current is returned unchanged."""
    if run.format_version == FORMAT_VERSION:
        return run
    if run.probe:
        return replace(run, probe=replace(run.probe, weak_controls=run.signature.parts.get("probe") == "1"))
    split_wording_clusters(run.records or ())
    changed = {name for name, key in run.keys.items() if key.role == "control" or not run.records}
    metrics = dict(run.metrics)
    if run.records and WITHOUT_CURVE in metrics:  # the records follow today's definitions by now
        table = summarize(run.documents, Layout(reasoning=True))
        metrics |= {
            key: table[key] for key in table if key.removesuffix("_stderr") in (*_CHANGED_IN_FORMAT_4, UNLIKELY)
        }
    return replace(
        run,
        metrics=metrics,
        keys={name: replace(key, version=1) if name in changed else key for name, key in run.keys.items()},
        stored_counts={**_counts_in_table(run), **run.stored_counts},
        model_setup=replace(run.model_setup, records_loading=False),
        caution="Release 0.1 had some wrong numbers, which CHANGELOG.md lists" if run.format_version == 1 else None,
    )


def legacy_keys(table: Metrics, records: Sequence[Record], directions: Mapping[str, Any], config: Any) -> Keys:
    """Infer metric definitions for an old run that stored none. A score that we do not define counts as the task's."""
    listed = {metric.get("metric") for metric in config.get("metric_list") or ()}
    scores = dict.fromkeys([*directions, *(records[0].scores if records else ())])
    ours = [*CAUSAL_KEYS.values(), *REFERENCE_KEYS, *blind_audit.KEYS, *option_scores.KEYS]
    own = {name: directions.get(name) for name in scores if name in listed or not any(key.match(name) for key in ours)}
    return keys_of(table, {name: key for name, key in own_keys_of(own, table, records).items() if name in own})


def _counts_in_table(run: Run) -> dict[str, int]:
    """Estimate summary counts (answers, empty answers, copies) from the results table of an old run with no samples."""
    table = {key: value or 0 for key, value in run.metrics.items()}
    counts = {"answers": table["documents"]} | {
        key: table[key] for key in ("empty_answers", "unfinished_thinking") if key in table
    }
    is_copy = table.get("copied_share", 0) >= _ALL_COPIED and table.get("answer_tokens", 0) >= _LONG_ANSWER
    if is_copy and "em" not in table and table.get("rougeL", 0) < _LIKE_THE_REFERENCES:
        counts["plain_copies"] = table["documents"]
    levels = [match[1] for key in table if (match := re.fullmatch(r"qaci_level(\d+)", key))]
    for level, name in product(levels, CAUSAL_KEYS):  # the bundled sets have equally many documents at each level
        counts[f"{name}_level{level}_clusters"] = max(table["documents"] // len(levels), 2)
    return {name: int(count) for name, count in counts.items()}


def probe_from_table(stored: Stored) -> ProbeResults | None:
    """Read an old CLadder probe run (file formats 1 to 3) from its results table. None for a --predict_only run."""
    table = {key: value for key, value in stored.table().items() if value is not None}
    if "gap" not in table:
        return None
    estimates = {}
    test_items = 2 * int(table["documents"])  # a document is an edge, which is asked in both directions
    items = {"evidence_acc": 2 * test_items, "nonsense_acc": int(table.get("nonsense_items", test_items))}
    for name, value in table.items():
        if not name.endswith(("_stderr", "_lo", "_hi", "stories", "documents", "_items")):
            stories = int(table["nonsense_stories" if "nonsense" in name else "stories"])
            found = Estimate.of(value, table.get(f"{name}_stderr"), stories - 1, items.get(name, test_items))
            lowest, highest = probe_key(name).bounds
            if found.lo is not None and found.hi is not None:
                found = replace(found, lo=max(found.lo, lowest), hi=min(found.hi, highest))
            estimates[name] = found
    samples = stored.samples()
    return ProbeResults(
        train_items=stored.about["train_items"],
        groups=int(table["stories"]),
        estimates=estimates,
        predictions=[read_prediction(item) for sample in samples for item in sample["items"]] if samples else None,
    )
