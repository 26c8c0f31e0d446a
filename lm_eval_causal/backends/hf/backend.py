"""The transformers back end: runs each request in the fastest exact way, and recovers when memory runs out.

`self_check.py` finds the best path that gives the values of ordinary forward passes, and up to what length:

- A **fast path** (`DecoderPath` or `Seq2SeqPath`) takes over the model's attention, so that requests share their work.
- The **batched path** runs any decoder in padded batches, and shares prefixes through the model's own cache if it can.
- The **plain path** gives each request an ordinary forward pass. The others are checked against it.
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
from lm_eval_causal.backends.hf.batched import BatchedPath
from lm_eval_causal.backends.hf.batching import batches, queues
from lm_eval_causal.backends.hf.blocks import Blocks
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.devices import profile_of
from lm_eval_causal.backends.hf.finite import is_finite
from lm_eval_causal.backends.hf.forks import BatchLimits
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
    Sharing,
    Support,
    check_full_pass,
    check_model,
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
    """Runs a transformers model in this process. Between runs it keeps only which optimisations are exact for it.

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
        self._support: Support | None = None
        self._has_warned = False
        self._is_running = False

    @property
    def info(self) -> ModelInfo:
        info = model_info(self.model, self._tokenizer)
        return replace(info, description=replace(info.description, **self._description))

    def fingerprint(self) -> str:
        weights = weights_fingerprint(self.model)
        return fingerprint(weights, self._loaded_with) if self._loaded_with else weights

    def record_fingerprint(self) -> None:
        """Add the hash of the model's weights to its description, which is saved with the results of every run."""
        self._description["fingerprint"] = self.fingerprint()

    def check(self, decoding: Decoding) -> None:
        check_settings(decoding)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Prepare the model for inference, and restore it afterwards, so that it can be trained between evaluations."""
        if self._is_running:  # a caller keeps it prepared over several jobs
            yield
            return
        self.batch_tokens = self._named_budget or default_budget(self.model)
        self._plain = PlainPath(self.model, Head(self.model))
        # The latest `generate` call's answers and log-probabilities, by prompt and decoder start, to avoid rescoring.
        # An out-of-memory retry empties this cache of generated answers, and the dropped ones are then scored normally.
        self._generated: dict[tuple[Ids, Ids], list[Generated]] = defaultdict(list)
        with ExitStack() as stack:
            stack.enter_context(evaluating(self.model))
            with explaining_memory("a few tokens"):
                autocast = self._autocast or wrapped_autocast(self._plain.head)
                if autocast:
                    stack.enter_context(torch.autocast(self._plain.head.device.type, dtype=autocast))
                stack.enter_context(fast_linears(self.model))
                if self._support is None:
                    self._support = check_model(self._plain)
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
        """Yield each request's index and log-probabilities (2, tokens): of its answer, and of the top-1 tokens."""
        return self._within_memory(self._score, requests)

    @property
    def sharing(self) -> Sharing:
        """Which of batching, KV-cache reuse and our own attention is exact for this model. The first use tests that."""
        if self._support is None:
            with self.running():
                pass
        assert self._support
        return self._support.sharing

    def takes_fast_path(self) -> bool:
        """Whether this model can run with our prefix-sharing attention, which our own generation loop requires."""
        return self.sharing is Sharing.ATTENTION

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
        """Run `work` on `requests`. When memory runs out, halve the tokens per batch and retry the unfinished ones."""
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

    def _halve_budget(self) -> None:
        self.batch_tokens //= 2
        log.warning("Memory ran out. Going on with token_budget=%d.", self.batch_tokens)
        self._fast = None  # which frees the keys and values that it kept
        gc.collect()
        with explaining_memory("a few tokens"):
            self._fast = self._new_fast_path()

    def _new_fast_path(self) -> DecoderPath | Seq2SeqPath | None:
        if not self._support or self._support.sharing is not Sharing.ATTENTION:
            return None
        return make_fast_path(self._plain, min(self.batch_tokens, self._support.pass_tokens or self.batch_tokens))

    def _check_full_pass(self, lengths: list[int]) -> None:
        """Check that long packed inputs stay exact for requests of these `lengths`. If not, cap the tokens per pass."""
        if self._support and isinstance(self._fast, DecoderPath):
            earlier = self._support
            self._support = check_full_pass(earlier, self._fast, lengths)
            if self._support.pass_tokens != earlier.pass_tokens:
                self._fast = self._new_fast_path()

    def _batched_path(self, shares: bool) -> BatchedPath | PlainPath:
        """Choose a runner with the model's own attention. `shares=False` turns off padding and KV-cache reuse."""
        assert self._support
        if self.model.config.is_encoder_decoder:
            return self._plain
        head = self._plain.head
        profile = profile_of(head.device)
        budget = self.batch_tokens if self.sharing >= Sharing.BATCHES else 1
        limits = BatchLimits(
            budget,
            profile.pass_tokens,
            profile.pass_cost,
            self._support.row_tokens,
            pads=shares and self.sharing >= Sharing.BATCHES,
            forks=shares and self.sharing is Sharing.CACHE,
        )
        return BatchedPath(head, limits)

    def _split_by_length(self, lengths: list[int]) -> tuple[list[int], list[int]]:
        """Split request indices in two: those short enough for exact batching and prefix sharing, and the rest."""
        self._check_full_pass(lengths)
        assert self._support
        short = [index for index, length in enumerate(lengths) if length <= self._support.max_tokens]
        long = [index for index, length in enumerate(lengths) if length > self._support.max_tokens]
        if (long or self.sharing < Sharing.CACHE) and not self._has_warned:
            self._has_warned = True
            message = "Using the plain path for this %s model, because %s. It is exact, but shares no prefixes."
            log.warning(message, self.model.config.model_type, self._support.reason)
        return short, long

    def _score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        lengths = [len(request.prompt) + len(request.answer) for request in requests]
        return self._by_best_path(requests, lengths, lambda path: path.score)

    def _hidden_states(self, requests: Sequence[StateRequest]) -> Iterator[tuple[int, LastToken]]:
        blocks = Blocks(self.model)
        lengths = [len(request.prompt) for request in requests]
        return self._by_best_path(requests, lengths, lambda path: partial(path.hidden_states, blocks=blocks))

    def _span_states(self, requests: Sequence[SpanRequest]) -> Iterator[tuple[int, SpanStates]]:
        blocks = Blocks(self.model)
        lengths = [len(request.fed) for request in requests]
        return self._by_best_path(requests, lengths, lambda path: partial(path.span_states, blocks=blocks))

    def _by_best_path(
        self, requests: Sequence[Request], lengths: list[int], work_of: Callable[[Any], Work[Request, Result]]
    ) -> Iterator[tuple[int, Result]]:
        """Run each request on the fastest runner that is exact for it. `work_of(runner)` gives the method to call."""
        short, alone = self._split_by_length(lengths)
        for index, result in _on_subset(work_of(self._fast or self._batched_path(shares=True)), requests, short):
            if is_finite(result):
                yield index, result
            else:
                alone.append(index)  # a NaN spreads through shared work, so only a row of its own shows whose it is
        for index, result in _on_subset(work_of(self._batched_path(shares=False)), requests, alone):
            if not is_finite(result):
                raise NotFinite(index)
            yield index, result

    def _generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """Generate with our continuous-batching loop if the model and settings allow, else with `model.generate`."""
        self._generated.clear()
        lengths = [len(request.prompt) + decoding.max_new_tokens for request in requests]
        for_loop, for_transformers = self._split_by_length(lengths)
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
        prompts = [request.prompt for request in requests]
        shares = isinstance(self._fast, DecoderPath)
        for queue, shared in queues(prompts, decoding.max_new_tokens, self.batch_tokens, shares):
            queued = [requests[index] for index in queue]
            with working_on_subset(queue):
                try:
                    for answer in self._fast.generate(queued, decoding, stop, self.batch_tokens, shared):
                        request = queued[answer.request]
                        self._generated[request.prompt, request.start].append(answer)
                        yield queue[answer.request], answer.ids
                except NotFinite:  # a NaN spreads through a shared prefill, so first look for a prompt that causes it
                    list(self._score([ScoreRequest(request.prompt, (0,), request.start) for request in queued]))
                    raise

    def _generate_in_batches(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """Call transformers' `generate`. Requests share a padded batch only where that cannot change their answers."""
        assert self._support
        lengths = [len(request.prompt) + decoding.max_new_tokens for request in requests]
        # A request longer than `longest_in_a_batch` runs alone, so 0 turns batching off.
        if len(requests) == 1 or not can_batch(decoding):
            longest_in_a_batch: float = 0
        elif isinstance(self._fast, Seq2SeqPath):
            longest_in_a_batch = self._support.max_tokens
        else:
            last_usual_place = self._support.pass_tokens  # padding moves tokens to later places
            longest_in_a_batch = min(self._longest_with_padding, last_usual_place or math.inf)
        row_tokens = self._support.row_tokens  # a recurrent state takes memory, however short its row is
        sizes = [length + row_tokens for length in lengths]
        for batch in batches(sizes, self.batch_tokens, alone_past=longest_in_a_batch + row_tokens):
            path: PlainPath | Seq2SeqPath = self._plain
            # Each batch is sorted longest first, so the length of `batch[0]` bounds every request in it.
            if isinstance(self._fast, Seq2SeqPath) and lengths[batch[0]] <= self._support.max_tokens:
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
        """Look up the log-probabilities saved during generation, if the answer is a prefix of a just-generated one."""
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
