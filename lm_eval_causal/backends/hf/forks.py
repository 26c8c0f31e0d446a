"""Plans padded batches that share prefixes by copying the KV cache, for models that must use their own attention.

A recurrent state cannot be cut back to a shorter prefix, so the model's cache is kept wherever sequences **fork**.
A **trunk** is the prefix that some sequences share, and a **leaf** is the rest of one sequence. Both are rows of
batches that continue a copy of an earlier batch's cache. Leaves are padded on the right, which no earlier token can
see. Padding would spoil a cache, so the trunks of a batch are cut to the shortest, and later rows repeat the rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lm_eval_causal.backends.hf.prefix_tree import Branch, Output, shared_length
from lm_eval_causal.core.questions import Ids

_LEAST_TRUNK = 8  # tokens: a shorter one would split the later batches for little gain ...
_MANY_PASSES = 4  # ... unless it saves the time of this many passes


class BatchLimits(NamedTuple):
    """Limits, in tokens, on padded batches and their KV caches, and whether padding and cache copying are allowed."""

    budget: int  # the most in all caches and the running batch together. One row always runs
    pass_tokens: int  # the most new ones in a batch
    pass_cost: int  # as many as could be computed in the time that one more pass takes
    row_tokens: int = 0  # as many as take the memory of a row's recurrent states and their padding
    pads: bool = True  # if not, a batch has sequences of one length, and only equal ones share a row
    forks: bool = True


@dataclass(eq=False)
class Fork:
    """The KV cache after a batch of shared prefixes. It is freed once the batches that continue it have run."""

    position: int = 0
    tokens: int = 0  # that its cache holds
    cache: Any = None  # set when the batch runs


class Batch(NamedTuple):
    """The input of one forward pass, and what to read from its output."""

    rows: list[Ids]
    source: Fork  # whose cache it continues
    source_rows: list[int]  # for each row, the row of that cache
    target: Fork | None  # where to keep the cache afterwards, for a batch of trunks
    outputs: list[Output]  # their rows count through the padded batch


class _Node(NamedTuple):
    """A prefix-tree node: a range of the sorted sequences that have their first `length` tokens in common."""

    sequences: range
    length: int
    source_row: int


class _Waiting(NamedTuple):
    """A planned batch that has not run yet: its prefix-tree nodes, and the KV cache that they continue."""

    nodes: list[_Node]
    source: Fork


def plan_batches(branches: Sequence[Branch], limits: BatchLimits) -> Iterator[Batch]:
    """Plan padded batches that compute all the token sequences `branches`, and yield them in execution order."""
    return _Planner(branches, limits).batches() if branches else iter(())


class _Planner:
    """Plans batches by walking the tree of shared prefixes depth first, so that few KV caches exist at a time."""

    def __init__(self, branches: Sequence[Branch], limits: BatchLimits) -> None:
        self._branches = branches
        self._limits = limits
        by_ids = defaultdict(list)
        for index, branch in enumerate(branches):
            # A last token whose hidden state will be edited gets a unique negative id, so no other sequence shares it.
            by_ids[(*branch.ids[:-1], -1 - index) if branch.own_last_token else branch.ids].append(index)
        # The distinct sequences to compute and, for each, the indices of the requests that equal it or are its prefix.
        sequences: list[Ids] = []
        self._served: list[list[int]] = []
        for ids in sorted(by_ids):
            if sequences and limits.pads and ids[: len(sequences[-1])] == sequences[-1]:
                sequences[-1] = ids
                self._served[-1] += by_ids[ids]
            else:
                sequences.append(ids)
                self._served.append(by_ids[ids])
        self._ids = [branches[served[-1]].ids for served in self._served]
        self._shared = np.array([shared_length(one, other) for one, other in pairwise(sequences)])

    def batches(self) -> Iterator[Batch]:
        stack = self._plan([self._node(range(len(self._ids)), 0)], Fork(), self._limits.budget)
        while stack:
            nodes, source = stack.pop()
            if len(nodes[0].sequences) == 1:
                yield self._batch(nodes, source, None)
                continue
            end = min(node.length for node in nodes)
            target = Fork(end, len(nodes) * (end + self._limits.row_tokens))
            yield self._batch(nodes, source, target)
            held = sum(fork.tokens for fork in {target, *(waiting.source for waiting in stack)})
            rests = [child for row, node in enumerate(nodes) for child in self._children(node._replace(source_row=row))]
            stack += self._plan(rests, target, self._limits.budget - held)

    def _plan(self, nodes: list[_Node], source: Fork, room: int) -> list[_Waiting]:
        """Batch the prefix-tree `nodes` that continue the KV cache `source`, within `room` tokens. Last runs first."""
        limits = self._limits
        leaves = []
        planned = []
        while nodes:
            leaves += [node for node in nodes if len(node.sequences) == 1]
            trunks: list[_Node] = []
            unshared: list[_Node] = []
            for node in nodes:
                if len(node.sequences) > 1:
                    is_long = node.length - source.position >= _LEAST_TRUNK
                    saves_much = self._saving([node], source) >= _MANY_PASSES * limits.pass_cost
                    fits = 2 * (node.length + limits.row_tokens) <= room  # with a row that continues it
                    (trunks if limits.forks and fits and (is_long or saves_much) else unshared).append(node)
            for batch in self._similar(trunks, source, room // 3):
                if self._saving(batch, source) >= limits.pass_cost:
                    planned.append(batch)
                else:
                    unshared += batch
            nodes = [child for node in unshared for child in self._children(node)]
        # Run short sequences first: dynamic RoPE keeps the frequencies of the longest input that it has seen.
        return [_Waiting(batch, source) for batch in (*planned, *reversed(self._similar(leaves, source, room)))]

    def _similar(self, nodes: list[_Node], source: Fork, room: int) -> list[list[_Node]]:
        """Batch prefix-tree nodes by length, shortest first, while the wasted tokens cost less than a forward pass."""
        limits = self._limits
        batches: list[list[_Node]] = []
        waste = 0
        for node in sorted(nodes, key=lambda node: node.length):
            batch = batches[-1] if batches else [node]
            if len(node.sequences) == 1:
                width = node.length
                waste += len(batch) * (width - batch[-1].length)
            else:
                width = batch[0].length
                waste += (len(self._children(node)) - 1) * (node.length - width)
            rows = len(batch) + 1
            fits = rows * (width - source.position) <= limits.pass_tokens and rows * (width + limits.row_tokens) <= room
            if batches and fits and waste <= (limits.pass_cost if limits.pads else 0):
                batch.append(node)
            else:
                batches.append([node])
                waste = 0
        return batches

    def _saving(self, trunks: list[_Node], source: Fork) -> int:
        """Count the tokens saved by computing the shared prefixes `trunks` once, instead of once per continuation."""
        return (trunks[0].length - source.position) * sum(len(self._children(node)) - 1 for node in trunks)

    def _node(self, sequences: range, source_row: int) -> _Node:
        if len(sequences) == 1:
            return _Node(sequences, len(self._ids[sequences.start]), source_row)
        return _Node(sequences, int(self._shared[sequences.start : sequences.stop - 1].min()), source_row)

    def _children(self, node: _Node) -> list[_Node]:
        """Split a prefix-tree node's sequences into child nodes, by the token that follows their common prefix."""
        start, end = node.sequences.start, node.sequences.stop
        splits = start + 1 + np.flatnonzero(self._shared[start : end - 1] == node.length)
        return [self._node(range(*edges), node.source_row) for edges in pairwise([start, *splits.tolist(), end])]

    def _batch(self, nodes: list[_Node], source: Fork, target: Fork | None) -> Batch:
        start = source.position
        end = target.position if target else max(node.length for node in nodes)
        outputs = []
        for row, node in enumerate(nodes):
            origin = row * (end - start) - start  # the output row that position 0 would have
            for sequence in node.sequences:
                for index in self._served[sequence]:
                    ids, first_output, *_ = self._branches[index]
                    first = max(first_output, start)
                    if rows := range(origin + first, origin + min(len(ids), end)):
                        outputs.append(Output(index, first - first_output, rows, is_last=len(ids) <= end))
        tokens = [self._ids[node.sequences.start][start:end] for node in nodes]
        return Batch(tokens, source, [node.source_row for node in nodes], target, outputs)
