"""Stored runs of the causal metrics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.flags import count_answers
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
    stored_counts: Mapping[str, int] | None = None  # for a run without records

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """How many documents each mean covers, and how many answers raise each flag. Empty where that is unknown."""
        repeats = defaultdict(list)
        for record in self.records or ():
            repeats[record.id].append(record)
        return count_answers(list(repeats.values())) if repeats else self.stored_counts or {}

    @property
    def answers_given(self) -> bool:
        return self.signature.parts["max_new_tokens"] == "given"

    @property
    def pool_seed(self) -> int:
        return int(self.signature.parts["pool_seed"])


def load_runs(paths: folders.Paths) -> list[Run]:
    """The runs at or under `paths`. One that is not whole is left out, with a warning."""
    return folders.find(paths, {"causal": read_runs}).announced()


def read_runs(stored: folders.Stored) -> list[Run]:
    about, declared = stored.about, {}
    records: list[Record] | None
    if stored.harness is None:
        metrics, records = about["metrics"], list(map(read_record, read_jsonl(stored.rows)))
        stored.require_rows(len(records), metrics["documents"])
    else:
        metrics, declared = stored.table(), stored.harness.get("higher_is_better", {}).get(about["task"], {})
        if "qaci" not in metrics:  # --predict_only
            return []
        samples = stored.samples()
        records = [read_record(row) for one in samples for row in one.get("repeats", [one])] if samples else None
    directions = {key.name: key.higher_is_better for key in REFERENCE_KEYS} | declared
    directions |= {key: None for record in records or () for key in record.scores if key not in directions}
    directions = {key: higher for key, higher in directions.items() if key in metrics and key not in SCALAR_KEYS}
    results = {
        "metrics": metrics,
        "records": records,
        "higher_is_better": directions,
        "stored_counts": about.get("counts"),
    }
    run = Run.from_dict(about, path=stored.path, **results)
    by_system = [
        replace(run, system=name, metrics=table, records=[r for r in records or () if r.system == name])
        for name, table in about.get("systems", {}).items()
    ]
    return by_system or [run]
