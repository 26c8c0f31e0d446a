"""Peak memory against `token_budget`, for the paths that keep keys and values or a hybrid's states."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.common import SMOL_BASE, print_table
from benchmarks.hybrids import SHAPES, random_model
from benchmarks.operations import workloads
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.memory import bytes_per_token
from lm_eval_causal.harness.model import CausalHFLM

BUDGETS = (1024, 4096)
QUESTIONS = 32  # their prompts have about twice the tokens of the larger budget
KINDS = ("Scoring options", "Edited hidden states", "Greedy generation")


class TensorBytes(TorchDispatchMode):
    """Follows the bytes of the tensors that operations make, for as long as those live."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        given = {_address(one) for one in (*args, *(kwargs or {}).values())}
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if (address := _address(tensor)) and address not in given and address not in self._sizes:
                self._sizes[address] = tensor.untyped_storage().nbytes()
                weakref.finalize(tensor.untyped_storage(), self._sizes.pop, address)
                self.peak = max(self.peak, sum(self._sizes.values()))
        return result


def _address(value: Any) -> int:
    """Where a tensor's storage lies, and 0 for anything else. oneDNN's packed weights have no storage."""
    return value.untyped_storage().data_ptr() if isinstance(value, torch.Tensor) and not value.is_mkldnn else 0


def peak_bytes(work: Callable[[], Iterator[Any]]) -> int:
    with TensorBytes() as followed:
        for _ in work():
            pass
    return followed.peak


def against_the_budget() -> None:
    """The allowance is the estimate from which a GPU's default budget is chosen."""
    rows = []
    for name in ("SmolLM2-135M", *SHAPES):
        lm = random_model(name) if name in SHAPES else CausalHFLM(SMOL_BASE, device="cpu")
        for budget in BUDGETS:
            backend = TransformersBackend(lm.model, lm.tokenizer, budget)
            with backend.running():
                work = workloads(backend, QUESTIONS)
                peaks = [peak_bytes(work[kind]) for kind in KINDS]
            allowance = budget * bytes_per_token(lm.model)
            rows.append([name, f"{budget:,}", *(f"{size / 1e6:.0f}" for size in (allowance, *peaks))])
    print_table(["Model", "`token_budget`", "Allowance, MB", *KINDS], rows)
