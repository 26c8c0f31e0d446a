"""A decoder's residual stream, read and edited through forward hooks that are always removed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lm_eval_causal.backends.base import Edit, States
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.core.errors import ModelError


@dataclass
class Recorded:
    """Hidden states (tokens, width) recorded from each block. They stay on the device until the forward pass ends."""

    by_block: list[Tensor] = field(default_factory=list)

    def by_token(self) -> States:
        """Return the recorded hidden states as one NumPy array (tokens, blocks, width)."""
        device = self.by_block[-1].device
        return torch.stack([states.to(device) for states in self.by_block], dim=1).cpu().float().numpy()


class Blocks:
    """Finds a decoder-only model's transformer blocks, and hooks them to read and edit their hidden states."""

    def __init__(self, model: Any) -> None:
        self._model = model
        if getattr(model.config, "is_encoder_decoder", False):
            raise self._unsupported("it is an encoder-decoder model")
        count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
        # Search the language model first for the list of blocks, since a vision encoder may have a list as long.
        lists = _lists_of_length(model.get_decoder(), count) or _lists_of_length(model, count)
        if not lists or model.get_output_embeddings() is None:
            raise self._unsupported("its list of blocks or its output head was not found")
        self._blocks = max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters()))

    def __len__(self) -> int:
        return len(self._blocks)

    @contextmanager
    def recording(
        self, shape: tuple[int, int], rows: Sequence[int], edits: Sequence[Edit | None]
    ) -> Iterator[Recorded]:
        """During one forward pass, apply `edits` to chosen tokens' hidden states, and record those after each block.

        Args:
            shape: The number of sequences in the pass, and their length.
            rows: The tokens to record, counted through all the sequences.
            edits: For each of those, its edit if it has one.
        """
        recorded = Recorded()
        rows_on = cache(partial(to_device, rows))

        def visit(layer: int, hidden: Tensor) -> Tensor:
            changes = {row: edit.change for row, edit in zip(rows, edits, strict=True) if edit and edit.layer == layer}
            if changes:
                edited = to_device(list(changes), hidden.device)
                before = hidden[edited].float().cpu().numpy()
                after = np.stack([change(state) for change, state in zip(changes.values(), before, strict=True)])
                hidden = hidden.index_copy(0, edited, torch.from_numpy(after).to(hidden))
            recorded.by_block.append(hidden[rows_on(hidden.device)])
            return hidden

        with self._visiting(shape, visit):
            yield recorded

    @contextmanager
    def summing(self, shape: tuple[int, int], spans: Sequence[Sequence[int]]) -> Iterator[Recorded]:
        """During one forward pass, record each block's hidden states summed over each list of tokens in `spans`."""
        recorded = Recorded()
        is_in_span = np.zeros((len(spans), math.prod(shape)), np.float32)
        for span, rows in enumerate(spans):
            is_in_span[span, list(rows)] = 1
        is_in_span_on = cache(torch.from_numpy(is_in_span).to)

        def visit(_: int, hidden: Tensor) -> Tensor:
            with torch.autocast(hidden.device.type, enabled=False):
                recorded.by_block.append(is_in_span_on(hidden.device) @ hidden.float())
            return hidden

        with self._visiting(shape, visit):
            yield recorded

    @contextmanager
    def _visiting(self, shape: tuple[int, int], visit: Callable[[int, Tensor], Tensor]) -> Iterator[None]:
        """During one forward pass, replace each block's hidden states (tokens, width) by `visit(layer, states)`."""
        visited = []

        def checked_visit(layer: int, hidden: Tensor) -> Tensor:
            if hidden.shape[:-1] != shape:
                raise self._unsupported(f"its blocks return states of shape {tuple(hidden.shape)}")
            visited.append(layer)
            return visit(layer, hidden.flatten(0, 1)).view_as(hidden)

        with ExitStack() as hooks:
            for layer, block in enumerate(self._blocks):
                hooks.enter_context(_changing_output(block, partial(checked_visit, layer)))
            yield
        if len(visited) != len(self._blocks):
            raise self._unsupported("it does not run each of its blocks once")

    def logit_lens(self, head: Head, states: States) -> States:
        """Compute logits as if the last block had returned `states`, with the model's final norm and soft-capping."""
        with _changing_output(self._blocks[-1], lambda hidden: torch.from_numpy(states)[:, None].to(hidden)):
            return head.one_token_logits()[:, 0].float().cpu().numpy()

    def _unsupported(self, reason: str) -> ModelError:
        return ModelError(
            f"{type(self._model).__name__} cannot be probed: {reason}. "
            "Use a decoder-only language model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )


def _lists_of_length(model: nn.Module, count: int | None) -> list[nn.ModuleList]:
    return [module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == count]


@contextmanager
def _changing_output(block: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Apply `change` to a block's hidden states, which it returns alone or first in a tuple."""

    def hook(_module: nn.Module, _args: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        return type(output)((change(output[0]), *output[1:]))

    with block.register_forward_hook(hook):
        yield
