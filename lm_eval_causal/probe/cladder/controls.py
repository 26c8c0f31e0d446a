"""Controls for the probe: its score with shuffled labels, and a classifier of the prompt's words."""

from collections import defaultdict

import numpy as np

from lm_eval_causal.data.item_files import TEST, TRAIN, YES_OR_NO
from lm_eval_causal.probe.cladder.fitting import Folds
from lm_eval_causal.probe.cladder.items import Study
from lm_eval_causal.probe.text_control import text_scores
from lm_eval_causal.probe.text_features import TextItem


def shuffled_labels(study: Study, count: int, seed: int) -> dict[str, np.ndarray]:
    """Shuffle the labels `count` times for a permutation test, and map each item's id to its shuffled labels.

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


def text_margins(study: Study, folds: Folds) -> dict[str, float]:
    """Map each item's id to the held-out log-odds of Yes from a baseline classifier that sees only the prompt's text.
    The classifier always uses the whole data set, even if only some items are evaluated.
    """
    items = [TextItem(item.text, item.text, YES_OR_NO, YES_OR_NO) for item in study.items]
    labels = np.array([item.label for item in study.items])
    parts = np.array([folds.part_of(item) for item in study.items])
    trains = np.array([item.arm == TRAIN for item in study.items])
    no, yes = text_scores(items, np.column_stack([~labels, labels]).ravel(), parts, trains).reshape(-1, 2).T
    return dict(zip((item.id for item in study.items), (yes - no).tolist(), strict=True))
