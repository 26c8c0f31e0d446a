"""A transformers model as a `Backend`: it chooses the path for each request, and recovers when memory runs out.

There are two ways to run a model. The **plain path** gives each request an ordinary forward pass, and suits any model.
A **fast path** (`DecoderPath` or `Seq2SeqPath`) takes over the model's attention, so that requests share their work.
It is used only if `self_check.py` finds that it gives the plain path's values, and only up to the length found there.
"""

import gc
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch

from lm_eval_causal.backends.base import (
    GenerateRequest,
    LastToken,
    NotFinite,
    ScoreRequest,
    SpanRequest,
    SpanStates,
    StateRequest,
    States,
    working_on_subset,
)
from lm_eval_causal.backends.hf.batching import batches, queues
from lm_eval_causal.backends.hf.blocks import Blocks
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.finite import is_finite
from lm_eval_causal.backends.hf.generation import can_batch, check_settings
from lm_eval_causal.backends.hf.generation_loop import Generated
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.identity import model_info, weights_fingerprint
from lm_eval_causal.backends.hf.matmul import fast_linears
from lm_eval_causal.backends.hf.memory import OutOfMemory, default_budget, explaining_memory
from lm_eval_causal.backends.hf.modes import evaluating
from lm_eval_causal.backends.hf.plain import PlainPath
from lm_eval_causal.backends.hf.precision import dtype_name, warn_if_rounding_matters, wrapped_autocast
from lm_eval_causal.backends.hf.sampling import LOOP_SETTINGS
from lm_eval_causal.backends.hf.self_check import (
    FastPathSupport,
    check_fast_path,
    check_full_pass,
    make_fast_path,
    padded_length,
)
from lm_eval_causal.backends.hf.seq2seq import Seq2SeqPath
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule

log = logging.getLogger(__name__)

Request = TypeVar("Request")
Result = TypeVar("Result")
Work = Callable[[Sequence[Request]], Iterator[tuple[int, Result]]]  # yields each request's index and result


