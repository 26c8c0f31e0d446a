"""Wraps every private lm-eval name that we use. After an lm-eval upgrade, test_internals.py reports missing ones.

Importing the harness runs the start-up hook, which needs this module fully loaded. So functions import it lazily.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

LOAD_NAME = "_load_spec"  # the method of `TaskManager` that builds a task, a group or a tag from its name
AGGREGATE_TASK = "_compute_task_aggregations"  # the function of `evaluator_utils` that builds one task's table


def index_class() -> Any:
    """Return the harness's `TaskIndex` class, whose static method `build` indexes folders of task YAML files."""
    from lm_eval.tasks._index import TaskIndex

    return TaskIndex


def index_tasks(folder: Path) -> tuple[dict[str, Any], set[str]]:
    """Index a folder as `TaskIndex.build` does. Also returns the files that its YAML files include."""
    from lm_eval.tasks._yaml_loader import load_yaml

    index: dict[str, Any] = {}
    included: set[str] = set()
    for path in index_class()._iter_yaml_files(folder):
        read: set[Path] = set()
        with suppress(Exception):  # the harness skips any file that is not a task or a group
            index_class().process_cfg(load_yaml(path, resolve_func=False, _seen=read), path, index)
        included.update(map(str, read - {path}))
    return index, included


def plain_entry(entry: Any) -> tuple[Any, ...]:
    """Convert an entry of the harness's task index to a tuple of plain data, for caching."""
    return entry.name, entry.kind.name, entry.yaml_path and str(entry.yaml_path), entry.cfg, entry.tags


def index_from_plain(entries: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    """Rebuild the harness's task index from tuples that `plain_entry` made."""
    from lm_eval.tasks._index import Entry, Kind

    return {name: Entry(name, Kind[kind], path and Path(path), cfg, tags) for name, kind, path, cfg, tags in entries}


def kind_of(entry: Any) -> str:
    """Return a task index entry's kind: "TASK", "PY_TASK" (a task with its own class), "GROUP" or "TAG"."""
    return entry.kind.name


def load_config(entry: Any) -> dict[str, Any]:
    """Load the YAML config of a task index entry, with its includes and functions resolved."""
    from lm_eval.tasks._yaml_loader import load_yaml

    return load_yaml(entry.yaml_path)


class TaskInternals:
    """Public accessors for the private attributes of the harness's `ConfigurableTask`."""

    fewshot_cfg: Any
    _config: Any
    _instances: list[Any]
    _filters: list[Any]
    _metric_fn_list: dict[str, Any]
    _aggregation_list: dict[str, Callable[..., Any]]
    _higher_is_better: dict[str, bool]

    def set_requests(self, requests: list[Any]) -> None:
        """Set the requests that the harness's evaluator will send to the model."""
        self._instances = requests

    def use_own_delimiter(self, delimiter: str) -> None:
        """Set `target_delimiter` on this shallow copy of a task, also for few-shot examples, sparing the original."""
        self._config, self.fewshot_cfg = copy(self._config), copy(self.fewshot_cfg)
        self._config.target_delimiter = self.fewshot_cfg.target_delimiter = delimiter

    @property
    def first_filter(self) -> str:
        """The name of the task's first filter, whose scores leaderboards use."""
        return self._filters[0].name

    @property
    def filter_suffixes(self) -> dict[str, str]:
        """A map from each filter's name to the suffix of its metric names: "" for the first, or else ",FILTER"."""
        return {one.name: f",{one.name}" if place else "" for place, one in enumerate(self._filters)}

    def filtered(self, docs: Sequence[Any], responses: Sequence[str], name: str) -> list[Any]:
        """Apply the task's filter `name` to one response per document, copied `repeats` times for voting filters."""
        pairs = zip(docs, responses, strict=True)
        instances = [
            SimpleNamespace(resps=[text] * self._config.repeats, doc=doc, filtered_resps={}) for doc, text in pairs
        ]
        if instances:
            next(one for one in self._filters if one.name == name).apply(instances)
        return [instance.filtered_resps[name] for instance in instances]

    @property
    def own_metrics(self) -> list[str]:
        """The names of the metrics in the task's `metric_list`, or only "bypass" under --predict_only."""
        return list(self._metric_fn_list)

    @property
    def own_aggregators(self) -> dict[str, Callable[..., Any]]:
        return self._aggregation_list

    @property
    def own_directions(self) -> dict[str, bool]:
        return self._higher_is_better


class ModelInternals:
    """Public accessors for the private members of the harness's `HFLM`. List it before `HFLM` in the base classes."""

    _max_length: int | None
    create_model: Callable[..., None]  # gets the method that loads the weights, and its arguments

    @property
    def named_max_length(self) -> int | None:
        return self._max_length

    def set_model(self, model: Any) -> None:
        self._model = model

    def set_rank(self, rank: int, world_size: int) -> None:
        self._rank = rank
        self._world_size = world_size

    def _create_model(self, **arguments: Any) -> None:
        self.create_model(super()._create_model, arguments)  # type: ignore[misc]


class TemplateInternals:
    """Gives a public name to the private scoring method of the harness's `TemplateLM`."""

    def loglikelihood_tokens(self, pairs: Sequence[tuple[list[int], list[int]]]) -> list[tuple[float, bool]]:
        """Return (log-likelihood, is_greedy) for each (context token ids, continuation token ids) in `pairs`."""
        raise NotImplementedError

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        return self.loglikelihood_tokens([request[1:] for request in requests])


class VLLMInternals:
    """Gives a public name to the private generation method of the harness's `VLLM`."""

    def model_generate(self, requests: list[list[int]], params: Sequence[Any]) -> Sequence[Any]:
        return self._model_generate(requests, generate=True, sampling_params=params)  # type: ignore[attr-defined]
