"""Tests, in ways that no dtype's rounding can hide, that a decoder stays exact when sequences are packed in one input.

Packing assumes that tokens meet only inside attention, and that their positions come from `position_ids`. So with an
attention that returns each token's own value, a token's states may depend on nothing but its id and its position.
In particular they may not depend on its **place**: its index in the pass, where many sequences lie end to end.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from lm_eval_causal.backends.hf.attention import AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.kernels import AttentionSpec
from lm_eval_causal.backends.hf.memory import OutOfMemory, explaining_memory
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.backends.hf.precision import compute_dtype

_LAYERS_COMPARED = 4  # further up, rounding may have grown
_COPIED_TOKEN = 17
_LEAST_CHANGE = 1e-4  # of a state's length, that counts as dependence on the place
_ROUNDING_STEPS = 2  # of the model's dtype, where that is more


def require_tokens_independent(model: Any, head: Head) -> None:
    """Raise `Unsupported` if tokens affect each other outside attention, or if the model ignores `position_ids`."""
    override = AttentionOverride(model)

    def run(ids: list[int], as_decoding_step: bool = False) -> list[Tensor]:
        """Return the last token's Q, K and V in each layer and its final hidden state, with attention disabled."""
        seen: list[Tensor] = []

        def own_value(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            seen.append(torch.cat([part[-1, :, -1].flatten().float() for part in (query, key, value)]))
            return value.repeat_interleave(query.shape[1] // value.shape[1], 1)

        tokens = torch.tensor([ids], device=head.device)
        positions = torch.arange(len(ids), device=head.device)[None]
        if as_decoding_step:  # which has each token as a sequence of its own
            tokens = tokens.T[-2:]
            positions = positions.T[-2:]
        with override.using(own_value):
            last = head.states(input_ids=tokens, position_ids=positions)
        return [*seen, last[-1, -1].float()]

    def poison(_: Any, __: Any, embeddings: Tensor) -> Tensor:
        return torch.cat([embeddings[:, :-1] * torch.nan, embeddings[:, -1:]], 1)

    ids = list(range(10, 18))
    usual = run(ids)
    # Make earlier tokens' embeddings NaN: any link outside attention (such as recurrence) spreads it to the last token.
    with model.get_input_embeddings().register_forward_hook(poison):
        poisoned = run(ids)
    linked = any(
        after.isnan().any() and not before.isnan().any() for before, after in zip(usual, poisoned, strict=True)
    )
    # Also vary earlier ids, which some models read directly. Compare the first layer only: MoE rounding varies later.
    if linked or not torch.equal(usual[0], run([*range(20, 27), ids[-1]])[0]):
        raise Unsupported("its tokens also meet outside attention")
    moved = run(ids, as_decoding_step=True)
    for before, after in zip(usual[:_LAYERS_COMPARED], moved, strict=False):
        if (before - after).norm() > 0.05 * before.norm():
            raise Unsupported("it does not take its positions from position_ids")


class Places(NamedTuple):
    """Whether, and from where on, a token's index in a packed input, not just its position id, affects the model."""

    limit: int | None  # how many it treats alike, or None if it does so for all that were tested
    are_counted: bool  # whether it numbers them itself, so that a limit may lie further on


def compare_places(model: Any, head: Head, tokens: int) -> Places:
    """Test whether a token's hidden states depend on its index in an input of length `tokens`, at a fixed position id.

    Llama 4, for one, scales its queries by their place from 8,192 on. A model that raises an error in so long a pass is
    limited to a length that it takes. Where memory runs out, the pass is tested as far as it fits.
    """
    limit = None
    while tokens:
        try:
            with explaining_memory("a few tokens"), _Counting(tokens) as counting:
                unlike_place = _first_unlike_place(model, head, tokens)
            return Places(unlike_place or limit, counting.was_seen)
        except OutOfMemory:
            tokens = tokens * 4 // 5
        except Exception:  # a model can fail in any way past the length of a table of its own
            limit = tokens = tokens * 4 // 5
    return Places(limit, are_counted=False)


class _Counting(TorchFunctionMode):
    """Detects whether a model derives positions itself, by an `arange` or `cumsum` over all `tokens` of its input."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self._tokens = tokens
        self.was_seen = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function in (torch.arange, torch.cumsum, Tensor.cumsum) and self._tokens in result.shape:
            self.was_seen = True
        return result


def _first_unlike_place(model: Any, head: Head, tokens: int) -> int | None:
    """Run copies of one token with one position id, and return the first index whose states differ from index 0's.

    Each linear layer compares its inputs, and then computes the first alone. So the pass costs a small part of a real
    one, and rounding cannot grow from layer to layer.
    """
    tolerance = max(_LEAST_CHANGE, _ROUNDING_STEPS * torch.finfo(compute_dtype(model)).eps)
    is_unlike = torch.zeros(tokens, dtype=torch.bool, device=head.device)

    def compare(states: Tensor) -> None:
        """Flag the tokens whose `states` (..., tokens, features) differ from the first token's beyond rounding."""
        first = states[..., :1, :]
        changes, length = (torch.linalg.vector_norm(one, dim=-1, dtype=wide) for one in (states - first, first))
        is_unlike.logical_or_((changes > tolerance * length).reshape(-1, tokens).any(0).to(head.device))

    def first_value(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
        for part in (query, key, value):
            compare(part)
        return value[:, :, :1].repeat_interleave(query.shape[1] // value.shape[1], 1).expand(-1, -1, tokens, -1)

    def first_row_only(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        states = args[0] if len(args) == 1 and not kwargs else None
        if type(states) is Tensor and states.shape[:-1] in ((1, tokens), (tokens,)):
            compare(states)
            output = forward(states[..., :1, :])
            if isinstance(output, Tensor):
                return output.expand(*states.shape[:-1], -1).contiguous()
        return forward(*args, **kwargs)

    wide = torch.promote_types(model.dtype, torch.float32)
    copies = torch.full((1, tokens), _COPIED_TOKEN, device=head.device)
    with ExitStack() as stack:
        for module in filter(_is_linear, model.modules()):
            stack.enter_context(overridden(module, "forward", partial(first_row_only, module.forward)))
        stack.enter_context(AttentionOverride(model).using(first_value))
        compare(head.states(input_ids=copies, position_ids=torch.ones_like(copies)))
    places = is_unlike.nonzero()
    return int(places[0]) if len(places) else None


def _is_linear(module: nn.Module) -> bool:
    """Whether a module is a linear layer. Quantised ones have classes of their own, but keep `in_features`."""
    return isinstance(module, Conv1D) or "in_features" in vars(module)
