"""Prefill for a decoder-only model: computing many prompts' keys and values together, straight into their slots."""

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
    """Fills the slots of one generation loop. A prompt's last token is left to the loop's next step.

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
        """The sequences that lie in the slots now."""
        slots, offset = self._slots, len(self._shared)
        return {ids: partial(slots.read, slot, len(ids) - offset) for slot, ids in self._prompts.items() if slots}

    @property
    def tokens(self) -> int:
        """How many tokens the slots and the shared prefix have room for."""
        shape = self._slots.buffers[0].key.shape if self._slots else (0, 0, 0)
        return len(self._shared) + shape[0] * shape[2]

    def add_answer(self, slot: int, sequence: Ids) -> None:
        """Note that a slot holds a whole `sequence`: a prompt, and the part of its answer that was fed."""
        self._prompts[slot] = sequence

    def __call__(self, requests: Mapping[int, GenerateRequest], slots: Slots) -> None:
        """Put each request's prompt into the slot that is its key."""
        self._slots = slots
        if self._shared and not slots.shared:
            path: list[KeysAndValues | None] = [None] * len(slots.buffers)
            for step in plan_passes([Branch(self._shared, len(self._shared))], self._limits):
                self._run(step, TreeAttention(step, path, {}, has_outputs=False))
            slots.shared = [layer for layer in path if layer]
        # Of prompts that open alike, one goes first, so that the others can copy from its slot.
        prompts = {slot: request.prompt[:-1] for slot, request in requests.items()}
        leaders = {self._opening(ids) or slot: slot for slot, ids in prompts.items()}
        first = {slot: prompts.pop(slot) for slot in leaders.values()}
        for wave in (first, prompts):
            known = self._copy_from_slots(wave, slots)
            self._compute(wave, known | self._copy_from_earlier(wave, known, slots), slots)

    def _copy_from_earlier(self, prompts: Mapping[int, Ids], known: Mapping[int, int], slots: Slots) -> dict[int, int]:
        """Copy the earlier sequence that each prompt continues, where that gives more than its `known` tokens."""
        in_order = sorted(self._earlier)
        copied = {}
        for slot, ids in prompts.items():
            length, sequence = closest_sequence(ids, in_order)
            if length > known[slot]:
                copied[slot] = length
                slots.put(slot, self._earlier[sequence], len(self._shared), length)
        return copied

    def _opening(self, ids: Ids) -> Ids:
        """The first tokens after the shared prefix, or none if they are too few to be worth copying."""
        opening = ids[len(self._shared) : len(self._shared) + LEAST_REUSED]
        return opening if len(opening) == LEAST_REUSED else ()

    def _copy_from_slots(self, prompts: Mapping[int, Ids], slots: Slots) -> dict[int, int]:
        """Copy what each prompt has in common with one in a slot. Returns how many of its tokens are then stored."""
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
        """Compute each prompt after its `known` tokens."""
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
            # Every new token of a prompt is an output, so the outputs say which rows belong in which slot.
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
