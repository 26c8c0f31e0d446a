"""Metrics rebuilt from logged parts, against the harness's own aggregations and scikit-learn."""

import json

import numpy as np
import pytest
from lm_eval.api import metrics  # noqa: F401 (registers the aggregations)
from lm_eval.api.registry import get_aggregation
from lm_eval.utils import handle_non_serializable
from sklearn.metrics import f1_score

from lm_eval_causal.metrics.aggregations import AGGREGATIONS

WORDS = ["the", "ferry", "leaves", "at", "noon", "Monday,", "café", "."]


def text(rng):
    return " ".join(rng.choice(WORDS, rng.integers(0, 12)))


def weighted(rng):
    return -rng.exponential(200), rng.integers(20, 90)


def texts(rng):
    return [text(rng) + " x" for _ in range(rng.integers(2, 4))], [text(rng)]


PARTS = {
    "mean": lambda rng: np.bool_(rng.random() < 0.5),
    "nanmean": lambda rng: np.nan if rng.random() < 0.2 else rng.random(),
    "perplexity": lambda rng: -rng.exponential(3),
    "weighted_perplexity": weighted,
    "bits_per_byte": weighted,
    "brier_score": lambda rng: (rng.integers(12), rng.dirichlet([0.1] * 12)),
    "f1": lambda rng: tuple(rng.integers(2, size=2)),
    "matthews_corrcoef": lambda rng: tuple(rng.integers(3, size=2)),
    "bleu": texts,
    "chrf": lambda rng: (text(rng) + " x", text(rng)),
    "chrf++": texts,
    "ter": texts,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", PARTS)
def test_logged_parts_give_the_harnesss_value(name, seed):
    rng = np.random.default_rng(seed)
    parts = [PARTS[name](rng) for _ in range(30)]
    logged = json.loads(json.dumps(parts, default=handle_non_serializable))
    assert AGGREGATIONS[name].value(logged) == pytest.approx(get_aggregation(name)(parts))


@pytest.mark.parametrize("average", ["micro", "macro", "weighted"])
def test_f1_over_several_labels_is_scikit_learns(average):
    pairs = np.random.default_rng(0).choice(["yes", "no", "maybe"], (40, 2), p=[0.6, 0.3, 0.1]).tolist()
    pairs.append(["yes", "[invalid]"])
    expected = f1_score(*zip(*pairs, strict=True), average=average)
    assert AGGREGATIONS[f"{average} F1"].value(pairs) == pytest.approx(expected)
