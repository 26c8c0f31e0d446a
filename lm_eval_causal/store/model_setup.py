"""Reads how a model was loaded (its arguments and engine) from a harness results file, for any task."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lm_eval_causal.core.secrets import without_secrets
from lm_eval_causal.store.config_values import may_be_secret, setting_text

Json = Mapping[str, Any]

# The model arguments that change no score beyond rounding. Runs that differ in any other count as different models.
NEUTRAL_ARGUMENTS = frozenset(
    {
        # Model arguments for batching
        *("batch_size", "max_batch_size", "token_budget", "logits_cache", "max_num_seqs", "max_num_batched_tokens"),
        *("chunked_prefill_size", "enable_chunked_prefill", "enable_prefix_caching", "disable_radix_cache"),
        *("max_running_requests", "block_size", "max_lora_rank", "max_loras", "enable_lora"),
        # Model arguments for devices and memory
        *("device", "device_map", "gpus", "max_memory", "max_memory_per_gpu", "max_cpu_memory", "low_cpu_mem_usage"),
        *("gpu_memory_utilization", "mem_fraction_static", "swap_space", "cpu_offload_gb", "offload_state_dict"),
        *("enforce_eager", "disable_cuda_graph", "max_seq_len_to_capture", "compilation_config"),
        # Model arguments for parallelism
        *("parallelize", "tp_plan", "tp_size", "dp_size", "tensor_parallel_size", "data_parallel_size"),
        *("pipeline_parallel_size", "enable_expert_parallel", "distributed_executor_backend", "worker_use_ray"),
        "disable_custom_all_reduce",
        # Model arguments for network connections
        *("num_concurrent", "max_retries", "timeout", "verify_certificate", "ca_cert_path", "proxies", "organization"),
        # Model arguments for downloads, caches and logs
        *("cache_dir", "download_dir", "offload_folder", "local_files_only", "force_download", "resume_download"),
        *("trust_remote_code", "use_safetensors", "disable_log_stats", "use_tqdm_on_load", "log_level", "verbose"),
    }
)
NAMING_ARGUMENTS = ("peft", "delta", "pretrained", "model", "path", "engine")  # the first that is given names the model
OUR_SERVER = "server-causal"  # an engine name: a plain run does not record whether that was vLLM or SGLang
_DEFAULTS = {
    "backend": "default",
    "dtype": "auto",
    "kv_cache_dtype": "auto",
    "load_format": "auto",
    "max_gen_toks": "256",
    "seed": "1234",
    "tokenizer_mode": "auto",
    "truncation_side": "left",
    "use_fast_tokenizer": "True",
    **dict.fromkeys(("autogptq", "gptqmodel", "load_in_4bit", "load_in_8bit", "truncate", "truncation"), "False"),
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_ARGUMENT = re.compile(r"(?:^|,)\s*([\w.-]+)=((?:\{.*?\}+|\[.*?\]+|[^,])*)")  # commas inside brackets do not split
_TRANSFORMERS = ("hf", "hf-auto", "huggingface", "hf-causal", "HFLM", "CausalHFLM")


@dataclass(frozen=True)
class ModelSetup:
    """What the harness recorded about a model.

    Attributes:
        arguments: Those of `--model_args` that can change a score and that `ModelDescription` does not hold.
        facts: What the harness measured of the loaded model, such as its number of parameters.
        names_files: Whether the model's name refers to files, which another checkpoint may replace, not to a service.
        is_local: Whether those files are known to be in a local folder, and not on the hub.
        records_loading: Whether the run would have a fingerprint beside its commit if loading had changed the model.
    """

    arguments: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    names_files: bool = False
    is_local: bool = False
    records_loading: bool = True


def read_model_setup(results: Json) -> ModelSetup:
    """Read the model's score-affecting arguments, and facts such as its size, from a harness results file."""
    flags = results.get("config") or {}
    given = model_arguments(results)
    names = [given[name] for name in NAMING_ARGUMENTS if name in given]
    ignored = {*NEUTRAL_ARGUMENTS, *NAMING_ARGUMENTS, "revision"}
    is_our_server = engine_of(results) == OUR_SERVER
    if is_our_server:  # the model's fingerprint or its log-probabilities identify it, whatever its address
        ignored.add("base_url")
    if given.get("tokenizer") in names:
        ignored.add("tokenizer")
    arguments = {name: setting_text(value) for name, value in given.items() if name not in ignored}
    facts = {
        "parameters": flags.get("model_num_parameters"),
        "template": (results.get("chat_template_sha") or "")[:8],
        "max_length": results.get("max_length"),
        "eot_token_id": results.get("eot_token_id"),
    }
    is_path = bool(names) and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(names[0]))  # hub names look like owner/name
    names_files = is_our_server or ("pretrained" in given and "base_url" not in given)
    return ModelSetup(
        {name: text for name, text in arguments.items() if text != _DEFAULTS.get(name)},
        {name: str(value) for name, value in facts.items() if value not in (None, "", -1)},
        names_files=names_files,
        is_local=names_files and (is_our_server or is_path or flags.get("model_sha") == ""),
    )


def model_arguments(results: Json) -> dict[str, Any]:
    """Parse `model_args`, which is a string or a dict. Credentials and unset arguments are left out."""
    given = (results.get("config") or {}).get("model_args") or {}
    if isinstance(given, str):
        given = {name: value.strip() for name, value in _ARGUMENT.findall(without_secrets(given))}
    values = {
        name: _WORDS.get(value.lower(), value) if isinstance(value, str) else value for name, value in given.items()
    }
    return {name: value for name, value in values.items() if value not in (None, "", {}) and not may_be_secret(name)}


def model_type(results: Json) -> str:
    """The value of `--model`, or the class of a model that was passed as an object."""
    flags = results.get("config") or {}
    source = results.get("model_source")
    if source not in (None, "CUSTOM"):
        return str(source)
    named = str(flags.get("model") or "")  # for an `HFLM` object, the harness records the checkpoint here
    return "hf" if "model_revision" in flags or "/" in named else named


def engine_of(results: Json) -> str | None:
    """Return the name of the inference engine that ran the model, such as "vllm". None means transformers."""
    source = model_type(results)
    if source in ("vllm-causal", "CausalVLLM", "VLLM"):
        return "vllm"
    if source == "ServerCausalLM":
        return OUR_SERVER
    return None if source in _TRANSFORMERS else source or None
