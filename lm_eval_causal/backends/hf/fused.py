"""PyTorch's private fused attention kernels. Unlike its public function, they also return the scores' log-sum-exp."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

# A fused attention function: (queries, keys, values, bias, is_causal, scale) -> (output, log-sum-exp of the scores)
Kernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, bool, float], tuple[Tensor, Tensor]]

_CPU_KERNEL = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_CUDA_KERNEL = torch.ops.aten._scaled_dot_product_efficient_attention  # the one that takes a bias and float32 too
_ALIGNMENT = 16  # elements: on CUDA, each row of a bias has to start at a multiple of this


def cpu_kernel(key: Tensor, value: Tensor) -> Kernel | None:
    """Return the fused CPU attention function, or None if it does not support these keys' and values' shapes."""
    return on_cpu if key.shape == value.shape else None


def cuda_kernel(key: Tensor, value: Tensor) -> Kernel | None:
    """Return the fused CUDA attention function, or None if it does not support these keys and values."""
    key_size = key.shape[3]
    value_size = value.shape[3]
    if key.dtype == torch.float64 or key_size % 8 or value_size % 8:
        return None
    return on_cuda if _launches(_CUDA_KERNEL, key.device, key.dtype, key_size, value_size) else None


@cache
def _launches(
    operator: Callable[..., object], device: torch.device, dtype: torch.dtype, key_size: int, value_size: int
) -> bool:
    """Whether an attention kernel runs here, found by trying it once. GPUs and builds differ: a T4 lacks bfloat16."""
    key, value = (torch.zeros(1, 1, 1, size, dtype=dtype, device=device) for size in (key_size, value_size))
    try:
        operator(key, key, value, None, True, is_causal=False, scale=1.0)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return False
    return True


def on_cpu(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    """Run PyTorch's CPU flash attention, and return its output and the log-sum-exp of the scores."""
    bias = None if bias is None else bias.to(query.dtype)
    return _CPU_KERNEL(query, key, value, is_causal=causal, attn_mask=bias, scale=scale)


def on_cuda(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    """Run CUDA's memory-efficient attention. It lacks grouped-query support, so Q and KV head counts are equalised."""
    shape = query.shape[:3]
    groups = query.shape[1] // key.shape[1]
    if groups > 1 and not causal and (bias is None or bias.shape[-3:-1] == (1, 1)):
        query = query.reshape(*key.shape[:2], -1, query.shape[3])  # as further queries, so that no key is copied
    elif groups > 1:
        key = key.repeat_interleave(groups, 1)
        value = value.repeat_interleave(groups, 1)
    if bias is not None:
        keys = key.shape[2]
        aligned = pad(bias.to(query.dtype), (0, -keys % _ALIGNMENT)).contiguous()
        bias = aligned.narrow(-1, 0, keys).expand(*query.shape[:3], keys)
    rows = (part if part.stride(3) == 1 else part.contiguous() for part in (query, key, value))
    output, log_mass, *_ = _CUDA_KERNEL(*rows, bias, True, is_causal=causal, scale=scale)
    return output.reshape(*shape, -1), log_mass.narrow(2, 0, query.shape[2]).reshape(shape)  # it pads the latter
