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
    """Give each new TaskManager those of our tasks that it lacks, so that a user's task of the same name wins."""
    initialise = module.TaskManager.__init__

    @wraps(initialise)
    def with_our_tasks(manager: Any, *args: Any, **kwargs: Any) -> None:
        from lm_eval_causal.data.sources import tasks_folder

        initialise(manager, *args, **kwargs)
        for name, entry in module.TaskIndex.build([tasks_folder()]).items():
            if manager.task_index.setdefault(name, entry) is entry:
                kind = manager.all_groups if entry.kind is module.Kind.GROUP else manager.all_subtasks
                for names in (manager.all_tasks, kind):
                    names[:] = sorted([*names, name])

    module.TaskManager.__init__ = with_our_tasks
