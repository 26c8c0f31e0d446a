"""Taking over a model's attention for one forward pass, through transformers' attention interface.

The model keeps its own projections, positions, norms and feed-forward layers, so no architecture is named here.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedConfig

from lm_eval_causal.backends.hf.kernels import AttentionSpec
from lm_eval_causal.backends.hf.overrides import overridden

# A replacement attention function: (call index in the forward pass, Q, K, V, settings) -> (batch, heads, tokens, dim)
Attend = Callable[[int, Tensor, Tensor, Tensor, AttentionSpec], Tensor]

_NAME = "lm_eval_causal"
_KNOWN = {"position_ids", "cache_position", "position_bias", "s_aux"}  # tensors that a layer may pass to its attention
_current: ContextVar[tuple[Attend, Iterator[int]]] = ContextVar(_NAME)


class Unsupported(Exception):
    """An optimisation, such as our prefix-sharing attention, would not be exact for a model. The message says why."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """The attention function that we register with transformers. It calls the one set by `AttentionOverride.using`."""
    extras = [name for name, extra in kwargs.items() if isinstance(extra, Tensor) and name not in _KNOWN]
    if extras or attention_mask is not None:
        raise Unsupported(f"its attention takes {extras[0] if extras else 'a mask of its own'}")
    causal = kwargs.get("is_causal")
    spec = AttentionSpec(
        scale=kwargs.get("scaling") or query.shape[-1] ** -0.5,
        causal=getattr(module, "is_causal", True) if causal is None else causal,
        window=kwargs.get("sliding_window"),
        softcap=kwargs.get("softcap"),
        bias=kwargs.get("position_bias"),
        sinks=kwargs.get("s_aux"),
    )
    attend, calls = _current.get()
    # Under autocast, norms and rotary embeddings leave queries and keys in float32, so cast them to the values' dtype.
    output = attend(next(calls), query.to(value.dtype), key.to(value.dtype), value, spec)
    return output.transpose(1, 2).contiguous().to(query.dtype), None


AttentionInterface.register(_NAME, _attention)


class AttentionOverride:
    """Temporarily replaces the attention function of `model`."""

    def __init__(self, model: torch.nn.Module) -> None:
        configs = (vars(module).get("config") for module in model.modules())
        distinct = {id(config): config for config in configs if isinstance(config, PreTrainedConfig)}
        self._configs = list(distinct.values())

    @contextmanager
    def using(self, attend: Attend) -> Iterator[None]:
        """Make each attention layer call `attend` in place of its own attention function, for one forward pass."""
        with ExitStack() as stack:
            stack.callback(_current.reset, _current.set((attend, count())))
            for config in self._configs:
                stack.enter_context(overridden(config, "_attn_implementation_internal", _NAME))
            yield
