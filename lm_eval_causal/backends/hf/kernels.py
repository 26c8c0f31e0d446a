"""Computes attention over separate sets of keys, and merges the results exactly, as in Hydragen (Juravsky 2024).

Shapes: B sequences, H heads (keys may have fewer), T queries, S keys, D features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.devices import profile_of
from lm_eval_causal.backends.hf.fused import Kernel

_SCORES = 1 << 24  # the most attention scores, or entries of a mask, that are held at once


@dataclass(frozen=True)
class AttentionSpec:
    """An attention layer's settings: scale, causality, sliding window, soft cap, position bias and sinks."""

    scale: float
    causal: bool
    window: int | None = None  # a token sees only this many of the latest, itself included
    softcap: float | None = None
    bias: Tensor | None = None  # (1, H, T, S), such as T5's relative positions
    sinks: Tensor | None = None  # (H,): for each head, the score of an extra key whose value is zero


class KeysAndValues(NamedTuple):
    """One layer's KV cache. Both tensors are (batch, heads, tokens, head size)."""

    key: Tensor
    value: Tensor

    def between(self, start: int, end: int) -> "KeysAndValues":
        """Return a view of the cached keys and values of the tokens from `start` to `end`."""
        return KeysAndValues(self.key[:, :, start:end], self.value[:, :, start:end])

    def followed_by(self, later: "KeysAndValues") -> "KeysAndValues":
        """Concatenate with the keys and values of later tokens."""
        return KeysAndValues(torch.cat([self.key, later.key], 2), torch.cat([self.value, later.value], 2))


class Attended(NamedTuple):
    """The attention output over a subset of the keys, with the log-sum-exp needed to merge it with other subsets."""

    output: Tensor  # (B, H, T, D)
    log_mass: Tensor  # (B, H, T): the log of the softmax's denominator


def final_output(spec: AttentionSpec, part: Attended, other: Attended | None = None) -> Tensor:
    """Merge attention outputs over one or two disjoint key sets, and apply any sinks. Overwrites `part.output`."""
    output, log_mass = part
    if other is not None:
        share_of_other = torch.sigmoid(other.log_mass - log_mass)
        output.lerp_(other.output, share_of_other[..., None].to(output))
    if spec.sinks is None:
        return output
    if other is not None:
        log_mass = torch.logaddexp(log_mass, other.log_mass)
    share_of_keys = torch.sigmoid(log_mass - spec.sinks[:, None])
    return output.mul_(share_of_keys[..., None].to(output))


def fused_kernel(key: Tensor, value: Tensor) -> Kernel | None:
    """Return the device's fused attention kernel for these keys and values, or None if attention must run unfused."""
    return profile_of(key.device).fused_kernel(key, value)


def mask(hidden: Tensor, like: Tensor) -> Tensor:
    """Turn the boolean `hidden` into an additive attention mask. It is finite, so a fully masked query gives no NaN."""
    return like.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min / 2)


def attend(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Tensor | None) -> Attended:
    """Compute non-causal attention. `bias` is added to the scores, and broadcasts to (batch, heads, queries, keys)."""
    kernel = fused_kernel(key, value)
    if kernel and spec.softcap is None:
        return Attended(*kernel(query, key, value, bias, False, spec.scale))

    def bias_of(rows: slice) -> Tensor | None:
        return bias if bias is None or bias.shape[-2] == 1 else bias[..., rows, :]

    return attend_in_pieces(query, key, value, spec, bias_of)


def attend_to_self(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Attended:
    """Compute each sequence's self-attention."""
    if not spec.causal:
        return attend(query, key, value, spec, spec.bias)
    length = key.shape[2]
    window = spec.window or length
    kernel = fused_kernel(key, value)
    if kernel and spec.bias is None and spec.softcap is None and length <= window:
        return Attended(*kernel(query, key, value, None, True, spec.scale))
    positions = torch.arange(length, device=key.device)

    def bias_of(rows: slice) -> Tensor:
        query_positions = positions[rows, None]
        bias = mask((positions > query_positions) | (positions <= query_positions - window), query)
        return bias if spec.bias is None else bias + spec.bias[..., rows, :]

    return attend_in_pieces(query, key, value, spec, bias_of)


def attend_to_shared(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
    """Compute a batch's cross-attention to one prompt's keys and values (batch size 1), without copying them."""
    sequences, _, length, _ = query.shape
    as_one_sequence = query.transpose(0, 1).flatten(1, 2)[None]
    output = final_output(spec, attend(as_one_sequence, key, value, spec, None))
    return output[0].unflatten(1, (sequences, length)).transpose(0, 1)


def attend_in_pieces(
    query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias_of: Callable[[slice], Tensor | None]
) -> Attended:
    """Attend in chunks of queries, to avoid holding all query × key scores. `bias_of` gives a chunk's mask or bias."""
    kernel = fused_kernel(key, value) if spec.softcap is None else None
    # Memory per query: a fused kernel stores one mask row, and unfused attention a score row per sequence and head.
    entries_per_query = key.shape[2] if kernel else key.shape[2] * query.shape[0] * query.shape[1]
    step = max(1, _SCORES // entries_per_query)
    outputs = []
    log_masses = []
    for start in range(0, query.shape[2], step):
        rows = slice(start, start + step)
        if kernel:
            output, log_mass = kernel(query[:, :, rows], key, value, bias_of(rows), False, spec.scale)
        else:
            output, log_mass = _unfused(query[:, :, rows], key, value, spec, bias_of(rows))
        outputs.append(output)
        log_masses.append(log_mass)
    return Attended(torch.cat(outputs, 2), torch.cat(log_masses, 2))


def _unfused(query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec, bias: Tensor | None) -> Attended:
    """Attend without a fused kernel. Grouped query heads are folded into one, so that their keys are not copied."""
    by_key_head = query.float().reshape(*key.shape[:2], -1, query.shape[3])
    scores = (by_key_head @ key.float().mT).float().view(*query.shape[:3], -1).mul_(spec.scale)
    if spec.softcap is not None:
        scores.div_(spec.softcap).tanh_().mul_(spec.softcap)
    if bias is not None:
        scores.add_(bias)
    weights = scores.softmax(-1).to(value.dtype).view(*value.shape[:2], -1, value.shape[2])
    output = (weights @ value).view(*scores.shape[:3], -1).to(value.dtype)
    return Attended(output, scores.logsumexp(-1))
