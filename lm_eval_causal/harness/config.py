"""Parses the `causal:` section of a task's YAML, and the task options that the user passes with `--metadata`."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from lm_eval_causal.core.checks import nearest, require_count
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.settings import SCORING, Settings
from lm_eval_causal.harness import internals
from lm_eval_causal.harness.task_index import stock_tasks

CHOICE_TYPES = ("multiple_choice", "loglikelihood")
PROBE_OPTIONS = ("data_file", "encoding", "probe_seed", "permutations")
CHECKS = ("blind", "order", "format", "forced")
_OUR_KEYS = ("class", "causal", "causal_data", "tag", "task_list", "group")  # a `TaskConfig` would refuse these


@dataclass(frozen=True)
class Setup:
    """The settings under `causal:` in a task's YAML."""

    extends: str | None = None  # one of the harness's tasks, whose configuration this one starts from
    data: str | None = None  # a name in `data.sources`; given as `causal_data`, since `include` merges no sections
    body: str | None = None  # the field to cut from a long prompt; by default the longest
    context: str | None = None  # the passages field, which `qaci_context` removes and `attribute` splits
    options: str | list[str] | None = None  # the fields that hold the options, where that is unclear
    max_prompt_tokens: int | None = None  # capped at the model's trained length; the user's option overrides it
    references: str | None = None  # the field to compute ROUGE-L, chrF and TER against
    cluster: str | None = None  # the field that related documents share
    level: str | None = None  # the field that gives each document's level, in a graded task
    cmrc: bool = False  # report CMRC 2018's EM and F1, character-level TER, and CCI by position in the answer
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # chat, seq2seq -> doc_to_text, until
    # Whether to keep the harness's document order, few-shot examples and truncation, so that scores match `--model hf`.
    # Always true for multiple choice, and for a task that is requested as NAME_causal.
    as_stock: bool = False
    # True for a harness task requested as NAME_causal, which must generate as the `hf` model does. No YAML sets this.
    by_name: bool = False


@dataclass(frozen=True)
class TaskOptions:
    """The task options that a user can set with `--metadata`. docs/tasks.md describes each one."""

    settings: Settings
    num_docs: int | str = 500
    data_file: str | None = None
    encoding: str | None = None
    shared_examples: bool = True
    coherence: bool = False
    embedding_model: str | None = None
    checks: Sequence[str] | str | None = None
    check_docs: int | str = 200

    def __post_init__(self) -> None:
        for name in ("num_docs", "check_docs"):
            if getattr(self, name) != "all":
                require_count(f'{name}, unless it is "all",', getattr(self, name))
        is_list = isinstance(self.checks, list | tuple) and all(name in CHECKS for name in self.checks)
        if not is_list and self.checks not in (None, "all", *CHECKS):
            raise InputError(f'checks must be "all" or a list of any of {json.dumps(CHECKS)}, not {self.checks!r}.')
        for name in ("coherence", "shared_examples"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        for name in ("data_file", "encoding", "embedding_model"):
            if not isinstance(getattr(self, name), str | Path | None):
                raise InputError(f"{name} must be a string, not {getattr(self, name)!r}.")

    def chosen_checks(self, has_options: bool) -> Sequence[str]:
        """Return the names of the robustness checks to run. The default omits checks that regenerate a whole answer."""
        if self.checks is None:
            return CHECKS if has_options else ["forced"]
        if isinstance(self.checks, str):
            return CHECKS if self.checks == "all" else [self.checks]
        return self.checks


_OWN_OPTIONS = [item.name for item in fields(TaskOptions) if item.name != "settings"]
_OPTIONS_OF_ANY_TASK = [*Settings.names(SCORING), *_OWN_OPTIONS, *PROBE_OPTIONS]


def task_options(metadata: Mapping[str, Any], setup: Setup | None = None, has_options: bool = False) -> TaskOptions:
    """Read the user's options from a task's metadata. Their defaults depend on the kind of task."""
    setup = setup or Setup()
    defaults: dict[str, Any] = {}
    if setup.as_stock:
        defaults |= {"num_docs": "all", "shared_examples": False}
    if has_options or setup.by_name:
        defaults["pool_size"] = 1
    metadata = defaults | dict(metadata)
    return TaskOptions(
        Settings(**pick_options(metadata, Settings.names(SCORING))), **pick_options(metadata, _OWN_OPTIONS)
    )


def pick_options(metadata: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the entries of a task's metadata that are listed in `names`.

    The metadata also holds the model's arguments and our other tasks' options, so an unknown key is an error only where
    it looks like a misspelling.
    """
    for key in metadata.keys() - _OPTIONS_OF_ANY_TASK:
        meant = nearest(key, _OPTIONS_OF_ANY_TASK, cutoff=0.6 if key.lower().startswith("pool") else 0.8)
        if meant:
            raise InputError(f"Unknown option {key!r}. Did you mean {meant}?")
    return {name: metadata[name] for name in names if name in metadata}


def refuse_task_options(model_args: Mapping[str, Any]) -> None:
    """Raise `InputError` if a task option was passed in --model_args, and point the user to --metadata."""
    misplaced = {name: value for name, value in model_args.items() if name in _OPTIONS_OF_ANY_TASK}
    if misplaced:
        raise InputError(
            f"The model takes no task options, but was given {', '.join(misplaced)}. "
            f"In place of --model_args, use --metadata '{json.dumps(misplaced, default=str)}'."
        )


def split_config(config: Mapping[str, Any]) -> tuple[Setup, dict[str, Any]]:
    """Split a task's config into our `causal:` section and the rest, which the harness's task class takes."""
    section = {"data": config.get("causal_data"), **(config.get("causal") or {})}
    known = [item.name for item in fields(Setup) if item.name != "by_name"]
    for key in section:
        if key not in known:
            raise InputError(f"{config['task']}: unknown key {key!r} under causal. Use {nearest(key, known) or known}.")

    merged = dict(config)
    if section.get("extends"):
        stock = _stock_config(section["extends"])
        merged = stock | merged
        merged["metadata"] = {**stock.get("metadata", {}), **config.get("metadata", {})}
    output_type = merged.get("output_type", "generate_until")
    require_question_and_answer(config["task"], output_type)
    has_options = output_type in CHOICE_TYPES
    if has_options:
        section["as_stock"] = True
    setup = Setup(**section)
    if has_options and setup.variants:
        raise InputError(f"{config['task']} generates nothing, so it has one wording for all models. Remove variants.")
    if setup.data:
        merged |= {"test_split": "test", "fewshot_split": "test"}
    merged.setdefault("metric_list", None if setup.extends or has_options else [])  # None: the harness's defaults
    return setup, {key: value for key, value in merged.items() if key not in _OUR_KEYS}


def require_question_and_answer(task: str, output_type: str) -> None:
    """Refuse a task that scores whole texts (`loglikelihood_rolling`), since it has no question and answer."""
    if output_type not in ("generate_until", *CHOICE_TYPES):
        raise InputError(
            f"{task} has output_type {output_type}, so it has no question and answer. "
            "Use a generate_until, multiple_choice or loglikelihood task."
        )


def _stock_config(name: str) -> dict[str, Any]:
    entry = stock_tasks().get(name)
    if entry is None or internals.kind_of(entry) not in ("TASK", "PY_TASK"):
        raise InputError(f"The harness has no task {name!r} to extend. `lm_eval ls subtasks` lists them.")
    if internals.kind_of(entry) == "PY_TASK":
        raise InputError(f"{name} is a Python class, which cannot be extended. Describe the task in YAML.")
    return internals.load_config(entry)
