"""Stored runs of the causal metrics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.reference.keys import REFERENCE_KEYS
from lm_eval_causal.store import folders
from lm_eval_causal.store.files import read_jsonl
from lm_eval_causal.store.migrations import read_record


@dataclass(frozen=True, kw_only=True)
class Run(RunDescription):
    """One model (or one system's answers) on one task under one signature."""

    path: Path
    metrics: Mapping[str, float | None]  # the harness keys, their `_stderr`s, and `documents`
    records: Sequence[Record] | None  # None where the harness ran without --log_samples
    higher_is_better: Mapping[str, bool | None]  # of each reference metric, and of each of the task's own
    system: str | None = None

    @property
    def pool_seed(self) -> int:
        return int(self.signature.parts["pool_seed"])


def load_runs(paths: str | Path | Iterable[str | Path]) -> list[Run]:
    """The runs at or under `paths`. Results of other tasks are passed over."""
    return folders.load(paths, "causal", _read)


def _read(stored: folders.Stored) -> list[Run]:
    about, declared = stored.about, {}
    records: list[Record] | None
    if stored.harness is None:
        metrics, records = about["metrics"], list(map(read_record, read_jsonl(stored.rows)))
    else:
        metrics, declared = stored.table(), stored.harness.get("higher_is_better", {}).get(about["task"], {})
        if "qaci" not in metrics:  # --predict_only
            return []
        records = _logged_records(stored.rows, about["filter"]) if stored.rows.exists() else None
    directions = {key.name: key.higher_is_better for key in REFERENCE_KEYS} | declared
    directions |= {key: None for record in records or () for key in record.scores if key not in directions}
    directions = {key: higher for key, higher in directions.items() if key in metrics and key not in SCALAR_KEYS}
    run = Run.from_dict(about, path=stored.path, metrics=metrics, records=records, higher_is_better=directions)
    by_system = [
        replace(run, system=name, metrics=table, records=[r for r in records or () if r.system == name])
        for name, table in about.get("systems", {}).items()
    ]
    return by_system or [run]


def _logged_records(path: Path, filter_name: str) -> list[Record]:
    samples = sorted((row for row in read_jsonl(path) if row["filter"] == filter_name), key=lambda row: row["doc_id"])
    return [read_record(row) for sample in samples for row in sample.get("repeats", [sample])]