class TransformersBackend:
    """A `StateBackend`. Between runs it remembers only the outcomes of its checks of the model.

    Args:
        model: A decoder-only or encoder-decoder language model.
        tokenizer: Its tokenizer.
        token_budget: The most tokens in one batch. By default it is chosen from a GPU's free memory.
        autocast: A dtype to run the model in through `torch.autocast`.
        loaded_with: The arguments of loading that can change the model's values, if any. They enter its fingerprint.
        **description: Fields of the model's `ModelDescription` that the caller knows better, such as its name.
    """

    batch_size = 10  # the fewest examples in one of the pipeline's chunks
    batch_tokens = 0  # the token budget. It is set for each run, and halved whenever memory runs out

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        token_budget: int | None = None,
        autocast: Any = None,
        loaded_with: Mapping[str, Any] | None = None,
        **description: Any,
    ) -> None:
        if token_budget is not None:
            require_count("token_budget", token_budget)
        self.model = model
        self._tokenizer = tokenizer
        self._named_budget = token_budget
        self._autocast = autocast
        self._loaded_with = loaded_with
        self._description = {name: value for name, value in description.items() if value}
        if autocast is not None:
            self._description["dtype"] = dtype_name(autocast)
        self._support: FastPathSupport | None = None
        self._has_announced_plain_path = False
        self._is_running = False

    @property
    def info(self) -> ModelInfo:
        info = model_info(self.model, self._tokenizer)
        return replace(info, description=replace(info.description, **self._description))

    def fingerprint(self) -> str:
        weights = weights_fingerprint(self.model)
        return fingerprint(weights, self._loaded_with) if self._loaded_with else weights

    def record_fingerprint(self) -> None:
        """Make the fingerprint a part of the model's description, and so of every stored run."""
        self._description["fingerprint"] = self.fingerprint()

    def check(self, decoding: Decoding) -> None:
        check_settings(decoding)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Prepare the model and its paths, and leave it as it was afterwards, so that it may train between two runs."""
        if self._is_running:  # a caller keeps it prepared over several jobs
            yield
            return
        self.batch_tokens = self._named_budget or default_budget(self.model)
        self._plain = PlainPath(self.model, Head(self.model))
        # What the latest call of `generate` wrote, by prompt and decoder start, so that it need not be scored again.
        # A retry after running out of memory empties it too. The earlier answers are then scored like any others.
        self._generated: dict[tuple[Ids, Ids], list[Generated]] = defaultdict(list)
        with ExitStack() as stack:
            stack.enter_context(evaluating(self.model))
            with explaining_memory("a few tokens"):
                autocast = self._autocast or wrapped_autocast(self._plain.head)
                if autocast:
                    stack.enter_context(torch.autocast(self._plain.head.device.type, dtype=autocast))
                stack.enter_context(fast_linears(self.model))
                if self._support is None:
                    self._support = check_fast_path(self._plain)
                    warn_if_rounding_matters(self.model, self._tokenizer)
                self._fast = self._new_fast_path()
                self._check_full_pass(lengths=[])
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False
                del self._plain, self._fast, self._generated

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        return self._within_memory(partial(self._generate, decoding=decoding, stop=stop), requests)

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        unknown = []
        for index, request in enumerate(requests):
            logprobs = self._known_from_generation(request)
            if logprobs is None:
                unknown.append(index)
            else:
                yield index, logprobs
        for index, (of_target, _of_best_tokens) in _on_subset(self.score_with_best, requests, unknown):
            yield index, of_target

    def score_with_best(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Each result has two rows: the log-probabilities of the answer's tokens, and those of the likeliest ones."""
        return self._within_memory(self._score, requests)

    def takes_fast_path(self) -> bool:
        """Whether the model passes the self-check. That is run now if it has not run yet."""
        if self._support is None:
            with self.running():
                pass
        return bool(self._max_fast_tokens)

    def layer_count(self) -> int:
        return len(Blocks(self.model))

    def hidden_states(self, requests: Sequence[StateRequest]) -> Iterator[tuple[int, LastToken]]:
        return self._within_memory(self._hidden_states, requests)

    def span_states(self, requests: Sequence[SpanRequest]) -> Iterator[tuple[int, SpanStates]]:
        return self._within_memory(self._span_states, requests)

    def logit_lens(self, states: States) -> States:
        with explaining_memory("a few tokens"):
            return Blocks(self.model).logit_lens(self._plain.head, states)

    def _within_memory(self, work: Work[Request, Result], requests: Sequence[Request]) -> Iterator[tuple[int, Result]]:
        """Do `work`. Whenever memory runs out, go on with the unfinished requests and half the token budget."""
        unfinished = set(range(len(requests)))
        while unfinished:
            try:
                with explaining_memory("one answer at a time"):
                    for index, result in _on_subset(work, requests, sorted(unfinished)):
                        unfinished.remove(index)
                        yield index, result
            except OutOfMemory:
                if self.batch_tokens == 1:
                    raise
            if unfinished:  # only here is the error's traceback gone, and with it the failed batch's tensors
                self._halve_budget()

    @property
    def _max_fast_tokens(self) -> float:
        return self._support.max_tokens if self._support else 0

    def _halve_budget(self) -> None:
        self.batch_tokens //= 2
        log.warning("Memory ran out. Going on with token_budget=%d.", self.batch_tokens)
        self._fast = None  # which frees the keys and values that it kept
        gc.collect()
        with explaining_memory("a few tokens"):
            self._fast = self._new_fast_path()

    def _new_fast_path(self) -> DecoderPath | Seq2SeqPath | None:
        if not (self._support and self._support.max_tokens):
            return None
        return make_fast_path(self._plain, min(self.batch_tokens, self._support.pass_tokens or self.batch_tokens))

    def _check_full_pass(self, lengths: list[int]) -> None:
        """Test the places of a pass as far as requests of these lengths need, and keep to any limit that is found."""
        if self._support and isinstance(self._fast, DecoderPath):
            earlier = self._support
            self._support = check_full_pass(earlier, self._fast, lengths)
            if self._support.pass_tokens != earlier.pass_tokens:
                self._fast = self._new_fast_path()

    def _split_by_path(self, lengths: list[int]) -> tuple[list[int], list[int]]:
        """The indices of the requests that the fast path can take, and of those that need the plain path."""
        self._check_full_pass(lengths)
        fast = [index for index, length in enumerate(lengths) if length <= self._max_fast_tokens]
        plain = [index for index, length in enumerate(lengths) if length > self._max_fast_tokens]
        if plain and self._support and not self._has_announced_plain_path:
            self._has_announced_plain_path = True
            message = "Using the plain path for this %s model, because %s. It is exact, but slower."
            log.warning(message, self.model.config.model_type, self._support.reason)
        return fast, plain

    def _score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        lengths = [len(request.prompt) + len(request.answer) for request in requests]
        return self._by_either_path(requests, lengths, lambda path: path.score)

    def _hidden_states(self, requests: Sequence[StateRequest]) -> Iterator[tuple[int, LastToken]]:
        blocks = Blocks(self.model)
        lengths = [len(request.prompt) for request in requests]
        return self._by_either_path(requests, lengths, lambda path: partial(path.hidden_states, blocks=blocks))

    def _span_states(self, requests: Sequence[SpanRequest]) -> Iterator[tuple[int, SpanStates]]:
        blocks = Blocks(self.model)
        lengths = [len(request.fed) for request in requests]
        return self._by_either_path(requests, lengths, lambda path: partial(path.span_states, blocks=blocks))

    def _by_either_path(
        self, requests: Sequence[Request], lengths: list[int], work_of: Callable[[Any], Work[Request, Result]]
    ) -> Iterator[tuple[int, Result]]:
        """Answer each request by the fast path where it can. `work_of` picks the same method from either path."""
        fast, plain = self._split_by_path(lengths)
        if self._fast:
            for index, result in _on_subset(work_of(self._fast), requests, fast):
                if is_finite(result):
                    yield index, result
                else:
                    plain.append(index)  # a NaN spreads through a shared pass, so only a plain one shows whose it is
        for index, result in _on_subset(work_of(self._plain), requests, plain):
            if not is_finite(result):
                raise NotFinite(index)
            yield index, result

    def _generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """By our generation loop where the model and the settings allow it, and otherwise by transformers."""
        self._generated.clear()
        lengths = [len(request.prompt) + decoding.max_new_tokens for request in requests]
        for_loop, for_transformers = self._split_by_path(lengths)
        loop_takes_settings = decoding.settings.keys() <= LOOP_SETTINGS  # so no beams or banned tokens
        if not (loop_takes_settings and self._fast and self._fast.can_generate):
            for_loop = []
            for_transformers = list(range(len(requests)))
        yield from _on_subset(partial(self._generate_in_loop, decoding=decoding, stop=stop), requests, for_loop)
        in_batches = partial(self._generate_in_batches, decoding=decoding, stop=stop)
        yield from _on_subset(in_batches, requests, for_transformers)

    def _generate_in_loop(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        assert self._fast
        lengths = [len(request.prompt) + decoding.max_new_tokens for request in requests]
        for queue in queues(lengths, self.batch_tokens):
            queued = [requests[index] for index in queue]
            with working_on_subset(queue):
                for answer in self._fast.generate(queued, decoding, stop, self.batch_tokens):
                    request = queued[answer.request]
                    self._generated[request.prompt, request.start].append(answer)
                    yield queue[answer.request], answer.ids

    def _generate_in_batches(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """By transformers' `generate`. Requests share a padded batch only where that cannot change their answers."""
        lengths = [len(request.prompt) + decoding.max_new_tokens for request in requests]
        # A request longer than `longest_in_a_batch` runs alone, so 0 turns batching off.
        if len(requests) == 1 or not can_batch(decoding):
            longest_in_a_batch: float = 0
        elif isinstance(self._fast, Seq2SeqPath):
            longest_in_a_batch = self._max_fast_tokens
        else:
            last_usual_place = self._support and self._support.pass_tokens  # padding moves tokens to later places
            longest_in_a_batch = min(self._longest_with_padding, last_usual_place or math.inf)
        for batch in batches(lengths, self.batch_tokens, alone_past=longest_in_a_batch):
            path: PlainPath | Seq2SeqPath = self._plain
            # A batch's first request is its longest.
            if isinstance(self._fast, Seq2SeqPath) and lengths[batch[0]] <= self._max_fast_tokens:
                path = self._fast  # which keeps the prompts' encodings for scoring
            with working_on_subset(batch):
                answers = path.generate_batch([requests[index] for index in batch], decoding, stop)
            for index, ids in zip(batch, answers, strict=True):
                yield index, tuple(ids)

    @cached_property
    def _longest_with_padding(self) -> float:
        """The length up to which padding a prompt leaves this model's answer unchanged."""
        return padded_length(self._plain)

    def _known_from_generation(self, request: ScoreRequest) -> Floats | None:
        """The log-probabilities of an answer that the model has just written after this prompt, or of its start."""
        length = len(request.answer)
        for generated in self._generated.get((request.prompt, request.start), ()):
            if generated.ids[:length] == request.answer:
                return np.array(generated.logprobs[:length])
        return None


def _on_subset(
    work: Work[Request, Result], requests: Sequence[Request], indices: Sequence[int]
) -> Iterator[tuple[int, Result]]:
    """Do `work` on the requests at `indices`, and yield each result with its index in the full list."""
    if not indices:
        return
    with working_on_subset(indices):  # which converts the index that an error names, too
        for position, result in work([requests[index] for index in indices]):
            yield indices[position], result
