"""The plain path: one ordinary forward pass for each request. It is right for every model, and checks the fast ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest, LastToken, ScoreRequest, SpanRequest, SpanStates, StateRequest
from lm_eval_causal.backends.hf.blocks import Blocks
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.generation import generate
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule

_HEAD_TOKENS = 256  # the head reads all its weights for each call, so it waits for this many answer tokens


class PlainPath:
    """Runs `model` as transformers does, apart from its `head`, which sees only the positions that are scored."""

    def __init__(self, model: Any, head: Head) -> None:
        self.model = model
        self.head = head

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """As `Backend.score_with_best`."""
        waiting: dict[int, Tensor] = {}
        for index, request in enumerate(requests):
            waiting[index] = self.answer_states(request)
            if sum(map(len, waiting.values())) >= _HEAD_TOKENS or index == len(requests) - 1:
                answers = [requests[index].answer for index in waiting]
                yield from zip(waiting, self.head.of_answers(torch.cat(list(waiting.values())), answers), strict=True)
                waiting = {}

    def hidden_states(self, requests: Sequence[StateRequest], blocks: Blocks) -> Iterator[tuple[int, LastToken]]:
        """As `StateBackend.hidden_states`."""
        for index, (prompt, edit) in enumerate(requests):
            with blocks.recording(len(prompt), [len(prompt) - 1], [edit]) as recorded:
                final_state = self.answer_states(ScoreRequest(prompt, answer=(0,)))
            (logprobs,) = self.head.distributions(final_state)
            yield index, LastToken(recorded.by_token()[0], logprobs)

    def span_states(self, requests: Sequence[SpanRequest], blocks: Blocks) -> Iterator[tuple[int, SpanStates]]:
        """As `StateBackend.span_states`."""
        for index, request in enumerate(requests):
            prompt, answer, start, end = request
            with blocks.summing(len(request.fed), [range(start, end)]) as recorded:
                final_states = self.answer_states(ScoreRequest(prompt, (*request.fed[len(prompt) :], 0)))
            logprobs = self.head.logprobs(final_states[: len(answer)], answer)[0]
            yield index, SpanStates(logprobs, recorded.by_token()[0] / (end - start))

    def generate_batch(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> list[list[int]]:
        """By transformers' `generate`. There may be several requests only within `self_check.padded_length`."""
        inputs = self.left_padded([request.prompt for request in requests])
        if requests[0].start:
            inputs["decoder_input_ids"] = to_device([request.start for request in requests], self.head.device)
        return generate(self.head, inputs, decoding, stop, [request.seed for request in requests])

    def left_padded(self, prompts: Sequence[Ids]) -> dict[str, Tensor]:
        """Each is padded with its own first token, which adds none to those that a repetition penalty counts."""
        width = max(map(len, prompts))
        ids = [prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts]
        is_real = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        return {"input_ids": to_device(ids, self.head.device), "attention_mask": to_device(is_real, self.head.device)}

    def answer_states(self, request: ScoreRequest) -> Tensor:
        """The head's input (answer tokens, width) that predicts each token of the answer."""
        prompt, answer, start = request
        if start:
            inputs = {"input_ids": prompt, "decoder_input_ids": start + answer[:-1]}
        else:
            inputs = {"input_ids": prompt + answer[:-1]}
        tensors = {name: to_device([ids], self.head.device) for name, ids in inputs.items()}
        states = self.head.states(**tensors, attention_mask=torch.ones_like(tensors["input_ids"]))
        return states[0, -len(answer) :].clone()  # a view would keep the prompt's states alive
