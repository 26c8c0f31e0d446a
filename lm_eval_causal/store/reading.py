"""Loads stored evaluation runs: causal-metric runs, probe runs and standard harness runs."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import FORMAT_VERSION, Record, Records
from lm_eval_causal.metrics.registry import keys_of
from lm_eval_causal.store import folders, plain_runs
from lm_eval_causal.store.added_scores import add_scores
from lm_eval_causal.store.folders import Stored
from lm_eval_causal.store.keys import load_keys, own_keys_of
from lm_eval_causal.store.legacy.descriptions import migrate_description
from lm_eval_causal.store.legacy.records import read_record, records_in_sample
from lm_eval_causal.store.legacy.runs import legacy_keys, migrate_run, probe_from_table
from lm_eval_causal.store.logged_samples import logged_sample
from lm_eval_causal.store.model_setup import read_model_setup
from lm_eval_causal.store.probe_results import read_probe_results
from lm_eval_causal.store.responses import count_responses
from lm_eval_causal.store.runs import DESCRIPTION_FIELDS, Metrics, Run
from lm_eval_causal.store.sample_metrics import read_metric_parts
from lm_eval_causal.store.task_setup import read_task_setup
from lm_eval_causal.store.validation import require_type

NO_RUN_ADVICE = "Name the folder given to lm_eval's --output_path, or to the --output of an lm-eval-causal command."


def find_runs(paths: folders.Paths) -> folders.Found[Run]:
    """Load the runs under `paths`, splitting any that scored several systems' answers. Broken runs get a message."""
    return folders.find(paths, lambda stored: [part for run in read_run(stored) for part in run.by_system()])


def is_whole(path: Path) -> bool:
    """Whether `path` (a folder or a results file) holds at least one run, and no incomplete or damaged run."""
    if not path.exists():
        return False
    found = find_runs(path)
    return bool(found.runs) and not found.problems


def load_saved(folder: Path) -> Run:
    """Load the run that `Run.save` wrote to a folder, as one run even if it scored several systems' answers."""
    (run,) = folders.find(folder / folders.SUMMARY_FILE, read_run).announced()
    return run


def read_run(stored: Stored) -> list[Run]:
    """Load a stored run, as a list of one `Run`. The list is empty if the harness ran with `--predict_only`."""
    if stored.harness and "results" not in stored.about and "bypass" in stored.table():
        return []
    if stored.kind != "plain":
        migrate_description(stored.about, stored.kind)
        require_type(stored.about, RunDescription, "its description")
    if stored.kind == "probe":
        probe = (
            probe_from_table(stored) if stored.harness and "results" not in stored.about else read_probe_results(stored)
        )
        if probe is None:
            return []
        run = Run.of_probe(RunDescription.from_dict(stored.about), probe)
    else:
        run = _read_harness_task(stored) if stored.harness else _read_summary(stored)
    if stored.harness:
        groups = [group for group in stored.read_groups() if run.task in group.stored_tasks]
        run = replace(run, shots=stored.shots(), filters=stored.filters, model_setup=read_model_setup(stored.harness))
        run = replace(run, groups=[group.shown_name for group in groups], group_definitions=groups)
    return [migrate_run(replace(run, path=stored.path))]


def _read_summary(stored: Stored) -> Run:
    summary = stored.about
    table, systems = summary["metrics"], summary.get("systems", {})
    require_type(table, Metrics, "metrics")
    require_type(systems, dict[str, Metrics], "systems")
    records = Records(map(read_record, stored.read_rows()))
    stored.require_rows(len(records), table["documents"])
    not_extras = {"metrics", "systems", "keys", *DESCRIPTION_FIELDS}
    extras = {key: value for key, value in summary.items() if key not in not_extras}
    keys = keys_of(table, load_keys(summary.get("keys", ())))
    description = RunDescription.from_dict(summary)
    return Run.of(description, metrics=table, records=records, keys=keys, systems=systems, extras=extras)


def _read_harness_task(stored: Stored) -> Run:
    assert stored.harness
    task = stored.about["task"]
    table = stored.table()
    samples = stored.samples() or []
    if stored.kind == "plain":
        description = plain_runs.describe(stored.harness, task, samples)
        require_type(asdict(description) | {"signature": str(description.signature)}, RunDescription, "its description")
        records = plain_runs.records_of(samples, table, stored.harness["configs"][task])
    else:
        description = RunDescription.from_dict(stored.about)
        require_type(stored.about.get("counts"), dict[str, int] | None, "counts")
        records = [record for sample in samples for record in records_in_sample(sample, len(stored.filters))]
    keys = _keys(stored, table, records)
    table = {name: value for name, value in table.items() if "," not in name or name.removesuffix("_stderr") in keys}
    if records and (stored.kind == "plain" or description.format_version < FORMAT_VERSION):
        table |= add_scores(stored, samples, records, table, keys)
        keys = keys_of(table, keys)
    firsts = [record for record in records if record.repeat == 0] if all("doc" in one for one in samples) else []
    return Run.of(
        description,
        metrics=table,
        records=Records(records) or None,
        keys=keys,
        stored_counts=stored.about.get("counts") or {},
        metric_parts=read_metric_parts(stored, samples, keys),
        response_counts=count_responses(stored, samples),
        logged_samples={record.id: logged_sample(sample) for record, sample in zip(firsts, samples, strict=False)},
        task_setup=read_task_setup(stored.harness, task, description.model.prompt_variant == "chat"),
    )


def _keys(stored: Stored, table: Metrics, records: Sequence[Record]) -> Keys:
    """Read a run's metric definitions. If none are stored, metrics that we do not define count as the task's own."""
    assert stored.harness
    if "keys" in stored.about:
        return keys_of(table, load_keys(stored.about["keys"]))
    task = stored.about["task"]
    directions = stored.harness.get("higher_is_better", {}).get(task) or {}
    if stored.kind == "plain":
        own = {name: key for name, key in own_keys_of(directions, table, records).items() if name in table}
        further = (own[name].under(filter_name) for filter_name in stored.filters[1:] for name in own)
        return own | {key.name: key for key in further if key and key.name in table}
    return legacy_keys(table, records, directions, stored.harness["configs"][task])
