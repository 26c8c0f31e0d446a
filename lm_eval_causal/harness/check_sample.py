"""Samples up to `check_docs` documents for the expensive robustness checks, such as reordering the options."""

from collections.abc import Sequence
from heapq import nsmallest
from itertools import chain

from lm_eval_causal.harness.documents import Document, Documents


class CheckSample:
    """Samples documents (by lowest hash) for expensive checks such as option reordering, in one task or a whole group.

    The harness builds every task's requests before it runs any, so all tasks are added before `numbers` is called.
    """

    def __init__(self) -> None:
        self._hashes: dict[str, list[tuple[str, str, int]]] = {}

    def add(self, task: str, documents: Documents, selected: Sequence[Document]) -> None:
        """Register the documents that a task evaluates, across all processes, as candidates for the sample."""
        self._hashes[task] = [(documents.digests[one.number], task, one.number) for one in selected]

    def numbers(self, task: str, most: int | str) -> set[int]:
        """Return the data set indices of `task`'s sampled documents. `most` is the total sample size, or "all"."""
        chosen = self._hashes[task] if most == "all" else nsmallest(int(most), chain(*self._hashes.values()))
        return {number for _, own_task, number in chosen if own_task == task}
