"""The text-only control: how well the right option can be told from the prompt's surface, with no language model.

A weak control would make any probe look as if it had found knowledge. So several ridge regressions are fitted: one for
each block of features, for evidence that is spread thinly, and two that weight features by their association with the
right answer, for a keyword among many other words. Each fold weights those by cross-validation in its training items.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from lm_eval_causal.probe.text_features import Sparse, TextItem, feature_blocks

_PENALTY = 0.5  # the ridge penalty, as a multiple of a row's mean squared norm
_ITERATIONS = 15  # steps of the conjugate gradient solver
_SCREENS = ((2.0, 2), (3.5, 4))  # (threshold, power): a feature's weight is max(z-score - threshold, 0) ** power
_STACKING_PENALTY = 0.5


def text_scores(
    items: Sequence[TextItem], is_right: np.ndarray, parts: np.ndarray, trains: np.ndarray | None = None
) -> np.ndarray:
    """Score each option with a cross-validated text-only classifier. Differences within an item are log-odds in nats.

    Args:
        items: The items.
        is_right: Whether each option of each item is right.
        parts: Each item's cross-validation part. An item's classifier has seen no answer from that part.
        trains: Whether each item may be trained on. By default all may.
    """
    trains = np.ones(len(items), dtype=bool) if trains is None else trains
    training_parts = frozenset(parts[trains].tolist())
    folds = {part: training_parts - {part} for part in sorted(set(parts.tolist()))}
    inner = {seen - {part} for seen in folds.values() for part in seen}
    fits = sorted({*folds.values(), *inner}, key=sorted)

    rows = _Rows([len(item.options) for item in items])
    is_trained = np.column_stack([trains & np.isin(parts, list(seen)) for seen in fits]).astype(np.float32)
    targets = rows.centred(is_right[:, None].astype(np.float32)) * is_trained[rows.item]
    by_learner = np.stack(list(_learners(feature_blocks(items), rows, is_trained, targets)), axis=-1)

    scores = np.zeros(len(is_right))
    for fold, seen in folds.items():
        validation = np.zeros((len(is_right), by_learner.shape[-1]))
        for part in seen:
            own = (trains & (parts == part))[rows.item]
            validation[own] = by_learner[own, fits.index(seen - {part})]
        tested = (parts == fold)[rows.item]
        scores[tested] = by_learner[tested, fits.index(seen)] @ _stacking_weights(validation, is_right, rows)
    return scores.round(4)  # options with the same features tie, and rounding must not break the tie


class _Rows:
    """Maps between multiple-choice items and the rows of a feature matrix that has one row per answer option."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = np.array(sizes, dtype=np.float32)
        self.item = np.repeat(np.arange(len(sizes)), sizes)
        self.starts = np.cumsum([0, *sizes[:-1]])
        ones = np.ones(len(self.item), dtype=np.float32)
        self.summing = Sparse((ones, np.arange(len(ones)), np.cumsum([0, *sizes])))  # adds up each item's rows

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Centre `values`, which has one row per answer option, by subtracting the mean over each item's options."""
        return values - (self.summing @ values / self.sizes[:, None])[self.item]


def _learners(
    blocks: Sequence[Sparse], rows: _Rows, is_trained: np.ndarray, targets: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each text-only ridge model's scores (options, fits), where a fit is one cross-validation training set.
    `is_trained` (items, fits) marks the training items, and `targets` is (options, fits).
    """
    target_variance = (targets**2).sum(axis=0) / ((rows.sizes - 1) @ is_trained).clip(1)
    screened = []
    for block in blocks:
        squares = block.power(2).T @ is_trained[rows.item]
        spread = squares - (rows.summing @ block).power(2).T @ (is_trained / rows.sizes[:, None])
        spread[spread <= 1e-4 * squares] = 0  # the feature is constant within each item, but for rounding
        yield _ridge(block, (spread > 0).astype(np.float32), spread, rows, is_trained, targets)

        z_scores = np.abs(block.T @ targets) / np.sqrt(np.where(spread > 0, spread, np.inf) * (target_variance + 1e-9))
        kept = z_scores.max(axis=1) > _SCREENS[0][0]
        typical = block[:, kept].power(2).T @ np.ones((block.shape[0], 1), dtype=np.float32)
        typical /= block[:, kept].getnnz(axis=0)[:, None]  # a feature's mean square where it occurs
        screened.append((block[:, kept], z_scores[kept], spread[kept], typical))

    features = sparse.hstack([own[0] for own in screened], format="csr")
    z_scores, spread, typical = (np.concatenate([own[index] for own in screened]) for index in (1, 2, 3))
    for threshold, power in _SCREENS:
        weights = (z_scores - threshold).clip(0) ** power / typical
        kept = weights.any(axis=1)
        yield _ridge(features[:, kept], weights[kept], spread[kept], rows, is_trained, targets)


def _ridge(
    features: Sparse, weights: np.ndarray, spread: np.ndarray, rows: _Rows, is_trained: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Solve many ridge regressions together, by conjugate gradients in their dual form, and return their scores.

    `weights` holds the prior variance of each feature's coefficient in each fit, and `spread` its sum of squares.
    """
    mask = is_trained[rows.item]
    mean_square = (weights * spread).sum(axis=0) / mask.sum(axis=0).clip(1)
    weights = weights / np.where(mean_square > 0, mean_square, np.inf)
    transposed = features.T
    scores = np.zeros_like(targets)
    residual = direction = targets
    size = (residual**2).sum(axis=0)
    for _ in range(_ITERATIONS):
        predicted = rows.centred(features @ (weights * (transposed @ direction)))
        product = predicted * mask + _PENALTY * direction
        step = size / ((direction * product).sum(axis=0) + 1e-12)
        scores += step * predicted
        residual = residual - step * product
        size, previous = (residual**2).sum(axis=0), size
        if size.max() < 1e-4:
            break
        direction = residual + size / (previous + 1e-12) * direction
    return scores


def _stacking_weights(scores: np.ndarray, is_right: np.ndarray, rows: _Rows) -> np.ndarray:
    """Fit non-negative weights to ensemble the columns of `scores`, by softmax regression. Zero rows are ignored."""
    spread = np.sqrt((scores**2).sum(axis=0) / max(scores.any(axis=1).sum(), 1))
    scale = np.where(spread > 1e-4, spread, np.inf)
    scores = scores / scale
    wanted = is_right / (rows.summing @ is_right).clip(1)[rows.item]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = scores @ weights
        logits -= np.maximum.reduceat(logits, rows.starts)[rows.item]
        logits -= np.log(np.add.reduceat(np.exp(logits), rows.starts))[rows.item]
        gradient = (np.exp(logits) - wanted) @ scores + 2 * _STACKING_PENALTY * weights
        return _STACKING_PENALTY * weights @ weights - wanted @ logits, gradient

    count = scores.shape[1]
    return minimize(loss, np.zeros(count), jac=True, method="L-BFGS-B", bounds=[(0, None)] * count).x / scale
