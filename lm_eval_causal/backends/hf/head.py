"""From final hidden states to the log-probabilities of given tokens, holding few logits at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import get_ident
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from lm_eval_causal.backends.base import NotFinite
from lm_eval_causal.backends.hf.devices import input_device
from lm_eval_causal.backends.hf.matmul import Linear
from lm_eval_causal.core.errors import ModelError

_LOG2_E = 1 / math.log(2)
_CPU_COLUMNS = 1024  # of the vocabulary at a time: the logits then stay in the processor's cache
_GPU_COLUMNS = 16384
_LOGITS = 1 << 25  # held at once


class StopPass(Exception):
    """Ends a forward pass that has given all that is needed of it."""


class Head:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.module = model.get_output_embeddings()
        if self.module is None:
            raise ModelError(
                f"{type(model).__name__} has no language-model head. "
                "Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        self.device = input_device(model)
        # accelerate's hook, which only moves tensors between devices, keeps the `forward` that it wraps.
        forward = getattr(self.module, "_old_forward", self.module.forward)
        self._plain_linear = type(self.module) is nn.Linear and getattr(forward, "__func__", None) is nn.Linear.forward

    def states(self, **inputs: Any) -> Tensor:
        """Run the model up to its head, and return what the head would have received."""
        received, thread = [], get_ident()

        def capture(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            if get_ident() == thread:
                received.append(args[0])
                raise StopPass

        with self.module.register_forward_pre_hook(capture), suppress(StopPass):
            self.model(**inputs, use_cache=False)
        if not received:
            raise ModelError(f"{type(self.model).__name__} never calls its output embeddings, so it is not supported.")
        return received[0]

    def logprobs(self, states: Tensor, targets: Tensor) -> Tensor:
        """(N, width) and (N,) to (N,) natural-log probabilities, as float64 on the CPU."""
        if self._slices:
            rows, reduce = _LOGITS // len(self._slices[0].weight), self._by_slices
        else:
            rows, reduce = max(1, _LOGITS // self.model.get_input_embeddings().num_embeddings), self._by_model
        return torch.cat([reduce(*chunk) for chunk in zip(states.split(rows), targets.split(rows), strict=True)])

    @contextmanager
    def generating(self, prompts: int) -> Iterator[None]:
        """Give logits for the last position only, and report a NaN, which would otherwise pass for a token."""
        finite: list[Tensor] = []  # read at the end, so that no step waits for a GPU

        def check(_: nn.Module, __: Any, logits: Tensor) -> Tensor:
            fine = logits.flatten(1).amax(-1).isfinite()
            finite.append(fine.view(prompts, -1).all(1))
            return logits.masked_fill_(~fine[:, None, None], 0)  # sampling from NaN would end the CUDA context

        last_only = self.module.register_forward_pre_hook(lambda _, args: (args[0][:, -1:],))
        with last_only, self.module.register_forward_hook(check):
            yield
        if finite and not all(rows := torch.stack(finite).all(0).tolist()):
            raise NotFinite(rows.index(False))

    @property
    def sliced(self) -> bool:
        """Whether `logprobs` leaves the model out, and so can run beside another pass."""
        return bool(self._slices)

    def one_token_logits(self) -> Tensor:
        token = torch.zeros((1, 1), dtype=torch.long, device=self.device)
        decoder = {"decoder_input_ids": token} if self.model.config.is_encoder_decoder else {}
        return self.model(input_ids=token, **decoder, use_cache=False).logits

    @cached_property
    def _slices(self) -> list[Linear]:
        """The head by slices of the vocabulary; none unless the model returns a linear head's output untouched."""
        if not self._plain_linear or self.module._forward_hooks:
            return []
        with align_module_device(self.module):  # which fetches offloaded weights
            weight, bias = self.module.weight, self.module.bias
        marker = torch.linspace(-100, 100, len(weight), device=weight.device).to(weight.dtype)[None, None]
        with self.module.register_forward_hook(lambda *_: marker.clone()):
            if not torch.equal(self.one_token_logits().float().to(marker.device), marker.float()):
                return []
        size = _CPU_COLUMNS if weight.is_cpu else _GPU_COLUMNS
        columns = [slice(start, start + size) for start in range(0, len(weight), size)]
        return [Linear(weight[part], None if bias is None else bias[part]) for part in columns]

    def _by_slices(self, states: Tensor, targets: Tensor) -> Tensor:
        size, device = len(self._slices[0].weight), self._slices[0].weight.device
        states, column = states.to(device), (targets % size)[:, None].to(device, non_blocking=device.type == "cuda")
        chosen, shifts, sums = [], [], []
        for linear in self._slices:
            logits = linear(states).float()
            chosen.append(logits.gather(1, column.clamp(max=logits.shape[1] - 1)))
            # In base 2, because PyTorch's exp2 is several times faster than its exp on some processors.
            shifts.append(logits.amax(1, keepdim=True) * _LOG2_E)
            sums.append(torch.add(-shifts[-1], logits, alpha=_LOG2_E, out=logits).exp2_().sum(1, keepdim=True))
        logit, shift, total = torch.cat([*chosen, *shifts, *sums], 1).cpu().double().chunk(3, 1)
        normalizer = (shift / _LOG2_E + total.log()).logsumexp(1)
        return (logit.gather(1, targets[:, None] // size)[:, 0] - normalizer).clamp(max=0)

    def _by_model(self, states: Tensor, targets: Tensor) -> Tensor:
        """Slip the states into a one-token pass, so that the model applies its own scaling, bias and soft-capping."""
        with self.module.register_forward_pre_hook(lambda *_: (states[None],)):
            logprobs = self.one_token_logits()[0].float().log_softmax(-1)
        return logprobs.gather(1, targets.to(logprobs.device)[:, None])[:, 0].cpu().double()
