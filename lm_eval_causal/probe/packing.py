"""Prompts merged into trees of tokens, so that what they begin with in common is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Pack:
    """One forward pass. Each node is a token that sees only its ancestors, and each prompt ends in its own leaf."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    prompts: list[int] = field(default_factory=list)
    leaves: list[int] = field(default_factory=list)

    def visible(self) -> np.ndarray:
        """(nodes, nodes): whether the row's token attends to the column's."""
        mask = np.eye(len(self.tokens), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                mask[node] |= mask[parent]
        return mask


def pack_prompts(prompts: Sequence[Sequence[int]], budget: int) -> list[Pack]:
    """Packs of at most `budget` nodes, unless a prompt alone is longer.

    Last tokens are never shared, so copies of a prompt cost one node each and can be edited apart.
    """
    packs: list[Pack] = []
    path: list[int] = []  # the nodes of the previous prompt, less its leaf
    for index in sorted(range(len(prompts)), key=lambda index: tuple(prompts[index])):
        ids, shared = prompts[index], 0
        while shared < min(len(path), len(ids) - 1) and packs[-1].tokens[path[shared]] == ids[shared]:
            shared += 1
        if not packs or len(packs[-1].tokens) + len(ids) - shared > budget:
            packs.append(Pack())
            shared = 0
        pack, path = packs[-1], path[:shared]
        for position in range(shared, len(ids)):
            pack.parents.append(path[-1] if path else -1)
            path.append(len(pack.tokens))
            pack.tokens.append(ids[position])
            pack.positions.append(position)
        pack.prompts.append(index)
        pack.leaves.append(path.pop())
    return packs
