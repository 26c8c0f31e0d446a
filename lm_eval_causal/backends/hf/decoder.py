"""Runs decoder-only models with our own attention, so that a prefix shared by several requests is computed once."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest
from lm_eval_causal.backends.hf.attention import Attend, AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.batching import LEAST_REUSED
from lm_eval_causal.backends.hf.branch_path import BranchPath, Step
from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.generation_loop import Generated, GenerationLoop
from lm_eval_causal.backends.hf.head import Head, StopPass
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues, attend_to_self, final_output
from lm_eval_causal.backends.hf.prefill import Prefill
from lm_eval_causal.backends.hf.prefix_tree import Branch, Limits, Pass, closest_sequence, plan_passes
from lm_eval_causal.backends.hf.slots import AttentionCall
from lm_eval_causal.backends.hf.tree_attention import StoredPrefixes, TreeAttention
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.stopping import StopRule

_SHORT_CONTINUATION = 16  # tokens, as in the `forced` check. A longer one is better off with the whole budget
_LONG_PREFIX_PER_LAYER = 80  # tokens: skipping the last layer for this many, for each layer, pays for two more passes


class DecoderPath(BranchPath):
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
        self._most_pass_tokens = pass_tokens
        self.pass_tokens = min(pass_tokens, profile.pass_tokens)
        self._limits = Limits(self.pass_tokens, profile.group_tokens, _LONG_PREFIX_PER_LAYER * len(self.calls))
        # Prompt + answer sequences left in the KV cache by generation, to reuse when they are scored or continued.
        self._kept_from_generation: StoredPrefixes = {}
        self._kept_tokens = 0  # the size of those slots

    def steps(self, branches: Sequence[Branch]) -> Iterator[Step]:
        planned, stored = _after_stored_prompts(branches, self._kept_from_generation)
        path: list[KeysAndValues | None] = [None] * len(self.calls)
        for step in plan_passes(planned, self._limits):
            attention = TreeAttention(step, path, stored, has_outputs=bool(step.outputs))
            if step.outputs:
                yield Step((1, len(step.tokens)), step.outputs, partial(self._states, step, attention))
            else:
                self._run_for_keys(step, attention)

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule, budget: int, shared: int
    ) -> Iterator[Generated]:
        """Generate with a KV cache of at most `budget` tokens, and keep that cache for the next call to reuse.

        All the prompts must have their first `shared` tokens in common.
        """
        earlier, self._kept_from_generation = self._kept_from_generation, {}
        longest = max(len(request.prompt) for request in requests) - shared
        in_order = sorted(earlier)
        prompts = [request.prompt for request in requests]
        continues = decoding.max_new_tokens <= _SHORT_CONTINUATION and any(
            closest_sequence(prompt, in_order)[0] > len(prompt) - 2 * _SHORT_CONTINUATION for prompt in prompts
        )
        if continues and self._kept_tokens + shared + longest + decoding.max_new_tokens <= budget:
            budget -= self._kept_tokens
        else:
            earlier = {}
        pass_tokens = min(max(self.pass_tokens, longest, shared), self._most_pass_tokens)
        limits = self._limits._replace(pass_tokens=pass_tokens, long_prefix=sys.maxsize)
        prefill = Prefill(self._run_for_keys, limits, requests[0].prompt[:shared], earlier)
        for answer in GenerationLoop(self, prefill, requests, decoding, budget, shared).run(stop):
            prefill.add_answer(answer.slot, requests[answer.request].prompt + answer.ids[:-1])
            yield answer
        self._kept_from_generation, self._kept_tokens = prefill.stored, prefill.tokens

    def attention_calls(self, length: int) -> list[AttentionCall]:
        """Describe each attention layer's settings and key/value shapes. Decoder-only models ignore `length`."""
        return self.calls

    def step_inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        """Build the model's keyword arguments for `tokens` at `positions`."""
        return {"input_ids": tokens, "position_ids": positions}

    def _run_for_keys(self, step: Pass, attention: Attend) -> None:
        """Run a forward pass only to fill the KV cache. It is aborted once the last layer's keys and values exist."""
        with self.attention.using(attention), suppress(StopPass):
            self.model(**self._inputs(step.tokens, step.positions), use_cache=False)

    def _states(self, step: Pass, attention: Attend) -> Tensor:
        """Run a forward pass, and return the final hidden states (tokens, width) that the LM head would receive."""
        with self.attention.using(attention):
            return self.head.states(**self._inputs(step.tokens, step.positions))[0]

    def _inputs(self, tokens: Sequence[int], positions: Sequence[int]) -> dict[str, Tensor]:
        return self.step_inputs(to_device([tokens], self.head.device), to_device([positions], self.head.device))

    def _survey_attention(self) -> list[AttentionCall]:
        """Run the model on one token, to record each attention layer's settings and key/value shapes."""
        calls = []

        def survey(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if not spec.causal or spec.bias is not None:
                raise Unsupported("its attention is not plainly causal")
            calls.append(AttentionCall(spec, key, value))
            return final_output(spec, attend_to_self(query, key, value, spec))

        with self.attention.using(survey):
            self.head.states(**self._inputs([0], [0]))
        return calls


def _after_stored_prompts(branches: Sequence[Branch], prompts: StoredPrefixes) -> tuple[list[Branch], StoredPrefixes]:
    """Match each sequence to the KV-cached prompt that shares its longest prefix, such as few-shot examples."""
    in_order = sorted(prompts)
    planned = []
    stored = {}
    for branch in branches:
        prefix = branch.ids[: branch.first_output]
        length, prompt = closest_sequence(prefix, in_order)
        if length and length >= min(LEAST_REUSED, len(prefix)):
            stored[prefix[:length]] = prompts[prompt]
            branch = branch._replace(stored_prefix=prefix[:length])
        planned.append(branch)
    return planned, stored
