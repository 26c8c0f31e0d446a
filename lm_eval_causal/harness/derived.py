"""Creates our variants of any harness task, group or tag NAME: NAME_causal (metrics) and NAME_tongue_tie (probe)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.api.group import Group
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.group import AggMetricConfig

from lm_eval_causal.analysis.table import is_sparse
from lm_eval_causal.core.description import PROBE_SUFFIX
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.harness.base_task import BaseTask
from lm_eval_causal.harness.check_sample import CheckSample
from lm_eval_causal.harness.config import require_question_and_answer
from lm_eval_causal.harness.documents import checking_first_options
from lm_eval_causal.harness.option_probe import OptionProbeTask, SharedProbe
from lm_eval_causal.harness.probe_task import ProbeTask
from lm_eval_causal.harness.registration import split_name
from lm_eval_causal.harness.task import CausalTask
from lm_eval_causal.stats.aggregators import UNKNOWN
from lm_eval_causal.stats.intervals import SampleMean, pooled


class DerivedGroup(Group):
    """A task group that also averages our added metrics, weighting each (`acc_blind`) like its base metric (`acc`)."""

    def aggregate(self, task_metrics: Mapping[str, Mapping[str, Any]]) -> Any:
        """Average the metrics that all the group's tasks report. Our added metrics are known only after the run."""
        tasks = self.get_all_tasks()
        means = [_means_in(task_metrics[task.task_name]) for task in tasks]
        shared = [key for key in means[0] if all(key in others for others in means)]
        own = {config.metric: config for config in self.aggregate_metric_list or ()}
        if isinstance(tasks[0], ProbeTask):  # probe tasks do not report the original task's metrics
            configs = [AggMetricConfig(metric=key, weight_by_size=True) for key in shared]
        else:
            configs = list(self.aggregate_metric_list or ())
            added = [key for name, key in tasks[0].keys.items() if name in shared and name not in own and own]
            configs += [
                replace(own.get(key.source, configs[0]), metric=key.name) for key in added if key.role != "task"
            ]
        table = Group.aggregate(replace(self, aggregate_metric_list=configs), task_metrics)
        return table | _pooled_checks(tasks, task_metrics) if own and not isinstance(tasks[0], ProbeTask) else table


def _pooled_checks(tasks: Sequence[CausalTask], task_metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Average the metrics that were computed on only a few documents per task, pooling documents across the group."""
    sizes = [task_metrics[task.task_name].get("sample_len", 0) for task in tasks]
    rows: dict[str, Any] = {}
    for name, key in {name: key for task in tasks for name, key in task.keys.items()}.items():
        means = [task.means.get(name, SampleMean(None)) for task in tasks]
        if is_sparse(key, means, sizes) and (found := pooled(means)).value is not None:
            metric, _, filter_name = name.partition(",")
            suffix = f",{filter_name or tasks[0].first_filter}"
            rows |= {
                metric + suffix: found.value,
                f"{metric}_stderr{suffix}": UNKNOWN if found.stderr is None else found.stderr,
            }
    return rows


def _means_in(table: Mapping[str, Any]) -> list[str]:
    names = [key.partition(",")[0] for key, value in table.items() if value is not None]
    return list(dict.fromkeys(name for name in names if f"{name}_stderr" in names))


def derive(name: str, build: Callable[[str], Any]) -> Any:
    """Build NAME_causal or NAME_tongue_tie by loading the harness's task, group or tag NAME and converting it."""
    stock_name, suffix = split_name(name)
    with checking_first_options():
        built = build(stock_name)
    return _derive(built, suffix, SharedProbe(name) if suffix == PROBE_SUFFIX else None, group_sample=None)


def _derive(built: Any, suffix: str, probe: SharedProbe | None, group_sample: CheckSample | None) -> Any:
    """Convert a harness task, group or task list to our task classes. A group's tasks keep their aliases, and share one
    sample of documents for the expensive checks.
    """
    is_member = group_sample is not None
    sample = group_sample or CheckSample()
    if isinstance(built, list):
        return [_derive(task, suffix, probe, None) for task in built]
    if isinstance(built, Group):
        alias = built.alias if is_member else None
        group = DerivedGroup(built.name + suffix, alias, built.aggregate_metric_list)
        group.metadata = built.metadata
        for member in built:
            group.add(_derive(member, suffix, probe, sample))
        return group
    if isinstance(built, BaseTask) and not probe:
        return built
    _require_servable(built, suffix)
    task: CausalTask
    if probe:
        task = OptionProbeTask.from_stock(built)
        task.shared = probe
    else:
        task = CausalTask.from_stock(built)
    task.config.task += suffix
    task.check_sample = sample
    if not is_member:
        task.config.task_alias = None
    return task


def _require_servable(task: Any, suffix: str) -> None:
    name = task.config.task
    refusal = f"{name}{suffix} cannot be built: {name}"
    if type(task) is not ConfigurableTask:
        raise InputError(
            f"{refusal} is a Python class, which makes its requests in its own way. "
            "Only tasks that are described in YAML can be extended."
        )
    if suffix == PROBE_SUFFIX and task.OUTPUT_TYPE != "multiple_choice":
        raise InputError(f"{refusal} has no options for a probe to choose among. Use a multiple_choice task.")
    require_question_and_answer(name, task.OUTPUT_TYPE)
    if task.config.doc_to_image or task.config.doc_to_audio:
        raise InputError(f"{refusal} has images or audio, and our models read only text.")
    if task.config.use_prompt:
        raise InputError(f"{refusal} takes its prompt from promptsource. Write it as doc_to_text.")
