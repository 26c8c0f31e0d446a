"""Float32 matrix products through oneDNN, on processors where that measures faster than PyTorch's default.

The default library leaves the widest vector units of AMD processors unused. Both compute in float32.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.core.errors import InputError

CHOICE_VARIABLE = "LM_EVAL_CAUSAL_MATMUL"
_PACKED_BYTES = 4 << 30  # a packed weight is a second copy, so a large model packs only some
_CLEAR_WIN = 1.25  # a near-tie would fall differently from run to run, and so would the rounding
# oneDNN and PyTorch each cache 1,024 kernels, one per input shape. Shapes rarely recur, so that only wastes memory.
# These environment variables limit the kernel caches, and are read at the first matrix multiplication.
_CACHE_VARIABLES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"}
_CACHED_KERNELS = 64


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. The weight may be in oneDNN's packed layout."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 256)


@cache
def _onednn_measures_faster() -> bool:
    """Whether oneDNN clearly beats PyTorch's default matmul at a decoding step's size, where they differ most."""
    if not torch.backends.mkldnn.is_available():
        return False
    x = torch.ones(10, 512, dtype=torch.float32)
    weight = torch.ones(4096, 512, dtype=torch.float32)

    def seconds(product: Callable[[Tensor, Tensor], Tensor], operand: Tensor) -> float:
        start = time.perf_counter()
        product(x, operand)
        return time.perf_counter() - start

    try:
        packed = _packed(weight)
        rounds = [(seconds(nn.functional.linear, weight), seconds(onednn_linear, packed)) for _ in range(12)]
    except (AttributeError, RuntimeError):  # a build without the operator
        return False
    default, onednn = map(min, zip(*rounds, strict=True))
    return default > _CLEAR_WIN * onednn


def uses_onednn(tensor: Tensor) -> bool:
    """Whether matmuls with `tensor` use oneDNN, as the user's environment variable or else a timing test decides."""
    if not tensor.is_cpu or tensor.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    choice = os.environ.get(CHOICE_VARIABLE, "auto")
    if choice not in ("auto", "onednn", "torch"):
        raise InputError(f"{CHOICE_VARIABLE} must be auto, onednn or torch, not {choice!r}.")
    return _onednn_measures_faster() if choice == "auto" else choice == "onednn"


class Linear:
    """A linear layer that uses oneDNN if that is faster. It copies the weight at first use, missing later updates."""

    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool = True) -> None:
        self.weight = weight
        self.bias = bias
        self._onednn = uses_onednn(weight)
        self._ready = None if pack else weight

    def __call__(self, x: Tensor) -> Tensor:
        if not self._onednn or not x.numel():
            return nn.functional.linear(x, self.weight, self.bias)
        if self._ready is None:
            self._ready = _packed(self.weight)
        return onednn_linear(x, self._ready, self.bias)


@contextmanager
def fast_linears(model: nn.Module) -> Iterator[None]:
    """Temporarily run a model's plain linear layers on oneDNN, if that is faster. The weights must stay unchanged."""
    packed = 0
    with ExitStack() as stack:
        for name in _CACHE_VARIABLES - os.environ.keys():
            os.environ[name] = str(_CACHED_KERNELS)
            stack.callback(os.environ.pop, name, None)
        for module in model.modules():
            # Skip linear layers that are subclassed or have a patched `forward`, as with quantisation or offloading.
            if type(module) not in (nn.Linear, Conv1D) or "forward" in vars(module):
                continue
            weight = module._parameters.get("weight")
            bias = module._parameters.get("bias")
            if weight is not None and uses_onednn(weight):
                packed += weight.nbytes
                linear = Linear(weight.T if isinstance(module, Conv1D) else weight, bias, packed <= _PACKED_BYTES)
                stack.enter_context(overridden(module, "forward", linear))
        yield
