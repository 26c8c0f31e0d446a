"""Reading the settings that decide a task's data, prompts and scoring from the harness's results file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lm_eval_causal.core.decoding import LENGTH_NAMES
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.store.config_values import may_be_secret, setting_text
from lm_eval_causal.store.model_setup import NAMING_ARGUMENTS, NEUTRAL_ARGUMENTS, model_arguments

Json = Mapping[str, Any]

DATA_FIELDS = ("dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset", "process_docs", "split")
FEWSHOT_FIELDS = ("fewshot_split", "fewshot_config", "fewshot_delimiter", "fewshot_seed", "shared_examples")
MULTITURN = "fewshot_as_multiturn"  # is set only where it has an effect: in a chat prompt with examples

# Any config field that is not listed here counts as affecting the score, including those of later harness releases.
_NEUTRAL_FIELDS = ("task", "task_alias", "tag", "group", "group_alias", "class", "unsafe_code")
_DECONTAMINATION_FIELDS = ("should_decontaminate", "doc_to_decontamination_query")
_FIELDS_READ_APART = ("test_split", "validation_split", "training_split", "generation_kwargs", "metadata")
_DEFAULTS = {"output_type": "generate_until", "repeats": "1", "target_delimiter": " ", "fewshot_delimiter": "\n\n"}
_NEUTRAL_DATASET_KWARGS = ("trust_remote_code", "cache_dir", "download_mode", "num_proc", "keep_in_memory")
# Our task options, ignored here: our runs record them in their own settings string, and standard tasks ignore them.
_OUR_METADATA = (
    *("causal_run", "probe_run", "probe_member", "num_docs", "data_file", "encoding", "shared_examples"),
    *("coherence", "embedding_model", "checks", "check_docs", "probe_seed", "permutations", *Settings.names()),
)
_FUNCTION = re.compile(r"<function (?:\S*\.)?(\w+|<lambda>) at ")


def read_task_setup(results: Json, task: str, is_chat: bool) -> dict[str, str]:
    """Collect, as text, the settings that can change a task's score. Settings at their default value are omitted.

    Args:
        results: A results file.
        task: One of its tasks.
        is_chat: Whether the prompts were conversations.
    """
    config = results["configs"][task]
    apart = {*_NEUTRAL_FIELDS, *_DECONTAMINATION_FIELDS, *_FIELDS_READ_APART, *FEWSHOT_FIELDS}
    settings = {name: value for name, value in config.items() if name not in apart}
    settings |= {
        "split": config.get("test_split") or config.get("validation_split"),
        "dataset_kwargs": _without(config.get("dataset_kwargs"), _NEUTRAL_DATASET_KWARGS),
        "num_fewshot": (results.get("n-shot") or {}).get(task) or config.get("num_fewshot") or 0,
        "system_instruction": results.get("system_instruction"),
        **_metadata(results, task),
    }
    if config.get("output_type", "generate_until") == "generate_until":
        settings["generation_kwargs"] = _generation_kwargs(results, config)
    if "def own_items(" in str(config.get("custom_dataset")):  # the task `multiple_choice`, whose data is a user's file
        settings["dataset_name"] = Path(str(config["metadata"].get("data_file"))).name
    if settings["num_fewshot"]:
        settings |= _fewshot_settings(results, config)
        if is_chat:
            settings[MULTITURN] = bool(results.get(MULTITURN))
    texts = {name: setting_text(value) for name, value in settings.items() if value is not None}
    return {
        name: text
        for name, text in texts.items()
        if text != _DEFAULTS.get(name) and (name in _DEFAULTS or text not in ("", "{}", "[]"))
    }


def _without(settings: Json | None, names: Any) -> dict[str, Any]:
    return {name: value for name, value in (settings or {}).items() if name not in names}


def _metadata(results: Json, task: str) -> dict[str, Any]:
    """The task's metadata, without the model's arguments, which the harness merges into it."""
    metadata = results["configs"][task].get("metadata") or {}
    raw_arguments = (results.get("config") or {}).get("model_args")
    of_the_model = {*NEUTRAL_ARGUMENTS, *NAMING_ARGUMENTS, *model_arguments(results)}
    of_the_model |= set(
        re.findall(r"([\w.-]+)=", raw_arguments) if isinstance(raw_arguments, str) else raw_arguments or ()
    )
    own = _without(metadata, {*of_the_model, *_OUR_METADATA, "config_source"})
    own["version"] = (results.get("versions") or {}).get(task, metadata.get("version"))
    return {f"metadata.{name}": value for name, value in own.items() if not may_be_secret(name)}


def _generation_kwargs(results: Json, config: Json) -> dict[str, Any]:
    """Normalise a task's generation settings. --gen_kwargs only supplies those that the saved task config lacks."""
    flag = (results.get("config") or {}).get("gen_kwargs") or {}
    if isinstance(flag, str):
        flag = dict(re.findall(r"(\w+)=([^,]*)", flag))
    settings = {**flag, **(config.get("generation_kwargs") or {})}
    length = next((settings[name] for name in LENGTH_NAMES if settings.get(name) is not None), None)
    until = settings.get("until")
    if not settings.get("do_sample") and settings.get("temperature") in (None, 0):  # the ways to ask for greedy answers
        settings = _without(settings, ("do_sample", "temperature"))
    return _without(settings, LENGTH_NAMES) | {
        "max_gen_toks": length,
        "until": [until] if isinstance(until, str) else until,
    }


def _fewshot_settings(results: Json, config: Json) -> dict[str, Any]:
    """Collect the settings that choose and format the few-shot examples."""
    fewshot = config.get("fewshot_config") or {}
    own = {name: value for name, value in fewshot.items() if not _is_inherited(value, config.get(name))}
    split = own.pop("split", None) or config.get("fewshot_split")
    if not split and not own.get("samples"):
        split = config.get("training_split") or config.get("validation_split") or config.get("test_split")
    if own.get("sampler") == "default":
        del own["sampler"]
    is_random = own.get("sampler") != "first_n"
    metadata = config.get("metadata") or {}
    return {
        "fewshot_split": split,
        "fewshot_config": own,
        "fewshot_delimiter": config.get("fewshot_delimiter"),
        "fewshot_seed": (results.get("config") or {}).get("fewshot_seed") if is_random else None,
        "shared_examples": True if is_random and metadata.get("shared_examples") and "causal_run" in metadata else None,
    }


def _is_inherited(value: Any, of_the_task: Any) -> bool:
    """Whether a `fewshot_config` value equals the task-level one, matching a function's repr to its logged source."""
    function = _FUNCTION.match(value) if isinstance(value, str) else None
    if function and isinstance(of_the_task, str):
        return ("lambda" if function[1] == "<lambda>" else f"def {function[1]}(") in of_the_task or value == of_the_task
    return value == of_the_task
