"""Refusing a model's output where it is NaN, or infinite in a way that no probability is."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationMixin

from lm_eval_causal.backends.base import LastToken, NotFinite


def is_finite(result: Any) -> bool:
    """Whether a back end's result, an array or a tuple of them, is usable. A distribution may rule out some tokens."""
    if isinstance(result, LastToken):
        return bool(np.isfinite(result.states).all() and np.isfinite(result.logprobs.max()))
    return all(np.isfinite(part).all() for part in result)


@contextmanager
def refusing_broken_logits(model: nn.Module, prompts: int) -> Iterator[None]:
    """Around transformers' `generate`: raise `NotFinite` afterwards for the first prompt whose logits were broken."""
    finite_by_step: list[Tensor] = []  # read at the end, so that no step waits for a GPU

    def check(_module: nn.Module, _args: Any, output: Any) -> None:
        logits = getattr(output, "logits", None)
        if logits is None:
            return
        last = logits[:, -1]
        finite = last.amax(-1).isfinite()
        finite_by_step.append(finite.view(prompts, -1).all(1))  # a prompt has a row for each beam
        last.masked_fill_(~finite[:, None], 0)  # sampling from NaN would end the CUDA context

    # A wrapper, such as an adapter's, may leave the generating to a model inside it.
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
