"""Which sequences go into one batch. Lengths in, indices out."""

from __future__ import annotations

from collections.abc import Sequence

_PASS_COST = 48  # what one more forward pass costs, in tokens


def scoring_batches(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """The batches of at most `budget` padded tokens that cost least in padding and passes.

    A sequence over the budget goes alone.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    best: list[tuple[int, int]] = [(0, 0)] * (len(order) + 1)  # from here on: (cost, where the first batch ends)
    for start in reversed(range(len(order))):
        width = lengths[order[start]]
        ends = range(start + 1, min(len(order), start + max(1, budget // width)) + 1)
        best[start] = min((_PASS_COST + width * (end - start) + best[end][0], end) for end in ends)
    batches, start = [], 0
    while start < len(order):
        batches.append(order[start : best[start][1]])
        start = best[start][1]
    return batches


def generation_batches(lengths: Sequence[int], new_tokens: int, budget: int) -> list[list[int]]:
    """Batches of prompts whose padded length, with their answers, fits `budget`. The longest come first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    batches = []
    while order:
        size = max(1, budget // (lengths[order[0]] + new_tokens))
        batches.append(order[:size])
        order = order[size:]
    return batches
