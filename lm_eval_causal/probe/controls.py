"""What a probe could score with no knowledge in the states: from shuffled labels, or from the prompt's words."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from lm_eval_causal.probe.items import TEST, TRAIN, Study

_WORD = r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]|\w+|[^\w\s]"  # by character in scripts that have no spaces


def shuffled_labels(study: Study, count: int, seed: int) -> dict[str, np.ndarray]:
    """For each training and test item's id, its label in each of `count` shuffles.

    A group's items are not independent, so groups move whole. With pairs, each story's labels are flipped or not.
    Otherwise groups of one size and split exchange their labels, in a random order, which keeps the share of Yes.
    """
    rng = np.random.default_rng(seed)
    items = [item for item in study.items if item.arm in (TRAIN, TEST)]
    if study.paired:
        flips = {group: rng.random(count) < 0.5 for group in sorted({item.group for item in items})}
        return {item.id: flips[item.group] ^ item.label for item in items}
    groups = defaultdict(list)
    for item in items:
        groups[item.arm, item.group].append(item)
    alike = defaultdict(list)
    for (arm, _), members in groups.items():
        alike[arm, len(members)].append(members)
    shuffled: dict[str, np.ndarray] = {}
    for block in alike.values():
        labels = np.array([[item.label for item in members] for members in block])
        draws = np.array([rng.permuted(rng.permutation(labels), axis=1) for _ in range(count)])
        for row, members in enumerate(block):
            shuffled |= {item.id: draws[:, row, column] for column, item in enumerate(members)}
    return shuffled


def text_margins(train: Sequence[str], test: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """The log-odds of Yes from the TF-IDF of runs of one to three words, with no language model."""
    words = TfidfVectorizer(ngram_range=(1, 3), token_pattern=_WORD, lowercase=True)
    model = LogisticRegression(C=100.0, solver="newton-cg", tol=1e-8).fit(words.fit_transform(train), labels)
    # A pair whose differing words are all new ties, and rounding must not break the tie.
    return model.decision_function(words.transform(test)).round(6)
