"""The fast path for encoder-decoder models: a prompt is encoded once, and its keys serve every answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from lm_eval_causal.backends.base import GenerateRequest, Ids
from lm_eval_causal.backends.hf.attention import AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.devices import padded, sent, unpadded
from lm_eval_causal.backends.hf.generation import generate
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.kernels import AttentionSpec, attend_to_self, attend_to_shared
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.stopping import StopRule


class Seq2SeqPath:
    def __init__(self, model: Any, head: Head) -> None:
        self.model, self.head, self.attention = model, head, AttentionOverride(model)
        self._generated: dict[Ids, Tensor] = {}  # the encodings of the last batch's prompts, which are scored next

    def states(self, prompt: Ids, start: Ids, batches: Sequence[Sequence[Ids]]) -> Iterator[Tensor]:
        encoded = self._generated.pop(prompt) if prompt in self._generated else self._encode(prompt)
        cross: dict[int, tuple[Tensor, Tensor]] = {}

        def attention(call: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if spec.causal:
                return attend_to_self(query, key, value, spec).output
            if call not in cross:
                cross[call] = key.contiguous(), value.contiguous()
            return attend_to_shared(query, *cross[call], spec).output

        for answers in batches:
            rows = [start + answer[:-1] for answer in answers]
            # Once the keys are kept, one encoder position stands in for all, so that they are not projected again.
            outputs = BaseModelOutput(last_hidden_state=encoded[:, :1] if cross else encoded)
            with self.attention.using(attention):
                states = self.head.states(encoder_outputs=outputs, decoder_input_ids=padded(rows, self.head.device))
            if not cross:
                raise Unsupported("it does not use transformers' attention interface")
            yield unpadded(states, list(map(len, rows)), len(start) - 1)  # forced tokens are fed but not scored

    def generate(self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule) -> list[list[int]]:
        prompts, seeds, starts = zip(*requests, strict=True)
        self._generated = {prompt: self._encode(prompt) for prompt in prompts}
        encoded = pad_sequence([self._generated[prompt][0] for prompt in prompts], batch_first=True)
        inputs = {
            "input_ids": padded(prompts, self.head.device),  # only to name the device, which offloaded weights do not
            "encoder_outputs": BaseModelOutput(last_hidden_state=encoded),
            "attention_mask": padded([[1] * len(prompt) for prompt in prompts], self.head.device),
            "decoder_input_ids": sent(starts, self.head.device),
        }
        return generate(self.head, inputs, decoding, stop, seeds)

    def _encode(self, prompt: Ids) -> Tensor:
        biases: list[Tensor] = []  # T5's layers share one strided bias: the last one seen, and a contiguous copy

        def attention(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if spec.window:
                raise Unsupported("its encoder has a sliding window")
            if spec.bias is not None:
                if not biases or biases[0] is not spec.bias:
                    biases[:] = spec.bias, spec.bias.contiguous()
                spec = replace(spec, bias=biases[1])
            return attend_to_self(query, key, value, spec).output

        with self.attention.using(attention):
            return self.model.get_encoder()(input_ids=sent([prompt], self.head.device))[0]
