"""Assigns groups of related items to cross-validation folds, and scales features for the linear probes."""

from collections.abc import Collection

import numpy as np

from lm_eval_causal.core.hashing import fingerprint

PARTS = 5
_ROUNDING = 1e-5  # a feature whose spread is below this share of its size is constant, but for float32's rounding


def deal(trained: Collection[str], others: Collection[str], seed: int) -> dict[str, int]:
    """Assign each group of items to a cross-validation fold, in hashed order, starting with the groups `trained`."""
    order = sorted({*trained, *others}, key=lambda group: (group not in trained, fingerprint(seed, group)))
    return {group: place % min(PARTS, len(trained)) for place, group in enumerate(order)}


def feature_scale(features: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Compute each column's standard deviation. If that is only rounding error for values of magnitude `size`, return
    infinity, so that dividing by it zeroes the column.
    """
    spread = features.std(axis=0)
    return np.where(spread > _ROUNDING * size, spread, np.inf).astype(features.dtype)
