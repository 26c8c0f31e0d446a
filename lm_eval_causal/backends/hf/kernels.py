"""Attention in parts that merge exactly, after Hydragen (Juravsky et al. 2024).

Shapes: B sequences, H heads (keys may have fewer), T queries, S keys, D features.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

_FUSED = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu  # which also returns the log of the mass


@dataclass(frozen=True)
class AttentionSpec:
    """How a layer attends."""

    scale: float
    causal: bool
    window: int | None = None
    softcap: float | None = None
    bias: Tensor | None = None  # (1, H, T, S)


class Attended(NamedTuple):
    """Attention over some of the keys."""

    output: Tensor  # (B, H, T, D)
    log_mass: Tensor  # (B, H, T): the log of the softmax's denominator

    def merge(self, other: Self) -> Tensor:
        return self.output.lerp_(other.output, torch.sigmoid(other.log_mass - self.log_mass)[..., None].to(self.output))


def mask(hidden: Tensor, like: Tensor) -> Tensor:
    """A bias that hides keys. It is finite, so that a query that sees no key of a part gives no NaN."""
    return like.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min)


def _can_fuse(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> bool:
    return query.is_cpu and spec.softcap is None and key.shape == value.shape


def attend(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Tensor | None) -> Attended:
    """`bias` broadcasts to (B, H, T, S)."""
    if _can_fuse(query, key, value, spec):
        return Attended(*_FUSED(query, key.to(query), value.to(query), attn_mask=bias, scale=spec.scale))
    key, value = (x.float().repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query.float() @ key.mT * spec.scale
    scores = scores if spec.softcap is None else torch.tanh(scores / spec.softcap) * spec.softcap
    scores = scores if bias is None else scores + bias
    return Attended(scores.softmax(-1) @ value, scores.logsumexp(-1))


def attend_to_self(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Attended:
    """Each sequence over its own keys."""
    if not spec.causal:
        return attend(query, key, value, spec, spec.bias)
    if spec.bias is None and key.shape[2] <= (spec.window or key.shape[2]) and _can_fuse(query, key, value, spec):
        return Attended(*_FUSED(query, key.to(query), value.to(query), is_causal=True, scale=spec.scale))
    position = torch.arange(key.shape[2], device=key.device)
    distance = position[:, None] - position
    hidden = mask((distance < 0) | (distance >= (spec.window or len(position))), query)
    return attend(query, key, value, spec, hidden if spec.bias is None else hidden + spec.bias)


def attend_to_shared(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Attended:
    """Every sequence over one prompt's keys (1, H, S, D), as one product with one copy of them."""
    batch, length, keys, bias = len(query), query.shape[2], key.shape[2], None
    if spec.window and keys + length > spec.window:
        position = torch.arange(keys + length, device=key.device)
        bias = mask(position[keys:, None] - spec.window >= position[:keys], query).repeat(batch, 1)
    part = attend(query.transpose(0, 1).flatten(1, 2)[None], key, value, spec, bias)
    return Attended(*(x[0].unflatten(1, (batch, length)).transpose(0, 1) for x in part))
