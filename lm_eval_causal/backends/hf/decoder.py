"""The fast path for decoder-only models: whatever requests begin with in common is computed once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest, LastToken, ScoreRequest, SpanRequest, SpanStates, StateRequest
from lm_eval_causal.backends.hf.attention import AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.blocks import Blocks
from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.generation_loop import Generated, GenerationLoop
from lm_eval_causal.backends.hf.head import Head, StopPass
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues, attend_to_self, final_output
from lm_eval_causal.backends.hf.prefix_tree import Branch, Limits, Pass, plan_passes, shared_length
from lm_eval_causal.backends.hf.slots import AttentionCall
from lm_eval_causal.backends.hf.tree_attention import TreeAttention
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule

_LONG_PREFIX_PER_LAYER = 80  # tokens: skipping the last layer for this many, for each layer, pays for two more passes
_LEAST_SHARED_IN_PREFILL = 32  # tokens: each prompt of a generation has a pass of its own, so fewer save nothing


class DecoderPath:
    """Scores, generates and reads hidden states by way of a tree of shared prefixes.

    Args:
        model: A decoder-only model that uses transformers' attention interface.
        head: Its output layer.
        pass_tokens: The most tokens in one forward pass.
    """

    can_generate = True

    def __init__(self, model: Any, head: Head, pass_tokens: int) -> None:
        self.model = model
        self.head = head
        self.attention = AttentionOverride(model)
        self.calls = self._survey_attention()
        profile = profile_of(head.device)
        self.pass_tokens = min(pass_tokens, profile.pass_tokens)
        self._limits = Limits(self.pass_tokens, profile.group_tokens, _LONG_PREFIX_PER_LAYER * len(self.calls))
        self._prefill_limits = self._limits._replace(pass_tokens=min(pass_tokens, profile.prefill_tokens))
        # While generating: the latest prompt without its last token, and its keys and values.
        self._prefilled_ids: Ids = ()
        self._prefilled: list[KeysAndValues | None] = self._empty_path()
        # After generating: the same for each prompt that still lay in a slot. Those prompts are scored next.
        self._kept_from_generation: dict[Ids, list[KeysAndValues]] = {}

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """As `Backend.score_with_best`. An answer's last token is never fed, so one of one token costs nothing."""
        stored = self._kept_from_generation
        self._kept_from_generation = {}
        branches = []
        for prompt, answer, _ in requests:
            stored_prefix = prompt[:-1] if prompt[:-1] in stored else ()
            branches.append(Branch(prompt + answer[:-1], len(prompt) - 1, stored_prefix))

        path = self._empty_path()
        pieces: dict[int, list[Floats]] = defaultdict(list)  # of the answers that span several passes
        for step in plan_passes(branches, self._limits):
            states = self._forward(step, path, stored)
            if states is None:
                continue
            rows: list[int] = []
            targets: list[int] = []
            for output in step.outputs:
                rows += output.rows
                targets += requests[output.branch].answer[output.offset : output.offset + len(output.rows)]
            values = self.head.logprobs(states, targets, rows)
            start = 0
            for output in step.outputs:
                pieces[output.branch].append(values[:, start : start + len(output.rows)])
                start += len(output.rows)
                if output.is_last:
                    yield output.branch, np.concatenate(pieces.pop(output.branch), axis=1)

    def hidden_states(self, requests: Sequence[StateRequest], blocks: Blocks) -> Iterator[tuple[int, LastToken]]:
        """As `StateBackend.hidden_states`. Copies of a prompt with different edits cost one token each."""
        branches = [Branch(prompt, len(prompt) - 1, own_last_token=edit is not None) for prompt, edit in requests]
        path = self._empty_path()
        for step in plan_passes(branches, self._limits):
            if not step.outputs:
                self._forward(step, path, {})
                continue
            indices = [output.branch for output in step.outputs]
            rows = [output.rows[0] for output in step.outputs]
            with blocks.recording(len(step.tokens), rows, [requests[index].edit for index in indices]) as recorded:
                final_states = self._forward(step, path, {})
            assert final_states is not None
            distributions = self.head.distributions(final_states[rows])
            for index, states, logprobs in zip(indices, recorded.by_token(), distributions, strict=True):
                yield index, LastToken(states, logprobs)

    def span_states(self, requests: Sequence[SpanRequest], blocks: Blocks) -> Iterator[tuple[int, SpanStates]]:
        """As `StateBackend.span_states`. A span or an answer may lie in several passes."""
        branches = [Branch(request.fed, min(request.start, len(request.prompt) - 1)) for request in requests]
        path = self._empty_path()
        logprobs: dict[int, list[float]] = defaultdict(list)
        sums: dict[int, Any] = defaultdict(float)
        for step in plan_passes(branches, self._limits):
            if not step.outputs:
                self._forward(step, path, {})
                continue
            spans = []
            scored = []  # each answer token that this pass predicts: its request, the predicting row and its id
            for output in step.outputs:
                prompt, answer, start, end = requests[output.branch]
                row_at = dict(enumerate(output.rows, branches[output.branch].first_output + output.offset))
                spans.append([row_at[position] for position in range(start, end) if position in row_at])
                for position, token in enumerate(answer, len(prompt) - 1):
                    if position in row_at:
                        scored.append((output.branch, row_at[position], token))
            with blocks.summing(len(step.tokens), spans) as recorded:
                final_states = self._forward(step, path, {})
            assert final_states is not None
            if scored:
                indices, rows, targets = zip(*scored, strict=True)
                for index, logprob in zip(indices, self.head.logprobs(final_states, targets, rows)[0], strict=True):
                    logprobs[index].append(logprob)
            for output, states in zip(step.outputs, recorded.by_token(), strict=True):
                index = output.branch
                sums[index] += states
                if output.is_last:
                    mean = sums.pop(index) / (requests[index].end - requests[index].start)
                    yield index, SpanStates(np.array(logprobs.pop(index)), mean)

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule, budget: int
    ) -> Iterator[Generated]:
        """Generate in batches of at most `budget` tokens, and keep the last prompts' keys and values for `score`."""
        self._kept_from_generation = {}
        loop = GenerationLoop(self, requests, decoding, budget)
        try:
            yield from loop.run(stop)
        finally:
            self._prefilled_ids = ()
            self._prefilled = self._empty_path()
        self._kept_from_generation = {prompt[:-1]: layers for prompt, layers in loop.prompts_in_slots.values()}

    # What `GenerationLoop` needs

    def attention_calls(self, length: int) -> list[AttentionCall]:
        return self.calls

    def prefill(self, request: GenerateRequest) -> list[KeysAndValues]:
        ids = request.prompt[:-1]
        shared = shared_length(self._prefilled_ids, ids)
        if shared + 1 < _LEAST_SHARED_IN_PREFILL:
            shared = 0
        for step in plan_passes([Branch(ids, first_output=len(ids))], self._prefill_limits, path=ids[:shared]):
            self._forward(step, self._prefilled, {})
        self._prefilled_ids = ids
        return [layer.between(0, len(ids)) for layer in self._prefilled if layer is not None]

    def step_inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        return {"input_ids": tokens, "position_ids": positions}

    def _forward(
        self, step: Pass, path: list[KeysAndValues | None], stored: Mapping[Ids, list[KeysAndValues]]
    ) -> Tensor | None:
        """Run one pass, which updates `path`. Returns the head's input (tokens, width), or None without outputs."""
        inputs = self._inputs(step.tokens, step.positions)
        with self.attention.using(TreeAttention(step, path, stored)):
            if step.outputs:
                return self.head.states(**inputs)[0]
            with suppress(StopPass):
                self.model(**inputs, use_cache=False)
        return None

    def _inputs(self, tokens: Sequence[int], positions: Sequence[int]) -> dict[str, Tensor]:
        return self.step_inputs(to_device([tokens], self.head.device), to_device([positions], self.head.device))

    def _empty_path(self) -> list[KeysAndValues | None]:
        return [None] * len(self.calls)

    def _survey_attention(self) -> list[AttentionCall]:
        """Run one token, to learn how each layer attends."""
        calls = []

        def survey(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if not spec.causal or spec.bias is not None:
                raise Unsupported("its attention is not plainly causal")
            calls.append(AttentionCall(spec, key, value))
            return final_output(spec, attend_to_self(query, key, value, spec))

        with self.attention.using(survey):
            self.head.states(**self._inputs([0], [0]))
        return calls
