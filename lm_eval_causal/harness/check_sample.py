"""Which documents get the checks that `check_docs` limits."""

from collections.abc import Sequence
from heapq import nsmallest
from itertools import chain

from lm_eval_causal.harness.documents import Document, Documents


class CheckSample:
    """The documents with the lowest hashes, among those of one task or of all the tasks of a group.

    The harness builds every task's requests before it runs any, so all have been added when the first one asks.
    """

    def __init__(self) -> None:
        self._hashes: dict[str, list[tuple[str, str, int]]] = {}

    def add(self, task: str, documents: Documents, selected: Sequence[Document]) -> None:
        """Enter the documents that a task evaluates, in all processes together."""
        self._hashes[task] = [(documents.digests[one.number], task, one.number) for one in selected]

    def numbers(self, task: str, most: int | str) -> set[int]:
        """Select a task's part of the `most` documents, or of "all", by their numbers in its data set."""
        chosen = self._hashes[task] if most == "all" else nsmallest(int(most), chain(*self._hashes.values()))
        return {number for _, own_task, number in chosen if own_task == task}
