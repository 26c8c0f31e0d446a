"""The area under the ROC curve: how often a score puts a row labelled 1 above a row labelled 0."""

import numpy as np
from scipy.special import expit, logit

from lm_eval_causal.stats.basics import Labels, Numbers, clustered_stderr, complete_rows, count_clusters, t_interval
from lm_eval_causal.stats.means import Estimate


def is_binary(labels: Numbers) -> bool:
    """Whether both 0 and 1 occur among the labels, and nothing else but missing values."""
    values = np.array(labels, dtype=float)
    return np.unique(values[~np.isnan(values)]).tolist() == [0, 1]


def auroc(scores: Numbers, labels: Numbers, clusters: Labels | None = None) -> Estimate:
    """Compute the AUROC, with DeLong's cluster-robust standard error and an interval that is symmetric in log-odds.

    Args:
        scores: Each row's score. Ties count half.
        labels: Each row's label, 0 or 1. Unless both occur, the area is None.
        clusters: Each row's cluster. None takes the rows as independent.
    """
    table, cluster_ids = complete_rows([scores, labels], clusters)
    is_positive = table[1] == 1
    n = len(is_positive)
    if is_positive.all() or not is_positive.any():
        return Estimate(None, n=n)

    area, influence = auroc_influence(table[0], is_positive)
    num_clusters = count_clusters(cluster_ids)
    if num_clusters < 2 or area in (0, 1):
        return Estimate(area, n=n)
    stderr = clustered_stderr(influence, cluster_ids)
    log_odds_stderr = stderr / (area * (1 - area))  # by the delta method
    lo, hi = t_interval(float(logit(area)), log_odds_stderr, num_clusters - 1)
    return Estimate(area, stderr, float(expit(lo)), float(expit(hi)), n)


def auroc_influence(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, np.ndarray]:
    """Compute the AUROC, and each row's influence-function value, from which the AUROC's standard error is computed.

    Args:
        scores: Each row's score, with no missing value.
        is_positive: Whether each row is labelled 1. Both kinds of row must occur.
    """
    positive_scores = scores[is_positive]
    negative_scores = scores[~is_positive]
    # DeLong's placement values: for each row, the share of its pairs with opposite-label rows that are ranked right.
    positive_placements = _share_below(positive_scores, negative_scores)
    negative_placements = 1 - _share_below(negative_scores, positive_scores)
    area = float(positive_placements.mean())

    influence = np.empty(len(scores))
    influence[is_positive] = (positive_placements - area) / len(positive_scores)
    influence[~is_positive] = (negative_placements - area) / len(negative_scores)
    return area, influence


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of `others` that is below it. Ties count half."""
    others = np.sort(others)
    num_below = others.searchsorted(values, "left")
    num_below_or_equal = others.searchsorted(values, "right")
    return (num_below + num_below_or_equal) / (2 * len(others))
