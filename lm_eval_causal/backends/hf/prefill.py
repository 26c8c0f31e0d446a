"""Prefill for a decoder-only model: computes many prompts' keys and values together, directly into the KV cache."""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest
from lm_eval_causal.backends.hf.attention import Attend
from lm_eval_causal.backends.hf.batching import LEAST_REUSED
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues
from lm_eval_causal.backends.hf.prefix_tree import Branch, Limits, Pass, closest_sequence, plan_passes, shared_length
from lm_eval_causal.backends.hf.slots import Slots
from lm_eval_causal.backends.hf.tree_attention import StoredPrefixes, TreeAttention
from lm_eval_causal.core.questions import Ids


class Prefill:
    """Prefills prompts into KV-cache slots. Each prompt's last token is left for the first decoding step.

    Args:
        run: Runs a pass with the given attention.
        limits: The sizes of passes.
        shared: The prefix of all the prompts, which is stored once.
        earlier: The sequences in the slots of an earlier loop, which these prompts may continue.
    """

    def __init__(
        self, run: Callable[[Pass, Attend], None], limits: Limits, shared: Ids, earlier: StoredPrefixes
    ) -> None:
        self._run = run
        self._limits = limits
        self._shared = shared
        self._earlier = earlier
        self._prompts: dict[int, Ids] = {}  # by slot, with the answer once that has ended
        self._slots: Slots | None = None

    @property
    def stored(self) -> StoredPrefixes:
        """Map each token sequence now in the KV cache to a function that reads its keys and values for a layer."""
        slots, offset = self._slots, len(self._shared)
        return {ids: partial(slots.read, slot, len(ids) - offset) for slot, ids in self._prompts.items() if slots}

    @property
    def tokens(self) -> int:
        """The KV cache's capacity in tokens: all per-sequence slots, plus the prefix that every prompt shares."""
        shape = self._slots.buffers[0].key.shape if self._slots else (0, 0, 0)
        return len(self._shared) + shape[0] * shape[2]

    def add_answer(self, slot: int, sequence: Ids) -> None:
        """Record that a KV-cache slot holds `sequence`: a prompt, and the answer tokens that the model has read."""
        self._prompts[slot] = sequence

    def __call__(self, requests: Mapping[int, GenerateRequest], slots: Slots) -> None:
        """Prefill each request's prompt into the KV cache. `requests` maps a cache slot's index to its request."""
        self._slots = slots
        if self._shared and not slots.shared:
            path: list[KeysAndValues | None] = [None] * len(slots.buffers)
            for step in plan_passes([Branch(self._shared, len(self._shared))], self._limits):
                self._run(step, TreeAttention(step, path, {}, has_outputs=False))
            slots.shared = [layer for layer in path if layer]
        # Among prompts with the same first tokens, prefill one first, so that the others can copy its keys and values.
        prompts = {slot: request.prompt[:-1] for slot, request in requests.items()}
        leaders = {self._opening(ids) or slot: slot for slot, ids in prompts.items()}
        first = {slot: prompts.pop(slot) for slot in leaders.values()}
        for wave in (first, prompts):
            known = self._copy_from_slots(wave, slots)
            self._compute(wave, known | self._copy_from_earlier(wave, known, slots), slots)

    def _copy_from_earlier(self, prompts: Mapping[int, Ids], known: Mapping[int, int], slots: Slots) -> dict[int, int]:
        """Copy each prompt's prefix from the last generation's KV cache, if longer than the `known` cached length."""
        in_order = sorted(self._earlier)
        copied = {}
        for slot, ids in prompts.items():
            length, sequence = closest_sequence(ids, in_order)
            if length > known[slot]:
                copied[slot] = length
                slots.put(slot, self._earlier[sequence], len(self._shared), length)
        return copied

    def _opening(self, ids: Ids) -> Ids:
        """Return a prompt's first tokens after the prefix that all prompts share, or () if too few to be reused."""
        opening = ids[len(self._shared) : len(self._shared) + LEAST_REUSED]
        return opening if len(opening) == LEAST_REUSED else ()

    def _copy_from_slots(self, prompts: Mapping[int, Ids], slots: Slots) -> dict[int, int]:
        """Copy each prompt's prefix from another KV-cache slot that has it. Returns each prompt's cached length."""
        slot_by_opening = {self._opening(ids): slot for slot, ids in self._prompts.items()}
        known = dict.fromkeys(prompts, len(self._shared))
        entries = []
        for slot, ids in prompts.items():
            if (opening := self._opening(ids)) and opening in slot_by_opening:
                source = slot_by_opening[opening]
                known[slot] = shared_length(self._prompts[source], ids)
                entries += [(source, slot, position) for position in range(known[slot] - len(self._shared))]
        if entries:
            slots.copy(*to_device(entries, slots.buffers[0].key.device).T)
        return known

    def _compute(self, prompts: Mapping[int, Ids], known: Mapping[int, int], slots: Slots) -> None:
        """Compute and cache each prompt's keys and values, skipping its first `known[slot]` tokens (already cached)."""
        offset = len(self._shared)
        stored = {}
        branches = {}
        for slot, ids in prompts.items():
            self._prompts[slot] = ids
            if known[slot] < len(ids):
                stored[ids[: known[slot]]] = partial(slots.read, slot, known[slot] - offset)
                branches[slot] = Branch(ids, known[slot], ids[: known[slot]])

        slot_of_branch = list(branches)
        path: list[KeysAndValues | None] = [None] * len(slots.buffers)
        for step in plan_passes(list(branches.values()), self._limits):
            # For each new prompt token: its index in this forward pass, its KV-cache slot, and its position there.
            entries = [
                (row, slot_of_branch[output.branch], step.positions[row] - offset)
                for output in step.outputs
                for row in output.rows
            ]
            attention = TreeAttention(step, path, stored, has_outputs=False)
            indices = to_device(entries, slots.buffers[0].key.device).reshape(-1, 3).long().T
            self._run(step, partial(_store_and_attend, slots, tuple(indices), attention))


def _store_and_attend(
    slots: Slots,
    entries: tuple[Tensor, ...],
    attention: Attend,
    call: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spec: AttentionSpec,
) -> Tensor:
    rows, targets, positions = entries
    rows = rows.to(key.device)
    slots.write(call, targets, positions, key[0].transpose(0, 1)[rows], value[0].transpose(0, 1)[rows])
    return attention(call, query, key, value, spec)
