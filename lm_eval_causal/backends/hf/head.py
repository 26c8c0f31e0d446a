"""Applies a model's LM head to final hidden states to get log-probabilities, with few logits in memory at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from lm_eval_causal.backends.base import States
from lm_eval_causal.backends.hf.devices import input_device, profile_of, to_device
from lm_eval_causal.backends.hf.finite import refusing_broken_logits
from lm_eval_causal.backends.hf.matmul import Linear
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats

HEAD_TOKENS = 256  # the head reads all its weights in each call, so callers collect this many tokens for one
_LOG2_E = 1 / math.log(2)
_LOGITS = 1 << 25  # held at once
_SMALL_LOGIT = 2.0**-10  # soft-capping leaves it unchanged, so it reveals a scale
_LARGE_LOGIT = 2.0**15  # soft-capping turns it into the cap


class StopPass(Exception):
    """Raised to end a forward pass early, once its results have been captured."""


class _Squash(NamedTuple):
    """A model's transformation of its logits after the LM head: multiply by `scale`, then soft-cap (tanh) at `cap`."""

    scale: float
    cap: float | None

    def apply(self, logits: Tensor) -> Tensor:
        """Transform the logits in place."""
        if self.cap is not None:
            return logits.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == 1 else logits.mul_(self.scale)


