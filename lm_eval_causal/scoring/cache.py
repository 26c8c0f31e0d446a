"""A back end's results, kept as they come so that an interrupted run goes on where it stopped."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from lm_eval_causal.backends.base import GenerateRequest, NotFinite, ScoreRequest
from lm_eval_causal.core.hashing import fingerprint

Request = TypeVar("Request", GenerateRequest, ScoreRequest)

SAVE_SECONDS = 20  # the most finished work that a kill can lose


class Cache(Protocol):
    """The finished work of one model. The keys cover all else, and the values are plain JSON."""

    def get(self, key: str, /) -> Any: ...

    def update(self, entries: dict[str, Any], /) -> None: ...


def cached(
    cache: Cache | None,
    compute: Callable[[Sequence[Request]], Iterator[tuple[int, Any]]],
    requests: Sequence[Request],
    settings: Any = None,
) -> Generator[tuple[int, Any], None, None]:
    """Like `compute(requests)`, but only what `cache` lacks is computed. `settings` is part of each key."""
    if cache is None:
        yield from compute(requests) if requests else ()
        return
    prompts = {prompt: fingerprint(prompt, settings, digits=32) for prompt in {request.prompt for request in requests}}
    keys = [fingerprint(prompts[request.prompt], *request[1:], digits=32) for request in requests]
    missing = []
    for index, key in enumerate(keys):
        if (found := cache.get(key)) is None:
            missing.append(index)
        else:
            yield index, found
    unsaved, saved_at = {}, time.monotonic()
    try:
        for place, result in compute([requests[index] for index in missing]) if missing else ():
            yield missing[place], result  # first, so that a result that the pipeline refuses is not kept
            unsaved[keys[missing[place]]] = np.asarray(result).tolist()
            if time.monotonic() - saved_at > SAVE_SECONDS:
                cache.update(unsaved)
                unsaved, saved_at = {}, time.monotonic()
    except NotFinite as error:
        raise NotFinite(missing[error.index]) from None
    finally:
        if unsaved:
            cache.update(unsaved)
