"""Measures how much a new run's answers differ from a baseline run's, whether or not the score changed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.core.keys import GAIN, NON_NEGATIVE, Key, share_key
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.grading.equivalence import same_value
from lm_eval_causal.metrics.outcomes import LOST, REGRADING
from lm_eval_causal.stats.intervals import SampleMean, combined, sample_mean

MEASURES = {
    key.name: key
    for key in (
        share_key("changed", "Changed", "The share of items whose chosen option, or stated answer, differs."),
        share_key("right_to_wrong", "Right to wrong"),
        share_key("wrong_to_right", "Wrong to right"),
        Key(
            "kl_options_bits",
            "KL",
            "bits",
            "The mean KL divergence from BASE's distribution over the options to NEW's.",
            bounds=NON_NEGATIVE,
        ),
    )
}
# Maps each measure of answer change to its mean, and each failure kind, such as "cut_off", to the net accuracy lost.
Movement = Mapping[str, SampleMean]


class ItemChange(NamedTuple):
    """An item that the new run answered differently from the baseline run."""

    base: Record
    new: Record
    kl_bits: float | None
    gain: float  # the change in the item's accuracy


class Moves:
    """How each item's answer changed between two leaderboard rows. NaN marks a value that an item lacks."""

    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self._records = [(base[0].records[0], new[0].records[0]) for base, new in pairs.documents]
        self._changed = np.array([_has_changed(*pair) for pair in self._records], dtype=float)
        self._kl_bits = _kl_bits(self._records)

    def summary(self, accuracy: str | None) -> Movement:
        """Average, over items, how answers changed between two runs.
        If `accuracy` names a metric, also measure its right/wrong flips and the causes of its drop.
        """
        columns = {"changed": self._changed, "kl_options_bits": self._kl_bits}
        if accuracy:
            base, new = self._pairs.values(accuracy)
            columns |= {"right_to_wrong": (base - new).clip(0), "wrong_to_right": (new - base).clip(0)}
            for outcome, key in LOST.items() if self._records and self._records[0][0].outcome else ():
                lost_in_base, lost_in_new = self._pairs.values(key.of(accuracy))
                columns[outcome] = base * lost_in_new - new * lost_in_base
        bounds = {name: MEASURES[name].bounds if name in MEASURES else GAIN for name in columns}
        return {
            name: sample_mean(values, self._pairs.clusters, bounds[name], is_outcome=name != "kl_options_bits")
            for name, values in columns.items()
            if not np.isnan(values).all()
        }

    def changes(self, accuracy: str | None) -> list[ItemChange]:
        """List the items that the two compared runs answered differently."""
        gains = -np.subtract(*self._pairs.values(accuracy)) if accuracy else np.zeros(len(self._records))
        found = []
        for item in np.flatnonzero(self._changed == 1).tolist():
            base, new = self._records[item]
            kl_bits, gain = float(self._kl_bits[item]), float(gains[item])
            found.append(
                ItemChange(base, new, None if math.isnan(kl_bits) else kl_bits, 0 if math.isnan(gain) else gain)
            )
        return found


def most_changed_first(change: ItemChange) -> tuple[float, float]:
    """Return a key that sorts changed answers by KL divergence, largest first, and then by largest accuracy drop."""
    return -(change.kl_bits or 0), change.gain


def marking_accuracy(keys: Iterable[Key]) -> str | None:
    """Return the name of the first of these metrics that grades each answer as right or wrong."""
    return next((key.name for key in keys if key.is_accuracy and key.is_outcome), None)


def pooled_movement(tasks: Sequence[Movement], weights: Sequence[float]) -> Movement:
    """Take the weighted mean, over tasks, of each measure of answer change that all the tasks have."""
    names = [name for name in tasks[0] if all(name in task for task in tasks)]
    return {name: combined([task[name] for task in tasks], weights) for name in names}


def _has_changed(base: Record, new: Record) -> float:
    if base.is_choice and new.is_choice:
        return base.chosen_option != new.chosen_option if len(base.options or ()) > 1 else math.nan
    if not (base.outcome and new.outcome):
        return math.nan
    # If either response's stated answer was not parsed out, compare what the task's own filter extracted.
    if REGRADING in base.left_out or REGRADING in new.left_out:
        return (base.extracted or "").strip() != (new.extracted or "").strip()
    if base.stated_answer == new.stated_answer:
        return False
    return bool(base.options) or not (
        base.stated_answer and new.stated_answer and same_value(base.stated_answer, new.stated_answer)
    )


def _kl_bits(records: Sequence[tuple[Record, Record]]) -> Floats:
    """Compute each item's KL divergence in bits between two runs' option probabilities, batched by option count."""
    by_size = defaultdict(list)
    for item, (base, new) in enumerate(records):
        if 1 < len(base.option_logprobs_bits or ()) == len(new.option_logprobs_bits or ()):
            by_size[len(base.option_logprobs_bits or ())].append(item)
    found = np.full(len(records), np.nan)
    for items in by_size.values():
        bits = np.array([[record.option_logprobs_bits for record in records[item]] for item in items])
        with np.errstate(invalid="ignore"):  # NaN stays NaN, and an option with probability 0 in BASE adds nothing
            base_bits, new_bits = (bits - np.logaddexp2.reduce(bits, axis=2, keepdims=True)).transpose(1, 0, 2)
            terms = np.where(np.isneginf(base_bits), 0, np.exp2(base_bits) * (base_bits - new_bits))
        found[items] = terms.sum(axis=1).clip(0)
    return np.where(np.isfinite(found), found, np.nan)
