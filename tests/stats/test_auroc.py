import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lm_eval_causal.stats.auroc import auroc, is_binary


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_scikit_learn_with_ties_and_nulls(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, 60)
    scores = rng.integers(0, 6, 60) + labels
    found = auroc([None, 3, *scores], [1, None, *labels])
    assert (found.value, found.n) == (pytest.approx(roc_auc_score(labels, scores)), 60)


def test_the_interval_covers_the_truth_where_rows_come_in_clusters():
    rng, covered = np.random.default_rng(0), 0
    truth = 0.760250  # the normal distribution function at 1 / sqrt(2)
    for _ in range(400):
        labels = rng.integers(0, 2, 50)
        found = auroc(np.repeat(labels + rng.normal(size=50), 3), np.repeat(labels, 3), np.repeat(range(50), 3))
        covered += found.lo < truth < found.hi
    assert 0.92 < covered / 400 < 0.98


def test_it_needs_both_labels():
    assert auroc([1, 2], [1, 1]).value is None
    assert [is_binary(labels) for labels in ([0, 1.0, None], [1, 1], [0, 1, 2])] == [True, False, False]
