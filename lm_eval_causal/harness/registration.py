"""What the start-up hook adds to the harness. Each step stands down where the harness knows the name already."""

import logging
import sys
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from lm_eval_causal.core.errors import CausalError
from lm_eval_causal.core.secrets import Address, without_secrets

MODELS = {
    "hf-causal": "model:CausalHFLM",
    "server-causal": "server_model:ServerCausalLM",
    "vllm-causal": "vllm_model:CausalVLLM",
}

_stock_index: dict[str, Any] = {}  # kept from a TaskManager that has built it, since that takes seconds


def runs_as_command() -> bool:
    """Whether this process is the `lm_eval` command, rather than somebody's program."""
    script = Path(sys.argv[0] if sys.argv else "")
    return (script.parent if script.stem == "__main__" else script).stem in ("lm_eval", "lm-eval")


def _print_error(usual: Callable[..., Any], kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Our errors name their cause and remedy, which a traceback would only bury."""
    if isinstance(error, CausalError):
        print(f"Error: {error}", file=sys.stderr)
    else:
        usual(kind, error, traceback)


def _clean(record: logging.LogRecord) -> bool:
    if (safe := without_secrets(message := record.getMessage())) != message:
        record.msg, record.args = safe, ()
    return True


def hide_secrets(module: ModuleType) -> None:
    """The harness logs a model's arguments before it even looks the model up."""
    logging.getLogger(module.__name__).addFilter(_clean)


def add_model(_: ModuleType) -> None:
    from lm_eval.api.registry import model_registry

    if runs_as_command():
        sys.excepthook = partial(_print_error, sys.excepthook)
    for name, target in MODELS.items():
        if name not in model_registry:
            model_registry.register(name, target=f"lm_eval_causal.harness.{target}")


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
        if address := (kwargs.get("metadata") or {}).get("base_url"):  # each task stores the model's arguments
            kwargs["metadata"] = {**kwargs["metadata"], "base_url": str(Address(address))}
        initialise(manager, *args, **kwargs)
        folder = Path(module.__file__ or "").parent
        _stock_index.update(
            {name: e for name, e in manager.task_index.items() if folder in Path(e.yaml_path or "").parents}
        )
        add_our_tasks(manager)

    module.TaskManager.__init__ = with_our_tasks


def add_our_tasks(manager: Any) -> None:
    """Give a TaskManager those of our tasks that it lacks, so that a user's task of the same name wins."""
    from lm_eval_causal.data.sources import tasks_folder
    from lm_eval_causal.harness import internals

    for name, entry in internals.TaskIndex.build([tasks_folder()]).items():
        if manager.task_index.setdefault(name, entry) is entry:
            of_its_kind = manager.all_groups if entry.kind is internals.Kind.GROUP else manager.all_subtasks
            for names in (manager.all_tasks, of_its_kind):
                names[:] = sorted([*names, name])


def stock_tasks() -> dict[str, Any]:
    """The harness's index of its own tasks, by name."""
    from lm_eval.tasks import TaskManager

    return _stock_index or TaskManager().task_index
