"""Grouping documents that share a passage or a question into clusters, where the task defines no clusters itself.

A text that many items share, such as an instruction or the stem "Which of these is true?", is boilerplate ("wording").
It does not form a cluster: a few huge clusters would leave a significance test with no power.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lm_eval_causal.core.hashing import fingerprint

_PASSAGE_LENGTH = 400  # characters


class ClusterItem(NamedTuple):
    """A document's passage, question and other texts. Documents that share one are grouped, for clustered errors.

    Attributes:
        texts: The texts that it may share with other items. The first that is not boilerplate names its cluster.
        rest: Whatever else distinguishes it from other items, such as its options.
    """

    texts: tuple[str | None, ...]
    rest: tuple[str, ...] = ()


class Clusters:
    """Groups items that share a passage or question into clusters, unless so many share it that it is boilerplate."""

    def __init__(self, items: Iterable[ClusterItem]) -> None:
        distinct = set(items)
        self._total = len(distinct)
        self._sharing = Counter(text for item in distinct for text in set(item.texts))

    def of(self, item: ClusterItem) -> str:
        """Return the item's cluster id: a hash of its first text that few items share, or else of the whole item."""
        for text in item.texts:
            if text and not self.is_wording(text):
                return fingerprint(text)
        return fingerprint(*item.texts, *item.rest)

    def is_wording(self, text: str) -> bool:
        """Whether so many items share `text` that it is boilerplate. The threshold is higher for long passages."""
        sharing = self._sharing[text]
        if sharing == self._total > 1 or sharing > max(3, self._total / 3):
            return True
        most = self._total / 4 if len(text) >= _PASSAGE_LENGTH else min(self._total / 10, 50)
        return sharing > max(10, most)
