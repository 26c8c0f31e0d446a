"""What a GPU would be asked to do: dispatched operations and waits for the device, counted on a CPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.common import print_table
from benchmarks.gpu_models import TOY, build_decoder, build_hybrid, make_tokenizer
from lm_eval_causal.backends.base import Edit, GenerateRequest, ScoreRequest, StateRequest
from lm_eval_causal.backends.hf import devices
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.scoring.model import LanguageModel

LAYERS = 28
COUNTS = (16, 128)  # of questions
_WAITS = {"tolist", "item", "cpu", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}


class Operations(TorchDispatchMode):
    """Counts the operations that are not views. Each is about one kernel launch."""

    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not function.is_view
        return function(*args, **kwargs or {})


class Waits(TorchFunctionMode):
    """Counts the calls that read a tensor's values on the host."""

    count = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += function.__name__ in _WAITS
        return function(*args, **kwargs or {})


def workloads(backend: TransformersBackend, questions: int) -> dict[str, Callable[[], Iterator[Any]]]:
    """Questions of 20 to 40 tokens behind 200 shared ones, with four options of 1 to 8 tokens or answers of 16."""
    rng = np.random.default_rng(0)

    def ids(least: int, most: int) -> tuple[int, ...]:
        return tuple(rng.integers(2, TOY.decoder["vocab_size"], rng.integers(least, most + 1)).tolist())

    def generate(**settings: Any) -> Callable[[], Iterator[Any]]:
        decoding = Decoding.read(settings, 16)
        stop = StopRule(LanguageModel(backend, make_tokenizer(TOY.decoder["vocab_size"])).codec(), decoding)
        requests = [GenerateRequest(prompt, seed) for seed, prompt in enumerate(prompts)]
        return partial(backend.generate, requests, decoding, stop)

    examples = ids(200, 200)
    prompts = [examples + ids(20, 40) for _ in range(questions)]
    options = [ScoreRequest(prompt, ids(1, 8)) for prompt in prompts for _ in range(4)]
    edited = [StateRequest(prompt, Edit(1, np.negative)) for prompt in prompts]
    return {
        "Scoring options": partial(backend.score, options),
        "Edited hidden states": partial(backend.hidden_states, edited),
        "Greedy generation": generate(),
        "Sampled generation": generate(do_sample=True),
    }


def count(work: Callable[[], Iterator[Any]]) -> tuple[int, int]:
    """The operations and the waits."""
    with Waits() as waits, Operations() as operations:
        list(work())
    return operations.count, waits.count


def count_all() -> None:
    """With the sizes and branches of CUDA. The CPU's attention kernel stands in for CUDA's."""
    profile = replace(devices.CUDA, free_bytes=lambda _: 60 * 2**30, fused_kernel=devices.CPU.fused_kernel)
    depth = {"num_hidden_layers": LAYERS}
    sizes = replace(TOY, decoder=TOY.decoder | depth, hybrid=TOY.hybrid | depth)
    rows = []
    for name, build in {"Qwen2": build_decoder, "Qwen3.5": build_hybrid}.items():
        backend = TransformersBackend(build(sizes, "cpu"), make_tokenizer(TOY.decoder["vocab_size"]))
        with patch.dict(devices.PROFILES, cpu=profile), backend.running():
            for work in workloads(backend, 2).values():  # so that nothing is counted that happens only once
                list(work())
            few, many = (workloads(backend, questions) for questions in COUNTS)
            for kind in few:
                figures = zip(count(few[kind]), count(many[kind]), strict=True)
                rows.append([name, kind, *(f"{figure:,}" for pair in figures for figure in pair)])
    columns = [f"{what}, {questions} questions" for what in ("Operations", "Waits") for questions in COUNTS]
    print_table(["Model", "Work", *columns], rows)
