"""Evaluates a model without disturbing its training: train/eval modes and random generators are restored."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients. Each module's mode is restored afterwards, since a trainer may mix modes."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        # Use no_grad, not inference_mode: an inference tensor that the model caches would break its later training.
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restore the random generators afterwards. Some models draw from them even in evaluation, as for layer drop."""
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def initial_seed() -> int:
    """The seed that the harness gave to torch."""
    return torch.initial_seed()
