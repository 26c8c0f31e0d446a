"""Attention in parts that merge exactly, after Hydragen (Juravsky et al. 2024).

Shapes: B sequences, H key heads, R query heads to a key head, T queries, S keys, D features.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.matmul import onednn_linear, uses_onednn

_HIDDEN = torch.finfo(torch.float32).min  # finite, so that a query that sees no key of a part gives no NaN
_QUERY_BLOCK = 256  # bounds the scores held at once, and skips most of what a causal mask would hide
_WORTH_A_CALL = 1 << 14  # scores per head from which a oneDNN call for each head beats one batched product


@dataclass(frozen=True)
class AttentionSpec:
    """How a layer attends."""

    scale: float
    causal: bool
    window: int | None = None
    softcap: float | None = None
    bias: Tensor | None = None  # (1, H * R, T, S)


@dataclass(frozen=True)
class PartialAttention:
    """Attention over some of the keys."""

    output: Tensor  # (B, H, R, T, D)
    log_mass: Tensor  # (B, H, R, T, 1): the log of the softmax's denominator

    def merge(self, other: PartialAttention) -> Tensor:
        return self.output.lerp_(other.output, torch.sigmoid(other.log_mass - self.log_mass))


def by_key_head(query: Tensor, key: Tensor, spec: AttentionSpec) -> Tensor:
    """(B, H * R, T, D) to scaled float32 (B, H, R, T, D)."""
    return (query.float() * spec.scale).unflatten(1, (key.shape[1], -1))


def mask(hidden: Tensor) -> Tensor:
    return torch.zeros_like(hidden, dtype=torch.float32).masked_fill_(hidden, _HIDDEN)


def _softmax(scores: Tensor, bias: Tensor | None, softcap: float | None) -> tuple[Tensor, Tensor]:
    if softcap is not None:
        scores = scores.div_(softcap).tanh_().mul_(softcap)
    if bias is not None:
        scores += bias
    weights = scores.softmax(-1)
    # Two maxima recover the denominator from the fused softmax, at a fraction of the cost of logsumexp.
    return weights, scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, softcap: float | None) -> PartialAttention:
    """Queries from `by_key_head` over keys and values (B, H, S, D). `bias` broadcasts to (B, H, R, T, S)."""
    batch, heads, repeats, length, _ = query.shape
    query, key, value = query.flatten(2, 3), key.float(), value.float()
    if batch > 1 or repeats * length * key.shape[2] < _WORTH_A_CALL or not uses_onednn(query):
        weights, log_mass = _softmax((query @ key.mT).unflatten(2, (repeats, length)), bias, softcap)
        return PartialAttention((weights.flatten(2, 3) @ value).unflatten(2, (repeats, length)), log_mass)
    biases = [None] * heads if bias is None else bias.expand(1, heads, repeats, length, -1)[0]
    outputs, log_masses = [], []
    for q, k, v, b in zip(query[0], key[0], value[0], biases, strict=True):
        weights, log_mass = _softmax(onednn_linear(q, k.contiguous()).view(repeats, length, -1), b, softcap)
        outputs.append(onednn_linear(weights, v.contiguous().T))
        log_masses.append(log_mass)
    return PartialAttention(torch.stack(outputs)[None], torch.stack(log_masses)[None])


def attend_to_self(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> PartialAttention:
    """Each sequence over its own keys."""
    position = torch.arange(key.shape[2], device=key.device)
    parts = []
    for start in range(0, len(position), _QUERY_BLOCK):
        rows = slice(start, start + _QUERY_BLOCK)
        seen = slice(rows.stop if spec.causal else None)
        bias = None if spec.bias is None else spec.bias[:, :, rows, seen].unflatten(1, (key.shape[1], -1))
        if spec.causal:
            hidden = position[rows, None] < position[seen]
            if spec.window:
                hidden |= position[rows, None] - spec.window >= position[seen]
            bias = mask(hidden) if bias is None else bias + mask(hidden)
        parts.append(attend(query[:, :, :, rows], key[:, :, seen], value[:, :, seen], bias, spec.softcap))
    if len(parts) == 1:
        return parts[0]
    outputs, log_masses = [part.output for part in parts], [part.log_mass for part in parts]
    return PartialAttention(torch.cat(outputs, 3), torch.cat(log_masses, 3))


def attend_to_shared(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> PartialAttention:
    """Every sequence over one prompt's keys (1, H, S, D), as one product with one copy of them."""
    batch, _, repeats, length, _ = query.shape
    keys, bias = key.shape[2], None
    if spec.window and keys + length > spec.window:
        position = torch.arange(keys + length, device=key.device)
        bias = mask(position[keys:, None] - spec.window >= position[:keys])
    part = attend(query.transpose(0, 1).flatten(1, 2)[None], key, value, bias, spec.softcap)
    return PartialAttention(
        *(x[0].unflatten(1, (batch, repeats)).transpose(0, 1) for x in (part.output, part.log_mass))
    )
