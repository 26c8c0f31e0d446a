"""What the start-up hook adds to the harness. Each step stands down where the harness knows the name already."""

from __future__ import annotations

from functools import wraps
from types import ModuleType
from typing import Any

MODEL_NAME = "hf-causal"


def add_model(_: ModuleType) -> None:
    from lm_eval.api.registry import model_registry

    if MODEL_NAME not in model_registry:
        model_registry.register(MODEL_NAME, target="lm_eval_causal.harness.model:CausalHFLM")


def add_aggregators(_: ModuleType) -> None:
    from lm_eval.api.registry import aggregation_registry

    from lm_eval_causal.stats.aggregators import BY_NAME

    for name, aggregate in BY_NAME.items():
        if f"causal_{name}" not in aggregation_registry:
            aggregation_registry.register(f"causal_{name}", target=aggregate)


def add_tasks(module: ModuleType) -> None:
    initialise = module.TaskManager.__init__

    @wraps(initialise)
    def with_our_tasks(manager: Any, *args: Any, **kwargs: Any) -> None:
        initialise(manager, *args, **kwargs)
        add_our_tasks(manager)

    module.TaskManager.__init__ = with_our_tasks


def add_our_tasks(manager: Any) -> None:
    """Give a TaskManager those of our tasks that it lacks, so that a user's task of the same name wins."""
    from lm_eval.tasks._index import Kind, TaskIndex

    from lm_eval_causal.data.sources import tasks_folder

    for name, entry in TaskIndex.build([tasks_folder()]).items():
        if manager.task_index.setdefault(name, entry) is entry:
            for names in (manager.all_tasks, manager.all_groups if entry.kind is Kind.GROUP else manager.all_subtasks):
                names[:] = sorted([*names, name])
