"""Plans forward passes so that a prefix shared by several sequences is computed only once. Uses no tensors.

The sequences form a tree of shared prefixes, which is walked depth first. Then no earlier sequence shares more with a
sequence than the one just before it. So it is enough to keep the keys and values of one sequence, the **path**. Each
sequence takes over what it shares with the path, adds its own tokens, and becomes the new path.

The new tokens of many sequences are laid end to end in one **pass**, with no padding. Attention takes a pass in
**groups** of neighbouring tokens. A token sees the part of the path that was computed before its group, and its own
ancestors within the group.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lm_eval_causal.core.questions import Ids

_LEAST_SHARED = 8  # tokens: for fewer, a new group computes them again, which saves it a second call of attention


class Branch(NamedTuple):
    """A token sequence to run through the model, and the position from which its hidden states are needed."""

    ids: Ids
    first_output: int  # the model's output is wanted from this position to the last
    stored_prefix: Ids = ()  # a prefix before `first_output`, whose keys and values the caller has already
    own_last_token: bool = False  # whether to share the last token with no other sequence, so that it can be edited


class Limits(NamedTuple):
    """Size limits, in tokens, for planning forward passes and the attention calls within them."""

    pass_tokens: int  # the most in one pass
    group_tokens: int  # a group takes no further sequence beyond this
    long_prefix: int  # from this length on, tokens whose output is not wanted get passes of their own


class Output(NamedTuple):
    """The token indices (`rows`) in a forward pass that hold hidden states needed for one sequence."""

    branch: int  # the index of the sequence
    offset: int  # how many of its outputs came in earlier passes
    rows: Sequence[int]
    is_last: bool


@dataclass
class Group:
    """Consecutive tokens of a packed forward pass that share an attention call. Indices count from its first token."""

    first_row: int
    stored_prefix: Ids = ()  # if any, its keys and values replace the path before this group
    path_seen: list[int] = field(default_factory=list)  # how many of the path's keys the token sees; never rises
    subtree_end: list[int] = field(default_factory=list)  # the tokens from this one up to there see it
    path_kept: int = 0  # after this group, the path is that many of its earlier keys ...
    path_added: Sequence[int] = ()  # ... and then those of these tokens of the group

    def __len__(self) -> int:
        return len(self.path_seen)

    @property
    def is_chain(self) -> bool:
        """Whether the group's tokens form one unbranched sequence, so that an ordinary causal mask applies."""
        return min(self.subtree_end) == len(self)


