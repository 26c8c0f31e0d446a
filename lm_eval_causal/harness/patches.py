"""All our monkey patches of lm-evaluation-harness. docs/design.md lists them, with the reason for each.

`hook.py` calls the functions that take a module, each once that module has loaded. So this file imports nothing heavy.
"""

import gc
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial, wraps
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.secrets import masked, without_secrets
from lm_eval_causal.harness import registration

# Patches that are applied as the harness's modules are imported


def patch_models(_: ModuleType) -> None:
    """Patch `lm_eval.models`: register our models, and make the command print our errors without a traceback."""
    registration.add_models()
    if registration.runs_as_command():
        sys.excepthook = partial(_print_error, sys.excepthook)


def _print_error(usual: Callable[..., Any], kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if isinstance(error, CausalError):
        print(f"Error: {error}", file=sys.stderr)
    else:
        usual(kind, error, traceback)


def patch_metrics(_: ModuleType) -> None:
    """Patch `lm_eval.api.metrics` to register our aggregation functions."""
    registration.add_aggregators()


def patch_task_manager(module: ModuleType) -> None:
    """Patch `lm_eval.tasks.manager`: add our tasks, and resolve names like NAME_causal without listing them."""
    from lm_eval_causal.harness import internals

    manager_class = module.TaskManager
    initialise = manager_class.__init__
    match_tasks = manager_class.match_tasks
    load_name = getattr(manager_class, internals.LOAD_NAME)

    @wraps(initialise)
    def initialise_with_our_tasks(manager: Any, *args: Any, **kwargs: Any) -> None:
        initialise(manager, *args, **kwargs)
        registration.add_our_tasks(manager)

    @wraps(match_tasks)
    def match_derived_names_too(manager: Any, patterns: list[str]) -> list[str]:
        names = set(match_tasks(manager, patterns))
        for pattern in patterns:
            base, suffix = registration.split_name(pattern)
            if suffix and not match_tasks(manager, [pattern]):
                names.update(name + suffix for name in match_tasks(manager, [base]))
        return sorted(names)

    @wraps(load_name)
    def load_derived_names_too(manager: Any, name: Any) -> Any:
        if not registration.is_derived(name, manager.task_index):
            return load_name(manager, name)
        return resolve_name(registration.DERIVE)(name, partial(load_name, manager))

    manager_class.__init__ = initialise_with_our_tasks
    manager_class.match_tasks = match_derived_names_too
    setattr(manager_class, internals.LOAD_NAME, load_derived_names_too)


def patch_evaluator(module: Any) -> None:
    """Patch `lm_eval.evaluator` to mask API keys and tokens in the model arguments that it logs and stores."""
    logging.getLogger(module.__name__).addFilter(_mask_log_record)
    module.evaluate = _with_masked_results(module.evaluate)
    module.simple_evaluate = _with_masked_results(
        _with_quick_start(module.simple_evaluate, lambda model, *_, **__: model)
    )


def patch_evaluator_config(module: ModuleType) -> None:
    """Patch `lm_eval.config.evaluate_config` to mask secrets, since --config logs and prints every setting."""
    logging.getLogger(module.__name__).addFilter(_mask_log_record)
    describe = module.EvaluatorConfig.__repr__
    module.EvaluatorConfig.__repr__ = lambda config: without_secrets(describe(config))
    process_tasks = module.EvaluatorConfig.process_tasks
    module.EvaluatorConfig.process_tasks = _with_quick_start(process_tasks, lambda config, *_, **__: config.model)


def _with_quick_start(function: Callable[..., Any], model_of: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a harness function to use our cached task index when the model is one of ours, for a faster start."""

    @wraps(function)
    def with_quick_start(*args: Any, **kwargs: Any) -> Any:
        model = model_of(*args, **kwargs)
        if not (model in registration.MODELS if isinstance(model, str) else hasattr(type(model), "causal_backend")):
            return function(*args, **kwargs)
        if model == "hf-causal" and registration.runs_as_command():
            gc.disable()  # until `freeze_imported_objects`: importing torch and transformers leaves little garbage
        from lm_eval_causal.harness import internals, task_index

        index_class = internals.index_class()
        build = index_class.build
        index_class.build = staticmethod(partial(task_index.build_index, build))
        try:
            return function(*args, **kwargs)
        finally:
            index_class.build = staticmethod(build)

    return with_quick_start


def _mask_log_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if without_secrets(message) != message:
        record.msg = without_secrets(message)
        record.args = ()
    return True


def _with_masked_results(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `evaluate` to mask secrets in its results only, since the model and data loader need the real values."""

    @wraps(evaluate)
    def evaluate_and_mask(*args: Any, **kwargs: Any) -> Any:
        results = evaluate(*args, **kwargs)
        if results is None:  # not the first of several processes
            return None
        for task_config in results.get("configs", {}).values():
            for section in ("metadata", "dataset_kwargs"):
                if section in task_config:
                    task_config[section] = masked(task_config[section])
        if "config" in results:
            model_args = results["config"]["model_args"]
            results["config"]["model_args"] = masked(model_args)
            if registration.runs_as_command() and isinstance(model_args, dict):
                model_args.update(masked(model_args))  # the command prints this dict above its table
        return results

    return evaluate_and_mask


def patch_tracker(module: Any) -> None:
    """Patch `lm_eval.loggers.evaluation_tracker` so that, with our models, a failed save raises instead of logging."""
    tracker_class = module.EvaluationTracker
    save_results = tracker_class.save_results_aggregated
    save_samples = tracker_class.save_results_samples

    def is_checked(tracker: Any) -> bool:
        return bool(tracker.output_path) and "lm_eval_causal.harness.causal_lm" in sys.modules

    @wraps(save_results)
    def save_and_check_results(tracker: Any, results: Any, samples: Any = None) -> None:
        save_results(tracker, results, samples)
        if is_checked(tracker):
            from lm_eval_causal.harness.saving import require_saved_results

            require_saved_results(tracker, results)

    @wraps(save_samples)
    def save_and_check_samples(tracker: Any, task_name: str, samples: Any) -> None:
        save_samples(tracker, task_name, samples)
        if is_checked(tracker):
            from lm_eval_causal.harness.saving import require_saved_samples

            require_saved_samples(tracker, task_name, len(samples))

    tracker_class.save_results_aggregated = save_and_check_results
    tracker_class.save_results_samples = save_and_check_samples


def patch_utils(module: Any) -> None:
    """Patch `lm_eval.utils` so that `lm_eval` prints only the main rows of our tasks, then a summary of findings."""
    if not registration.runs_as_command():
        return
    make_table = module.make_table

    @wraps(make_table)
    def make_table_and_verdicts(results: Mapping[str, Any], column: str = "results", **options: Any) -> str:
        if "lm_eval_causal.harness.base_task" not in sys.modules:
            return make_table(results, column, **options)
        from lm_eval_causal.report.closing import closing_text, with_few_rows

        table = make_table(with_few_rows(results, column), column, **options)
        is_last_table = column == "groups" or "groups" not in results
        return f"{table.rstrip()}\n{closing_text(results)}" if is_last_table else table

    module.make_table = make_table_and_verdicts


# Patches that are applied when one of our tasks or models is first used


@cache
def support_our_tasks() -> None:
    """Apply the patches that our tasks need. This also works when the start-up import hook is turned off."""
    from lm_eval import evaluator_utils
    from lm_eval.api.group import Group
    from lm_eval.api.model import LM

    from lm_eval_causal.harness import internals
    from lm_eval_causal.harness.requests import REQUEST_TYPE

    setattr(LM, REQUEST_TYPE, _refuse_our_requests)
    Group.aggregate = _skipping_nulls(Group.aggregate)
    aggregate_task = getattr(evaluator_utils, internals.AGGREGATE_TASK)
    setattr(evaluator_utils, internals.AGGREGATE_TASK, _with_our_tables(aggregate_task))
    compile_templates_once()


@cache
def compile_templates_once() -> None:
    """Cache compiled Jinja templates, which the harness would recompile for every document and few-shot example."""
    from lm_eval import utils

    compiled = lru_cache(maxsize=1024)(utils.env.from_string)
    utils.apply_template = lambda template, doc: compiled(template).render(**doc)


def freeze_imported_objects() -> None:
    """In the `lm_eval` command, call `gc.freeze`, so that exiting does not scan all torch and transformers objects.

    Call it before the model loads, since a frozen object that is part of a cycle is never freed.
    """
    if registration.runs_as_command():
        gc.freeze()
        gc.enable()


def use_cache_table(store: Any, table: str, decode: Callable[[bytes], Any]) -> None:
    """Switch the harness's SQLite cache to a per-model table, with a safe decoder, since unpickling could run code."""
    store.tablename = table
    store.decode = decode


def with_finite_results(hook: Any) -> Any:
    """Wrap a model's cache hook, which sees each result as it is computed, to raise on a NaN log-likelihood.

    If all options are NaN, the harness picks the first, which is always the right one in `truthfulqa_mc1`.
    """
    from lm_eval_causal.scoring.model_cache import require_finite

    def add_partial(method: str, request: Any, result: Any) -> None:
        require_finite(result, f"the text that ends with {str(request[0])[-60:]!r}")
        hook.add_partial(method, request, result)

    return SimpleNamespace(dbdict=hook.dbdict, add_partial=add_partial)


def _refuse_our_requests(lm: Any, requests: Sequence[Any]) -> NoReturn:
    """Raise a clear error when a model that is not ours gets our requests, instead of a bare AttributeError."""
    raise InputError(
        f"The task {requests[0].task_name} needs the model's token probabilities, which {type(lm).__name__} does not "
        "give. Use --model hf-causal in place of hf, vllm-causal in place of vllm, or server-causal for a server."
    )


def _skipping_nulls(aggregate: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Group.aggregate` to drop metrics whose value is None, since it crashes on None but skips absent metrics."""

    @wraps(aggregate)
    def aggregate_defined_values(group: Any, task_metrics: Mapping[str, Mapping[str, Any]]) -> Any:
        defined = {}
        for task, table in task_metrics.items():
            defined[task] = {key: value for key, value in table.items() if value is not None}
        return aggregate(group, defined)

    return aggregate_defined_values


def _with_our_tables(aggregate_task: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the harness's per-metric aggregation, so that our tasks can build their table from all records at once."""

    @wraps(aggregate_task)
    def aggregate(task: Any, gathered: Any, *args: Any, **kwargs: Any) -> Any:
        def aggregate_own(metrics: Any) -> Any:
            return aggregate_task(task, metrics, *args, **kwargs)

        is_ours = hasattr(task, "store_description")  # `BaseTask` imports this file, so it cannot be named here
        return task.aggregate(gathered, aggregate_own) if is_ours else aggregate_own(gathered)

    return aggregate
