"""Caches a back end's results as they arrive, so that an interrupted run resumes where it stopped."""

import base64
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from lm_eval_causal.backends.base import working_on_subset
from lm_eval_causal.core.hashing import cache_keys

Request = TypeVar("Request", bound=tuple[Any, ...])  # a prompt's ids, and then whatever else is asked

WITH_BEST = "with best"  # marks the cache keys of results from `Backend.score_with_best`
SAVE_SECONDS = 20  # between saves, and so the most work that a crash can lose


class Cache(Protocol):
    """One model's cached results, as plain JSON. Each key is a hash of all the inputs of a request except the model."""

    def get(self, key: str, /) -> Any:
        """The value of `key`, or None."""

    def update(self, entries: dict[str, Any], /) -> None:
        """Store the entries atomically: all of them, or none."""


def cached(
    cache: Cache | None,
    compute: Callable[[Sequence[Request]], Iterator[tuple[int, Any]]],
    requests: Sequence[Request],
    settings: Any = None,
) -> Generator[tuple[int, Any], None, None]:
    """Yield each request's index and result, computing only those that the cache lacks.

    Args:
        cache: Where results are looked up and stored. With None, all are computed.
        compute: Yields the index and result of each request that it is given, in any order.
        requests: What to answer.
        settings: Whatever else shapes the results. It is part of each key.
    """
    if cache is None:
        if requests:
            yield from compute(requests)
        return

    keys = cache_keys(requests, settings)
    missing = []
    for index, key in enumerate(keys):
        stored = cache.get(key)
        result = None if stored is None else _from_json(stored)
        if result is None or _has_nan(result):
            missing.append(index)
        else:
            yield index, result
    if not missing:
        return

    unsaved: dict[str, Any] = {}
    saved_at = time.monotonic()
    try:
        with working_on_subset(missing):
            for index_in_missing, result in compute([requests[index] for index in missing]):
                index = missing[index_in_missing]
                yield index, result  # before it is stored, so that a result that the caller refuses is not kept
                unsaved[keys[index]] = _as_json(result)
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    cache.update(unsaved)
                    unsaved = {}
                    saved_at = time.monotonic()
    finally:
        if unsaved:
            cache.update(unsaved)


def _has_nan(result: Any) -> bool:
    return bool(np.isnan(np.asarray(result, dtype=float)).any())


def _as_json(result: Any) -> Any:
    """Convert a result to a JSON list, or to base 64 if it is a float32 vector such as hidden states."""
    array = np.asarray(result)
    if array.dtype == np.float32 and array.ndim == 1:
        return base64.b64encode(array.astype("<f4").tobytes()).decode()
    return array.tolist()


def _from_json(stored: Any) -> Any:
    return np.frombuffer(base64.b64decode(stored), "<f4") if isinstance(stored, str) else stored