@dataclass
class Pass:
    """The input of one forward pass, and what to read from its output."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)


def plan_passes(branches: Sequence[Branch], limits: Limits, path: Ids = ()) -> Iterator[Pass]:
    """Plan packed forward passes that compute all the token sequences `branches`, and yield them in execution order.

    Args:
        branches: The sequences, in any order.
        limits: The sizes of passes and groups.
        path: The tokens whose keys and values are the path at first. After the last pass, it is the last sequence.
    """
    planner = _Planner(limits, path)
    for index in _depth_first(branches):
        yield from planner.add(index, branches[index])
    yield from planner.end_pass()


def _depth_first(branches: Sequence[Branch]) -> Iterator[int]:
    """The indices of the sequences, with those that share a prefix next to each other.

    Where they part, those whose outputs begin earliest go first. A later one would find its prefix computed without
    its outputs, and compute it again.
    """
    order = sorted(range(len(branches)), key=lambda index: branches[index].ids)
    shared = np.array([shared_length(branches[one].ids, branches[other].ids) for one, other in pairwise(order)])
    first_outputs = np.array([branches[index].first_output for index in order])
    subtrees = [(0, len(order))] if order else []  # as ranges of `order`, the next one last
    while subtrees:
        start, end = subtrees.pop()
        if end - start == 1:
            yield order[start]
            continue
        within = shared[start : end - 1]
        edges = [start, *(start + 1 + np.flatnonzero(within == within.min())).tolist(), end]
        children = sorted(pairwise(edges), key=lambda child: first_outputs[child[0] : child[1]].min())
        subtrees += reversed(children)


def shared_length(first: Ids, second: Ids) -> int:
    """The length of two sequences' common prefix. It bisects, since comparing slices is much faster than a loop."""
    low = 0
    high = min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class _Planner:
    """Packs sequences into forward passes, reusing the KV cache of the prefix each shares with the previous one."""

    def __init__(self, limits: Limits, path: Ids) -> None:
        self._limits = limits
        self._pass = Pass()
        self._group: Group | None = None
        self._sharable = path  # the tokens of the path that the next sequence may take over
        self._before_pass = len(path)  # how many of the path's tokens were computed before this pass
        self._before_group = len(path)
        self._rows: list[int] = []  # the row in this pass of each later token of the path

    def add(self, index: int, branch: Branch) -> Iterator[Pass]:
        """Add a sequence to the plan, and yield any forward passes that it completes."""
        self._take_over_path(branch)
        if branch.first_output - self._length >= self._limits.long_prefix:
            # Give a long prefix its own forward passes: they only fill the KV cache, so can skip the last attention.
            if self._pass.outputs:
                yield from self.end_pass()
            yield from self._extend(index, branch, branch.first_output)
            yield from self.end_pass()
        yield from self._extend(index, branch, len(branch.ids))
        self._note_outputs(index, branch)
        self._sharable = branch.ids[:-1] if branch.own_last_token else branch.ids

    def end_pass(self) -> Iterator[Pass]:
        """Yield the forward pass that is being filled, unless it is empty, and start a new one."""
        self._end_group()
        if self._pass.tokens:
            yield self._pass
        self._pass = Pass()
        self._before_pass = self._length
        self._rows = []

    @property
    def _length(self) -> int:
        """The number of tokens of the current sequence that are already cached or planned."""
        return self._before_pass + len(self._rows)

    def _take_over_path(self, branch: Branch) -> None:
        """Trim the cached sequence to the prefix that `branch` can reuse, and start a new attention group (tokens that
        share one attention call) if the rest of `branch` does not fit in the current one.
        """
        shared = shared_length(self._sharable, branch.ids[:-1] if branch.own_last_token else branch.ids)
        if branch.first_output < self._before_pass:  # the outputs of an earlier pass are gone
            shared = min(shared, branch.first_output)
        if len(branch.stored_prefix) > shared:
            self._cut_path(0)
            self._end_group()
            self._group = Group(len(self._pass.tokens), branch.stored_prefix)
            self._before_pass = self._before_group = len(branch.stored_prefix)
            return
        new_tokens = len(branch.ids) - shared
        needs_new_group = new_tokens and len(self._group or ()) + new_tokens > self._limits.group_tokens
        if needs_new_group and shared < _LEAST_SHARED:
            shared = 0
        self._cut_path(shared)
        if needs_new_group:
            self._end_group()

    def _cut_path(self, length: int) -> None:
        if self._group is not None:
            for row in self._rows[max(length, self._before_group) - self._before_pass :]:
                self._group.subtree_end[row - self._group.first_row] = len(self._group)
        self._rows = self._rows[: max(0, length - self._before_pass)]
        self._before_pass = min(self._before_pass, length)
        self._before_group = min(self._before_group, length)

    def _extend(self, index: int, branch: Branch, end: int) -> Iterator[Pass]:
        """Plan the sequence's uncomputed tokens up to position `end`, and yield forward passes as they fill."""
        while self._length < end:
            if len(self._pass.tokens) == self._limits.pass_tokens:
                self._note_outputs(index, branch)
                yield from self.end_pass()
            if self._group is None:
                self._group = Group(len(self._pass.tokens))
            first_row = len(self._pass.tokens)
            count = min(end - self._length, self._limits.pass_tokens - first_row)
            positions = range(self._length, self._length + count)
            self._pass.tokens += branch.ids[positions.start : positions.stop]
            self._pass.positions += positions
            self._group.path_seen += [self._before_group] * count
            self._group.subtree_end += [0] * count  # known once the token leaves the path, or the group ends
            self._rows += range(first_row, first_row + count)

    def _note_outputs(self, index: int, branch: Branch) -> None:
        """Record which tokens of the current forward pass give hidden states that the sequence `branch` needs."""
        first = max(branch.first_output, self._before_pass)
        rows = self._rows[first - self._before_pass :]
        if rows:
            is_last = self._length == len(branch.ids)
            self._pass.outputs.append(Output(index, first - branch.first_output, rows, is_last))

    def _end_group(self) -> None:
        group = self._group
        if group is None:
            return
        if not len(group):  # the pass was full before its first token, so it opens the next with its stored prefix
            group.first_row = 0
            return
        group.path_kept = self._before_group
        group.path_added = [row - group.first_row for row in self._rows[self._before_group - self._before_pass :]]
        for token in group.path_added:
            group.subtree_end[token] = len(group)
        self._pass.groups.append(group)
        self._group = None
        self._before_group = self._length


def closest_sequence(ids: Ids, in_order: Sequence[Ids]) -> tuple[int, Ids]:
    """Find which of some sorted sequences shares the longest prefix with `ids`, and that prefix's length."""
    place = bisect(in_order, ids)
    return max(((shared_length(one, ids), one) for one in in_order[max(0, place - 1) : place + 1]), default=(0, ()))
