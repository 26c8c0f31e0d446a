"""A decoder's residual stream, read and edited through hooks that always come off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lm_eval_causal.backends.base import Edit, States
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.core.errors import ModelError


@dataclass
class Recorded:
    """The states (tokens, width) that each block returned."""

    by_block: list[Tensor] = field(default_factory=list)

    def by_token(self) -> States:
        """An array (tokens, blocks, width)."""
        return torch.stack(self.by_block, dim=1).numpy()


class Blocks:
    """The blocks of any decoder that passes one (batch, tokens, width) tensor down a list of them."""

    def __init__(self, model: Any) -> None:
        self._model = model
        if getattr(model.config, "is_encoder_decoder", False):
            raise self._unsupported("it is an encoder-decoder model")
        count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
        # A vision encoder may have as many blocks, so the language model is searched first.
        lists = _lists_of_length(model.get_decoder(), count) or _lists_of_length(model, count)
        if not lists or model.get_output_embeddings() is None:
            raise self._unsupported("its list of blocks or its output head was not found")
        self._blocks = max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters()))

    def __len__(self) -> int:
        return len(self._blocks)

    @contextmanager
    def recording(self, tokens: int, rows: Sequence[int], edits: Sequence[Edit | None]) -> Iterator[Recorded]:
        """Around one forward pass of a single sequence: edit some tokens' states, and record them afterwards.

        Args:
            tokens: The length of the sequence.
            rows: The tokens to record.
            edits: For each of those, its edit if it has one.
        """
        recorded = Recorded()

        def visit(layer: int, hidden: Tensor) -> Tensor:
            changes = [(row, edit) for row, edit in zip(rows, edits, strict=True) if edit and edit.layer == layer]
            if changes:
                hidden = hidden.clone()
            for row, edit in changes:
                changed = edit.change(hidden[0, row].float().cpu().numpy())
                hidden[0, row] = torch.from_numpy(changed).to(hidden)
            recorded.by_block.append(hidden[0, list(rows)].float().cpu())
            return hidden

        with self._visiting(tokens, visit):
            yield recorded

    @contextmanager
    def summing(self, tokens: int, spans: Sequence[Sequence[int]]) -> Iterator[Recorded]:
        """Like `recording`, but for each of `spans` it records the sum of the states of those tokens."""
        recorded = Recorded()
        is_in_span = torch.zeros(len(spans), tokens)
        for span, rows in enumerate(spans):
            is_in_span[span, list(rows)] = 1

        def visit(_: int, hidden: Tensor) -> Tensor:
            with torch.autocast(hidden.device.type, enabled=False):
                recorded.by_block.append((is_in_span.to(hidden.device) @ hidden[0].float()).cpu())
            return hidden

        with self._visiting(tokens, visit):
            yield recorded

    @contextmanager
    def _visiting(self, tokens: int, visit: Callable[[int, Tensor], Tensor]) -> Iterator[None]:
        """Around one forward pass: give `visit` each block's index and output, and go on with what it returns."""
        visited = []

        def checked_visit(layer: int, hidden: Tensor) -> Tensor:
            if hidden.shape[:-1] != (1, tokens):
                raise self._unsupported(f"its blocks return states of shape {tuple(hidden.shape)}")
            visited.append(layer)
            return visit(layer, hidden)

        with ExitStack() as hooks:
            for layer, block in enumerate(self._blocks):
                hooks.enter_context(_changing_output(block, partial(checked_visit, layer)))
            yield
        if len(visited) != len(self._blocks):
            raise self._unsupported("it does not run each of its blocks once")

    def logit_lens(self, head: Head, states: States) -> States:
        """The model itself does what follows the last block, so its final norm, scaling and soft-capping all apply."""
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
    """A block returns its states alone, or first in a tuple."""

    def hook(_module: nn.Module, _args: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        return type(output)((change(output[0]), *output[1:]))

    with block.register_forward_hook(hook):
        yield
