"""Which sequences go into one batch, and in what order prompts are processed. No tensors."""

import math
from collections.abc import Iterable, Iterator, Sequence

from lm_eval_causal.backends.base import Ids


def batches(
    lengths: Sequence[int], budget: int, most_padding: float = math.inf, alone_past: float = math.inf
) -> Iterator[list[int]]:
    """Longest first, each of at most `budget` padded tokens. A sequence over that, or `alone_past`, goes alone."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        width = lengths[order[0]]
        most = 1 if width > alone_past else max(1, budget // width)
        batch = [index for index in order[:most] if width - lengths[index] <= most_padding]
        yield batch
        order = order[len(batch) :]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next(
        (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def chains(prompts: Iterable[Ids], least: int) -> list[list[Ids]]:
    """Runs of prompts in which each begins with at least `least` tokens of the one before.

    In sorted order no earlier prompt shares more than that one, so keeping its keys alone computes each prefix once.
    """
    found: list[list[Ids]] = []
    for prompt in sorted(prompts):
        if not found or shared_length(found[-1][-1], prompt) < least:
            found.append([])
        found[-1].append(prompt)
    return found
