"""Changes to a user's model that last for one `with` block, and are undone even after an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def overridden(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Shadow an attribute on one object, not on its class."""
    own = vars(owner)
    had, before = name in own, own.get(name)
    own[name] = value
    try:
        yield
    finally:
        if had:
            own[name] = before
        else:
            del own[name]


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """No dropout and no gradients. Each module gets its own mode back, since a trainer may mix them."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        # Not inference_mode: a tensor that the model caches meanwhile would break its later training.
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True
