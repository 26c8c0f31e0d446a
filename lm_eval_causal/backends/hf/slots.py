"""The generation loop's KV cache, with a slot for each sequence, and a decoding step's attention over it.

A step's tokens enter the model as N sequences of one token, so nothing outside attention is spent on padding. A prefix
that all the prompts share is stored once, and positions in a slot count from its end.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.attention import Attend
from lm_eval_causal.backends.hf.batching import Feed, neighbours
from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.kernels import Attended, AttentionSpec, KeysAndValues, attend, final_output, mask

_CLEARED_AHEAD = 32  # positions


class AttentionCall(NamedTuple):
    """Describes one attention call of the decoder: self-attention if `spec.causal`, and otherwise cross-attention."""

    spec: AttentionSpec  # with any bias for all the positions that an answer can reach
    key: Tensor  # these two only for their shapes, dtype and device
    value: Tensor


class Slots:
    """A preallocated KV cache: a buffer for each attention call of the decoder, with one slot for each sequence.

    Args:
        calls: The decoder's calls of attention.
        count: The number of slots.
        own_tokens: The most tokens that the decoder reads for one answer, after the shared prefix.
        prompt_tokens: The most tokens that prefill stores in a slot.

    Attributes:
        shared: For each call, the keys and values of the prefix that precedes every slot. Empty if there is none.
    """

    def __init__(self, calls: Sequence[AttentionCall], count: int, own_tokens: int, prompt_tokens: int) -> None:
        self.shared: list[KeysAndValues] = []
        self.specs = [call.spec for call in calls]
        self.buffers = []
        for spec, key, value in calls:
            shape = count, key.shape[1], own_tokens if spec.causal else prompt_tokens
            keys = key.new_empty(*shape, key.shape[3])
            values = value.new_empty(*shape, value.shape[3])
            self.buffers.append(KeysAndValues(keys, values))
        self._cleared = 0
        self._clear(prompt_tokens)

    def _clear(self, end: int) -> None:
        """Zero the KV cache up to position `end`, since uninitialised NaNs would leak through an attention mask. Later
        positions stay untouched, and so take no memory on a CPU.
        """
        if end > self._cleared:
            for buffer in self.buffers:
                for part in buffer.between(self._cleared, end + _CLEARED_AHEAD):
                    part.zero_()
            self._cleared = end + _CLEARED_AHEAD

    def fill(self, call: int, slot: int, prompt: KeysAndValues) -> None:
        """Store one attention call's keys and values (1, heads, tokens, dim) at the start of a KV-cache slot."""
        for buffer, part in zip(self.buffers[call], prompt, strict=True):
            buffer[slot, :, : part.shape[2]] = part[0]

    def write(self, call: int, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> None:
        """Store one attention call's keys and values (tokens, heads, dim) at the given KV-cache slots and positions."""
        for buffer, part in zip(self.buffers[call], (key, value), strict=True):
            buffer[slots.to(buffer.device), :, positions.to(buffer.device)] = part

    def copy(self, sources: Tensor, targets: Tensor, positions: Tensor) -> None:
        """Copy the keys and values at `positions` from the KV-cache slots `sources` to the slots `targets`."""
        for call, (keys, values) in enumerate(self.buffers):
            entries = sources.to(keys.device), slice(None), positions.to(keys.device)
            self.write(call, targets, positions, keys[entries], values[entries])

    def read(self, slot: int, length: int, call: int) -> KeysAndValues:
        """Read a layer's cached keys and values: the shared prefix, then a KV-cache slot's first `length` tokens."""
        keys, values = (buffer[slot : slot + 1, :, :length] for buffer in self.buffers[call])
        if not self.shared:
            return KeysAndValues(keys, values)
        return self.shared[call].followed_by(KeysAndValues(keys, values)) if length else self.shared[call]

    def put(self, slot: int, read: Callable[[int], KeysAndValues], start: int, end: int) -> None:
        """Copy tokens `start` to `end` of the keys and values that `read(layer)` gives to a KV-cache slot's start."""
        positions = torch.arange(end - start, device=self.buffers[0].key.device)
        for call in range(len(self.buffers)):
            key, value = (one[0, :, start:end].transpose(0, 1) for one in read(call))
            self.write(call, torch.full_like(positions, slot), positions, key, value)

    def step(self, feeds: Sequence[Feed], device: torch.device) -> tuple[Tensor, Attend]:
        """Return a decoding step's position ids and attention function. `feeds` must be sorted by KV-cache slot."""
        self._clear(max(feed.position + feed.count for feed in feeds))
        attention = _StepAttention(self, feeds, device)
        return attention.positions + (self.shared[0].key.shape[2] if self.shared else 0), attention


class _Grid(NamedTuple):
    """The layout of one batched attention call: sequences in adjacent KV-cache slots, queries padded to `width`."""

    feeds: Sequence[Feed]
    first_slot: int
    rows: int
    width: int

    @classmethod
    def of(cls, feeds: Sequence[Feed]) -> "_Grid":
        return cls(feeds, feeds[0].slot, feeds[-1].slot + 1 - feeds[0].slot, max(feed.count for feed in feeds))


class _Visible(NamedTuple):
    """The range of cached keys that one batched attention call reads, and its attention mask."""

    keys: slice  # the positions that any of them sees
    bias: Tensor  # (rows, 1 or H, width, keys): hides the rest from each, and adds any bias of the layer


class _StepAttention:
    """One decoding step's attention function: it adds the new keys and values to the KV cache, then attends to it."""

    def __init__(self, cache: Slots, feeds: Sequence[Feed], device: torch.device) -> None:
        self._cache = cache
        self._grids = [_Grid.of(run) for run in neighbours(feeds, profile_of(device).attention_call_cost)]
        self._grid_sizes = [grid.rows * grid.width for grid in self._grids]
        self._visible_by_kind: dict[object, list[_Visible]] = {}
        self._shared_masks: dict[object, Tensor] = {}

        tokens = [(feed, offset) for feed in feeds for offset in range(feed.count)]
        self.positions = to_device([feed.position + offset for feed, offset in tokens], device)
        self._slots = to_device([feed.slot for feed, _ in tokens], device)
        self._encoded_lengths = to_device([feed.encoded for feed, _ in tokens], device)
        cell_of_token = self._cells()
        self._has_padding = len(tokens) < sum(self._grid_sizes)
        token_of_cell = [0] * sum(self._grid_sizes)  # any token will do as padding
        for token, cell in enumerate(cell_of_token):
            token_of_cell[cell] = token
        self._cell_of_token = to_device(cell_of_token, device)
        self._token_of_cell = to_device(token_of_cell, device)

    def __call__(self, call: int, query: Tensor, key: Tensor, value: Tensor, _: AttentionSpec) -> Tensor:
        spec = self._cache.specs[call]
        if spec.causal:
            self._cache.write(call, self._slots, self.positions, key[:, :, 0], value[:, :, 0])
        as_one_sequence = query.transpose(0, 2)
        over_shared = self._over_shared(as_one_sequence, self._cache.shared[call], spec) if self._cache.shared else None
        return final_output(spec, self._over_slots(call, query, spec), over_shared).transpose(0, 2)

    def _over_slots(self, call: int, query: Tensor, spec: AttentionSpec) -> Attended:
        """Attend from each token to its own sequence's KV cache. The result has all tokens along one sequence axis."""
        keys, values = self._cache.buffers[call]
        device = query.device
        kind = spec.causal, spec.window, id(spec.bias), device, query.dtype
        if kind not in self._visible_by_kind:
            self._visible_by_kind[kind] = self._visible(spec, query)

        queries = query[:, :, 0]
        if self._has_padding:
            queries = queries.index_select(0, self._token_of_cell.to(device))
        by_grid = []
        for grid, own, visible in zip(
            self._grids, queries.split(self._grid_sizes), self._visible_by_kind[kind], strict=True
        ):
            block = slice(grid.first_slot, grid.first_slot + grid.rows), slice(None), visible.keys
            own = own.unflatten(0, (grid.rows, grid.width)).transpose(1, 2)
            by_grid.append(attend(own, keys[block], values[block], spec, visible.bias))

        def by_token(parts: Sequence[Tensor]) -> Tensor:
            cells = [part.transpose(1, 2).flatten(0, 1) for part in parts]
            tokens = cells[0] if len(cells) == 1 else torch.cat(cells)
            if self._has_padding:
                tokens = tokens.index_select(0, self._cell_of_token.to(device))
            return tokens.transpose(0, 1)[None]

        outputs, log_masses = zip(*by_grid, strict=True)
        needs_mass = self._cache.shared or spec.sinks is not None
        return Attended(by_token(outputs), by_token(log_masses) if needs_mass else log_masses[0])

    def _over_shared(self, query: Tensor, shared: KeysAndValues, spec: AttentionSpec) -> Attended:
        """Attend from all of a decoding step's tokens to the single cached copy of the prompts' shared prefix."""
        if not spec.window:
            return attend(query, *shared, spec, None)
        length = shared.key.shape[2]
        visible = min(length, spec.window)
        kind = spec.window, query.device, query.dtype
        if kind not in self._shared_masks:
            distances = self.positions.to(query.device)[:, None] - torch.arange(-visible, 0, device=query.device)
            self._shared_masks[kind] = mask(distances >= spec.window, query)[None, None]
        return attend(query, *shared.between(length - visible, length), spec, self._shared_masks[kind])

    def _cells(self) -> list[int]:
        """Return the index of each token of this decoding step within the padded, concatenated batches of queries."""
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
