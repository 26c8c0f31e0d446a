"""Token ids in; answers and log-probabilities out, by the fastest path that is exact."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from lm_eval_causal.backends.hf.allocator import reuse_pages
from lm_eval_causal.backends.hf.batching import generation_batches, scoring_batches
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.head import Head, NotFinite
from lm_eval_causal.backends.hf.matmul import fast_linears
from lm_eval_causal.backends.hf.overrides import evaluating
from lm_eval_causal.backends.hf.plain import Ids, PlainPath
from lm_eval_causal.backends.hf.selection import FastPathSupport, check_fast_path, fast_path
from lm_eval_causal.backends.hf.seq2seq import Seq2SeqPath
from lm_eval_causal.backends.hf.threads import WORKERS, can_overlap, map_in_threads
from lm_eval_causal.core.options import Decoding, require_count
from lm_eval_causal.metrics.causal import Floats
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.prompts.truncation import context_length

log = logging.getLogger(__name__)

TOKEN_BUDGET = 12_288  # ten prompts of 1,024 tokens with their answers fit in one batch
_CPU_PASS_TOKENS = 640  # in each lane: larger passes take more memory, and are no faster


class Engine:
    """A model and its tokenizer. Between runs it remembers only which path suits them."""

    def __init__(
        self, model: Any, tokenizer: Any, token_budget: int = TOKEN_BUDGET, max_length: int | None = None
    ) -> None:
        require_count("token_budget", token_budget)
        self.model, self.tokenizer, self.token_budget = model, tokenizer, token_budget
        self.context_length = max_length or context_length(model, tokenizer)
        self.support: FastPathSupport | None = None
        self.noticed = False

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.tokenizer, self.model)

    @contextmanager
    def running(self) -> Iterator[Runner]:
        """Borrow the model. Packed weights last for this block only, so a model may train between two."""
        head = Head(self.model)
        reuse_pages()
        with evaluating(self.model), fast_linears(self.model):
            plain = PlainPath(self.model, head)
            self.support = self.support or check_fast_path(plain)
            yield Runner(self, plain, self.support)


class Runner:
    def __init__(self, engine: Engine, plain: PlainPath, support: FastPathSupport) -> None:
        self._engine, self._plain, self._support = engine, plain, support
        self._fast = fast_path(plain) if support.max_tokens else None

    def logprobs(self, prompts: Sequence[Sequence[int]], answers: Sequence[Sequence[int]]) -> list[Floats]:
        """For each answer, its tokens' natural-log probabilities under each prompt. Equal inputs are computed once."""
        distinct = list(dict.fromkeys(tuple(answer) for answer in answers if len(answer)))
        budget = self._engine.token_budget
        if self._plain.model.device.type == "cpu":
            budget = min(budget, _CPU_PASS_TOKENS)
        batches = [[distinct[index] for index in batch] for batch in scoring_batches(list(map(len, distinct)), budget)]
        rows = self._under_each(list(dict.fromkeys(map(tuple, prompts))), batches) if batches and prompts else {}
        results = []
        for index, answer in enumerate(map(tuple, answers)):
            matrix = np.array([rows[tuple(prompt)][answer] for prompt in prompts if answer], dtype=np.float64)
            if not np.isfinite(matrix).all():
                raise NotFinite(index, f"answer {index}")
            results.append(matrix.reshape(len(prompts), len(answer)))
        return results

    def generate(
        self, prompts: Sequence[Sequence[int]], seeds: Sequence[int], decoding: Decoding, stop: StopRule
    ) -> list[list[int]]:
        """The tokens that follow each prompt, up to where `ending` is reached."""
        requests = [
            (tuple(prompt), seed if decoding.samples else 0) for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        distinct = list(dict.fromkeys(requests))
        # In a batch, rows would share a random stream, and padding would count in a penalty or reach a recurrent state.
        longest = max((len(prompt) for prompt in prompts), default=0) + decoding.max_new_tokens
        alone = bool(decoding.settings) or longest > self._support.max_tokens
        budget = 1 if alone else self._engine.token_budget
        answers: dict[tuple[Ids, int], list[int]] = {}
        for indices in generation_batches([len(prompt) for prompt, _ in distinct], decoding.max_new_tokens, budget):
            batch = [distinct[index] for index in indices]
            first, seed = batch[0]
            fast = not decoding.settings or self._plain.start is not None
            path = self._path(len(first) + decoding.max_new_tokens) if fast else self._plain
            try:
                with self._plain.head.generating(len(batch)):
                    generated = path.generate([prompt for prompt, _ in batch], decoding, stop, seed)
            except NotFinite as error:
                raise NotFinite(requests.index(batch[error.index])) from None
            answers.update(zip(batch, generated, strict=True))
        return [answers[request] for request in requests]

    def _under_each(self, prompts: list[Ids], batches: list[list[Ids]]) -> dict[Ids, dict[Ids, Floats]]:
        work, longest = partial(self._under, batches=batches), max(map(len, prompts)) + len(batches[0][0])
        fits = (
            longest <= self._support.max_tokens
            and WORKERS * max(longest, _CPU_PASS_TOKENS) <= self._engine.token_budget
        )
        if not (self._fast and fits and self._plain.head.sliced and can_overlap(self._plain.model)):
            return {prompt: work(prompt) for prompt in prompts}
        with self._fast.attention.installed():
            return dict(zip(prompts, map_in_threads(work, prompts), strict=True))

    def _under(self, prompt: Ids, batches: list[list[Ids]]) -> dict[Ids, Floats]:
        path = self._path(len(prompt) + len(batches[0][0]))
        rows: dict[Ids, Floats] = {}
        for answers, states in zip(batches, path.states(prompt, batches), strict=True):
            targets = torch.tensor([token for answer in answers for token in answer])
            values = self._plain.head.logprobs(states, targets).numpy()
            ends = np.cumsum([len(answer) for answer in answers])
            rows.update(zip(answers, np.split(values, ends[:-1]), strict=True))
        return rows

    def _path(self, tokens: int) -> PlainPath | DecoderPath | Seq2SeqPath:
        if self._fast and tokens <= self._support.max_tokens:
            return self._fast
        if not self._engine.noticed:
            self._engine.noticed = True
            name = self._plain.model.config.model_type
            log.warning(
                "Using the plain path for this %s model, because %s. It is exact, but slower.",
                name,
                self._support.reason,
            )
        return self._plain
