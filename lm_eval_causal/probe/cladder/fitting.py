"""Cross-validated L2 logistic probes. Related items share a fold, and the layer is chosen on training items alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.data.item_files import TRAIN
from lm_eval_causal.probe.cladder.items import ProbeItem, Study
from lm_eval_causal.probe.folds import PARTS, deal, feature_scale


@dataclass(frozen=True)
class Probe:
    """A fitted linear classifier of hidden states."""

    weights: np.ndarray
    bias: float

    def margin(self, states: np.ndarray) -> np.ndarray:
        """Compute the probe's log-odds of Yes for each hidden state."""
        return states @ self.weights + self.bias


class Fitter:
    """Standardises training hidden states once, so that logistic probes can be fitted to many sets of labels."""

    def __init__(self, states: np.ndarray) -> None:
        states = states.astype(np.float64)
        self._mean = states.mean(axis=0)
        self._scale = feature_scale(states, np.abs(states).max(axis=0))
        self._rows = (states - self._mean) / self._scale
        self._basis = None
        if len(states) < states.shape[1]:
            # With fewer samples than features, fit in the samples' span (by QR). The L2 optimum does not change.
            self._basis, triangle = qr(self._rows.T, mode="economic", check_finite=False)
            self._rows = np.ascontiguousarray(triangle.T)

    def fit(self, labels: np.ndarray) -> Probe:
        if labels.all() or not labels.any():  # a shuffle or a small inner fold may have one label only
            return Probe(np.zeros_like(self._mean), 1.0 if labels[0] else -1.0)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            model = LogisticRegression(C=1.0, solver="newton-cg", tol=1e-6, max_iter=200).fit(self._rows, labels)
        weights = (model.coef_[0] if self._basis is None else self._basis @ model.coef_[0]) / self._scale
        return Probe(weights, float(model.intercept_[0] - self._mean @ weights))


class Folds:
    """Cross-validation folds: groups of related items are assigned to numbered parts, and a fold holds out parts.

    If groups have both training and test items, each part has a fold. Otherwise one fold trains on everything.
    """

    def __init__(self, study: Study, seed: int) -> None:
        train = study.arm(TRAIN)
        known = {item.group for item in train}
        self.count = min(PARTS, len(known))
        self._part = deal(known, {item.group for item in study.items}, seed)
        self.parts = np.array([self._part[item.group] for item in train])
        self.labels = np.array([item.label for item in train])
        self._crossed = any(item.group in known for item in study.items if item.arm != TRAIN)
        self.held_out = [frozenset({part}) for part in range(self.count)] if self._crossed else [frozenset()]
        if any(len(set(self.labels[self.rows(held)])) < 2 for held in self.held_out):
            raise InputError("Without one fold's stories, the training items have one label only. Add more stories.")

    def of(self, group: str) -> int:
        """Return the number of the fold in which a group of items is tested."""
        return self._part[group] if self._crossed else 0

    def part_of(self, item: ProbeItem) -> int:
        """Return an item's cross-validation part. With a fixed train/test split, all test items form one extra part."""
        return self._part[item.group] if self._crossed or item.arm == TRAIN else self.count

    def rows(self, held_out: frozenset[int]) -> np.ndarray:
        """Return a mask of the training items outside the held-out cross-validation parts."""
        return ~np.isin(self.parts, list(held_out))


@dataclass(frozen=True)
class Fold:
    """One fold's probes, one for each layer, and the layer that cross-validation chose."""

    rows: np.ndarray
    probes: Sequence[Probe]
    layer: int

    @property
    def probe(self) -> Probe:
        return self.probes[self.layer]


def cross_fit(states: np.ndarray, folds: Folds) -> list[Fold]:
    """Fit each fold's probes on `states` (items, layers, width). A fold picks its layer by accuracy, then log-loss."""
    fitted: dict[frozenset[int], list[Probe]] = {}

    def probes(held_out: frozenset[int]) -> list[Probe]:
        # Cache probes by held-out set: nested cross-validation needs the fit without folds i and j for both i and j.
        if held_out not in fitted:
            rows = folds.rows(held_out)
            fitted[held_out] = [Fitter(layer[rows]).fit(folds.labels[rows]) for layer in states.swapaxes(0, 1)]
        return fitted[held_out]

    def best_layer(held_out: frozenset[int]) -> int:
        margins = []  # each is (layers, items), and positive where the probe is right
        for part in sorted(set(range(folds.count)) - held_out):
            rows = folds.parts == part
            signs = np.where(folds.labels[rows], 1, -1)
            margins.append([signs * p.margin(states[rows, at]) for at, p in enumerate(probes(held_out | {part}))])
        margin = np.concatenate(margins, axis=1)
        return int(np.lexsort((np.logaddexp(0, -margin).sum(axis=1), (margin <= 0).sum(axis=1)))[0])

    each = progress_bar("Fitting probes", len(folds.held_out), "folds", iterable=folds.held_out)
    return [Fold(folds.rows(held), probes(held), best_layer(held)) for held in each]
