"""`Paired`: one metric's per-document values in a baseline run (BASE) and a new run (NEW), on shared documents.
The metric may be a mean, a corpus score or a task group's mean.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lm_eval_causal.metrics.aggregations import MEAN, Aggregation
from lm_eval_causal.stats.basics import numbered

ROUNDING = 1e-4  # the relative change in a metric that another machine or batch size may cause


@dataclass(frozen=True, kw_only=True)
class Paired:
    """Each document's contribution to a metric in a baseline run and a new run. The metric is their weighted mean.

    Attributes:
        base: The contributions in BASE.
        new: Those in NEW.
        changed: Whether each document's result differs by more than rounding.
        clusters: Each document's cluster, numbered from 0.
        weights: Each document's weight. Their mean is 1.
        aggregation: Converts a score to the metric's own units.
    """

    base: np.ndarray
    new: np.ndarray
    changed: np.ndarray
    clusters: np.ndarray
    weights: np.ndarray
    aggregation: Aggregation = MEAN

    @classmethod
    def of_values(cls, base: np.ndarray, new: np.ndarray, clusters: Sequence[Hashable]) -> Self:
        """Pair a baseline run's and a new run's per-document values, for a metric that is their plain mean."""
        changed = np.abs(new - base) > ROUNDING * np.abs(base).mean()
        return cls(base=base, new=new, changed=changed, clusters=numbered(clusters), weights=np.ones(len(base)))

    @classmethod
    def of_statistics(
        cls, aggregation: Aggregation, base: np.ndarray, new: np.ndarray, clusters: Sequence[Hashable]
    ) -> Self:
        """Pair a baseline run's and a new run's results for a corpus metric such as chrF, computed from summed counts.
        `base` and `new` are arrays of shape (documents, statistics).
        """
        if aggregation is MEAN:
            return cls.of_values(base[:, 0], new[:, 0], clusters)
        paired = cls.of_values(_contributions(aggregation, base), _contributions(aggregation, new), clusters)
        return replace(
            paired, changed=np.asarray(~np.isclose(base, new, rtol=ROUNDING).all(axis=1)), aggregation=aggregation
        )

    @classmethod
    def pooled(cls, tasks: Sequence["Paired"], weights: Sequence[float]) -> Self:
        """Join several tasks' baseline and new per-document values, to test the weighted mean of the tasks' scores."""
        sizes = [len(task) for task in tasks]
        first_clusters = np.cumsum([0, *(task.cluster_count for task in tasks)])
        by_document = np.repeat(np.divide(weights, sizes), sizes)
        return cls(
            base=np.concatenate([task.base for task in tasks]),
            new=np.concatenate([task.new for task in tasks]),
            changed=np.concatenate([task.changed for task in tasks]),
            clusters=np.concatenate([task.clusters + first_clusters[place] for place, task in enumerate(tasks)]),
            weights=by_document / by_document.mean(),
        )

    def __len__(self) -> int:
        return len(self.base)

    @property
    def cluster_count(self) -> int:
        """The number of independent clusters of documents."""
        return int(self.clusters.max()) + 1

    @property
    def is_right_or_wrong(self) -> bool:
        """Whether every document scores 0 or 1, in both the baseline run and the new run."""
        return self.aggregation is MEAN and bool(np.isin([self.base, self.new], (0, 1)).all())

    def score(self, contributions: np.ndarray) -> float:
        """Compute the weighted mean of per-document values."""
        return float(np.average(contributions, weights=self.weights))


def _contributions(aggregation: Aggregation, statistics: np.ndarray) -> np.ndarray:
    """Compute each document's jackknife pseudo-value, shifted so that their mean is the corpus score."""
    total = statistics.sum(axis=0, keepdims=True)
    without_each = aggregation.scores(total - statistics)
    return aggregation.scores(total)[0] + (len(statistics) - 1) * (without_each.mean() - without_each)
