"""`Run`, the result of scoring one model on one task, and how stored runs are loaded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from lm_eval_causal.core.clusters import LAST_FORMAT_WITH_WORDING_CLUSTERS, split_wording_clusters
from lm_eval_causal.core.description import PLAIN, RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import SCALAR_KEYS, Record, Records
from lm_eval_causal.metrics import blind_audit
from lm_eval_causal.metrics.flags import count_answers, count_scores
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE, has_unlikely_answer
from lm_eval_causal.metrics.reference.keys import REFERENCE_KEYS
from lm_eval_causal.metrics.registry import REASONING_KEYS
from lm_eval_causal.stats.means import average, mean
from lm_eval_causal.store import folders, plain_runs
from lm_eval_causal.store.frames import predictions_frame, records_frame
from lm_eval_causal.store.groups import GroupDefinition
from lm_eval_causal.store.logged_samples import LoggedSample, logged_sample
from lm_eval_causal.store.migrations import read_record
from lm_eval_causal.store.model_setup import ModelSetup, read_model_setup
from lm_eval_causal.store.probe_results import ProbeResults, read_probe_results
from lm_eval_causal.store.responses import count_responses
from lm_eval_causal.store.sample_metrics import MetricParts, read_metric_parts
from lm_eval_causal.store.shared_scores import LAST_FORMAT_WITH_SHARED_SCORES, restore_own_scores
from lm_eval_causal.store.task_setup import read_task_setup
from lm_eval_causal.store.validation import require_type

if TYPE_CHECKING:
    import pandas

Metrics = Mapping[str, float | None]  # a run's table: each key, its `KEY_stderr`, and `documents`
Directions = Mapping[str, bool | None]  # whether higher is better; None where that is not known

NO_RUN_ADVICE = "Name the folder given to lm_eval's --output_path, or to the --output of an lm-eval-causal command."
_DESCRIPTION_FIELDS = tuple(item.name for item in fields(RunDescription))


class Exchange(NamedTuple):
    """What passed between one example's prompt and the model. The harness logs and filters this."""

    prompt: str | None  # as the model read it; None unless it generated the answer
    response: str  # the visible answer, with the spaces around it
    option_responses: Sequence[tuple[float, bool]]  # for each request: its natural-log probability, and if it is greedy


