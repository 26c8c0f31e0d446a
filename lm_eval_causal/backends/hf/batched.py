"""Runs padded batches with the model's own attention, and computes shared prefixes once by copying its KV cache.

It suits hybrid and recurrent models, ALiBi, and any other decoder. `forks.py` plans the batches.
"""

import copy
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import Cache

from lm_eval_causal.backends.hf.attention import Unsupported
from lm_eval_causal.backends.hf.branch_path import BranchPath, Step
from lm_eval_causal.backends.hf.devices import padded, profile_of, to_device
from lm_eval_causal.backends.hf.forks import Batch, BatchLimits, plan_batches
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.backends.hf.prefix_tree import Branch
from lm_eval_causal.core.questions import Ids

CHUNK_SIZES = (16, 32, 64)  # tokens


class ModelCache(NamedTuple):
    """A model's KV cache and recurrent states."""

    name: str  # under which the model returns and takes it
    cache: Cache

    def select(self, rows: Tensor) -> "ModelCache":
        """Copy the cache, keeping the batch entries at the indices `rows`, in that order. An index may repeat."""
        with _SharingTensors():
            cache = copy.deepcopy(self.cache)
        cache.reorder_cache(rows)  # which replaces the shared tensors
        return self._replace(cache=cache)

    def tensors(self) -> list[Tensor]:
        """List the cache's key, value and recurrent-state tensors, each with the batch as its first dimension."""
        with _SharingTensors() as sharing:
            copy.deepcopy(self.cache)
        return [tensor for tensor in sharing.tensors if tensor.is_floating_point() and tensor.numel()]


class _SharingTensors(TorchFunctionMode):
    """Makes `deepcopy` reuse, and record, tensors of two or more dimensions. Smaller ones (counters) are copied."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and args[0].ndim > 1:
            self.tensors.append(args[0])
            return args[0]
        return function(*args, **kwargs or {})


class BatchedPath(BranchPath):
    """Computes log-probabilities and hidden states in batches. `limits` says if padding and KV-cache reuse are on."""

    def __init__(self, head: Head, limits: BatchLimits) -> None:
        self.head = head
        self.limits = limits
        recurrent = [module for module in head.model.modules() if _has_convolution(module)]
        self._scans = [module for module in recurrent if isinstance(vars(module).get("chunk_size"), int)]
        self._scan_functions = _scan_functions(recurrent) if profile_of(head.device).resizes_scans else []

    def steps(self, branches: Sequence[Branch]) -> Iterator[Step]:
        for batch in plan_batches(branches, self.limits):
            if batch.outputs:
                yield Step((len(batch.rows), max(map(len, batch.rows))), batch.outputs, partial(self._run, batch))
            else:
                self._run(batch)

    def forward(
        self, rows: Sequence[Ids], earlier: ModelCache | None = None, keeps_cache: bool = False
    ) -> tuple[Tensor, ModelCache | None]:
        """Run the token sequences `rows` as a batch that continues, and modifies, the KV cache `earlier`. Returns the
        final hidden states, and the new cache if `keeps_cache`.
        """
        ids = padded(rows, self.head.device)
        width = ids.shape[1]
        inputs: dict[str, Any] = {"input_ids": ids}
        if earlier:  # with no mask, since models disagree on whether it covers the cached tokens
            inputs[earlier.name] = earlier.cache
        else:
            inputs["attention_mask"] = torch.ones_like(ids)
        with self._chunks_for(width):
            if not keeps_cache:
                return self.head.states(**inputs, use_cache=earlier is not None)[:, -width:], None
            states, output = self.head.states_and_output(**inputs, use_cache=True)
        for name, value in output.items():
            if isinstance(value, Cache):
                return states[:, -width:], ModelCache(name, value)
        raise Unsupported("it returns no cache of transformers")

    @contextmanager
    def _chunks_for(self, width: int) -> Iterator[None]:
        """Shrink recurrent layers' chunk size for inputs of `width` tokens, to save the padding to whole chunks. The
        chunk size does not change the results.
        """
        size = next((size for size in CHUNK_SIZES if size >= width), CHUNK_SIZES[-1])
        with ExitStack() as stack:
            for module in self._scans:
                stack.enter_context(overridden(module, "chunk_size", min(size, module.chunk_size)))
            for source, name in self._scan_functions:
                resized = partial(getattr(source, name), chunk_size=min(size, width))
                stack.enter_context(overridden(source, name, resized))
            yield

    def _run(self, batch: Batch) -> Tensor:
        source = batch.source.cache
        earlier = source.select(to_device(batch.source_rows, self.head.device)) if source else None
        states, cache = self.forward(batch.rows, earlier, keeps_cache=batch.target is not None)
        if batch.target:
            batch.target.cache = cache
        return states.flatten(0, 1)


def _has_convolution(module: nn.Module) -> bool:
    """Whether `module` is a recurrent layer, whose `chunk_size` is safe to change. Chunked attention has a `chunk_size`
    too, which affects its results, but it has no convolution.
    """
    return any(isinstance(child, nn.Conv1d) for child in module.children())


def _scan_functions(recurrent: Sequence[nn.Module]) -> list[tuple[ModuleType, str]]:
    """Find the functions that set a chunk size for layers without one of their own, such as the gated delta rule's.

    Returns:
        The Python module and the name of each function with a default for its argument `chunk_size`.
    """
    found = []
    for source in {sys.modules[type(layer).__module__] for layer in recurrent if "chunk_size" not in vars(layer)}:
        for name, value in vars(source).items():
            function = value.forward if isinstance(value, nn.Module) else value  # the `kernels` package wraps it
            parameter = isinstance(function, FunctionType | MethodType) and inspect.signature(function).parameters.get(
                "chunk_size"
            )
            if parameter and isinstance(parameter.default, int):
                found.append((source, name))
    return found
