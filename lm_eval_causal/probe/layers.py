"""A decoder's residual stream, read and edited through hooks that always come off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lm_eval_causal.backends.hf.devices import input_device
from lm_eval_causal.backends.hf.memory import explaining_memory
from lm_eval_causal.core.errors import ModelError


@dataclass(frozen=True)
class Edit:
    """A change to a prompt's last-token state as it leaves the block with index `layer`."""

    layer: int
    change: Callable[[Tensor], Tensor]  # float32 on the CPU, in and out


class Layers:
    """The blocks of any decoder that passes one (batch, tokens, width) tensor down a list of them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        if getattr(model.config, "is_encoder_decoder", False):
            raise self.unsupported("it is an encoder-decoder model")
        count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
        lists = [module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == count]
        self.head = model.get_output_embeddings()
        if not lists or self.head is None:
            raise self.unsupported("its list of blocks or its output head was not found")
        self.blocks = max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters()))
        self.device = input_device(model)

    def unsupported(self, reason: str) -> ModelError:
        return ModelError(
            f"{type(self.model).__name__} cannot be probed: {reason}. "
            "Use a decoder-only language model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )

    def forward(
        self, ids: Sequence[int], rows: Sequence[int], edits: Sequence[Edit | None], **inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One pass: the states (rows, layers, width) and logits (rows, vocabulary) of the tokens at `rows`."""
        states: list[Tensor] = []
        places = list(rows)

        def visit(layer: int, hidden: Tensor) -> Tensor:
            if hidden.shape[:-1] != (1, len(ids)):
                raise self.unsupported(f"its blocks return states of shape {tuple(hidden.shape)}")
            changes = [(row, edit) for row, edit in zip(places, edits, strict=True) if edit and edit.layer == layer]
            hidden = hidden.clone() if changes else hidden
            for row, edit in changes:
                hidden[0, row] = edit.change(hidden[0, row].float().cpu()).to(hidden)
            states.append(hidden[0, places].float().cpu())
            return hidden

        with ExitStack() as hooks:
            for layer, block in enumerate(self.blocks):
                hooks.enter_context(_rewriting(block, partial(visit, layer)))
            hooks.enter_context(self.head.register_forward_pre_hook(lambda _, args: (args[0][:, places], *args[1:])))
            logits = self._logits(ids, **inputs)[0]
        if len(states) != len(self.blocks):
            raise self.unsupported("it does not run each of its blocks once")
        return torch.stack(states, dim=1), logits if len(logits) == len(places) else logits[places]

    def unembed(self, states: Tensor) -> Tensor:
        """The logit lens: logits for (rows, width) states, as if the last block had returned them.

        The model itself does the rest, so its final norm, scaling, bias and soft-capping all apply.
        """
        with _rewriting(self.blocks[-1], lambda hidden: states[:, None].to(hidden)):
            return self._logits([0])[:, 0]

    def _logits(self, ids: Sequence[int], **inputs: Tensor) -> Tensor:
        inputs = {name: value.to(self.device) for name, value in inputs.items()}
        tokens = torch.tensor([list(ids)], device=self.device)
        with explaining_memory("one prompt at a time"):
            return self.model(input_ids=tokens, use_cache=False, **inputs).logits.float().cpu()


@contextmanager
def _rewriting(block: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    def hook(_module: nn.Module, _args: Any, output: Any) -> Any:
        return change(output) if isinstance(output, Tensor) else type(output)((change(output[0]), *output[1:]))

    with block.register_forward_hook(hook):
        yield
