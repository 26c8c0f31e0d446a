"""Runs encoder-decoder models so that each prompt is encoded once, and its keys and values serve all its answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.hf.attention import AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.batching import batches
from lm_eval_causal.backends.hf.devices import padded, profile_of, to_device, unpadded
from lm_eval_causal.backends.hf.generation import generate
from lm_eval_causal.backends.hf.generation_loop import Generated, GenerationLoop
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.kernels import (
    AttentionSpec,
    KeysAndValues,
    attend_to_self,
    attend_to_shared,
    final_output,
)
from lm_eval_causal.backends.hf.slots import AttentionCall, Slots
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule

_MOST_PADDING = 24  # tokens of one answer: with more, another pass is cheaper
_SURVEY_TOKENS = 8  # positions whose keys are kept when the decoder's attention is surveyed


class Seq2SeqPath:
    """Scores and generates with an encoder-decoder model.

    Args:
        model: An encoder-decoder model that uses transformers' attention interface.
        head: Its output layer.
        pass_tokens: The most answer tokens in one forward pass.
    """

    def __init__(self, model: Any, head: Head, pass_tokens: int) -> None:
        self.model = model
        self.head = head
        self.attention = AttentionOverride(model)
        self.pass_tokens = min(pass_tokens, profile_of(head.device).pass_tokens)
        self._kept_from_generation: dict[Ids, Tensor] = {}  # the encodings of the prompts that are scored next

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Yield each request's index and log-probabilities (2, tokens): of its answer, and of the top-1 tokens."""
        by_prompt = defaultdict(list)
        for index, request in enumerate(requests):
            by_prompt[request.prompt].append(index)
        for prompt, indices in by_prompt.items():
            for position, values in self._score_under(prompt, [requests[index] for index in indices]):
                yield indices[position], values

    @cached_property
    def can_generate(self) -> bool:
        """Whether our generation loop can run this model: its decoder must encode position only as a bias, like T5."""
        causal_calls = [call for call in self.attention_calls(_SURVEY_TOKENS) if call.spec.causal]
        keys = causal_calls[0].key  # of one token at several positions
        spread = (keys.float() - keys[:, :, :1].float()).norm()
        keys_ignore_position = bool(spread <= 4 * torch.finfo(keys.dtype).eps * keys.float().norm())
        return keys_ignore_position and all(call.spec.bias is not None for call in causal_calls)

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule, budget: int, shared: int
    ) -> Iterator[Generated]:
        """Generate by continuous batching, within `budget` tokens. The shared prefix length `shared` must be 0 here."""
        self._kept_from_generation = {}
        return GenerationLoop(self, self._prefill, requests, decoding, budget, shared).run(stop)

    def generate_batch(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> list[list[int]]:
        """Call transformers' `generate`, for the models and settings that our own generation loop does not support."""
        prompts = [request.prompt for request in requests]
        self._kept_from_generation = {prompt: self._encode(prompt) for prompt in prompts}
        encoded = pad_sequence([self._kept_from_generation[prompt][0] for prompt in prompts], batch_first=True)
        inputs = {
            "input_ids": padded(prompts, self.head.device),  # only to name the device, which offloaded weights do not
            "encoder_outputs": BaseModelOutput(last_hidden_state=encoded),
            "attention_mask": padded([[1] * len(prompt) for prompt in prompts], self.head.device),
            "decoder_input_ids": to_device([request.start for request in requests], self.head.device),
        }
        return generate(self.head, inputs, decoding, stop, [request.seed for request in requests])

    # The methods below are the interface that `GenerationLoop`, our continuous-batching decoder, calls.

    def attention_calls(self, length: int) -> list[AttentionCall]:
        calls = []

        def survey(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if not spec.causal:
                spec = replace(spec, bias=None)
            calls.append(AttentionCall(spec, *KeysAndValues(key, value).between(0, _SURVEY_TOKENS)))
            return value.new_zeros(*query.shape[:3], value.shape[3])

        tokens = to_device([[0] * length], self.head.device)
        with self.attention.using(survey):
            self.head.states(encoder_outputs=self._placeholder, decoder_input_ids=tokens)
        return calls

    def _prefill(self, requests: Mapping[int, GenerateRequest], slots: Slots) -> None:
        """Encode each prompt, and store its keys and values in the KV cache. `requests` is keyed by cache slot."""

        def attention(slot: int, call: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            found = KeysAndValues(key, value)
            slots.fill(call, slot, found.between(0, -1) if spec.causal else found)
            return final_output(spec, attend_to_self(query, key, value, spec))

        for slot, request in requests.items():
            encoded = self._encode(request.prompt)
            self._kept_from_generation[request.prompt] = encoded
            start = to_device([request.start], self.head.device)
            with self.attention.using(partial(attention, slot)):
                self.head.states(encoder_outputs=BaseModelOutput(last_hidden_state=encoded), decoder_input_ids=start)

    def step_inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        return {"encoder_outputs": self._placeholder, "decoder_input_ids": tokens}

    def _score_under(self, prompt: Ids, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Score several answers to one `prompt`, whose cross-attention keys and values are computed only once."""
        encoded = self._kept_from_generation.pop(prompt, None)
        if encoded is None:
            encoded = self._encode(prompt)
        prompt_keys: dict[int, KeysAndValues] = {}  # by the number of each call of cross-attention

        def attention(call: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if spec.causal:
                return final_output(spec, attend_to_self(query, key, value, spec))
            if call not in prompt_keys:
                prompt_keys[call] = KeysAndValues(key.contiguous(), value.contiguous())
            return attend_to_shared(query, *prompt_keys[call], spec)

        rows = [request.start + request.answer[:-1] for request in requests]
        for batch in batches([len(row) for row in rows], self.pass_tokens, _MOST_PADDING):
            encoder_outputs = self._placeholder if prompt_keys else BaseModelOutput(last_hidden_state=encoded)
            tokens = padded([rows[index] for index in batch], self.head.device)
            with self.attention.using(attention):
                states = self.head.states(encoder_outputs=encoder_outputs, decoder_input_ids=tokens)
            if not prompt_keys:
                raise Unsupported("it does not use transformers' attention interface")
            # The decoder's start tokens are part of its input, but only the answer tokens after them are scored.
            scored = [slice(len(requests[index].start) - 1, len(rows[index])) for index in batch]
            answers = [requests[index].answer for index in batch]
            yield from zip(batch, self.head.of_answers(unpadded(states, scored), answers), strict=True)

    @cached_property
    def _placeholder(self) -> BaseModelOutput:
        """A dummy one-token encoder output, passed when the real cross-attention keys and values are already cached."""
        return BaseModelOutput(last_hidden_state=self._encode((0,)))

    def _encode(self, prompt: Ids) -> Tensor:
        # T5's layers share one non-contiguous position bias tensor. Cache a contiguous copy, so it is made only once.
        latest_bias: Tensor | None = None
        contiguous_bias: Tensor | None = None

        def attention(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            nonlocal latest_bias, contiguous_bias
            if spec.window:
                raise Unsupported("its encoder has a sliding window")
            if spec.bias is not None:
                if spec.bias is not latest_bias:
                    latest_bias = spec.bias
                    contiguous_bias = spec.bias.contiguous()
                spec = replace(spec, bias=contiguous_bias)
            return final_output(spec, attend_to_self(query, key, value, spec))

        with self.attention.using(attention):
            return self.model.get_encoder()(input_ids=to_device([prompt], self.head.device))[0]
