"""Matches two models' results (leaderboard rows) item by item, for every ranking, regression test and comparison."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lm_eval_causal.analysis.entries import Document, Entry
from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.stats.basics import Labels
from lm_eval_causal.stats.intervals import SampleMean, sample_mean


class Pairs:
    """The items that two leaderboard rows were both evaluated on under an equal seed, in the first row's order.

    Attributes:
        entries: The two rows.
        documents: For each item, its documents in each row. That is one document, unless the data repeat the item.
    """

    def __init__(self, first: Entry, second: Entry) -> None:
        self.entries = first, second
        keys = item_keys([first.items, second.items])
        in_second = set(keys[1])
        number_of = {
            key: number for number, key in enumerate(dict.fromkeys(one for one in keys[0] if one in in_second))
        }
        self._size = len(number_of)
        self._numbers = [np.array([number_of.get(key, -1) for key in own], dtype=int) for own in keys]

    def __len__(self) -> int:
        return self._size

    @cached_property
    def documents(self) -> list[tuple[list[Document], list[Document]]]:
        found: list[tuple[list[Document], list[Document]]] = [([], []) for _ in range(self._size)]
        for side, entry in enumerate(self.entries):
            for number, document in zip(self._numbers[side].tolist(), entry.documents, strict=True):
                if number >= 0:
                    found[number][side].append(document)
        return found

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each shared item's cluster id, for cluster-robust standard errors. The first leaderboard row supplies them,
        unless that row is a run of an unmodified harness task, which records no clusters.
        """
        side = int(self.entries[0].run.kind == "plain")
        numbers = self._numbers[side]
        clusters = np.zeros(self._size, dtype=np.intp)
        clusters[numbers[numbers >= 0]] = self.entries[side].clusters[numbers >= 0]
        return np.unique(clusters, return_inverse=True)[1]

    def gather(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Align two leaderboard rows' (documents, values) arrays by item, as (2, items, values). NaN marks a gap."""
        gathered = []
        for numbers, table in zip(self._numbers, tables, strict=True):
            is_known = (numbers >= 0) & ~np.isnan(table).any(axis=1)
            sums = np.zeros((self._size, table.shape[1]))
            np.add.at(sums, numbers[is_known], table[is_known])
            counts = np.bincount(numbers[is_known], minlength=self._size)[:, None]
            gathered.append(sums / np.where(counts, counts, np.nan))
        return np.stack(gathered)

    def values(self, key: str) -> np.ndarray:
        """Collect a metric's per-item values in the two paired leaderboard rows, as an array (2, items)."""
        return self.gather([entry.column(key)[:, None] for entry in self.entries])[:, :, 0]

    def difference(self, key: Key) -> tuple[SampleMean, Floats]:
        """Subtract the second leaderboard row's metric from the first's. Returns the mean and per-item differences."""
        differences = np.subtract(*self.values(key.name))
        return mean_difference(key, differences, self.clusters), differences


def mean_difference(key: Key, differences: Floats, clusters: Labels | None) -> SampleMean:
    """Average the paired differences in a metric. NaN marks an item that either run lacks."""
    width = key.bounds[1] - key.bounds[0]
    is_outcome = width == 1 and bool(np.isin(differences[~np.isnan(differences)], (-1, 0, 1)).all())
    return sample_mean(differences, clusters, (-width, width), is_outcome)
