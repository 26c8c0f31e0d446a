"""The keys and values of the answers being written, each in a slot of its own, and one step's attention over them.

A step's tokens enter the model as N sequences of one token, so nothing outside attention is spent on padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.attention import Attend
from lm_eval_causal.backends.hf.batching import Feed, neighbours
from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues, attend, final_output, mask


class AttentionCall(NamedTuple):
    """One call of attention: over the answer's own sequence where it is causal, otherwise over the encoded prompt."""

    spec: AttentionSpec  # with any bias for all the positions that an answer can reach
    key: Tensor  # these two only for their shapes, dtype and device
    value: Tensor


class Slots:
    """A buffer of keys and values for each call of attention.

    Args:
        calls: The decoder's calls of attention.
        count: The number of slots.
        own_tokens: The most tokens that the decoder reads for one answer.
        encoded_tokens: The most tokens of a prompt that an encoder has read.
    """

    def __init__(self, calls: Sequence[AttentionCall], count: int, own_tokens: int, encoded_tokens: int) -> None:
        self._specs = [call.spec for call in calls]
        self._buffers = []
        for spec, key, value in calls:
            shape = count, key.shape[1], own_tokens if spec.causal else encoded_tokens
            keys = key.new_empty(*shape, key.shape[3])
            values = value.new_empty(*shape, value.shape[3])
            self._buffers.append(KeysAndValues(keys, values))

    def fill(self, slot: int, prompt: Sequence[KeysAndValues]) -> list[KeysAndValues]:
        """Start an answer from its prompt's keys and values, if it has any. Returns them as they lie in the slot."""
        in_slot = []
        for call, buffer in enumerate(self._buffers):
            length = prompt[call].key.shape[2] if prompt else 0
            for part in buffer:
                part[slot, :, length:] = 0  # a mask hides any number, but not a NaN
            if prompt:
                key = buffer.key[slot : slot + 1, :, :length].copy_(prompt[call].key)
                value = buffer.value[slot : slot + 1, :, :length].copy_(prompt[call].value)
                in_slot.append(KeysAndValues(key, value))
        return in_slot

    def step(self, feeds: Sequence[Feed], device: torch.device) -> tuple[Tensor, Attend]:
        """The positions (N,) of the tokens of `feeds`, which are in the order of their slots, and their attention."""
        attention = _StepAttention(self._specs, self._buffers, feeds, device)
        return attention.positions, attention


class _Grid(NamedTuple):
    """The queries of neighbouring slots, padded to one width, for one call of attention."""

    feeds: Sequence[Feed]
    first_slot: int
    rows: int
    width: int

    @classmethod
    def of(cls, feeds: Sequence[Feed]) -> "_Grid":
        return cls(feeds, feeds[0].slot, feeds[-1].slot + 1 - feeds[0].slot, max(feed.count for feed in feeds))


class _Visible(NamedTuple):
    """What the queries of one grid see."""

    keys: slice  # the positions that any of them sees
    bias: Tensor  # (rows, 1 or H, width, keys): hides the rest from each, and adds any bias of the layer


class _StepAttention:
    """The attention of one step. Each layer stores its new keys and values in the slots, and attends grid by grid."""

    def __init__(
        self,
        specs: Sequence[AttentionSpec],
        buffers: Sequence[KeysAndValues],
        feeds: Sequence[Feed],
        device: torch.device,
    ) -> None:
        self._specs = specs
        self._buffers = buffers
        self._grids = [_Grid.of(run) for run in neighbours(feeds, profile_of(device).attention_call_cost)]
        self._grid_sizes = [grid.rows * grid.width for grid in self._grids]
        self._visible_by_kind: dict[object, list[_Visible]] = {}

        tokens = [(feed, offset) for feed in feeds for offset in range(feed.count)]
        self.positions = to_device([feed.position + offset for feed, offset in tokens], device)
        self._slots = to_device([feed.slot for feed, _ in tokens], device)
        self._encoded_lengths = to_device([feed.encoded for feed, _ in tokens], device)
        cell_of_token = self._cells()
        token_of_cell = [0] * sum(self._grid_sizes)  # any token will do as padding
        for token, cell in enumerate(cell_of_token):
            token_of_cell[cell] = token
        self._cell_of_token = to_device(cell_of_token, device)
        self._token_of_cell = to_device(token_of_cell, device)

    def __call__(self, call: int, query: Tensor, key: Tensor, value: Tensor, _: AttentionSpec) -> Tensor:
        keys, values = self._buffers[call]
        spec = self._specs[call]
        device = query.device
        if spec.causal:
            new_entries = self._slots.to(device), slice(None), self.positions.to(device)
            keys[new_entries] = key[:, :, 0]
            values[new_entries] = value[:, :, 0]

        kind = spec.causal, spec.window, id(spec.bias), device, query.dtype
        if kind not in self._visible_by_kind:
            self._visible_by_kind[kind] = self._visible(spec, query)
        grid_queries = query[:, :, 0].index_select(0, self._token_of_cell.to(device)).split(self._grid_sizes)
        outputs = []
        for grid, queries, visible in zip(self._grids, grid_queries, self._visible_by_kind[kind], strict=True):
            block = slice(grid.first_slot, grid.first_slot + grid.rows), slice(None), visible.keys
            queries = queries.unflatten(0, (grid.rows, grid.width)).transpose(1, 2)
            output = final_output(spec, attend(queries, keys[block], values[block], spec, visible.bias))
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._cell_of_token.to(device))[:, :, None]

    def _cells(self) -> list[int]:
        """For each of the step's tokens, its cell, counted through all the grids."""
        cells: list[int] = []
        grid_start = 0
        for grid in self._grids:
            for feed in grid.feeds:
                row_start = grid_start + (feed.slot - grid.first_slot) * grid.width
                cells += range(row_start, row_start + feed.count)
            grid_start += grid.rows * grid.width
        return cells

    def _visible(self, spec: AttentionSpec, like: Tensor) -> list[_Visible]:
        last_key_of_token = self.positions if spec.causal else self._encoded_lengths - 1
        last_keys_by_grid = last_key_of_token[self._token_of_cell].to(like.device).split(self._grid_sizes)
        visible = []
        for grid, last_keys in zip(self._grids, last_keys_by_grid, strict=True):
            first = max(0, min(feed.position for feed in grid.feeds) + 1 - spec.window) if spec.window else 0
            end = max(feed.position + feed.count if spec.causal else feed.encoded for feed in grid.feeds)
            last_keys = last_keys.view(grid.rows, grid.width)
            distances = last_keys[:, None, :, None] - torch.arange(first, end, device=like.device)
            bias = mask((distances < 0) | (distances >= (spec.window or end)), like)
            if spec.bias is not None:
                bias = bias + spec.bias[0, :, :, first:end][:, last_keys].transpose(0, 1)
            visible.append(_Visible(slice(first, end), bias))
        return visible
