"""Tests whether the model uses the information that the probe finds, by ablating and patching the last token's hidden
state at one layer per cross-validation fold.

A **lesion** removes a subspace from the state. A **patch** replaces or shifts the state of a wrongly answered item.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from lm_eval_causal.backends.base import Edit, StateRequest, States
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.data.item_files import TEST
from lm_eval_causal.probe.cladder.examination import Examination
from lm_eval_causal.probe.cladder.items import NONSENSE
from lm_eval_causal.probe.cladder.subspaces import StateChange, leace, pair_subspace, projecting_out, random_subspace
from lm_eval_causal.probe.estimates import ratio, share
from lm_eval_causal.probe.states import naming_items

INTACT = "intact"
_PAIRS_AT_ONCE = 32  # limits memory, as each pair holds next-token log-probabilities for every intervention


class _Outcome(NamedTuple):
    """The result of running one item under one intervention."""

    state: States  # the hidden state at the edited layer
    logprobs: States  # of the next token
    is_right: bool


@dataclass
class _Tally:
    """Accumulates the results of each subspace ablation ("lesion") and activation patch, by its name."""

    # Per ablation and question pair (a causal edge and its reverse): next-token KL in bits, model and probe accuracy.
    lesions: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    stories: list[str] = field(default_factory=list)  # the story of each pair
    corrected: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    patched: list[int] = field(default_factory=list)  # the wrongly answered items, as indices of `Examination.items`


def intervene(exam: Examination, rank: int, layer: int | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Run the subspace ablations ("lesions") and activation patches on the test items, and return both results.

    Args:
        exam: The fitted probes.
        rank: The number of directions that a lesion removes.
        layer: Where to intervene, from 1. None takes each fold's own choice.
    """
    layers = [fold.layer if layer is None else layer - 1 for fold in exam.fitted]
    tally = _Tally()
    for fold in progress_bar("Lesions and patches", len(layers), "folds", iterable=range(len(layers))):
        erasers = _erasers(exam, fold, layers[fold], rank)
        tested = exam.held_out(fold, TEST)
        for start in range(0, len(tested), 2 * _PAIRS_AT_ONCE):
            _try_changes(exam, fold, layers[fold], erasers, tested[start : start + 2 * _PAIRS_AT_ONCE], tally)
    from_one = [index + 1 for index in layers]
    lesion = {"layers": from_one, "fixed": layer is not None, "rank": rank, "conditions": _describe_lesions(tally)}
    return lesion, {"layers": from_one, **_describe_patches(exam, tally)}


def pair_kl_bits(logprobs: np.ndarray) -> np.ndarray:
    """Compute the next-token KL divergence, in bits, between each causal question (even rows) and its reverse (odd)."""
    # Renormalise in float64: the KL divergences are so small that float32's normalisation error would distort them.
    normalised = log_softmax(logprobs.astype(np.float64), axis=-1)
    first = normalised[::2]
    second = normalised[1::2]
    with np.errstate(invalid="ignore"):  # a token that is ruled out has minus infinity in both
        terms = np.where(np.isfinite(first), np.exp(first) * (first - second), 0)
    return terms.sum(-1) / np.log(2)


def _try_changes(
    exam: Examination, fold: int, layer: int, erasers: dict[str, StateChange], items: list[int], tally: _Tally
) -> None:
    """Run subspace ablations on `items`, and activation patches on those answered wrongly. Results go into `tally`."""
    wrong = [item for item in items if (exam.readings.margin[item] > 0) != exam.labels[item]]
    patches = {item: _patches(exam, fold, layer, item) for item in wrong}
    trials = {(name, item): change for name, change in erasers.items() for item in items}
    trials |= {(name, item): change for item in wrong for name, change in patches[item].items()}
    outcomes = _run(exam, layer, trials)

    probe = exam.fitted[fold].probes[layer]
    for name in erasers:
        lesioned = [outcomes[name, item] for item in items]
        kl_bits = pair_kl_bits(np.array([outcome.logprobs for outcome in lesioned]))
        output_is_right = np.array([outcome.is_right for outcome in lesioned])
        probe_is_right = (probe.margin(np.array([outcome.state for outcome in lesioned])) > 0) == exam.labels[items]
        accuracies = [is_right.reshape(-1, 2).mean(axis=1) for is_right in (output_is_right, probe_is_right)]
        tally.lesions[name].extend(np.column_stack([kl_bits, *accuracies]))
    tally.stories += [exam.items[item].group for item in items[::2]]

    for item in wrong:
        if outcomes[INTACT, item].is_right:  # rounding tipped a near-tie, which must not count as a correction
            continue
        tally.patched.append(item)
        for name in patches[item]:
            tally.corrected[name].append(outcomes[name, item].is_right)


