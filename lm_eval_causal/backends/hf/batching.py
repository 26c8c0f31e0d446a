"""Which sequences go into one batch, and in what order prompts are processed. No tensors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lm_eval_causal.backends.base import Ids

LEAST_SHARED = 32  # tokens: a shorter prefix is computed again, which lets two prompts run at a time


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


def queues(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """For batches that refill, whose slots are all as long as the first sequence.

    Longest first, with a new queue where twice as many slots would fit.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        slots = max(1, budget // lengths[order[0]])
        size = slots + sum(budget // lengths[index] < 2 * slots for index in order[slots:])
        size = size if len(order) - size > slots else len(order)  # a few more are not worth a queue
        yield order[:size]
        order = order[size:]


@dataclass(frozen=True)
class Feed:
    """One answer's part in a step of generation."""

    slot: int
    position: int  # of its first token
    count: int  # of its tokens: the latest, and any draft
    encoded: int  # tokens of its prompt, where an encoder has read that


def neighbours(feeds: Sequence[Feed], call_cost: float) -> list[list[Feed]]:
    """Runs of feeds, in the order of their slots, whose padding to one shape costs less than a call for each."""

    def cost(run: Sequence[Feed]) -> float:
        """In keys read. Eight queries take as long as reading their keys."""
        keys = max(feed.position + feed.encoded for feed in run)
        return (run[-1].slot + 1 - run[0].slot) * keys * (1 + max(feed.count for feed in run) / 8)

    if math.isinf(call_cost):
        return [list(feeds)]
    runs = [[feeds[0]]]
    for feed in feeds[1:]:
        if cost([*runs[-1], feed]) <= cost(runs[-1]) + cost([feed]) + call_cost:
            runs[-1].append(feed)
        else:
            runs.append([feed])
    return runs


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
