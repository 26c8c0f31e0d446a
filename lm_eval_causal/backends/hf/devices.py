"""The settings that depend on the kind of device, and asynchronous copies of inputs to a device.

Other modules ask `profile_of` instead of testing the device's type. So a test runs every branch of a GPU on a CPU, by
putting the GPU's profile into `PROFILES["cpu"]`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.fused import Kernel, cpu_kernel, cuda_kernel


@dataclass(frozen=True)
class DeviceProfile:
    """The sizes and choices that suit one kind of device."""

    default_dtype: str  # the first to try where none is named. "auto" is the checkpoint's own
    free_bytes: Callable[[torch.device], int] | None  # for the token budget, which is fixed without it
    fused_kernel: Callable[[Tensor, Tensor], Kernel | None]  # finds the kernel of attention for keys and values
    pass_tokens: int  # the most in one forward pass, however large the token budget is. Prefill keeps a prompt whole
    pass_cost: int  # the tokens that could be computed in the time that one more pass takes
    group_tokens: int  # the most tokens of several sequences in one call of attention
    largest_kept_mask: int  # entries: a larger mask is built in pieces for each layer, to bound the memory
    head_columns: int  # the size of a slice of the vocabulary, whose logits are computed together
    attention_call_cost: float  # in a decoding step: the keys that could be read in the time of one more call
    steps_between_reads: int  # decoding steps that run before the host reads their tokens. Drafts need 1
    samples_in_one_call: bool  # for all rows, from numbers that the host draws. Otherwise as transformers, row by row
    resizes_scans: bool  # whether a linear attention's chunks shrink to fit the input. A GPU's kernels have fixed ones
    scores_stock_requests: bool  # whether we have been measured to be faster than `hf` on its own tasks


def _free_cuda_bytes(gpu: torch.device) -> int:
    """The GPU's free memory in bytes, including what PyTorch's allocator has reserved but is not using."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


CPU = DeviceProfile(
    default_dtype="float32",  # half precision is often slower
    free_bytes=None,
    fused_kernel=cpu_kernel,
    pass_tokens=640,  # larger passes take more memory, and are no faster
    pass_cost=32,
    group_tokens=192,  # attention within a group grows with the square of its size
    largest_kept_mask=1 << 20,
    head_columns=1024,  # the logits then stay in the processor's cache
    attention_call_cost=300,
    steps_between_reads=1,
    samples_in_one_call=False,
    resizes_scans=True,
    scores_stock_requests=True,
)
CUDA = DeviceProfile(
    default_dtype="auto",
    free_bytes=_free_cuda_bytes,
    fused_kernel=cuda_kernel,
    pass_tokens=16_384,
    pass_cost=1024,
    group_tokens=1024,  # each call of attention costs more than its arithmetic
    largest_kept_mask=1 << 24,
    head_columns=16_384,
    attention_call_cost=math.inf,
    steps_between_reads=8,  # to read a token, the host has to wait until the device has nothing left to do
    samples_in_one_call=True,
    resizes_scans=False,
    scores_stock_requests=False,
)
OTHER_ACCELERATOR = replace(CUDA, free_bytes=None, fused_kernel=lambda _key, _value: None)
PROFILES = {"cpu": CPU, "cuda": CUDA}


def profile_of(device: torch.device) -> DeviceProfile:
    """Return the batch sizes, kernels and other tuning settings for this kind of device (CPU, CUDA or other)."""
    return PROFILES.get(device.type, OTHER_ACCELERATOR)


def input_device(model: Any) -> torch.device:
    """Find the device for the model's inputs. For offloaded weights, accelerate's hook names it."""
    embeddings = model.get_input_embeddings()
    hooks = (getattr(module, "_hf_hook", None) for module in embeddings.modules())
    places = [place for hook in hooks if (place := getattr(hook, "execution_device", None)) is not None]
    return torch.device(places[0]) if places else next(embeddings.parameters()).device


def steps_between_reads(device: torch.device) -> int:
    """How many decoding steps run on `device` before their tokens are copied to the CPU to check for stops."""
    return profile_of(device).steps_between_reads


def to_device(values: Sequence[Any], device: torch.device) -> Tensor:
    """Numbers, or equally long lists of them, as a tensor on `device`."""
    return torch.tensor(values).to(device, non_blocking=device.type == "cuda")


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Rows of ids as one tensor, with zeros on the right."""
    width = max(map(len, rows))
    return to_device([[*row, *[0] * (width - len(row))] for row in rows], device)


def unpadded(states: Tensor, kept: Sequence[slice]) -> Tensor:
    """Concatenate the slice `kept[i]` of each padded sequence `states[i]`. A boolean mask would force a GPU sync."""
    return torch.cat([row[positions] for row, positions in zip(states, kept, strict=True)])
