"""Every layer's last-token state, and the next-token logits, for many prompts in few passes."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lm_eval_causal.backends.hf.memory import OutOfMemory
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.probe.layers import Edit, Layers
from lm_eval_causal.probe.packing import Pack, pack_prompts

log = logging.getLogger(__name__)

PACK_TOKENS = 512  # attention grows with its square, and the prompts' common opening is repeated in each pack
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}

Batch = tuple[list[int], Tensor, Tensor]  # the prompts' places, states (n, layers, width), logits (n, vocabulary)


class Capture:
    """Packs prompts where that gives what a plain pass gives, and otherwise says so and takes them one by one."""

    def __init__(self, model: Any) -> None:
        self.layers = Layers(model)
        self.packed = True
        self._config = model.config.get_text_config()
        self._checked = (0, 0)  # the longest prompt and the largest pack that have been compared with a plain pass

    def run(self, prompts: Sequence[Sequence[int]], edits: Sequence[Edit | None] | None = None) -> Iterator[Batch]:
        """The batches come in any order. An edit acts on its prompt's last token, and the states include it."""
        edits = edits or [None] * len(prompts)
        done: set[int] = set()
        try:
            for pack in self._plan(prompts) if self.packed and prompts else ():
                yield pack.prompts, *self._packed(pack, [edits[index] for index in pack.prompts])
                done.update(pack.prompts)
        except OutOfMemory:
            self._stop_packing("memory ran out")
        for index, (ids, edit) in enumerate(zip(prompts, edits, strict=True)):
            if index not in done:
                yield [index], *self._plain(ids, edit)

    def _stop_packing(self, reason: str) -> None:
        log.warning("Prompts are run one at a time, which is slower: %s.", reason)
        self.packed = False

    def _plain(self, ids: Sequence[int], edit: Edit | None = None) -> tuple[Tensor, Tensor]:
        return self.layers.forward(ids, [len(ids) - 1], [edit])

    def _packed(self, pack: Pack, edits: Sequence[Edit | None]) -> tuple[Tensor, Tensor]:
        dtype = self.layers.model.dtype
        hidden = torch.from_numpy(~pack.visible())[None, None]
        mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
        positions = torch.tensor([pack.positions])
        return self.layers.forward(pack.tokens, pack.leaves, edits, attention_mask=mask, position_ids=positions)

    def _plan(self, prompts: Sequence[Sequence[int]]) -> list[Pack]:
        longest = max(map(len, prompts))
        budget = max(PACK_TOKENS, 2 * longest)
        packs = pack_prompts(prompts, min(budget, getattr(self._config, "max_position_embeddings", None) or budget))
        if reason := self._known_obstacle(longest) or self._disagreement(prompts, packs, longest):
            self._stop_packing(reason)
        return packs if self.packed else []

    def _known_obstacle(self, longest: int) -> str | None:
        # Flash attention would read our mask as padding and index out of bounds, which ends the CUDA context.
        if (attention := self._config._attn_implementation) not in (None, "eager", "sdpa"):
            return f"{attention} takes no custom mask; load the model with attn_implementation=sdpa"
        if set(getattr(self._config, "layer_types", None) or ()) - _ATTENTION:
            return "the model has layers that a mask does not control"
        windows = [getattr(self._config, name, None) for name in _WINDOWS]
        if any(isinstance(window, int) and 0 < window < longest for window in windows):
            return "some are longer than the model's attention window"
        rope = getattr(self._config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope" and longest > rope["original_max_position_embeddings"]:
            return "the model encodes the positions of long and short prompts differently"
        return None

    def _disagreement(self, prompts: Sequence[Sequence[int]], packs: list[Pack], longest: int) -> str | None:
        """Try the longest prompt, and the one that sits deepest in a pack, whenever either sets a record."""
        trials = []
        if longest > self._checked[0]:
            index = next(index for index, ids in enumerate(prompts) if len(ids) == longest)
            trials += [(pack, pack.prompts.index(index)) for pack in packs if index in pack.prompts]
        largest = max(packs, key=lambda pack: (len(pack.prompts) > 1, len(pack.tokens)))
        if len(largest.prompts) > 1 and len(largest.tokens) > self._checked[1]:
            trials.append((largest, -1))
            self._checked = (self._checked[0], len(largest.tokens))
        self._checked = (max(longest, self._checked[0]), self._checked[1])
        tolerance = 2e-3 if torch.finfo(self.layers.model.dtype).bits >= 32 else 5e-2
        for pack, place in trials:
            plain = self._plain(prompts[pack.prompts[place]])[0][0]
            try:
                packed = self._packed(pack, [None] * len(pack.prompts))[0][place]
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
                if isinstance(error, ModelError):
                    raise
                return f"the model does not take a custom mask and positions ({type(error).__name__})"
            if ((packed - plain).norm(dim=-1) > tolerance * plain.norm(dim=-1)).any():
                return "with a custom mask and positions, the model's states differ from those of a plain pass"
        return None
