"""Groups sequences by length into padded batches, and into queues for continuous batching. Uses no tensors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lm_eval_causal.backends.hf.prefix_tree import shared_length
from lm_eval_causal.core.questions import Ids

LEAST_REUSED = 32  # tokens: in generation, a shorter common prefix is cheaper to compute again than to share


def batches(
    lengths: Sequence[int], budget: int, most_padding: float = math.inf, alone_past: float = math.inf
) -> Iterator[list[int]]:
    """Group sequences into padded batches, longest first, and yield the indices of each batch's sequences.

    Args:
        lengths: Each sequence's length in tokens.
        budget: The most tokens in a batch, with its padding. A longer sequence goes alone.
        most_padding: The most tokens that one sequence is padded by.
        alone_past: A sequence that is longer than this goes alone.
    """
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while waiting:
        width = lengths[waiting[0]]
        capacity = 1 if width > alone_past else max(1, budget // width)
        batch = [index for index in waiting[:capacity] if width - lengths[index] <= most_padding]
        yield batch
        waiting = waiting[len(batch) :]


class Queue(NamedTuple):
    """A group of generation requests that are decoded together by continuous batching, in one KV cache."""

    indices: list[int]  # longest first
    shared: int  # tokens with which all their prompts begin. These are computed and stored once


def queues(prompts: Sequence[Ids], new_tokens: int, budget: int, shares: bool) -> Iterator[Queue]:
    """Group prompts for continuous batching, so that each group's KV cache, with its shared prefix, fits in `budget`.

    A queue's slots are all as long as its first sequence. A new queue begins where twice as many slots would fit.
    """
    for family in _families(prompts, new_tokens, budget) if shares else [list(range(len(prompts)))]:
        shared = _common_prefix([prompts[index] for index in family]) if shares else 0
        lengths = {index: len(prompts[index]) - shared + new_tokens for index in family}
        room = max(1, budget - shared)
        waiting = sorted(family, key=lambda index: -lengths[index])
        while waiting:
            slots = max(1, room // lengths[waiting[0]])
            size = slots + sum(room // lengths[index] < 2 * slots for index in waiting[slots:])
            if len(waiting) - size <= slots:  # so few are not worth a queue of their own
                size = len(waiting)
            yield Queue(waiting[:size], shared)
            waiting = waiting[size:]


def _families(prompts: Sequence[Ids], new_tokens: int, budget: int) -> Iterator[list[int]]:
    """Yield the indices of each group of prompts that share their first half and total at least `budget` tokens, and
    then those of all other prompts as one group.
    """
    groups: list[list[int]] = []
    for index in sorted(range(len(prompts)), key=prompts.__getitem__):
        half = len(prompts[index]) // 2
        if groups and prompts[index][:half] == prompts[groups[-1][0]][:half]:
            groups[-1].append(index)
        else:
            groups.append([index])
    others = []
    for group in groups:
        if len(group) > 1 and sum(len(prompts[index]) + new_tokens for index in group) >= budget:
            yield group
        else:
            others += group
    if others:
        yield others


def _common_prefix(prompts: Sequence[Ids]) -> int:
    """The length of the prompts' common prefix, to cache once. It excludes their last tokens, which start decoding."""
    length = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
    return length if len(prompts) > 1 and length >= LEAST_REUSED else 0


@dataclass(frozen=True)
class Feed:
    """One sequence's input to a decoding step."""

    slot: int
    position: int  # of its first token, in the slot
    count: int  # tokens fed: the latest, and any draft
    encoded: int  # tokens of its prompt, where an encoder has read that


def neighbours(feeds: Sequence[Feed], call_cost: float) -> list[list[Feed]]:
    """Group a decoding step's sequences into attention calls. Sequences in adjacent KV-cache slots share a call if
    padding them costs less than another call.

    Args:
        feeds: The step's feeds, in the order of their slots.
        call_cost: The cost of one more call, as the number of keys that could be read in that time.
    """

    def cost(run: Sequence[Feed]) -> float:
        """Estimate an attention call's cost, in keys read. Each query token adds 1/8 of the cost of reading them."""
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
