"""Runs the harness from Python, and saves the results in the same layout as the `lm_eval` command."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from lm_eval.utils import simple_parse_args_string

from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.secrets import without_secrets
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.config import task_options
from lm_eval_causal.harness.registration import SUFFIXES, add_our_tasks, is_derived
from lm_eval_causal.harness.task_index import stock_tasks
from lm_eval_causal.store.folders import HARNESS_KEYS
from lm_eval_causal.store.reading import is_whole
from lm_eval_causal.store.runs import Run


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse the harness's `key=value,key=value` argument syntax."""
    if text and "=" not in text.split(",")[0]:
        raise InputError(f"Cannot read {without_secrets(text)!r}. Write it as key=value,key=value.")
    return simple_parse_args_string(text)


def _manager(tasks: Sequence[str], include_path: Path | None, metadata: Mapping[str, Any]) -> TaskManager:
    """Build a `TaskManager` with our tasks. Built-in tasks are slow to index, so are added only for NAME_causal etc."""
    manager = TaskManager(include_defaults=False, include_path=include_path, metadata=dict(metadata))
    add_our_tasks(manager)
    if any(task.endswith(SUFFIXES) and not manager.match_tasks([task]) for task in tasks):
        for name, entry in stock_tasks().items():
            manager.task_index.setdefault(name, entry)
    return manager


def check_tasks(tasks: Sequence[str], include_path: Path | None, metadata: Mapping[str, Any]) -> None:
    """Validate the task names and options once, up front, so that they do not fail again for every model."""
    task_options(metadata)
    manager = _manager(tasks, include_path, metadata)
    for task in tasks:
        if task not in manager.all_tasks and not is_derived(task, manager.task_index) and not Path(task).is_file():
            meant = nearest(task, manager.all_tasks) or f"{', '.join(manager.all_tasks)} or NAME_causal"
            raise InputError(f"There is no task {task!r}. Use {meant}, or give --include-path.")
    manager.load(list(tasks))


def probe_task(lm: CausalLM, name: str, include_path: Path | None, metadata: Mapping[str, Any], **flags: Any) -> Run:
    """Run the hidden-state probe on a harness task, group or tag. `flags` are passed to `simple_evaluate`."""
    from lm_eval_causal.harness.option_probe import OptionProbeTask

    manager = _manager([name], include_path, metadata)
    loaded = manager.load([name])
    task = next(iter(loaded["tasks"].values()))
    if not isinstance(task, OptionProbeTask):
        raise InputError(f"{name} is not derived from a multiple-choice task. For CLadder, leave out --task.")
    tasks = list(loaded["tasks"].values())
    simple_evaluate(model=lm, tasks=tasks, task_manager=manager, log_samples=False, bootstrap_iters=0, **flags)
    return task.shared.run


def evaluate_into(
    folder: Path,
    lm: CausalLM,
    task: str,
    metadata: Mapping[str, Any],
    include_path: Path | None,
    training: TrainingPoint | None,
    **flags: Any,
) -> None:
    """Evaluate a task and save it to `folder`, which appears only when complete. `flags` go to `simple_evaluate`."""
    scratch = folder.with_name(f".{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    tracker = EvaluationTracker(output_path=str(scratch / "results.json"))
    manager = _manager([task], include_path, metadata)
    results = simple_evaluate(model=lm, tasks=[task], task_manager=manager, evaluation_tracker=tracker, **flags)
    samples = results.pop("samples")
    if training:
        for config in results["configs"].values():
            for key in config["metadata"].keys() & HARNESS_KEYS.values():
                config["metadata"][key]["training"] = asdict(training)
    tracker.save_results_aggregated(results, samples)
    for name, rows in samples.items():
        tracker.save_results_samples(name, rows)
    # Verify the saved files, since the harness only logs a failure to save and does not raise.
    if not is_whole(scratch):
        shutil.rmtree(scratch, ignore_errors=True)
        raise InputError(f"The results could not be stored in {folder}. Check that its disk has free space.")
    shutil.rmtree(folder, ignore_errors=True)  # a damaged copy of this run
    scratch.rename(folder)
