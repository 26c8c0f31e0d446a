"""Which documents form a cluster, where the task does not say: those that share a passage or a question.

A text that many items share, such as an instruction or the stem "Which of these is true?", is the task's wording. It
makes no cluster: a few huge clusters would leave a test with no power.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lm_eval_causal.core.hashing import fingerprint

_PASSAGE_LENGTH = 400  # characters


class ClusterItem(NamedTuple):
    """What one document asks. Documents that ask the same are one item.

    Attributes:
        texts: The texts that it may share with other items. The first that is not wording names its cluster.
        rest: Whatever else tells it from other items, such as its options.
    """

    texts: tuple[str | None, ...]
    rest: tuple[str, ...] = ()


class Clusters:
    """The cluster of each item, decided by how many of `items` share each of its texts."""

    def __init__(self, items: Iterable[ClusterItem]) -> None:
        distinct = set(items)
        self._total = len(distinct)
        self._sharing = Counter(text for item in distinct for text in set(item.texts))

    def of(self, item: ClusterItem) -> str:
        """Name the item's cluster."""
        for text in item.texts:
            if text and not self.is_wording(text):
                return fingerprint(text)
        return fingerprint(*item.texts, *item.rest)

    def is_wording(self, text: str) -> bool:
        """Whether so many items share the text that it is the task's wording. More may share a long passage."""
        sharing = self._sharing[text]
        if sharing == self._total > 1 or sharing > max(3, self._total / 3):
            return True
        most = self._total / 4 if len(text) >= _PASSAGE_LENGTH else min(self._total / 10, 50)
        return sharing > max(10, most)
