"""Computes the probe's summary metrics from per-item results, with jackknife intervals over groups of related items."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lm_eval_causal.data.item_files import TEST
from lm_eval_causal.probe.cladder.items import NONSENSE, REVERSED, REWORDED, STATED
from lm_eval_causal.stats.means import Estimate, corpus
from lm_eval_causal.store.predictions import AnyPrediction, cell_of
from lm_eval_causal.store.probe_results import ProbeResults, with_interval

Value = Callable[[Any], float]  # computes one number from an item's prediction


def _right(who: str) -> Value:
    return lambda item: item.is_right(who)


def _probe_less(who: str) -> Value:
    return lambda item: item.is_right("probe") - item.is_right(who)


def _in_cell(cell: str) -> Value:
    return lambda item: cell_of(item) == cell


_CONTROL_ARMS = (STATED, REVERSED, REWORDED, NONSENSE)
# Each metric is the mean of a per-item value over some subsets ("arms") of the items, such as the test set.
MEANS: dict[str, tuple[tuple[str, ...], Value]] = {
    "probe_acc": ((TEST,), _right("probe")),
    "output_acc": ((TEST,), _right("output")),
    "gap": ((TEST,), _probe_less("output")),
    "yes_rate": ((TEST,), lambda item: item.output > 0),
    "answer_mass": ((TEST,), lambda item: item.answer_mass),
    **{cell: ((TEST,), _in_cell(cell)) for cell in ("both_right", "tongue_tie", "parrot", "both_wrong")},
    "recalibrated_acc": ((TEST,), _right("recalibrated")),
    "probe_minus_recalibrated": ((TEST,), _probe_less("recalibrated")),
    "shuffled_acc": ((TEST,), lambda item: item.shuffled.count("1") / len(item.shuffled)),
    "text_only_acc": ((TEST,), _right("text_only")),
    "probe_minus_text": ((TEST,), _probe_less("text_only")),
    "probe_blind_acc": ((TEST,), _right("blind")),
    "probe_minus_blind": ((TEST,), _probe_less("blind")),
    "combined_acc": ((TEST,), _right("combined")),
    "probe_minus_combined": ((TEST,), _probe_less("combined")),
    "evidence_acc": ((STATED, REVERSED), _right("probe")),
    **{f"{arm}_acc": ((arm,), _right("probe")) for arm in _CONTROL_ARMS},
    **{f"{arm}_output_acc": ((arm,), _right("output")) for arm in _CONTROL_ARMS},
    **{f"{arm}_text_acc": ((arm,), _right("text_only")) for arm in _CONTROL_ARMS},
}
# Metrics that not every probe run has, each mapped to the attribute that a per-item prediction needs for it.
_NEEDS = {
    **dict.fromkeys(("yes_rate", "answer_mass"), "label"),
    **dict.fromkeys(("probe_blind_acc", "probe_minus_blind"), "blind"),
    **dict.fromkeys(("combined_acc", "probe_minus_combined"), "combined"),
}


def ratio(tops: Sequence[float] | np.ndarray, bottoms: Sequence[float] | np.ndarray, groups: Sequence[str]) -> Estimate:
    """Compute sum(tops) / sum(bottoms), with a jackknife confidence interval that leaves out one group at a time."""
    rows = [(float(top), float(bottom)) for top, bottom in zip(tops, bottoms, strict=True)]
    with np.errstate(all="ignore"):
        found = corpus(rows, lambda sums: sums[0] / sums[1], groups)
    if found.value is not None and not np.isfinite(found.value):
        return Estimate(None, n=found.n)
    if found.stderr is not None and not np.isfinite(found.stderr):
        return replace(found, stderr=None, lo=None, hi=None)
    return found


def share(values: Sequence[float] | np.ndarray, groups: Sequence[str], name: str = "") -> Estimate:
    """Compute the mean of `values`, with a confidence interval clustered by `groups`. The values are 0 or 1, unless the
    metric `name` has another range.
    """
    return with_interval(ratio(values, np.ones(len(values)), groups), len(set(groups)), name)


def estimate(name: str, predictions: Sequence[AnyPrediction]) -> Estimate:
    """Estimate one of the probe's metrics (see docs/probe.md). Its value is None if no item has the data for it."""
    if name == "shuffled_p":
        return _permutation_p([item for item in predictions if item.arm == TEST])
    arms, value = MEANS[name]
    items = [
        item for item in predictions if item.arm in arms and getattr(item, _NEEDS.get(name, "id"), None) is not None
    ]
    return share([value(item) for item in items], [item.group for item in items], name)


def estimates(predictions: Sequence[AnyPrediction]) -> dict[str, Estimate]:
    """Estimate every probe metric for which these items have data."""
    return {name: found for name in (*MEANS, "shuffled_p") if (found := estimate(name, predictions)).n}


def results_of(predictions: Sequence[AnyPrediction], train_items: int) -> ProbeResults:
    """Summarise the per-item predictions of the yes/no or the multiple-choice probe."""
    tested = [one for one in predictions if one.arm == TEST]
    with_blind = [one for one in tested if getattr(one, "blind", None) is not None]
    return ProbeResults(
        train_items=train_items,
        groups=len({one.group for one in tested}),
        blind_groups=len({one.group for one in with_blind}),
        estimates=estimates(predictions),
        blind_estimates=estimates(with_blind) if 0 < len(with_blind) < len(tested) else {},
        predictions=predictions,
    )


def _permutation_p(items: Sequence[AnyPrediction]) -> Estimate:
    """Compute the permutation test's p-value: how often shuffled labels score as well as the true ones."""
    if not items:
        return Estimate(None)
    by_shuffle = np.sum([[mark == "1" for mark in item.shuffled] for item in items], axis=0)
    as_good = int((by_shuffle >= sum(item.is_right("probe") for item in items)).sum())
    return Estimate((1 + as_good) / (1 + len(by_shuffle)), n=len(by_shuffle))
