"""The reference runner: one ordinary forward pass per request. It suits any model, and faster runners must match it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.generation import generate
from lm_eval_causal.backends.hf.head import HEAD_TOKENS, Head
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule


class PlainPath:
    """Runs `model` with ordinary forward passes, but applies its LM head only at the positions that are scored."""

    def __init__(self, model: Any, head: Head) -> None:
        self.model = model
        self.head = head

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Yield each request's index and log-probabilities (2, tokens): of its answer, and of the top-1 tokens."""
        waiting: dict[int, Tensor] = {}
        for index, request in enumerate(requests):
            waiting[index] = self.answer_states(request)
            if sum(map(len, waiting.values())) >= HEAD_TOKENS or index == len(requests) - 1:
                answers = [requests[index].answer for index in waiting]
                yield from zip(waiting, self.head.of_answers(torch.cat(list(waiting.values())), answers), strict=True)
                waiting = {}

    def generate_batch(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> list[list[int]]:
        """Call transformers' `generate` on a left-padded batch. With several requests, each prompt plus answer must fit
        in `self_check.padded_length` tokens, beyond which padding may change the answers.
        """
        inputs = self.left_padded([request.prompt for request in requests])
        if requests[0].start:
            inputs["decoder_input_ids"] = to_device([request.start for request in requests], self.head.device)
        return generate(self.head, inputs, decoding, stop, [request.seed for request in requests])

    def left_padded(self, prompts: Sequence[Ids]) -> dict[str, Tensor]:
        """Left-pad each prompt with its own first token, so that a repetition penalty counts no new token."""
        width = max(map(len, prompts))
        ids = [prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts]
        is_real = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        return {"input_ids": to_device(ids, self.head.device), "attention_mask": to_device(is_real, self.head.device)}

    def answer_states(self, request: ScoreRequest) -> Tensor:
        """Return the final hidden states (answer tokens, width) from which the LM head predicts each answer token."""
        prompt, answer, start = request
        if start:
            inputs = {"input_ids": prompt, "decoder_input_ids": start + answer[:-1]}
        else:
            inputs = {"input_ids": prompt + answer[:-1]}
        tensors = {name: to_device([ids], self.head.device) for name, ids in inputs.items()}
        states = self.head.states(**tensors, attention_mask=torch.ones_like(tensors["input_ids"]))
        return states[0, -len(answer) :].clone()  # a view would keep the prompt's states alive