@dataclass(frozen=True, kw_only=True, repr=False)
class Run(RunDescription):
    """The results of one model on one task under one signature.

    Attributes:
        task: The task's name, or "score" for a file.
        signature: Every setting that the numbers depend on, apart from the model, as one line.
        model: The model's `name`, `revision`, `dtype` and the rest of its stored description.
        metrics: The run's table: each key's value, its standard error as `KEY_stderr`, and `documents`.
        records: One for each answer. None where the harness ran without `--log_samples`. The probe's runs have none.
        groups: The harness's groups that the task was run in, the outermost first.
        shots: The number of few-shot examples. None outside the harness.
        path: The file that describes the run. None for a run that has not been saved.
        system: Whose answers these are, for one system's part of a file that holds several.

    Private attributes:
        probe: What the probe found, in a run of the probe. None in a run of the causal metrics.
        higher_is_better: The direction of each reference metric in the table, and of each of the task's own.
        systems: The table of each system, for a run that holds the answers of several. See `by_system`.
        extras: What else its `summary.json` holds, by key: `template`, `correlations` and `identity`.
        stored_counts: What `counts` returns where there are no records.
        exchanges: One for each record, in a run that was just scored. They are not stored.
        metric_parts: Each document's part of each of the task's own metrics, where the harness logged samples.
        response_counts: From `count_responses`. They join `counts`.
        task_setup: The settings of the harness's task that can change a score. Empty outside the harness.
        model_setup: How the harness loaded the model.
        logged_samples: By each record's id, what the harness logged of its document and its prompt.
        group_definitions: The members and the values of each of `groups`.
    """

    metrics: Metrics
    records: Sequence[Record] | None
    higher_is_better: Directions
    probe: ProbeResults | None = None
    groups: Sequence[str] = ()
    shots: int | None = None
    path: Path | None = None
    system: str | None = None
    systems: Mapping[str, Metrics] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    stored_counts: Mapping[str, int] = field(default_factory=dict)
    exchanges: Sequence[Exchange] = ()
    metric_parts: Mapping[str, MetricParts] = field(default_factory=dict)
    response_counts: Mapping[str, int] = field(default_factory=dict)
    task_setup: Mapping[str, str] = field(default_factory=dict)
    model_setup: ModelSetup = field(default_factory=ModelSetup)
    logged_samples: Mapping[str, LoggedSample] = field(default_factory=dict)
    group_definitions: Sequence[GroupDefinition] = ()

    @classmethod
    def of(
        cls,
        description: RunDescription,
        metrics: Metrics,
        records: Iterable[Record] | None,
        *,
        higher_is_better: Directions | None = None,
        systems: Mapping[str, Metrics] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> Self:
        """Build a run of the causal metrics in memory.

        Args:
            description: What was run.
            metrics: The run's table.
            records: The scored answers, or None if only the table is known.
            higher_is_better: The directions of the task's own metrics. Those of our reference metrics are known.
            systems: The table of each system, where the records come from several.
            extras: Further entries for `summary.json`. They must be plain JSON.
        """
        kept = None if records is None else Records(records)
        return cls(
            **_fields_of(description),
            metrics=metrics,
            records=kept,
            higher_is_better=_score_directions(metrics, kept or (), higher_is_better or {}),
            systems=systems or {},
            extras=extras or {},
        )

    @classmethod
    def of_probe(cls, description: RunDescription, probe: ProbeResults) -> Self:
        """Build a run of the probe in memory."""
        directions = {"probe_acc": True, "output_acc": True, "gap": None}
        if "probe_blind_acc" in probe.estimates:
            directions["probe_blind_acc"] = None
        table = probe.table()
        return cls(
            **_fields_of(description), metrics=table, records=Records(), higher_is_better=directions, probe=probe
        )

    @property
    def kind(self) -> str:
        """What it measured: "causal" for our metrics, "probe", or "plain" for only a harness task's own metrics."""
        if self.probe:
            return "probe"
        return "plain" if PLAIN in self.signature.parts else "causal"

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
    def task_name(self) -> str:
        """The name that the runs of `NAME` and of `NAME_causal` share."""
        return self.signature.shared_name(self.task)

    @cached_property
    def documents(self) -> list[list[Record]]:
        """The records of each document, one for each repeat. For the probe, those of its held-out items."""
        return by_document(self.probe.as_records() if self.probe else self.records or ())

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """How many documents each mean covers, and how many answers raise each flag. Empty where that is unknown."""
        if self.records and self.kind == "plain":
            return count_scores(self.documents) | dict(self.response_counts)
        if self.records:
            return count_answers(self.documents) | dict(self.response_counts)
        return self.stored_counts

    @property
    def answers_given(self) -> bool:
        """Whether the answers came from a file, so that the model only scored them."""
        return self.signature.parts.get("max_new_tokens") == "given"

    @property
    def answers_chosen(self) -> bool:
        """Whether the answers are a task's options or targets, as in multiple choice."""
        return self.signature.parts.get("max_new_tokens") == "chosen"

    @cached_property
    def is_retrieval_log(self) -> bool:
        """Whether it scored given answers against their contexts."""
        return self.answers_given and self.metrics.get("unsupported") is not None

    @property
    def pool_seed(self) -> int:
        """The seed that dealt the questions into pools."""
        return int(self.signature.parts.get("pool_seed", 0))

    def by_system(self) -> list[Self]:
        """The runs that a leaderboard ranks: one for each system, or just one if there are none.

        The table of each has every causal key. Those that were not stored are worked out from the records.
        """
        if self.kind != "causal":
            return [self]
        runs = []
        for system, metrics in self.systems.items():
            records = Records(record for record in self.records or () if record.system == system)
            runs.append(replace(self, system=system, metrics=metrics, records=records, systems={}))
        return [replace(run, metrics=with_missing_means(run.metrics, run.records or ())) for run in runs or [self]]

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
            results = {**self.extras, "metrics": self.metrics, "systems": self.systems}
            rows = [record.to_dict() for record in self._logged(self.records)]
        folders.save(folder, self.kind, self.description, results, rows)
        return replace(self, path=folder / folders.SUMMARY_FILE)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each record: its text, metrics, scores and ratings (as `rating_NAME`), then its traces.

        A run of the probe has a row for each held-out item instead.
        """
        if self.probe:
            return predictions_frame(self._logged(self.probe.predictions))
        return records_frame(self._logged(self.records))

    def _logged(self, rows: Sequence[Any] | None) -> Sequence[Any]:
        if rows is None:
            name = self.path or "This run"
            raise InputError(f"{name} holds only means. For the records, run lm_eval again with --log_samples.")
        return rows


def _fields_of(description: RunDescription) -> dict[str, Any]:
    return {name: getattr(description, name) for name in _DESCRIPTION_FIELDS}


def _score_directions(metrics: Metrics, records: Iterable[Record], declared: Directions) -> Directions:
    """The direction of each key in the table that is no causal metric. The task's own come first, in their order."""
    directions = dict(declared)
    for known in (*REFERENCE_KEYS, *blind_audit.KEYS):
        directions.setdefault(known.name, known.higher_is_better)
    directions |= {key: None for key in metrics if key.startswith(blind_audit.WITHOUT) and not key.endswith("_stderr")}
    for record in records:
        for key in record.scores:
            directions.setdefault(key, None)
    return {key: higher for key, higher in directions.items() if key in metrics and key not in SCALAR_KEYS}


def by_document(records: Iterable[Record]) -> list[list[Record]]:
    """Group records by their document. Each group holds the document's repeats."""
    repeats = defaultdict(list)
    for record in records:
        repeats[record.system, record.id].append(record)
    return list(repeats.values())


def with_missing_means(metrics: Metrics, records: Sequence[Record]) -> dict[str, float | None]:
    """Complete a table with the causal means that it lacks, such as those that its release did not have.

    Args:
        metrics: The table.
        records: The records to work the means out from. Without any, the table stays as it is.
    """
    table = dict(metrics)
    if not records:
        return table
    documents = by_document(records)
    clusters = [repeats[0].cluster or number for number, repeats in enumerate(documents)]
    outdated: tuple[str, ...] = ()
    if WITHOUT_CURVE in metrics and UNLIKELY not in metrics:  # before format 4, these had other definitions
        outdated = ("reasoning_dependence", "settled_step")
        table[UNLIKELY] = sum(map(has_unlikely_answer, records))
    for key in SCALAR_KEYS:
        if key not in outdated and (key in metrics or key in REASONING_KEYS):
            continue
        values = [average(getattr(record, key) for record in repeats) for repeats in documents]
        estimate = mean(values, clusters)
        table[key] = estimate.value
        table[f"{key}_stderr"] = estimate.stderr
    return table


def load_runs(paths: str | Path | Iterable[str | Path]) -> list[Run]:
    """Load stored runs of every kind, in the order of their paths. This needs no torch.

    A file of several systems' answers gives a run for each. An incomplete run is left out, with a warning.

    Args:
        paths: A folder or a run's file, or several. Folders are searched to any depth.

    Raises:
        CausalError: If there is no complete run.
    """
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    runs = find_runs(paths).announced()
    if not runs:
        raise InputError(f"Found no run in {', '.join(map(str, paths))}. {NO_RUN_ADVICE}")
    return runs


def find_runs(paths: folders.Paths) -> folders.Found[Run]:
    """The runs at or under `paths`, one for each system, and a message about each that is not whole."""
    return folders.find(paths, lambda stored: [part for run in _read(stored) for part in run.by_system()])


def is_whole(path: Path) -> bool:
    """Whether the folder or summary holds at least one run, and nothing that is incomplete."""
    if not path.exists():
        return False
    found = find_runs(path)
    return bool(found.runs) and not found.problems


def load_saved(folder: Path) -> Run:
    """Load the run that `Run.save` wrote to a folder, with all its systems together."""
    (run,) = folders.find(folder / folders.SUMMARY_FILE, _read).announced()
    return run


def _read(stored: folders.Stored) -> list[Run]:
    """The stored run, or none after the harness's `--predict_only`."""
    if stored.harness and stored.kind != "probe" and "bypass" in stored.table():
        return []
    if stored.kind != "plain":
        if stored.about["data"]["source"] is None:  # format 3 named none for a task's `custom_dataset`
            stored.about["data"]["source"] = stored.about["task"]
        require_type(stored.about, RunDescription, "its description")
    if stored.kind == "probe":
        probe = read_probe_results(stored)
        if probe is None:
            return []
        run = Run.of_probe(RunDescription.from_dict(stored.about), probe)
    elif stored.kind == "plain":
        run = _read_plain_results(stored)
    else:
        run = _read_harness_results(stored) if stored.harness else _read_summary(stored)
    if run.format_version <= LAST_FORMAT_WITH_WORDING_CLUSTERS:
        split_wording_clusters(run.records or ())
    run = replace(run, path=stored.path)
    return [_with_setup(run, stored) if stored.harness else run]


def _with_setup(run: Run, stored: folders.Stored) -> Run:
    """Add what the harness's results file says of the task, the model and the groups."""
    assert stored.harness
    run = replace(run, shots=stored.shots(), model_setup=read_model_setup(stored.harness))
    if run.kind != "probe":
        run = replace(run, task_setup=read_task_setup(stored.harness, run.task, run.model.prompt_variant == "chat"))
    groups = [group for group in stored.read_groups() if run.task in group.stored_tasks]
    return replace(run, groups=[group.shown_name for group in groups], group_definitions=groups)


def _read_plain_results(stored: folders.Stored) -> Run:
    assert stored.harness
    task = stored.about["task"]
    table = stored.table()
    samples = stored.samples()
    declared = stored.harness.get("higher_is_better", {}).get(task) or {}
    undeclared = {key: None for key in table if f"{key}_stderr" in table and key not in declared}
    records = plain_runs.records_of(samples, table, stored.harness["configs"][task]) if samples else None
    description = plain_runs.describe(stored.harness, task, samples or ())
    run = Run.of(description, table, records, higher_is_better=declared | undeclared)
    require_type(asdict(description) | {"signature": str(description.signature)}, RunDescription, "its description")
    return _with_samples(run, stored, samples or [])


def _read_summary(stored: folders.Stored) -> Run:
    summary = stored.about
    require_type(summary["metrics"], Metrics, "metrics")
    require_type(summary.get("systems", {}), dict[str, Metrics], "systems")
    records = [read_record(row) for row in stored.read_rows()]
    stored.require_rows(len(records), summary["metrics"]["documents"])
    not_extras = {"kind", "metrics", "systems", *_DESCRIPTION_FIELDS}
    extras = {key: value for key, value in summary.items() if key not in not_extras}
    description = RunDescription.from_dict(summary)
    return Run.of(description, summary["metrics"], records, systems=summary.get("systems"), extras=extras)


def _read_harness_results(stored: folders.Stored) -> Run:
    assert stored.harness
    description = RunDescription.from_dict(stored.about)
    require_type(stored.about.get("counts"), dict[str, int] | None, "counts")
    samples = stored.samples() or []
    if description.format_version <= LAST_FORMAT_WITH_SHARED_SCORES and len(stored.filters()) > 1:
        for sample in samples:
            restore_own_scores(sample)
    records = [read_record(row) for sample in samples for row in sample.get("repeats", [sample])]
    declared = stored.harness.get("higher_is_better", {}).get(description.task)
    run = Run.of(description, stored.table(), records or None, higher_is_better=declared)
    return _with_samples(replace(run, stored_counts=stored.about.get("counts") or {}), stored, samples)


def _with_samples(run: Run, stored: folders.Stored, samples: list[dict[str, Any]]) -> Run:
    """Add what the harness's samples hold beyond the records."""
    firsts = [record for record in run.records or () if record.repeat == 0]
    pairs = zip(firsts, samples, strict=False) if all("doc" in sample for sample in samples) else ()
    return replace(
        run,
        metric_parts=read_metric_parts(stored, samples),
        response_counts=count_responses(stored, samples),
        logged_samples={record.id: logged_sample(sample) for record, sample in pairs},
    )
