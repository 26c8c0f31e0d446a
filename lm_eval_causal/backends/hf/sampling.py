"""Samples a batch's next tokens. Each sequence has its own random generator, so batching does not change its sample."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids

# Each sampling setting's logits warper class, and a test of whether a value needs it, in transformers' order.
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
    """Build transformers' logits warpers (temperature, top-k and so on) for these settings, in transformers' order."""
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
        """Sample one token for each sequence index in `rows`, from `logits` (len(rows), vocabulary)."""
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
        """Act as a logits processor: sample a token and set all others to -inf, so that greedy `generate` picks it."""
        return torch.full_like(scores, -torch.inf).scatter_(1, self.draw(scores, range(len(scores)))[:, None], 0)


def _quantile_tokens(chances: Tensor, levels: Tensor) -> Tensor:
    """Inverse transform sampling: for each distribution, the first token whose CDF reaches its draw in `levels`."""
    cumulative = chances.cumsum(-1).masked_fill_(chances == 0, 0)  # so rounding cannot select an excluded token
    return (cumulative >= levels[:, None] * cumulative.amax(-1, keepdim=True)).byte().argmax(-1)


class RepetitionPenalty:
    """Applies transformers' repetition penalty on the device, over consecutive decoding steps and draft tokens.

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
        """Add each sequence's latest input token (`fed`) to the penalised tokens, and return the penalised `logits`."""
        self._seen = torch.cat([self._seen, fed[:, None]], dim=1)
        return self._processor(self._seen, logits.float())
