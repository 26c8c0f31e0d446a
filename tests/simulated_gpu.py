"""A GPU's budgets, pass sizes and branches on the CPU. Only its attention kernel and free memory are stand-ins."""

import math
from dataclasses import replace

import torch

from lm_eval_causal.backends.hf import devices, fused


def strict_kernel(query, key, value, bias, with_mass, is_causal, scale):
    """What the CUDA kernel demands and returns, by its source, in plain arithmetic."""
    assert query.shape[:2] == key.shape[:2] == value.shape[:2]
    assert with_mass
    assert query.dtype == key.dtype == value.dtype
    assert query.stride(3) == key.stride(3) == value.stride(3) == 1
    scores = query.float() @ key.float().mT * scale
    if bias is not None:
        assert (bias.shape, bias.dtype) == (scores.shape, query.dtype)
        assert not any(stride % 16 for stride in bias.stride()[:3])
        assert bias.stride(3) == 1
        assert (bias * math.log2(math.e)).isfinite().all()
        scores = scores + bias
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    mass = torch.nn.functional.pad(scores.logsumexp(-1), (0, -query.shape[2] % 32), value=math.inf)
    output = scores.softmax(-1).to(value.dtype) @ value
    return output.transpose(1, 2).contiguous().transpose(1, 2), mass, None, None


def kernel_without_bfloat16(query, *arguments, **options):
    """As on a T4 or a V100."""
    if query.dtype == torch.bfloat16:
        raise RuntimeError("cutlassF: no kernel found to launch!")
    return strict_kernel(query, *arguments, **options)


def simulate_gpu(monkeypatch, kernel=strict_kernel, free_bytes=20 * 2**30, **changes):
    """Give the CPU the profile of CUDA until the test ends. `changes` are other fields of that profile."""
    monkeypatch.setattr(fused, "_CUDA_KERNEL", kernel)
    monkeypatch.setitem(devices.PROFILES, "cpu", replace(devices.CUDA, free_bytes=lambda _: free_bytes, **changes))
