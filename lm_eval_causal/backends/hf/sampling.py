"""Choosing the next tokens of a batch. Each row has a random stream of its own, so it samples as it would alone."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids

# In the order in which transformers applies them: each setting's class, and the values that need it.
_WARPERS: dict[str, tuple[Any, Any]] = {
    "temperature": (transformers.TemperatureLogitsWarper, lambda value: value != 1),
    "top_k": (transformers.TopKLogitsWarper, lambda value: value != 0),
    "top_p": (transformers.TopPLogitsWarper, lambda value: value < 1),
    "min_p": (transformers.MinPLogitsWarper, lambda value: True),
    "typical_p": (transformers.TypicalLogitsWarper, lambda value: value < 1),
    "epsilon_cutoff": (transformers.EpsilonLogitsWarper, lambda value: 0 < value < 1),
}
_DEFAULTS = {"top_k": 50}  # as in transformers

SAMPLING = frozenset({"do_sample", *_WARPERS})
LOOP_SETTINGS = SAMPLING | {"repetition_penalty"}  # those that our generation loop applies itself


def warpers(decoding: Decoding) -> list[Any]:
    """The steps of transformers that reshape the logits under these settings, in its order."""
    settings = {**_DEFAULTS, **decoding.settings}
    named = [(*_WARPERS[name], settings[name]) for name in _WARPERS if name in settings]
    return [kind(value) for kind, is_needed, value in named if is_needed(value)]


class Sampler:
    """Samples the next tokens of a batch, with one random stream for each of `seeds`."""

    def __init__(self, decoding: Decoding, seeds: Sequence[int], device: torch.device) -> None:
        self._warpers = warpers(decoding)
        self._device = device
        self._in_one_call = profile_of(device).samples_in_one_call
        self._streams: list[Any] = [
            random.Random(seed) if self._in_one_call else torch.Generator(device).manual_seed(seed) for seed in seeds
        ]

    def draw(self, logits: Tensor, rows: Sequence[int]) -> Tensor:
        """A token for each of the batch's `rows`, from their logits (len(rows), vocabulary)."""
        scores = logits.to(self._device, torch.float32)
        for warp in self._warpers:
            scores = warp(None, scores)
        chances = scores.softmax(-1)
        streams = [self._streams[row] for row in rows]
        if self._in_one_call:
            return _quantile_tokens(chances, to_device([1 - stream.random() for stream in streams], self._device))
        by_row = zip(chances, streams, strict=True)
        return torch.cat([torch.multinomial(row, 1, generator=stream) for row, stream in by_row])

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """As a logits processor of greedy `generate`: it leaves only the drawn token."""
        return torch.full_like(scores, -torch.inf).scatter_(1, self.draw(scores, range(len(scores)))[:, None], 0)


def _quantile_tokens(chances: Tensor, levels: Tensor) -> Tensor:
    """Inverse transform sampling: each row's first token at which the cumulative probability reaches its level."""
    cumulative = chances.cumsum(-1).masked_fill_(chances == 0, 0)  # so rounding cannot select an excluded token
    return (cumulative >= levels[:, None] * cumulative.amax(-1, keepdim=True)).byte().argmax(-1)


class RepetitionPenalty:
    """Applies transformers' repetition penalty to the steps between two reads of the generation loop.

    Args:
        penalty: The setting `repetition_penalty`.
        sequences: For each answer, all the tokens that its decoder has been given or has written.
        drafts: For each answer, its drafted tokens. Each has a row of logits, after that of the answer's last token.
        device: Where the logits are.
    """

    def __init__(self, penalty: float, sequences: Sequence[Ids], drafts: Sequence[Ids], device: torch.device) -> None:
        self._processor = transformers.RepetitionPenaltyLogitsProcessor(float(penalty))
        rows = []
        for sequence, draft in zip(sequences, drafts, strict=True):
            distinct = tuple(set(sequence))
            rows += [distinct + draft[:length] for length in range(len(draft) + 1)]
        width = max(map(len, rows))
        self._seen = to_device([row + row[:1] * (width - len(row)) for row in rows], device)

    def apply(self, logits: Tensor, fed: Tensor) -> Tensor:
        """Return one step's logits (rows, vocabulary) with the penalty. `fed` has the token that each row read."""
        self._seen = torch.cat([self._seen, fed[:, None]], dim=1)
        return self._processor(self._seen, logits.float())
