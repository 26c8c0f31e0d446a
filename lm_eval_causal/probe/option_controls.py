"""Controls that choose an option from a few numbers: the output's own, and the scores of other controls."""

from collections.abc import Sequence

import numpy as np

from lm_eval_causal.probe.option_fitting import Design, Ridge, fit_layers
from lm_eval_causal.probe.option_items import OptionItem


def output_features(
    design: Design, items: Sequence[OptionItem], logprobs: Sequence[Sequence[float]], token_counts: Sequence[int]
) -> list[np.ndarray]:
    """The output's own numbers: all that normalising for length, or for a favourite letter, could use.

    Args:
        design: The rows.
        items: Their items.
        logprobs: Each row's log-probability under the real prompt, and then under the blind one, or NaN without one.
        token_counts: The length of each row's continuation.
    """
    characters = np.array([max(len(label), 1) for item in items for label in item.choices.labels])
    columns = [characters, np.array(token_counts)]
    for values in map(np.array, logprobs):
        is_chosen = np.isin(np.arange(len(values)), design.chosen(values)) & ~np.isnan(values)
        values = np.nan_to_num(values)
        columns += [values, values / characters, values / token_counts, is_chosen]
    return columns + [design.shared_label == label for label in np.unique(design.shared_label)]


def fitted_scores(design: Design, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Held-out scores from a few features."""
    features = np.column_stack(columns).astype(np.float32)
    return fit_layers(design, lambda _: Ridge(design, features), [0]).scores
