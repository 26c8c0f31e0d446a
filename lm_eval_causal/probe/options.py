"""The multiple-choice probe: get each option's hidden states, fit the probe and its controls, and predict each item."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lm_eval_causal.backends.base import StateBackend
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.probe.estimates import results_of, share
from lm_eval_causal.probe.folds import PARTS
from lm_eval_causal.probe.option_fitting import Design, Fitted, Ridge, fit_layers
from lm_eval_causal.probe.option_items import EncodeOption, OptionItem
from lm_eval_causal.probe.option_states import OptionReadings, read_options
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.probe.states import state_backend
from lm_eval_causal.probe.text_control import text_scores
from lm_eval_causal.probe.text_features import TextItem
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.store.predictions import OptionPrediction
from lm_eval_causal.store.probe_results import ProbeResults
from lm_eval_causal.text.duplicates import ItemText, independent_groups

_LEAST_BLIND_SHARE = 0.5  # the question-blind control probe runs only if this share of the test items allows it


def probe_options(
    items: Sequence[OptionItem], model: LanguageModel, settings: ProbeSettings, cache: Cache | None, name: str
) -> ProbeResults:
    """Run the probe and its controls on multiple-choice items. `name` is for the progress bars."""
    items = with_independent_clusters(items)
    if not _are_enough([bool(item.blind) for item in items], items):
        items = [replace(item, blind=[]) for item in items]
    design = Design(items, settings.seed)
    backend = state_backend(model)
    encode = model.encode_option
    shape = len(design.is_right), backend.layer_count()
    with closing(OptionReadings(*shape)) as real, closing(OptionReadings(*shape)) as blind:
        with backend.running():
            read_options(items, backend, encode, cache, real, blind, name)
            outputs = _outputs(items, real.logprobs, backend, encode)
        return examine(items, design, real, blind, outputs, settings, name)


def with_independent_clusters(items: Sequence[OptionItem]) -> list[OptionItem]:
    """Merge clusters (items that share a fold) linked by near-duplicates, and drop training copies of test items."""
    texts = [ItemText(item.document, item.choices.texts) for item in items]
    joined = independent_groups(texts, [item.cluster for item in items], [item.split for item in items])
    return [replace(item, cluster=cluster) for item, cluster in zip(items, joined, strict=True) if cluster is not None]


def _are_enough(has_blind: Sequence[bool], items: Sequence[OptionItem]) -> bool:
    """Whether enough test items can be scored without their question to fit the question-blind control probe."""
    tested = [has for has, item in zip(has_blind, items, strict=True) if item.split != "train"]
    return sum(tested) >= _LEAST_BLIND_SHARE * len(tested)


def _outputs(
    items: Sequence[OptionItem], logprobs: Sequence[float], backend: StateBackend, encode: EncodeOption
) -> list[int]:
    """Choose an option for each item by the task's own scoring rule."""
    remaining = iter(logprobs)
    outputs = []
    for item in items:
        own = [next(remaining) for _ in range(len(item))]
        if item.choices.rule == "acc_mutual_info":  # which also scores each option after no prompt
            unprompted = dict(backend.score([encode(query) for query in item.choices.queries[len(item) :]]))
            own += [float(unprompted[option].sum()) for option in range(len(item))]
        outputs.append(item.choices.choose(own))
    return outputs


