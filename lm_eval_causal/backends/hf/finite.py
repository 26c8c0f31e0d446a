"""Detects NaN and invalid infinities in a model's log-probabilities, logits and hidden states."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationMixin

from lm_eval_causal.backends.base import LastToken, NotFinite


def is_finite(result: Any) -> bool:
    """Whether an array or tuple of arrays has no NaN or infinity. A next-token distribution may hold -inf."""
    if isinstance(result, LastToken):
        return bool(np.isfinite(result.states).all() and np.isfinite(result.logprobs.max()))
    return all(np.isfinite(part).all() for part in result)


@contextmanager
def refusing_broken_logits(model: nn.Module, prompts: int) -> Iterator[None]:
    """Watch the logits during `model.generate`, then raise `NotFinite` for the first prompt with NaN or infinity."""
    finite_by_step: list[Tensor] = []  # read at the end, so that no step waits for a GPU

    def check(_module: nn.Module, _args: Any, output: Any) -> None:
        logits = getattr(output, "logits", None)
        if logits is None:
            return
        last = logits[:, -1]
        finite = last.amax(-1).isfinite()
        finite_by_step.append(finite.view(prompts, -1).all(1))  # a prompt has a row for each beam
        last.masked_fill_(~finite[:, None], 0)  # sampling from NaN would end the CUDA context

    # Hook every submodule that can generate, since a wrapper such as PEFT's may delegate to an inner model.
    generators = [module for module in model.modules() if isinstance(module, GenerationMixin)]
    with ExitStack() as hooks:
        for module in generators or [model]:
            hooks.enter_context(module.register_forward_hook(check))
        yield
    if finite_by_step:
        device = finite_by_step[0].device
        finite_prompts = torch.stack([step.to(device) for step in finite_by_step]).all(0).tolist()
        if not all(finite_prompts):
            raise NotFinite(finite_prompts.index(False))