class Head:
    """Runs a model's LM head separately from its body, so that logits are computed only at the positions needed."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.module = model.get_output_embeddings()
        if self.module is None:
            raise ModelError(
                f"{type(model).__name__} has no language-model head. "
                "Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        self.device = input_device(model)
        # Look past accelerate's hook, which only moves tensors between devices, to the LM head's original `forward`.
        forward = getattr(self.module, "_old_forward", self.module.forward)
        self._plain_linear = type(self.module) is nn.Linear and getattr(forward, "__func__", None) is nn.Linear.forward

    def states(self, **inputs: Any) -> Tensor:
        """Run the model on `inputs`, stopping before the LM head, and return the final hidden states."""
        received = []

        def capture(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            received.append(args[0])
            raise StopPass

        with self.module.register_forward_pre_hook(capture), suppress(StopPass):
            self.model(**{"use_cache": False} | inputs)
        if not received:
            raise ModelError(f"{type(self.model).__name__} never calls its output embeddings, so it is not supported.")
        return received[0]

    def states_and_output(self, **inputs: Any) -> tuple[Tensor, Any]:
        """Return the final hidden states and the model's output object (for its KV cache), without computing logits."""
        received = []

        def capture(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            received.append(args[0])
            return args[0][:, :0]

        with self.module.register_forward_pre_hook(capture):
            output = self.model(**inputs)
        return received[0], output

    def logprobs(self, states: Tensor, targets: Sequence[int], rows: Sequence[int] | None = None) -> Floats:
        """Return an array (2, targets): the log-probability of each target token, and of the top-1 token there.

        Args:
            states: The head's input, (tokens, width).
            targets: Token ids.
            rows: For each target, the row of `states` that predicts it. By default, each has its own, in order.
        """
        distinct_rows, row_of_target = np.unique(np.arange(len(targets)) if rows is None else rows, return_inverse=True)
        target_ids = np.asarray(targets)
        compute = self._by_slices if self._slices else self._by_model
        columns = len(self._slices[0].weight) if self._slices else self._vocabulary_size
        step = max(1, _LOGITS // columns)
        values = np.empty((2, len(targets)))
        for start in range(0, len(distinct_rows), step):
            chunk = states[to_device(distinct_rows[start : start + step].tolist(), states.device)]
            in_chunk = (start <= row_of_target) & (row_of_target < start + step)
            values[:, in_chunk] = compute(chunk, (row_of_target[in_chunk] - start).tolist(), target_ids[in_chunk])
        return values

    def of_answers(self, states: Tensor, answers: Sequence[Ids]) -> list[Floats]:
        """Score several answers from their concatenated final hidden states. Returns an array (2, tokens) for each: the
        log-probabilities of its own tokens, and of the top-1 tokens.
        """
        values = self.logprobs(states, [token for answer in answers for token in answer])
        ends = np.cumsum([len(answer) for answer in answers])
        return np.split(values, ends[:-1], axis=1)

    def distributions(self, states: Tensor) -> Iterator[States]:
        """Yield the log-probabilities over the whole vocabulary for each final hidden state in `states`."""
        for chunk in states.split(max(1, _LOGITS // self._vocabulary_size)):
            parts = list(self._logits_by_slice(chunk)) if self._slices else [self._logits_by_model(chunk)]
            yield from torch.cat(parts, 1).float().log_softmax(-1).cpu().numpy()

    @contextmanager
    def generating(self, prompts: int) -> Iterator[None]:
        """Around transformers' `generate`: compute only the last position's logits, and report any NaN among them."""
        last_only = self.module.register_forward_pre_hook(lambda _, args: (args[0][:, -1:],))
        with last_only, refusing_broken_logits(self.model, prompts):
            yield

    @property
    def sliced(self) -> bool:
        """Whether the logits are computed by slices of the vocabulary, without the model's own code."""
        return bool(self._slices)

    def one_token_logits(self) -> Tensor:
        """Run the model on one dummy token, and return its logits. Callers hook in hidden states of their own."""
        token = torch.zeros((1, 1), dtype=torch.long, device=self.device)
        decoder = {"decoder_input_ids": token} if self.model.config.is_encoder_decoder else {}
        return self.model(input_ids=token, **decoder, use_cache=False).logits

    @property
    def _vocabulary_size(self) -> int:
        return self.model.get_input_embeddings().num_embeddings

    @cached_property
    def _squash(self) -> _Squash | None:
        """Measure the scale and soft cap that the model applies to its logits. None if its LM head is not a plain
        linear layer, or if it transforms the logits in another way.
        """
        if not self._plain_linear or self.module._forward_hooks:
            return None
        marker = torch.linspace(-100, 100, self.module.out_features, dtype=torch.float32)
        marker[0], marker[1] = _SMALL_LOGIT, _LARGE_LOGIT
        with overridden(self.module, "forward", lambda states: marker.to(states.device, copy=True)[None, None]):
            returned = self.one_token_logits().flatten().float().cpu()
        scale = float(returned[0]) / _SMALL_LOGIT
        largest = float(returned[1])
        squash = _Squash(scale, cap=largest if 0 < largest < scale * _LARGE_LOGIT / 2 else None)
        fits = returned.shape == marker.shape and torch.allclose(squash.apply(marker), returned, rtol=1e-6, atol=1e-6)
        return squash if fits else None

    @cached_property
    def _slices(self) -> list[Linear]:
        """Split the LM head into linear layers over vocabulary chunks. Empty if it is not a plain linear head with a
        known logit scale and soft cap.
        """
        if self._squash is None:
            return []
        with align_module_device(self.module):  # which fetches offloaded weights
            weight = self.module.weight
            bias = self.module.bias
        size = profile_of(weight.device).head_columns
        columns = [slice(start, start + size) for start in range(0, len(weight), size)]
        return [Linear(weight[part], None if bias is None else bias[part]) for part in columns]

    def _logits_by_slice(self, states: Tensor) -> Iterator[Tensor]:
        assert self._squash
        states = states.to(self._slices[0].weight.device)
        for linear in self._slices:
            yield self._squash.apply(linear(states).float())

    def _by_slices(self, states: Tensor, rows: list[int], targets: np.ndarray) -> Floats:
        """Compute log-probabilities one vocabulary chunk at a time, from its target logits, maximum and sum of exps."""
        slice_size = len(self._slices[0].weight)
        device = self._slices[0].weight.device
        row_indices = to_device(rows, device)
        column_indices = to_device((targets % slice_size).tolist(), device)
        candidates = []
        maxima = []
        sums = []
        for logits in self._logits_by_slice(states):
            candidates.append(logits[row_indices, column_indices.clamp(max=logits.shape[1] - 1)])
            maxima.append(logits.amax(1))
            # Sum the exponentials in base 2, as PyTorch's exp2 is several times faster than exp on some processors.
            shift = maxima[-1][:, None] * _LOG2_E
            sums.append(torch.add(-shift, logits, alpha=_LOG2_E, out=logits).exp2_().sum(1))

        maximum = torch.stack(maxima).cpu()  # (slices, rows)
        shifts = (maximum * _LOG2_E).double() / _LOG2_E  # rounded as they were above
        normalizer = (shifts + torch.stack(sums).cpu().double().log()).logsumexp(0).numpy()[rows]
        target_logits = torch.stack(candidates).cpu().numpy()[targets // slice_size, np.arange(len(targets))]
        best_logits = maximum.amax(0).numpy()[rows]
        return np.minimum(np.stack([target_logits, best_logits]) - normalizer, 0)

    def _by_model(self, states: Tensor, rows: list[int], targets: np.ndarray) -> Floats:
        logprobs = self._logits_by_model(states).float().log_softmax(-1)
        row_indices = to_device(rows, logprobs.device)
        of_targets = logprobs[row_indices, to_device(targets.tolist(), logprobs.device)]
        return torch.stack([of_targets, logprobs.amax(1)[row_indices]]).cpu().double().numpy()

    def _logits_by_model(self, states: Tensor) -> Tensor:
        """Compute logits with the model's own code, by swapping `states` in as the LM head's input in a dummy pass."""
        with self.module.register_forward_pre_hook(lambda *_: (states[None],)):
            return self.one_token_logits()[0]
