"""Reads per-sample metric values from harness logs, and finds the aggregation that gives each reported score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.aggregations import AGGREGATIONS, MEAN, Aggregation, as_number
from lm_eval_causal.store.folders import Stored

Samples = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class MetricParts:
    """The per-document values ("parts") of one of a task's own metrics, as the harness logged them.

    Attributes:
        by_doc_id: Each document's logged value.
        reported: The value in the results file.
        declared: The aggregation in the task's config: a name, a function's source, or None.
        file: The file of samples.
    """

    by_doc_id: Mapping[int | None, Any]
    reported: float | None
    declared: str | None
    file: Path

    @property
    def is_mean(self) -> bool:
        """Whether the reported metric is the plain mean of the per-document values."""
        return _reproduces(MEAN, [*self.by_doc_id.values()], self.reported)


def add_sample_metrics(records: Sequence[Record], samples: Samples, table: Mapping[str, float | None]) -> None:
    """Copy each sample's metric values to its record, for the metrics that `table` reports as a plain mean."""
    for key, reported in table.items():
        parts = [sample.get(key) for sample in samples]
        if any(part is not None for part in parts) and _reproduces(MEAN, parts, reported):
            for record, value in zip(records, map(as_number, parts), strict=True):
                record.scores[key] = value if math.isfinite(value) else None


def read_metric_parts(stored: Stored, samples: Samples, keys: Keys) -> dict[str, MetricParts]:
    """Collect the logged per-document values of the task's own metrics. Our added metrics are stored in `Record`s."""
    assert stored.harness
    listed = stored.harness["configs"][stored.about["task"]].get("metric_list") or ()
    declared = {
        metric["metric"]: metric.get("aggregation") for metric in listed if isinstance(metric.get("metric"), str)
    }
    found = {}
    for key, reported in stored.table().items():
        if key in keys and keys[key].role == "task" and any(key in sample for sample in samples):
            parts = {sample["doc_id"]: sample.get(key) for sample in samples}
            found[key] = MetricParts(parts, reported, declared.get(key.partition(",")[0]), stored.rows)
    return found


def aggregation_of(key: str, runs: Sequence[MetricParts]) -> Aggregation:
    """Find the aggregation, such as mean or F1, that gives every run's reported metric from its per-document values.

    Raises:
        InputError: There is none. The message names the file.
    """
    declared = runs[0].declared
    if declared in AGGREGATIONS:
        for run in runs:
            require_reported(key, _value(AGGREGATIONS[declared], [*run.by_doc_id.values()]), run.reported, run.file)
        return AGGREGATIONS[declared]
    candidates = list(dict.fromkeys(AGGREGATIONS.values()))
    for run in runs:
        candidates = [one for one in candidates if _reproduces(one, [*run.by_doc_id.values()], run.reported)]
        if not candidates:
            raise InputError(
                f"No known aggregation of the samples in {run.file} gives the reported {key} of {run.reported}. "
                "If the task has an aggregation of its own, name another --metric. Otherwise run it again."
            )
    return candidates[0]


def require_reported(key: str, rebuilt: float | None, reported: float | None, file: Path) -> None:
    """Raise `InputError` unless the metric recomputed from the logged samples equals the score in the results file."""
    if not _is_same(rebuilt, reported):
        value = "no value" if rebuilt is None else f"{rebuilt:.6g}"
        raise InputError(
            f"{file} is damaged: the samples give {value} for {key}, but the run reports {reported}. "
            "Restore its files, or run it again."
        )


def _value(aggregation: Aggregation, parts: Sequence[Any]) -> float | None:
    """Aggregate the per-document values that are not None. Returns None if they do not suit this aggregation."""
    try:
        return aggregation.value([part for part in parts if part is not None])
    except (TypeError, ValueError, LookupError):
        return None


def _reproduces(aggregation: Aggregation, parts: Sequence[Any], reported: float | None) -> bool:
    return _is_same(_value(aggregation, parts), reported)


def _is_same(rebuilt: float | None, reported: float | None) -> bool:
    """Whether a recomputed metric equals the reported one, allowing for the rounding of a float32 sum."""
    if rebuilt is None or reported is None:
        return False
    return math.isclose(rebuilt, reported, rel_tol=5e-6, abs_tol=1e-7)
