"""Loading a model and its tokenizer by name."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.store.files import read_json

_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")


def default_dtype(device: torch.device) -> str:
    """On a CPU, a checkpoint's half precision is often slower than float32, and always less exact."""
    return "float32" if device.type == "cpu" else "auto"


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or default_device())
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} cannot be used ({error}). Use cpu, or one that is present.") from error
    return device


def adapter_base(name: str | Path) -> str | None:
    """The model that a folder's PEFT adapter belongs on; None for anything else."""
    path = Path(name, "adapter_config.json")
    return read_json(path)["base_model_name_or_path"] if path.is_file() else None


def load(
    name: str | Path,
    *,
    revision: str | None = None,
    dtype: str | torch.dtype | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> tuple[Any, Any]:
    """A model and its tokenizer, from the hub or a folder."""
    place = _device(device)
    if isinstance(dtype, str) and dtype not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    options = {"revision": revision or "main", "trust_remote_code": trust_remote_code}
    base = adapter_base(name) or name
    try:
        config = AutoConfig.from_pretrained(base, **options)
        family = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        tokenizer = AutoTokenizer.from_pretrained(base, **options)
        model = family.from_pretrained(name, dtype=dtype or default_dtype(place), **options)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(
            f"Cannot load the model {str(name)!r}: {str(error).strip().splitlines()[0]}\n"
            "Give the name of a causal or encoder-decoder language model on the hub, or a folder that holds one."
        ) from error
    model.name_or_path = str(name)
    return model.to(place), tokenizer
