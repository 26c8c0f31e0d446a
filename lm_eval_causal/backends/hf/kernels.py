"""Attention in parts that merge exactly, after Hydragen (Juravsky et al. 2024).

Shapes: B sequences, H heads (keys may have fewer), T queries, S keys, D features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.fused import fused_kernel

_SCORES = 1 << 24  # the most scores, or entries of a mask, that are held at once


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
    """A bias that hides keys. It stays finite in a kernel too, so that a query that sees no key gives no NaN."""
    return like.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min / 2)


def attend(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Tensor | None) -> Attended:
    """`bias` broadcasts to (B, H, T, S)."""
    if spec.softcap is None and (kernel := fused_kernel(key, value)):
        return Attended(*kernel(query, key, value, bias, False, spec.scale))
    whole = bias is None or bias.shape[-2] == 1
    return _in_pieces(query, key, value, spec, lambda rows: bias if bias is None or whole else bias[..., rows, :])


def attend_to_self(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Attended:
    """Each sequence over its own keys."""
    if not spec.causal:
        return attend(query, key, value, spec, spec.bias)
    length = key.shape[2]
    usual = spec.bias is None and spec.softcap is None and length <= (spec.window or length)
    if usual and (kernel := fused_kernel(key, value)):
        return Attended(*kernel(query, key, value, None, True, spec.scale))
    position = torch.arange(length, device=key.device)

    def bias(rows: slice) -> Tensor:
        own = position[rows, None]
        hidden = mask((position > own) | (position <= own - (spec.window or length)), query)
        return hidden if spec.bias is None else hidden + spec.bias[..., rows, :]

    return _in_pieces(query, key, value, spec, bias)


def attend_to_shared(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Attended:
    """Every sequence over one prompt's keys (1, H, S, D), as one product with one copy of them."""
    batch, length, stacked = len(query), query.shape[2], query.transpose(0, 1).flatten(1, 2)[None]
    if spec.window and key.shape[2] + length > spec.window:
        key, value = key[:, :, -spec.window :], value[:, :, -spec.window :]
        position = torch.arange(-key.shape[2], length, device=key.device)  # 0 is that of the first query
        last_hidden = (position[-length:] - spec.window).repeat(batch)[:, None]
        part = _in_pieces(stacked, key, value, spec, lambda rows: mask(position[:-length] <= last_hidden[rows], query))
    else:
        part = attend(stacked, key, value, spec, None)
    return Attended(*(x[0].unflatten(1, (batch, length)).transpose(0, 1) for x in part))


def _in_pieces(
    query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Callable[[slice], Tensor | None]
) -> Attended:
    """Some queries at a time, with `bias` for each range of them, so that memory does not grow with T times S."""
    kernel = fused_kernel(key, value) if spec.softcap is None else None
    step = max(1, _SCORES // (key.shape[2] * (1 if kernel else len(query) * query.shape[1])))
    pieces = [
        kernel(query[:, :, rows], key, value, bias(rows), False, spec.scale)
        if kernel
        else _unfused(query[:, :, rows], key, value, spec, bias(rows))
        for rows in (slice(start, start + step) for start in range(0, query.shape[2], step))
    ]
    return Attended(*(torch.cat(parts, 2) for parts in zip(*pieces, strict=True)))


def _unfused(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Tensor | None) -> Attended:
    """Heads that share their keys count as further queries of one head, so that the keys are not copied for each."""
    stacked = query.float().reshape(*key.shape[:2], -1, query.shape[3])
    scores = (stacked @ key.float().mT).float().view(*query.shape[:3], -1).mul_(spec.scale)
    scores = scores if spec.softcap is None else scores.div_(spec.softcap).tanh_().mul_(spec.softcap)
    scores = scores if bias is None else scores.add_(bias)
    output = scores.softmax(-1).to(value.dtype).view(*value.shape[:2], -1, value.shape[2]) @ value
    return Attended(output.view(*scores.shape[:3], -1).to(value.dtype), scores.logsumexp(-1))
