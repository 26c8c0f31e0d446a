"""Refusing NaN in the results that the harness's own code computes for its own tasks.

The harness would take the first option among NaN as the model's choice, which is always right in `truthfulqa_mc1`.
"""

import math
from dataclasses import dataclass
from typing import Any

from lm_eval_causal.backends.base import NotFinite


def require_finite(result: Any, where: str) -> None:
    """Raise `NotFinite` for a log-likelihood that is NaN or infinite. It may come in a pair, and a text passes."""
    value = result[0] if isinstance(result, tuple | list) and result else result
    if isinstance(value, float) and not math.isfinite(value):
        raise NotFinite(0, where)


@dataclass(frozen=True)
class _CheckingHook:
    """A `CacheHook` that checks each result before it stores it."""

    hook: Any

    @property
    def dbdict(self) -> Any:
        return self.hook.dbdict

    def add_partial(self, method: str, request: Any, result: Any) -> None:
        require_finite(result, f"the text that ends with {str(request[0])[-60:]!r}")
        self.hook.add_partial(method, request, result)


class FiniteLikelihoods:
    """A mixin for a harness model, which gives each result to its cache hook at once, with or without a cache.

    By then the result has been read from the device, so the check makes nothing wait.
    """

    @property
    def cache_hook(self) -> _CheckingHook:
        return self._checking_hook

    @cache_hook.setter
    def cache_hook(self, hook: Any) -> None:
        self._checking_hook = _CheckingHook(hook)
