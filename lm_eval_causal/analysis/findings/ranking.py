"""Findings about a ranking, of one task or of a mean over several: whether its first row is clearly ahead."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.records import Floats
from lm_eval_causal.metrics.registry import bounds_of
from lm_eval_causal.stats.basics import Labels, t_test
from lm_eval_causal.stats.intervals import GAIN, SampleMean, sample_mean
from lm_eval_causal.stats.paired import Difference
from lm_eval_causal.stats.proportions import mcnemar_p

_FEWEST_FOR_T = 6  # clusters: fewer all differ in one direction over 5% of the time


def mean_difference(key: str, differences: Floats, clusters: Labels | None) -> SampleMean:
    """Average the paired differences in `key` between two rows. NaN is a document that either row lacks."""
    lowest, highest = bounds_of(key)
    if highest - lowest == 1 and np.isin(differences[~np.isnan(differences)], (-1, 0, 1)).all():
        return sample_mean(differences, clusters, GAIN, is_outcome=True)
    return sample_mean(differences, clusters, (lowest - highest, highest - lowest))


def paired_difference(key: str, differences: Floats, clusters: Labels | None) -> Difference:
    """Test whether two rows differ in `key`, by a paired t test.

    A t test is too sure of a few right-or-wrong documents, so those must also pass McNemar's exact test. Where the
    differences are all equal, or very few, p is at least that of the sign test.
    """
    mean = mean_difference(key, differences, clusters)
    if mean.value is None or mean.stderr is None:
        return Difference(mean.value, n=mean.n)
    if mean.is_constant:
        estimate = mean.estimate()
        p = 0.0 if mean.value else 1.0
    else:
        estimate = replace(mean, is_outcome=False).estimate()
        p = t_test(mean.value, mean.stderr, mean.clusters - 1)
    if mean.is_constant or mean.clusters < _FEWEST_FOR_T:
        p = max(p, 2 * 0.5**mean.clusters)
    p = max(p, mcnemar_p(differences[~np.isnan(differences)]) or 0)
    return Difference(mean.value, mean.stderr, estimate.lo, estimate.hi, mean.n, p)


def leads(difference: SampleMean, higher_is_better: bool, rows: int) -> bool | None:
    """Test whether a mean difference favours the first of two among `rows` ranked rows. None if there is no test."""
    if difference.value is None or difference.stderr is None:
        return None
    pairs = rows * (rows - 1) // 2  # any pair might have come first
    return difference.is_above(0, pairs) if higher_is_better else difference.is_below(0, pairs)


def has_clear_winner(labels: Sequence[str], is_behind: Mapping[int, bool | None]) -> Finding:
    """Decide whether the first of the ranked rows is ahead of every other.

    Args:
        labels: The ranked rows, in order.
        is_behind: By each other row's place, whether a test puts it behind the first. None where there was no test.
    """
    others = [(label, is_behind.get(place)) for place, label in enumerate(labels[1:], 1)]
    details = {
        "first": labels[0],
        "tied": [label for label, behind in others if behind is False],
        "untested": [label for label, behind in others if behind is None],
    }
    is_clear = bool(others) and all(behind for _, behind in others)
    return Finding("has_clear_winner", "yes" if is_clear else "unclear", details=details)
