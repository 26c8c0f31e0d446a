"""Orders requests so that a prompt is in the engine's prefix cache before further requests with that prompt arrive."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from lm_eval_causal.core.questions import Ids

_STEP = 32  # tokens: prefixes are compared in pieces of this length, and a shorter one is not worth a wait


class Schedule:
    """Orders requests for the engine's prefix cache: each waits until an earlier one has computed their shared prefix.

    Calls whose prompt is cached go first, so that they come before the cache has to drop it.
    """

    def __init__(self, prompts: Sequence[Ids], replicas: Sequence[int], reuse: bool = True) -> None:
        """Schedule requests, given each one's prompt and replica. Without `reuse`, none waits for a cached prefix."""
        self._ready: list[tuple[bool, int, int]] = []  # (is a prompt's first call, its rank, the call)
        self._waiting: dict[int, list[tuple[bool, int, int]]] = defaultdict(list)
        groups: dict[tuple[Ids, int], list[int]] = defaultdict(list)
        for index, key in enumerate(zip(prompts, replicas, strict=True)):
            groups[key].append(index)
        computed_by: dict[int, int] = {}  # a prefix's hash -> the first call that holds it
        # Send the longest prompts first, so that their shortened variants find their prefix already cached.
        for rank, (prompt, replica) in enumerate(sorted(groups, key=lambda key: -len(key[0]))):
            first, *others = groups[prompt, replica]
            parent = None
            prefix = replica
            for end in range(_STEP, len(prompt) + 1, _STEP) if reuse else ():
                prefix = hash((prefix, prompt[end - _STEP : end]))
                if (holder := computed_by.setdefault(prefix, first)) != first:
                    parent = holder
            self._add(parent, (True, rank, first))
            for index in others:
                self._add(first if reuse and len(prompt) > 1 else None, (False, rank, index))

    def take(self, most: int) -> list[int]:
        """Remove and return up to `most` calls that are ready to be sent."""
        return [heapq.heappop(self._ready)[-1] for _ in range(min(most, len(self._ready)))]

    def finish(self, index: int) -> None:
        for entry in self._waiting.pop(index, ()):
            heapq.heappush(self._ready, entry)

    def _add(self, after: int | None, entry: tuple[bool, int, int]) -> None:
        if after is None:
            heapq.heappush(self._ready, entry)
        else:
            self._waiting[after].append(entry)
