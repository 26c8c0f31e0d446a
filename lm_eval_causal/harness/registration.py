"""Adding our models, aggregators and tasks to the harness's registries, unless their names are already taken."""

import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

SUFFIXES = ("_causal", "_tongue_tie")  # added to a harness task's name to get our version of it
# Import paths of our classes and functions, given as strings so that each is imported only when it is used.
DERIVE = "lm_eval_causal.harness.derived:derive"
MODELS = {
    "hf-causal": "model:CausalHFLM",
    "server-causal": "server_model:ServerCausalLM",
    "vllm-causal": "vllm_model:CausalVLLM",
}


def runs_as_command() -> bool:
    """Whether this process is the `lm_eval` command, rather than somebody's program."""
    # Detect `python -m lm_eval` from `sys.orig_argv`, since sys.argv[0] is still "-m" while the package is imported.
    if sys.argv and sys.argv[0] == "-m" and "-m" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-m") + 1] == "lm_eval"
    script = Path(sys.argv[0] if sys.argv else "")
    program = script.parent if script.stem == "__main__" else script
    return program.stem in ("lm_eval", "lm-eval")


def add_models() -> None:
    """Register our model types."""
    from lm_eval.api.registry import model_registry

    for name, target in MODELS.items():
        if name not in model_registry:
            model_registry.register(name, target=f"lm_eval_causal.harness.{target}")


def add_aggregators() -> None:
    """Register our aggregators as `causal_mean` and so on, for use in any task's `metric_list`."""
    from lm_eval.api.registry import aggregation_registry

    from lm_eval_causal.stats.aggregators import BY_NAME

    for name, aggregate in BY_NAME.items():
        if f"causal_{name}" not in aggregation_registry:
            aggregation_registry.register(f"causal_{name}", target=aggregate)


def add_our_tasks(manager: Any) -> None:
    """Add our tasks to a `TaskManager`, skipping names it already has, so that a user's task takes precedence."""
    from lm_eval_causal.harness import internals

    for name, entry in _our_index().items():
        # Our task `multiple_choice` shares its name with a harness tag, and overrides the tag if `data_file` is set.
        has_file = "data_file" in (manager.metadata or {})
        if name in manager.task_index and not (has_file and internals.kind_of(manager.task_index[name]) == "TAG"):
            continue
        manager.task_index[name] = entry
        of_its_kind = manager.all_groups if internals.kind_of(entry) == "GROUP" else manager.all_subtasks
        for names in (manager.all_tasks, of_its_kind):
            names[:] = sorted({*names, name})


@cache
def _our_index() -> dict[str, Any]:
    from lm_eval_causal.data.sources import tasks_folder
    from lm_eval_causal.harness import internals

    return internals.index_class().build([tasks_folder()])


def split_name(name: Any) -> tuple[str, str]:
    """Split NAME_causal or NAME_tongue_tie into NAME and the suffix. Any other name gets an empty suffix."""
    suffix = next((suffix for suffix in SUFFIXES if isinstance(name, str) and name.endswith(suffix)), "")
    return name.removesuffix(suffix) if suffix else name, suffix


def is_derived(name: Any, known: Collection[str]) -> bool:
    """Whether `name` is a known task name plus `_causal` or `_tongue_tie`, and is not a known task itself."""
    base, suffix = split_name(name)
    return bool(suffix) and name not in known and base in known
