"""Taking over a model's attention for one forward pass, through transformers' attention interface.

The model keeps its own projections, positions, norms and feed-forward layers, so no architecture is named here.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedConfig

from lm_eval_causal.backends.hf.kernels import AttentionSpec

# (the call's number in this pass, queries, keys, values, how it attends) -> (B, H, T, D)
Attend = Callable[[int, Tensor, Tensor, Tensor, AttentionSpec], Tensor]

_NAME = "lm_eval_causal"
_HARMLESS = {"position_ids", "cache_position", "position_bias"}
_current: ContextVar[tuple[Attend, Iterator[int]]] = ContextVar(_NAME)


class Unsupported(Exception):
    """The fast path would not be exact for this model. The message says why."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    extras = [name for name, extra in kwargs.items() if isinstance(extra, Tensor) and name not in _HARMLESS]
    if extras or attention_mask is not None:
        raise Unsupported(f"its attention takes {extras[0] if extras else 'a mask of its own'}")
    causal = kwargs.get("is_causal")
    spec = AttentionSpec(
        scale=kwargs.get("scaling") or query.shape[-1] ** -0.5,
        causal=getattr(module, "is_causal", True) if causal is None else causal,
        window=kwargs.get("sliding_window"),
        softcap=kwargs.get("softcap"),
        bias=kwargs.get("position_bias"),
    )
    attend, calls = _current.get()
    # Under autocast, norms and rotary positions leave queries and keys in float32.
    output = attend(next(calls), query.to(value.dtype), key.to(value.dtype), value, spec)
    return output.transpose(1, 2).contiguous().to(query.dtype), None


AttentionInterface.register(_NAME, _attention)


class AttentionOverride:
    def __init__(self, model: torch.nn.Module) -> None:
        configs = (vars(module).get("config") for module in model.modules())
        self.configs = list({id(config): config for config in configs if isinstance(config, PreTrainedConfig)}.values())

    @contextmanager
    def using(self, attend: Attend) -> Iterator[None]:
        token = _current.set((attend, count()))
        try:
            with self.installed():
                yield
        finally:
            _current.reset(token)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Around passes that overlap, so that the first to end does not hand the attention back under the others."""
        with ExitStack() as stack:
            for config in self.configs:
                stack.enter_context(patch.object(config, "_attn_implementation_internal", _NAME))
            yield
