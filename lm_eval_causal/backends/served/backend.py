"""The back end that scores and generates through an inference engine (SGLang or vLLM)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.served.calls import (
    Call,
    EngineReply,
    GenerateCall,
    InferenceEngine,
    ScoreCall,
    sent_ids,
    total_tokens,
)
from lm_eval_causal.backends.served.confirmation import ModelGuard, Observation
from lm_eval_causal.backends.served.sampling import check_served_settings, sampling_values
from lm_eval_causal.backends.served.trial import can_reuse, observe_mixed_text, observe_sentence
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.fingerprints import ServedFingerprint, same_fingerprint
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.prompts.vocabulary import Vocabulary

_LEAST_CONTINUATION = 32  # tokens


class ServedBackend:
    """Scores and generates through SGLang or vLLM, after checking each replica's log-probabilities and prefix cache."""

    batch_tokens = 0  # the engine makes its own batches

    def __init__(self, engine: InferenceEngine, info: ModelInfo, vocabulary: Vocabulary) -> None:
        self.info = info
        self.batch_size = engine.batch_size
        self._engine = engine
        sentence, half_precision = observe_sentence(engine, vocabulary)
        mixed_text, noise = observe_mixed_text(engine, vocabulary, half_precision)
        card = engine.cards[0]
        names = fingerprint(card.name, card.source, info.description.revision, card.dtype, card.variant)
        self._fingerprint = str(ServedFingerprint(names, half_precision, mixed_text.logprobs, noise))
        replicas = range(len(engine.cards))
        self._reuse = all(can_reuse(engine, replica, vocabulary, half_precision, noise) for replica in replicas)
        self._guard = ModelGuard(engine, sentence, mixed_text, half_precision, noise, self._reuse, info.embedding_size)

    def fingerprint(self) -> str:
        return self._fingerprint

    def sample(self) -> dict[str, Any]:
        requests = [(one.prompt, one.answer, one.logprobs) for one in self._guard.sample()]
        return {"fingerprint": self._fingerprint, "requests": requests}

    def reproduces(self, sample: Any) -> bool:
        try:
            if not same_fingerprint(sample["fingerprint"], self._fingerprint):
                return False
            observations = [self._read_observation(*request) for request in sample["requests"]]
        except (LookupError, TypeError, ValueError):  # a sample that is absent or damaged confirms nothing
            return False
        return self._guard.reproduces(observations)

    def check(self, decoding: Decoding) -> None:
        for card in dict.fromkeys(self._engine.cards):
            check_served_settings(decoding, card)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._guard.start_run()
        yield

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """Generate, and resubmit any answer that the engine ended too early, as at a stop string in its reasoning."""
        unfinished: dict[int, Ids] = dict.fromkeys(range(len(requests)), ())  # each request's tokens so far
        while unfinished:
            indices = list(unfinished)
            calls = [self._continuation(requests[index], unfinished[index], decoding, stop) for index in indices]
            for call_index, reply in self._run(calls):
                index = indices[call_index]
                earlier_ids = unfinished.pop(index)
                ids = earlier_ids + self._with_known_end(reply, stop)
                end = stop.first_end(ids, len(earlier_ids))
                if end or len(ids) == decoding.max_new_tokens:
                    yield index, ids[:end]
                else:
                    unfinished[index] = ids

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        calls = [ScoreCall(request.prompt, request.answer, self._reuse) for request in requests]
        for index, reply in self._run(calls):
            yield index, np.array(reply.logprobs)

    def score_with_best(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        calls = [ScoreCall(request.prompt, request.answer, self._reuse, best=True) for request in requests]
        for index, reply in self._run(calls):
            yield index, np.array([reply.logprobs, reply.best_logprobs])

    def _continuation(self, request: GenerateRequest, written: Ids, decoding: Decoding, stop: StopRule) -> GenerateCall:
        """Build the engine request that continues an answer from the tokens `written` so far."""
        max_tokens = decoding.max_new_tokens - len(written)
        stops = stop.stops
        if written and stops:
            # The engine stopped at a stop string that did not count (as in reasoning), and would soon stop at another.
            # So send no stop strings, and generate the rest of the answer in pieces that double in length.
            stops = []
            max_tokens = min(max_tokens, max(_LEAST_CONTINUATION, len(written)))
        sampling = sampling_values(decoding)
        sampling["min_tokens"] = min(max_tokens, max(0, sampling["min_tokens"] - len(written)))
        seed = None
        if decoding.samples and all(card.takes_seeds for card in self._engine.cards):
            seed = request.seed + len(written)
        return GenerateCall(request.prompt + written, max_tokens, sampling, seed, sorted(stop.eos_ids), stops)

    def _with_known_end(self, reply: EngineReply, stop: StopRule) -> Ids:
        """Return the generated tokens, replacing a final EOS id that only the server knows by one in `stop.eos_ids`."""
        uses_models_end_tokens = stop.eos_ids >= self.info.eos_ids
        if reply.ended and uses_models_end_tokens and reply.ids[-1] not in stop.eos_ids:
            return (*reply.ids[:-1], min(stop.eos_ids))
        return reply.ids

    def _run(self, calls: Sequence[Call]) -> Iterator[tuple[int, EngineReply]]:
        for call in calls:
            self._check_call(call)
        return self._guard.run(calls)

    def _read_observation(self, prompt: Any, answer: Any, logprobs: Any) -> Observation:
        """Parse a stored request and its log-probabilities. Raises `ValueError` if it is unsafe to send to a server."""
        observation = Observation(tuple(map(int, prompt)), tuple(map(int, answer)), list(map(float, logprobs)))
        if not observation.prompt or not observation.answer:
            raise ValueError("A stored request is empty.")
        self._check_call(ScoreCall(observation.prompt, observation.answer))
        return observation

    def _check_call(self, call: Call) -> None:
        """Refuse a request that is too long, or has a token id outside the vocabulary, which would crash SGLang."""
        ids = sent_ids(call)
        if isinstance(call, GenerateCall):
            ids += tuple(call.eos_ids)
        if min(ids) < 0 or max(ids) >= self.info.embedding_size:
            raise InputError(f"A token id is outside 0 to {self.info.embedding_size - 1}. Use this model's tokenizer.")
        limit = min(card.context_length for card in self._engine.cards)
        if total_tokens(call) > limit:
            raise InputError(f"An input of {total_tokens(call):,} tokens is past the server's {limit:,}. Shorten it.")
