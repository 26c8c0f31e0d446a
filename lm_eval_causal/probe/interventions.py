"""Does the model use what the probe reads? Lesions and patches of the last token's state, at one layer a fold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.probe.estimates import ratio, share
from lm_eval_causal.probe.examination import Examination
from lm_eval_causal.probe.items import NONSENSE, TEST
from lm_eval_causal.probe.layers import Edit
from lm_eval_causal.probe.reader import answer_logprobs, require_finite
from lm_eval_causal.probe.subspaces import Change, leace, pair_subspace, projecting_out, random_subspace

INTACT = "intact"
_PAIRS_AT_ONCE = 32  # each holds a row of logits for every condition


def intervene(exam: Examination, rank: int, layer: int | None = None) -> dict[str, Any]:
    """Both experiments in one pass over the test items. `layer` counts from 1; None takes each fold's own choice."""
    layers = [fold.layer if layer is None else layer - 1 for fold in exam.fitted]
    lesions: dict[str, list[tuple[float, ...]]] = defaultdict(list)  # by pair: KL, output right, probe right
    patches: dict[str, list[bool]] = defaultdict(list)  # by wrongly answered item: right afterwards
    stories, patched = [], []
    for number, at in enumerate(progress_bar("Lesions and patches", len(layers), "folds", iterable=layers)):
        erasers, tested = _erasers(exam, number, at, rank), exam.places(number, TEST)
        for start in range(0, len(tested), 2 * _PAIRS_AT_ONCE):
            places = tested[start : start + 2 * _PAIRS_AT_ONCE]
            wrong = [place for place in places if (exam.readings.margin[place] > 0) != exam.labels[place]]
            trials = [(name, place, change) for name, change in erasers.items() for place in places]
            trials += [(name, place, change) for place in wrong for name, change in _patches(exam, number, at, place)]
            states, logprobs, right = _try(exam, at, trials)
            for name in erasers:
                rows = [row for row, trial in enumerate(trials) if trial[0] == name]
                probed = (exam.fitted[number].probes[at].margin(states[rows]) > 0) == exam.labels[places]
                by_pair = (values.reshape(-1, 2).mean(axis=1) for values in (right[rows], probed))
                lesions[name] += zip(pair_kl_bits(logprobs[rows]), *by_pair, strict=True)
            # Rounding can tip a near-tie from one pass to the next, which must not count as a correction.
            wrong = [place for place in wrong if not right[places.index(place)]]  # the intact trials come first
            for (name, place, _), corrected in zip(trials, right, strict=True):
                if name not in erasers and place in wrong:
                    patches[name].append(corrected)
            stories += [exam.items[place].group for place in places[::2]]
            patched += wrong
    shown = [at + 1 for at in layers]
    return {
        "lesion": {
            "layers": shown,
            "fixed": layer is not None,
            "rank": rank,
            "conditions": _describe_lesions(lesions, stories),
        },
        "patching": {"layers": shown, **_describe_patches(exam, patches, patched)},
    }


def pair_kl_bits(logprobs: Tensor) -> np.ndarray:
    """KL(row 0 || row 1), KL(row 2 || row 3)...: from each pair's true question to its reverse."""
    # The divergences are tiny, so float32's error in each row's total would show.
    first, second = (rows.double().log_softmax(-1) for rows in (logprobs[::2], logprobs[1::2]))
    return torch.where(first.isfinite(), first.exp() * (first - second), 0).sum(-1).numpy() / np.log(2)


def _erasers(exam: Examination, fold: int, layer: int, rank: int) -> dict[str, Change]:
    states, train = exam.readings.states[:, layer], np.flatnonzero(exam.fitted[fold].rows)
    bases = {"commonsense": pair_subspace(states[train], rank)}
    if nonsense := [place for place, item in enumerate(exam.items) if item.arm == NONSENSE]:
        bases["nonsense"] = pair_subspace(states[nonsense], rank)
    bases["random"] = random_subspace(exam.settings.rng("subspace", fold), len(bases["commonsense"]), states.shape[1])
    centre = states[train].mean(axis=0)
    erasers = {name: projecting_out(basis, centre) for name, basis in bases.items()}
    return {INTACT: lambda state: state, **erasers, "leace": leace(states[train], exam.labels[train])}


def _twin(exam: Examination, place: int) -> int:
    return next(other for other, item in enumerate(exam.train) if item.id == exam.items[place].twin)


def _patches(exam: Examination, fold: int, layer: int, place: int) -> list[tuple[str, Change]]:
    states, train = torch.from_numpy(exam.readings.states[:, layer]), np.flatnonzero(exam.fitted[fold].rows)
    agree = exam.labels[train] == exam.labels[place]
    shift = states[train[agree]].mean(dim=0) - states[train[~agree]].mean(dim=0)
    stranger = int(exam.settings.rng("donor", exam.items[place].id).choice(train))
    return [
        ("matched_donor", lambda _: states[_twin(exam, place)]),
        ("mean_direction", lambda state: state + shift),
        ("random_donor", lambda _: states[stranger]),
        ("self", lambda _: states[place]),
    ]


def _try(
    exam: Examination, layer: int, trials: Sequence[tuple[str, int, Change]]
) -> tuple[np.ndarray, Tensor, np.ndarray]:
    """After each change: the state at `layer`, the next token's log-probabilities, and whether the answer is right."""
    prompts = [exam.prompts[place] for _, place, _ in trials]
    edits = [Edit(layer, change) for _, _, change in trials]
    order, states, logprobs = [], [], []
    for rows, found, logits in exam.reader.capture.run([prompt.ids for prompt in prompts], edits):
        require_finite([prompts[row].name for row in rows], found, logits)
        order += rows
        states.append(found[:, layer])
        logprobs.append(logits.log_softmax(-1))
    back = np.argsort(order)
    ordered = torch.cat(logprobs)[back]
    yes, no = answer_logprobs(ordered, prompts[0].answers)
    return torch.cat(states)[back].numpy(), ordered, (yes > no).numpy() == exam.labels[[trial[1] for trial in trials]]


def _describe_lesions(lesions: dict[str, list[tuple[float, ...]]], stories: list[str]) -> dict[str, Any]:
    intact = np.array(lesions[INTACT])[:, 0]
    described = {}
    for name, rows in lesions.items():
        kl, output, probe = np.transpose(rows)
        change = ratio(kl - intact, intact, stories)
        described[name] = {
            "kl_bits": float(kl.mean()),
            "kl_change": asdict(change if change.lo is None else replace(change, lo=max(change.lo, -1.0))),
            "output_acc": asdict(share(output, stories)),
            "probe_acc": asdict(share(probe, stories)),
        }
    return described


def _describe_patches(exam: Examination, patches: dict[str, list[bool]], places: list[int]) -> dict[str, Any]:
    stories = [exam.items[place].group for place in places]
    twins = [_twin(exam, place) for place in places]
    donors = share((exam.readings.margin[twins] > 0) == exam.labels[twins], stories)
    corrected = {name: asdict(share(np.array(right), stories)) for name, right in patches.items()}
    return {"items": len(places), "matched_donor_acc": asdict(donors), "corrected": corrected}