def examine(
    items: Sequence[OptionItem],
    design: Design,
    real: OptionReadings,
    blind: OptionReadings,
    outputs: Sequence[int],
    settings: ProbeSettings,
    name: str,
) -> ProbeResults:
    """Fit the probe and its controls, and predict each held-out item. `outputs` are the model's own choices."""
    probe = _fit(design, real, f"Fitting the probe of {name}")
    has_blind = (~np.isnan(blind.logprobs))[design.starts].tolist()
    blind_probe = _fit(design, blind, "Fitting the blind probe") if _are_enough(has_blind, items) else None
    logprobs = [real.logprobs, blind.logprobs] if blind_probe else [real.logprobs]
    of_output = output_features(design, items, logprobs, real.token_counts)
    parts = design.parts[design.starts]
    shortcuts = {"text_only": text_scores(list(map(_as_text, items)), design.is_right, parts, parts < PARTS)}
    if blind_probe:
        shortcuts["blind"] = blind_probe.scores
    scores = {
        "probe": probe.scores,
        "recalibrated": fitted_scores(design, of_output),
        **shortcuts,
        # Control: combine the model's log-probabilities with the text-only and no-question scores, as a probe might.
        "combined": fitted_scores(design, [*of_output, *shortcuts.values()]),
    }
    chosen = {who: (design.chosen(own) - design.starts).tolist() for who, own in scores.items()}
    right_by_shuffle = _shuffled(design, real, probe, settings)

    tested = [index for index, item in enumerate(items) if item.split != "train"]
    predictions = []
    for index in tested:
        item = items[index]
        prediction = OptionPrediction(
            id=item.id,
            task=item.task,
            group=item.cluster,
            question=item.question,
            context=item.context,
            options=list(item.choices.texts),
            right=list(item.choices.right),
            layer=probe.choices[design.parts[design.starts[index]]][0] + 1,
            output=outputs[index],
            **{who: options[index] for who, options in chosen.items() if who != "blind" or has_blind[index]},
            shuffled="".join("1" if is_right else "0" for is_right in right_by_shuffle[index]),
        )
        predictions.append(prediction)
    compared = {index: items[index].cluster for index in tested if has_blind[index] or not blind_probe}
    results = results_of(predictions, train_items=sum(item.split != "test" for item in items))
    return replace(results, layers=_layers(design, probe, blind_probe, compared))


def _as_text(item: OptionItem) -> TextItem:
    queries = item.choices.queries
    has_one_prompt = len({query.prompt for query in queries[: len(item)]}) == 1
    prompt = queries[0].prompt if has_one_prompt else "".join(queries[0])  # as in WinoGrande, where the end is shared
    return TextItem(item.document, prompt, item.choices.labels, item.choices.texts)


def _ridge(design: Design, readings: OptionReadings, layer: int) -> Ridge:
    """Prepare one layer's ridge regression. Items that the model was not run on have zero states, and no effect."""
    states = readings.layer(layer)
    return Ridge(design, design.without_positions(states, ~np.isnan(readings.logprobs)), np.abs(states).max(axis=0))


def _fit(design: Design, readings: OptionReadings, title: str) -> Fitted:
    layers = progress_bar(title, readings.layer_count, "layers", iterable=range(readings.layer_count))
    return fit_layers(design, partial(_ridge, design, readings), layers)


def _shuffled(design: Design, real: OptionReadings, probe: Fitted, settings: ProbeSettings) -> np.ndarray:
    """Refit the probe on shuffled labels, and return whether it predicts them, as an array (items, shuffles)."""
    rng = settings.rng("options")
    targets = np.column_stack([design.shuffled(rng) for _ in range(settings.permutations)])
    scores = np.zeros(targets.shape)
    for fold, (layer, strength) in probe.choices.items():
        scores += _ridge(design, real, layer).scores(frozenset({fold}), strength, targets)
    return np.column_stack([own[design.chosen(found)] for own, found in zip(targets.T, scores.T, strict=True)])


def _layers(design: Design, probe: Fitted, blind: Fitted | None, cluster_of: dict[int, str]) -> list[dict[str, Any]]:
    """Compute the probe's accuracy at each layer, on the items whose indices are the keys of `cluster_of`."""
    tested, clusters = list(cluster_of), list(cluster_of.values())
    rows = []
    for layer in range(len(probe.scores_by_layer)):
        row: dict[str, Any] = {"layer": layer + 1}
        row["chosen_by"] = sum(chosen == layer for chosen, _ in probe.choices.values())
        for key, fitted in (("probe", probe), ("blind", blind)):
            if fitted:
                row[key] = share(design.is_right[design.chosen(fitted.scores_by_layer[layer])][tested], clusters)
        rows.append(row)
    return rows


def output_features(
    design: Design, items: Sequence[OptionItem], logprobs: Sequence[Sequence[float]], token_counts: Sequence[int]
) -> list[np.ndarray]:
    """Build baseline features from the options' log-probabilities, enough to correct for length or letter bias.

    Args:
        design: The options, as rows.
        items: Their items.
        logprobs: Each row's log-probability with the question, and then without it (NaN where not scored).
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
    """Fit a ridge regression on a few features, and return its held-out scores."""
    features = np.column_stack(columns).astype(np.float32)
    return fit_layers(design, lambda _: Ridge(design, features), [0]).scores
