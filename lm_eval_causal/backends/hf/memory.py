"""Chooses how many tokens a batch may hold, and recognises out-of-memory errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lm_eval_causal.backends.hf.configs import layer_configs
from lm_eval_causal.backends.hf.devices import input_device, profile_of
from lm_eval_causal.core.errors import ModelError

TOKEN_BUDGET = 12_288  # ten prompts of 1,024 tokens with their answers fit in one batch
_GPU_BUDGETS = [1 << power for power in range(10, 19)]  # few, so that two runs on one GPU batch alike
_SHARE_OF_FREE = 0.7
_ACTIVATION_WIDTHS = 24  # what a pass holds for a token beside its keys and values, in multiples of the model's width
_EXPERT_WIDTHS = 6  # further multiples of the model's width, for each expert that a token is routed to
_OUT_OF_MEMORY_WORDS = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")

REMEDY = (
    "Shorten the prompts with max_prompt_tokens, load the model in bfloat16, or spread it over several GPUs with "
    "--device auto (in the harness, parallelize=True)."
)


class OutOfMemory(ModelError):
    """The device ran out of memory. A smaller batch may still fit."""


def default_budget(model: Any) -> int:
    """Choose the tokens per batch from the fullest GPU's free memory. Sharded models get a fixed number, so that all
    ranks form the same batches.
    """
    free = free_bytes_by_device(model)
    if not free or is_sharded(model):
        return TOKEN_BUDGET
    fits = _SHARE_OF_FREE * min(free.values()) / bytes_per_token(model)
    return max((budget for budget in _GPU_BUDGETS if budget <= fits), default=_GPU_BUDGETS[0])


def is_sharded(model: Any) -> bool:
    """Whether the model's weights are sharded over processes, all of which must then join every forward pass."""
    return (getattr(model, "tp_size", None) or 1) > 1 or any(hasattr(p, "device_mesh") for p in model.parameters())


def free_bytes_by_device(model: Any) -> dict[torch.device, int]:
    """The free memory of each device that the model runs on, where that can be measured."""
    devices = {input_device(model), *(weight.device for weight in model.parameters())}
    return {device: measure(device) for device in devices if (measure := profile_of(device).free_bytes)}


def bytes_per_token(model: Any) -> int:
    """Estimate the KV-cache and activation bytes per token. If that proves too low, the caller halves its batches."""
    width = model.get_input_embeddings().embedding_dim
    key_features = experts = 0
    for layer in layer_configs(model):
        experts = max(experts, _largest(getattr(layer, "num_experts_per_tok", None) or 0))
        heads = getattr(layer, "num_attention_heads", None) or 1
        if latent_head_size := getattr(layer, "qk_head_dim", None):  # we keep these keys expanded, for every head
            key_features += heads * latent_head_size
        else:
            head_size = getattr(layer, "head_dim", None) or width // _largest(heads)
            key_features += _largest(getattr(layer, "num_key_value_heads", None) or heads) * _largest(head_size)
    return model.dtype.itemsize * (2 * key_features + (_ACTIVATION_WIDTHS + _EXPERT_WIDTHS * experts) * width)


def _largest(setting: int | list[int]) -> int:
    """Take the largest value of a setting that some models list for each layer."""
    return max(setting) if isinstance(setting, list) else setting


@contextmanager
def explaining_memory(what: str) -> Iterator[None]:
    """Turn an allocation failure into `OutOfMemory`. Apple's GPUs and the CPU report one only in its message."""
    try:
        yield
    except RuntimeError as error:
        said = any(words in str(error) for words in _OUT_OF_MEMORY_WORDS)
        if not (said or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise OutOfMemory(f"There is not enough memory for {what}. {REMEDY}") from None
