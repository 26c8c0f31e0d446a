"""Loading a model and its tokenizer by name, with exactly the checkpoint's weights."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.utils import cached_file, extract_commit_hash

from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.memory import explaining_memory
from lm_eval_causal.core.errors import CausalError, InputError, ModelError

DEFAULT_MODEL = "EleutherAI/pythia-70m"
_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")


class LoadedModel(NamedTuple):
    model: Any
    tokenizer: Any
    origin: dict[str, Any]  # fields of its description that the model itself does not know


def default_dtype(device: torch.device, name: str | Path) -> str:
    """On a CPU, half precision is often slower than float32. The default model's is 0.23 nats a token off."""
    return "float32" if device.type == "cpu" or str(name).lower() == DEFAULT_MODEL.lower() else "auto"


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or default_device())
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} cannot be used ({error}). Use cpu, auto or one that is here.") from error
    return device


def load(
    name: str | Path,
    *,
    revision: str | None = None,
    dtype: str | torch.dtype | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> LoadedModel:
    """A model or an adapter, from the hub or a folder. An adapter's `revision` is its own, not its base model's.

    The device "auto" spreads it over all GPUs, and leaves what does not fit in the CPU's memory.
    """
    spread = {"device_map": "auto"} if device == "auto" else {}
    place = _device(None if spread else device)
    if isinstance(dtype, str) and dtype not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    base = adapters.adapter_base(name, revision)
    own = {"revision": revision or "main", "trust_remote_code": trust_remote_code}
    options = own | {"revision": "main"} if base else own
    try:
        config = AutoConfig.from_pretrained(base or name, **options)
        family = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        borrowed = base and not adapters.has_tokenizer(name, revision)
        tokenizer = AutoTokenizer.from_pretrained(base if borrowed else name, **options if borrowed else own)
        model = load_whole(family, base or name, dtype=dtype or default_dtype(place, name), **options | spread)
        if base:
            adapters.apply_own_template(tokenizer, name, revision)
            adapters.fit_embeddings(model, tokenizer, name, revision)
            model.load_adapter(str(name), adapter_kwargs={"revision": revision})
    except CausalError:
        raise
    except Exception as error:  # the hub, the weights' formats and the model's code each raise their own kinds
        raise ModelError(
            f"Cannot load the model {str(name)!r}: {(str(error).strip() or repr(error)).splitlines()[0]}\n"
            "Give the name of a causal or encoder-decoder language model on the hub, or a folder that holds one."
        ) from error
    model.name_or_path = str(name)
    with explaining_memory(f"the weights of {name}"):
        return LoadedModel(model if spread else model.to(place), tokenizer, origin(name, revision, base))


def load_whole(family: Any, name: str | Path, **options: Any) -> Any:
    """Refuses a checkpoint that lacks weights, which transformers would fill with random numbers."""
    model, report = family.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name} lacks {len(missing)} of the weights of {type(model).__name__}, such as {missing[0]}. "
            "Give a whole language model, with its head."
        )
    return model


def origin(name: str | Path, revision: str | None, base: str | None) -> dict[str, Any]:
    """The revision as it was named, and the commit that this stood for on the hub."""
    config = "adapter_config.json" if base and adapters.adapter_base(name, revision) else "config.json"
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    commit = (
        None
        if Path(name).is_dir()
        else extract_commit_hash(cached_file(str(name), config, revision=revision, **lenient), None)
    )
    return {
        "name": str(name),
        "revision": None if revision == "main" else revision,
        "commit": commit,
        "base_model": base,
    }
