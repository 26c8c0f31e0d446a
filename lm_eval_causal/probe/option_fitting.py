"""A cross-validated linear probe that scores multiple-choice options, with its layer chosen on training folds only.

The probe is a ridge regression of "this option is right" on the option's features, both centred within the item. That
has a closed form, so trying every layer and strength in nested folds takes seconds.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import solve

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.probe.folds import PARTS, deal, feature_scale
from lm_eval_causal.probe.option_items import OptionItem
from lm_eval_causal.stats.basics import numbered

FEWEST_CLUSTERS = 2 * PARTS
_STRENGTHS = (1.0, 10.0, 100.0)  # the ridge penalties to try, as multiples of the number of features
_SHARED_LABEL = 0.2  # a label, such as a letter or "yes", is shared if this share of the items has it


class Design:
    """The layout of the probe's design matrix: one row per answer option, and folds that keep related items together.

    Attributes:
        item_of_row: The index of each row's item.
        starts: The first row of each item.
        is_right: Whether each row is a right option.
        shared_label: For each row, the number of its label where many items have that label, and otherwise -1.
        parts: Each row's cross-validation part. A user's own test items are the part PARTS.
        folds: For each fold, the part that it tests. It trains on the other parts below PARTS.
    """

    def __init__(self, items: Sequence[OptionItem], seed: int) -> None:
        sizes = [len(item) for item in items]
        self.item_of_row = np.repeat(np.arange(len(items)), sizes)
        self.starts = np.cumsum([0, *sizes[:-1]])
        self._sizes = np.array(sizes)
        self.is_right = np.array([option in item.choices.right for item in items for option in range(len(item))])

        labels = [label.strip() for item in items for label in item.choices.labels]
        is_shared = {label: times >= max(_SHARED_LABEL * len(items), 5) for label, times in Counter(labels).items()}
        self.shared_label = np.where([is_shared[label] for label in labels], numbered(labels), -1)

        clusters = {item.cluster for item in items if item.split != "test"}
        if len(clusters) < FEWEST_CLUSTERS:
            raise InputError(
                f"There are {len(clusters)} independent items to train on, which is too few to fit a probe. "
                f"It needs {FEWEST_CLUSTERS}, and some hundreds for a finding. Add items, or raise --limit."
            )
        part_of = deal(clusters, (), seed)
        self.parts = np.repeat([PARTS if item.split == "test" else part_of[item.cluster] for item in items], sizes)
        self.folds = [PARTS] if PARTS in self.parts else list(range(PARTS))
        self._tie_breakers = np.random.default_rng(seed).random(len(labels))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Centre `values`, which has one row per answer option, by subtracting the mean over each item's options."""
        means = np.add.reduceat(values, self.starts) / self._sizes[:, None].astype(values.dtype)
        return values - means[self.item_of_row]

    def without_positions(self, states: np.ndarray, is_read: np.ndarray) -> np.ndarray:
        """Remove the option's position from its hidden state, by subtracting the mean over all options with its label
        (A, B...). Only the options that the model was run on (`is_read`) take part.
        """
        states = states.copy()
        for label in np.unique(self.shared_label[is_read]):
            rows = (self.shared_label == label) & is_read
            states[rows] -= states[rows].mean(axis=0)
        return states

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """Return the index of each item's top-scoring option. Ties break at random, not towards the first option."""
        order = np.lexsort((self._tie_breakers, -scores.round(7), self.item_of_row))
        return order[self.starts]

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """Return the options' right/wrong labels, permuted at random within each item, for a permutation test."""
        return self.is_right[np.lexsort((rng.random(len(self.is_right)), self.item_of_row))]


class Ridge:
    """Ridge regression on a feature matrix (options, features), which can be refitted on any subset of the folds."""

    def __init__(self, design: Design, features: np.ndarray, size: np.ndarray | None = None) -> None:
        """Standardise the features. `size` is each one's magnitude before centring, to spot mere rounding noise."""
        self._design = design
        size = np.abs(features).max(axis=0) if size is None else size
        centred = design.centred(features)
        self._features = centred / feature_scale(centred, size)
        self._rows = [np.flatnonzero(design.parts == part) for part in range(PARTS + 1)]
        self._grams = [self._features[rows].T @ self._features[rows] for rows in self._rows[:PARTS]]

    def scores(self, held_out: frozenset[int], strength: float, targets: np.ndarray) -> np.ndarray:
        """Fit each column of `targets` without the folds `held_out`, and predict those folds. Other options get 0."""
        trained = [part for part in range(PARTS) if part not in held_out]
        gram = np.zeros(self._grams[0].shape)
        for part in trained:
            gram += self._grams[part]
        gram[np.diag_indices_from(gram)] += strength * len(gram)
        is_trained = np.isin(self._design.parts, trained)[:, None]
        moments = self._features.T @ (self._design.centred(targets.astype(np.float32)) * is_trained)
        weights = solve(gram, moments, assume_a="pos", check_finite=False).astype(np.float32)
        return (self._features @ weights) * np.isin(self._design.parts, list(held_out))[:, None]

    def tuned(self) -> Iterator[tuple[int, float, float, np.ndarray]]:
        """Yield each fold, its best penalty, that penalty's inner validation score, and the held-out scores."""
        targets = self._design.is_right[:, None]
        centred_targets = self._design.centred(targets.astype(float))[:, 0]
        # Cache fits by held-out set: nested cross-validation needs the fit without folds i and j for both i and j.
        fit = cache(lambda held_out, strength: self.scores(held_out, strength, targets)[:, 0])

        def inner_correlation(fold: int, strength: float) -> float:
            inner = [part for part in range(PARTS) if part != fold]
            scores = np.concatenate([fit(frozenset({fold, part}), strength)[self._rows[part]] for part in inner])
            wanted = np.concatenate([centred_targets[self._rows[part]] for part in inner])
            return float(scores @ wanted / (np.linalg.norm(scores) * np.linalg.norm(wanted) + 1e-30))

        for fold in self._design.folds:
            quality, strength = max((inner_correlation(fold, strength), strength) for strength in _STRENGTHS)
            scores = fit(frozenset({fold}), strength).copy()
            if fold == PARTS:  # the user's training items get held-out scores too, which a control is fitted to
                for part, rows in enumerate(self._rows[:PARTS]):
                    scores[rows] = fit(frozenset({fold, part}), strength)[rows]
            yield fold, strength, quality, scores


@dataclass(frozen=True)
class Fitted:
    """A probe's held-out score for each answer option, with the layer and penalty that each fold chose.

    Attributes:
        scores: Each row's score.
        scores_by_layer: An array (layers, rows) of the scores from each layer alone.
        choices: For each fold, its layer and the strength of its penalty.
    """

    scores: np.ndarray
    scores_by_layer: np.ndarray
    choices: dict[int, tuple[int, float]]


def fit_layers(design: Design, ridge_of: Callable[[int], Ridge], layers: Iterable[int]) -> Fitted:
    """Fit a ridge probe at each of `layers`, one in memory at a time, and pick the best layer for each fold."""
    by_layer = []
    best: dict[int, tuple[float, int, float, np.ndarray]] = {}
    for layer in layers:
        by_layer.append(np.zeros(len(design.parts)))
        for fold, strength, quality, scores in ridge_of(layer).tuned():
            by_layer[-1] += scores
            if fold not in best or quality > best[fold][0]:
                best[fold] = quality, layer, strength, scores
    choices = {fold: (layer, strength) for fold, (_, layer, strength, _) in best.items()}
    return Fitted(np.sum([scores for *_, scores in best.values()], axis=0), np.array(by_layer), choices)