def _run(exam: Examination, layer: int, trials: dict[tuple[str, int], StateChange]) -> dict[tuple[str, int], _Outcome]:
    """Run the model on each (intervention name, item), with its hidden state edited at `layer`."""
    keys = list(trials)
    prompts = [exam.prompts[item] for _, item in keys]
    requests = [StateRequest(prompt.ids, Edit(layer, trials[key])) for key, prompt in zip(keys, prompts, strict=True)]
    outcomes = {}
    with naming_items([prompt.name for prompt in prompts]):
        for index, last_token in exam.reader.backend.hidden_states(requests):
            yes, no = prompts[index].answers.logprobs(last_token.logprobs)
            is_right = bool(yes > no) == exam.labels[keys[index][1]]
            outcomes[keys[index]] = _Outcome(last_token.states[layer].copy(), last_token.logprobs, is_right)
    return outcomes


def _erasers(exam: Examination, fold: int, layer: int, rank: int) -> dict[str, StateChange]:
    states = exam.readings.states[:, layer]
    train = np.flatnonzero(exam.fitted[fold].rows)
    bases = {"commonsense": pair_subspace(states[train], rank)}
    nonsense = [index for index, item in enumerate(exam.items) if item.arm == NONSENSE]
    if nonsense:
        bases["nonsense"] = pair_subspace(states[nonsense], rank)
    bases["random"] = random_subspace(exam.settings.rng("subspace", fold), len(bases["commonsense"]), states.shape[1])
    centre = states[train].mean(axis=0)
    erasers = {name: projecting_out(basis, centre) for name, basis in bases.items()}
    return {INTACT: lambda state: state, **erasers, "leace": leace(states[train], exam.labels[train])}


def _twin(exam: Examination, item: int) -> int:
    """Return the index of the commonsense training item that an anti-commonsense test item was derived from."""
    return next(index for index, other in enumerate(exam.train) if other.id == exam.items[item].twin)


def _patches(exam: Examination, fold: int, layer: int, item: int) -> dict[str, StateChange]:
    states = exam.readings.states[:, layer]
    train = np.flatnonzero(exam.fitted[fold].rows)
    same_label = exam.labels[train] == exam.labels[item]
    shift = states[train[same_label]].mean(axis=0) - states[train[~same_label]].mean(axis=0)
    stranger = int(exam.settings.rng("donor", exam.items[item].id).choice(train))
    return {
        "matched_donor": lambda _: states[_twin(exam, item)],
        "mean_direction": lambda state: state + shift,
        "random_donor": lambda _: states[stranger],
        "self": lambda _: states[item],
    }


def _describe_lesions(tally: _Tally) -> dict[str, Any]:
    intact_kl = np.array([kl_bits for kl_bits, _, _ in tally.lesions[INTACT]])
    described = {}
    for name, pairs in tally.lesions.items():
        kl_bits, output_accuracy, probe_accuracy = np.transpose(pairs)
        change = ratio(kl_bits - intact_kl, intact_kl, tally.stories)
        if change.lo is not None:
            change = replace(change, lo=max(change.lo, -1.0))
        described[name] = {
            "kl_bits": float(kl_bits.mean()),
            "kl_change": change,
            "output_acc": share(output_accuracy, tally.stories),
            "probe_acc": share(probe_accuracy, tally.stories),
        }
    return described


def _describe_patches(exam: Examination, tally: _Tally) -> dict[str, Any]:
    stories: Sequence[str] = [exam.items[item].group for item in tally.patched]
    twins = [_twin(exam, item) for item in tally.patched]
    return {
        "items": len(tally.patched),
        "matched_donor_acc": share((exam.readings.margin[twins] > 0) == exam.labels[twins], stories),
        "corrected": {name: share(np.array(corrected), stories) for name, corrected in tally.corrected.items()},
    }
