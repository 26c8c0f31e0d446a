"""Attention for a forward pass that packs a tree of shared prefixes: each token attends only to its own ancestors."""

from collections.abc import Callable, Mapping
from functools import cache, partial

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.head import StopPass
from lm_eval_causal.backends.hf.kernels import (
    Attended,
    AttentionSpec,
    KeysAndValues,
    attend,
    attend_in_pieces,
    attend_to_self,
    final_output,
    mask,
)
from lm_eval_causal.backends.hf.prefix_tree import Group, Pass
from lm_eval_causal.core.questions import Ids

# Maps a cached prefix to a function that gives its keys and values for a layer. These may extend past the prefix.
StoredPrefixes = Mapping[Ids, Callable[[int], KeysAndValues]]


class TreeAttention:
    """The attention function for one packed forward pass over a tree of shared prefixes. Each layer calls it in turn.

    Args:
        step: The pass.
        path: The path's keys and values in each layer, or None where it is empty. Each call updates its layer's.
        stored: The keys and values in each layer of every `Group.stored_prefix`.
        has_outputs: Whether the model's output is wanted. If not, the pass stops at the last layer's keys and values.
    """

    def __init__(self, step: Pass, path: list[KeysAndValues | None], stored: StoredPrefixes, has_outputs: bool) -> None:
        self._groups = [_GroupAttention(group, step.positions) for group in step.groups]
        self._has_outputs = has_outputs
        self._path = path
        self._stored = stored

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
        needs_output = self._has_outputs or layer < len(self._path) - 1
        outputs = []
        for attention in self._groups:
            group = attention.group
            rows = slice(group.first_row, group.first_row + len(group))
            own = KeysAndValues(key[:, :, rows], value[:, :, rows])
            path = self._stored[group.stored_prefix](layer) if group.stored_prefix else self._path[layer]
            if needs_output:
                outputs.append(attention.output(query[:, :, rows], own, path, spec))
            self._path[layer] = attention.next_path(own, path)
        if not needs_output:
            raise StopPass
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 2)


class _GroupAttention:
    """Attention for one run of consecutive tokens in a packed forward pass. Its masks are reused across layers."""

    def __init__(self, group: Group, pass_positions: list[int]) -> None:
        self.group = group
        self._is_chain = group.is_chain
        self._positions = pass_positions[group.first_row : group.first_row + len(group)]
        self._masks: dict[object, Tensor] = {}
        self._added_rows_on = cache(partial(to_device, group.path_added))

    def output(self, query: Tensor, own: KeysAndValues, path: KeysAndValues | None, spec: AttentionSpec) -> Tensor:
        """Attend to this token group's `own` keys and to the cached prefix `path`, and merge the two results."""
        if self._is_chain:
            within_group = attend_to_self(query, *own, spec)
        else:
            within_group = self._masked("own", query, own, spec, partial(self._hidden_in_group, spec.window, query))
        seen = self.group.path_seen
        first_key = max(0, min(self._positions) + 1 - spec.window) if spec.window else 0
        if path is None or seen[0] <= first_key:
            return final_output(spec, within_group)

        visible = path.between(first_key, seen[0])
        window_cuts_in = spec.window is not None and max(self._positions) >= spec.window
        if seen[-1] == seen[0] and not window_cuts_in:
            return final_output(spec, within_group, attend(query, *visible, spec, None))
        hidden = partial(self._hidden_in_path, spec.window, query, first_key)
        return final_output(spec, within_group, self._masked("path", query, visible, spec, hidden))

    def next_path(self, own: KeysAndValues, path: KeysAndValues | None) -> KeysAndValues | None:
        """Build the KV cache for the next tokens: a prefix of the cache `path`, plus some of the new entries `own`."""
        kept = path.between(0, self.group.path_kept) if path is not None and self.group.path_kept else None
        added = self.group.path_added
        if not added:
            return kept
        if added[-1] - added[0] + 1 == len(added):
            new = own.between(added[0], added[-1] + 1)
        else:
            rows = self._added_rows_on(own.key.device)
            new = KeysAndValues(own.key.index_select(2, rows), own.value.index_select(2, rows))
        if kept is None:
            return KeysAndValues(new.key.contiguous(), new.value.contiguous())
        return kept.followed_by(new)

    def _masked(
        self, name: str, query: Tensor, keys: KeysAndValues, spec: AttentionSpec, hidden: Callable[[slice], Tensor]
    ) -> Attended:
        """Compute masked attention. `hidden(query_slice)` returns True for each key that a query may not attend to."""
        if len(self.group) * keys.key.shape[2] > profile_of(query.device).largest_kept_mask:
            return attend_in_pieces(query, *keys, spec, lambda rows: mask(hidden(rows), query)[None, None])
        kind = name, spec.window, query.device, query.dtype
        if kind not in self._masks:
            self._masks[kind] = mask(hidden(slice(None)), query)[None, None]
        return attend(query, *keys, spec, self._masks[kind])

    def _hidden_in_group(self, window: int | None, like: Tensor, queries: slice) -> Tensor:
        tokens = torch.arange(len(self.group), device=like.device)
        query_tokens = tokens[queries, None]
        hidden = (query_tokens < tokens) | (query_tokens >= to_device(self.group.subtree_end, like.device))
        if window:
            positions = to_device(self._positions, like.device)
            hidden |= positions <= positions[queries, None] - window
        return hidden

    def _hidden_in_path(self, window: int | None, like: Tensor, first_key: int, queries: slice) -> Tensor:
        key_positions = torch.arange(first_key, self.group.path_seen[0], device=like.device)
        hidden = key_positions >= to_device(self.group.path_seen[queries], like.device)[:, None]
        if window:
            hidden |= key_positions <= to_device(self._positions[queries], like.device)[:, None] - window
        return hidden
