"""`Run`, the result of scoring one model on one task."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Reply
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import Record, Records, by_document
from lm_eval_causal.metrics.duplicates import DUPLICATES, find_duplicates, has_option_texts
from lm_eval_causal.metrics.flags import count_answers, count_scores
from lm_eval_causal.metrics.registry import CAUSAL_KEYS, keys_of
from lm_eval_causal.stats.means import average, mean
from lm_eval_causal.store import folders
from lm_eval_causal.store.frames import predictions_frame, records_frame
from lm_eval_causal.store.groups import GroupDefinition
from lm_eval_causal.store.keys import dump_keys
from lm_eval_causal.store.logged_samples import LoggedSample
from lm_eval_causal.store.model_setup import ModelSetup
from lm_eval_causal.store.probe_results import PROBE_KEYS, ProbeResults
from lm_eval_causal.store.sample_metrics import MetricParts

if TYPE_CHECKING:
    import pandas

Metrics = Mapping[str, float | None]  # a run's results: each metric, its `KEY_stderr`, and `documents`

DESCRIPTION_FIELDS = tuple(item.name for item in fields(RunDescription))


@dataclass(frozen=True, kw_only=True, repr=False)
class Run(RunDescription):
    """The results of one model on one task under one signature.

    Attributes:
        kind: "causal" for our metrics, "probe", or "plain" for only a harness task's own metrics.
        task: The task's name, or "score" for a file.
        signature: Every setting that the numbers depend on, apart from the model, as one line.
        model: The model's `name`, `revision`, `dtype` and the rest of its stored description.
        metrics: The run's table: each key's value, its standard error as `KEY_stderr`, and `documents`.
        records: One for each answer. None where the harness ran without `--log_samples`. The probe's runs have none.
        groups: The harness's groups that the task was run in, the outermost first.
        shots: The number of few-shot examples. None outside the harness.
        filters: The names of the harness task's filters. A key under any but the first ends in ",FILTER".
        path: The file that describes the run. None for a run that has not been saved.
        system: Whose answers these are, for one system's part of a file that holds several.
        findings: What the run shows, as a list of `Finding`. `load_runs` fills it in.

    Private attributes:
        probe: What the probe found, in a run of the probe. None in a run of the causal metrics.
        keys: The meaning of each mean in the table. The task's own metrics come first, in its order.
        caution: Why its numbers may not be comparable with those of a run made today.
        systems: The table of each system, for a run that holds the answers of several. See `by_system`.
        extras: What else its `summary.json` holds, by key: `template`, `correlations` and `identity`.
        stored_counts: What `counts` returns where there are no records.
        replies: One for each record, in a run that was just scored. They are not stored.
        metric_parts: Each document's part of each of the task's own metrics, where the harness logged samples.
        response_counts: From `count_responses`. They join `counts`.
        task_setup: The settings of the harness's task that can change a score. Empty outside the harness.
        model_setup: How the harness loaded the model.
        logged_samples: By each record's id, what the harness logged of its document and its prompt.
        group_definitions: The members and the values of each of `groups`.
    """

    metrics: Metrics
    records: Sequence[Record] | None
    keys: Keys
    findings: Sequence[Finding] = ()
    caution: str | None = None
    probe: ProbeResults | None = None
    groups: Sequence[str] = ()
    shots: int | None = None
    filters: Sequence[str] = ()
    path: Path | None = None
    system: str | None = None
    systems: Mapping[str, Metrics] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    stored_counts: Mapping[str, int] = field(default_factory=dict)
    replies: Sequence[Reply] = ()
    metric_parts: Mapping[str, MetricParts] = field(default_factory=dict)
    response_counts: Mapping[str, int] = field(default_factory=dict)
    task_setup: Mapping[str, str] = field(default_factory=dict)
    model_setup: ModelSetup = field(default_factory=ModelSetup)
    logged_samples: Mapping[str, LoggedSample] = field(default_factory=dict)
    group_definitions: Sequence[GroupDefinition] = ()

    @classmethod
    def of(cls, description: RunDescription, **results: Any) -> Self:
        """Build a run from its description and its other fields."""
        return cls(**_fields_of(description), **results)

    @classmethod
    def of_probe(cls, description: RunDescription, probe: ProbeResults) -> Self:
        """Build a `Run` from the results of the hidden-state probe."""
        keys = {name: key for name, key in PROBE_KEYS.items() if name in probe.estimates}
        return cls.of(
            replace(description, kind="probe"), metrics=probe.table(), records=Records(), keys=keys, probe=probe
        )

    def __repr__(self) -> str:
        shown = {
            "task": self.task,
            "model": self.model.name,
            "system": self.system,
            "step": self.training.step if self.training else None,
            "documents": self.metrics.get("documents"),
        }
        arguments = ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)
        return f"Run({arguments})"

    @property
    def description(self) -> RunDescription:
        """What was run, without the results."""
        return RunDescription(**_fields_of(self))

    @cached_property
    def documents(self) -> list[list[Record]]:
        """The scored answers grouped by document, one per repeat. In a probe run, each test item is a document."""
        return by_document(self.probe.as_records() if self.probe else self.records or ())

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """How many documents each mean covers, and how many answers are empty, repetitive and so on."""
        if self.records and self.kind == "plain":
            return count_scores(self.documents) | dict(self.response_counts)
        if self.records:
            return count_answers(self.documents) | dict(self.response_counts)
        return {"answers": int(self.metrics.get("documents") or 0), **self.stored_counts}

    @cached_property
    def duplicate_of(self) -> dict[str, str]:
        """A map from the id of each duplicate multiple-choice item to the id of the earlier item that it repeats."""
        return find_duplicates([repeats[0] for repeats in self.documents])

    @property
    def duplicates(self) -> int | None:
        """How many items repeat an earlier one. None where that is not known."""
        if not self.records:
            return self.stored_counts.get(DUPLICATES)
        return len(self.duplicate_of) if any(map(has_option_texts, self.records)) else None

    @property
    def pool_seed(self) -> int:
        """The seed that split the questions into groups. An answer is scored after every question in its group."""
        return int(self.signature.parts.get("pool_seed", 0))

    def by_system(self) -> list[Self]:
        """Split the run into one run for each system whose answers it holds. Without systems, return one run.

        Each run's table has every causal metric. Those that were not stored are computed from the records.
        """
        if self.kind != "causal":
            return [self]
        runs = []
        for system, metrics in self.systems.items():
            records = Records(record for record in self.records or () if record.system == system)
            runs.append(replace(self, system=system, metrics=metrics, records=records, systems={}))
        return [run.with_causal_means() for run in runs or [self]]

    def with_causal_means(self) -> Self:
        """Return a copy that adds any missing means of the causal metrics, which multiple-choice tables mostly omit."""
        missing = [name for name, key in CAUSAL_KEYS.items() if name not in self.metrics and key.needs != "reasoning"]
        table = dict(self.metrics)
        clusters = [repeats[0].cluster or number for number, repeats in enumerate(self.documents)]
        for name in missing if self.records else ():
            found = mean([average(getattr(one, name) for one in repeats) for repeats in self.documents], clusters)
            table |= {name: found.value, f"{name}_stderr": found.stderr}
        return replace(self, metrics=table, keys=keys_of(table, self.keys))

    def save(self, folder: Path) -> Self:
        """Write the run's records and its `summary.json`, in place of any run that the folder holds.

        Args:
            folder: It is created if need be.

        Returns:
            The same run, with its `path`.
        """
        if self.probe:
            results = self.probe.summary()
            rows = [asdict(prediction) for prediction in self._logged(self.probe.predictions)]
        else:
            results = {**self.extras, "metrics": self.metrics, "systems": self.systems, "keys": dump_keys(self.keys)}
            rows = [record.to_dict() for record in self._logged(self.records)]
        folders.save(folder, self.description, results, rows)
        return replace(self, path=folder / folders.SUMMARY_FILE)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each record: its model, task, text, metrics, scores and ratings (as `rating_NAME`), and traces.

        A column that would be empty is left out. A run of the probe has a row for each held-out item instead.
        """
        if self.probe:
            frame = predictions_frame(self._logged(self.probe.predictions))
        else:
            frame = records_frame(self._logged(self.records))
        frame.insert(0, "model", self.model.name)
        if "task" not in frame:  # a probe's items may come from several tasks
            frame.insert(1, "task", self.task)
        return frame

    def _logged(self, rows: Sequence[Any] | None) -> Sequence[Any]:
        if rows is None:
            name = self.path or "This run"
            raise InputError(f"{name} holds only means. For the records, run lm_eval again with --log_samples.")
        return rows


def _fields_of(description: RunDescription) -> dict[str, Any]:
    return {name: getattr(description, name) for name in DESCRIPTION_FIELDS}
