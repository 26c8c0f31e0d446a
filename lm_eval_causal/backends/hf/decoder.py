"""The fast path for decoder-only models: whatever requests begin with in common is computed once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest
from lm_eval_causal.backends.hf.attention import AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.branch_path import BranchPath, Step
from lm_eval_causal.backends.hf.devices import profile_of, to_device
from lm_eval_causal.backends.hf.generation_loop import Generated, GenerationLoop
from lm_eval_causal.backends.hf.head import Head, StopPass
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues, attend_to_self, final_output
from lm_eval_causal.backends.hf.prefix_tree import Branch, Limits, Pass, plan_passes, shared_length
from lm_eval_causal.backends.hf.slots import AttentionCall
from lm_eval_causal.backends.hf.tree_attention import TreeAttention
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.prompts.stopping import StopRule

_LONG_PREFIX_PER_LAYER = 80  # tokens: skipping the last layer for this many, for each layer, pays for two more passes
_LEAST_SHARED_IN_PREFILL = 32  # tokens: each prompt of a generation has a pass of its own, so fewer save nothing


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
        self.pass_tokens = min(pass_tokens, profile.pass_tokens)
        self._limits = Limits(self.pass_tokens, profile.group_tokens, _LONG_PREFIX_PER_LAYER * len(self.calls))
        self._prefill_limits = self._limits._replace(pass_tokens=min(pass_tokens, profile.prefill_tokens))
        # While generating: the latest prompt without its last token, and its keys and values.
        self._prefilled_ids: Ids = ()
        self._prefilled: list[KeysAndValues | None] = self._empty_path()
        # After generating: the same for each prompt that still lay in a slot. Those prompts are scored next.
        self._kept_from_generation: dict[Ids, list[KeysAndValues]] = {}

    def steps(self, branches: Sequence[Branch]) -> Iterator[Step]:
        stored = self._kept_from_generation
        self._kept_from_generation = {}
        planned = []
        for branch in branches:
            prefix = branch.ids[: branch.first_output]
            planned.append(branch._replace(stored_prefix=prefix) if prefix in stored else branch)
        path = self._empty_path()
        for step in plan_passes(planned, self._limits):
            if step.outputs:
                yield Step((1, len(step.tokens)), step.outputs, partial(self._forward, step, path, stored))
            else:
                self._forward(step, path, stored)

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
