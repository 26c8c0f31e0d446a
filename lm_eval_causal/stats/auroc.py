"""The area under the ROC curve: how often a score puts an item labelled 1 above one labelled 0."""

import math

import numpy as np
from scipy.special import expit, logit

from lm_eval_causal.stats.basics import Labels, Numbers, complete_rows, count_clusters, t_interval
from lm_eval_causal.stats.means import Estimate


def is_binary(labels: Numbers) -> bool:
    values = np.array(labels, dtype=float)
    return np.unique(values[~np.isnan(values)]).tolist() == [0, 1]


def auroc(scores: Numbers, labels: Numbers, clusters: Labels | None = None) -> Estimate:
    """Ties count half. The standard error is DeLong's, summed within clusters, and the interval is on the log odds."""
    (score, label), cluster = complete_rows([scores, labels], clusters)
    positive, n, count = label == 1, len(label), count_clusters(cluster)
    if positive.all() or not positive.any():
        return Estimate(None, n=n)
    value, influence = auroc_influence(score, positive)
    if count < 2 or value in (0, 1):
        return Estimate(value, n=n)
    sums = np.bincount(cluster, weights=influence)
    stderr = math.sqrt(count / (count - 1) * (sums @ sums))
    lo, hi = t_interval(float(logit(value)), stderr / (value * (1 - value)), count - 1)
    return Estimate(value, stderr, float(expit(lo)), float(expit(hi)), n)


def auroc_influence(score: np.ndarray, positive: np.ndarray) -> tuple[float, np.ndarray]:
    """The area, and what each item adds to its error."""

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))

    wins, losses = share_below(score[positive], score[~positive]), 1 - share_below(score[~positive], score[positive])
    value, influence = float(wins.mean()), np.empty(len(score))
    influence[positive], influence[~positive] = (wins - value) / len(wins), (losses - value) / len(losses)
    return value, influence
