"""An inference engine as a `Backend`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from lm_eval_causal.backends.base import GenerateRequest, Ids, ScoreRequest
from lm_eval_causal.backends.served.calls import Call, Engine, GenerateCall, Reply, ScoreCall, ServerError
from lm_eval_causal.backends.served.sampling import check_settings, sampling_values
from lm_eval_causal.backends.served.trial import Watermark, can_reuse
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.prompts.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_LEAST_CONTINUATION = 32  # tokens


class ServedBackend:
    """Making it runs the trial on every replica."""

    batch_tokens = 0  # the engine makes its own batches

    def __init__(self, engine: Engine, info: ModelInfo, vocabulary: Vocabulary) -> None:
        self._engine, self.info, self._vocabulary, self.batch_size = engine, info, vocabulary, engine.batch_size
        self._replicas, self._interruptions = range(len(engine.cards)), engine.interruptions
        self._mark = Watermark.of(engine, 0, vocabulary)
        for replica in self._replicas[1:]:
            if not self._mark.agrees(Watermark.of(engine, replica, vocabulary).values):
                raise ServerError(
                    f"{engine.addresses[replica]} gives other values than the first. Servers that share a run need "
                    "the same model in the same dtype."
                )
        self._reuse = all(can_reuse(engine, one, vocabulary, self._mark.half_precision) for one in self._replicas)

    def fingerprint(self, earlier: Iterable[str] = ()) -> str:
        return next(filter(self._mark.matches, earlier), str(self._mark))

    def check(self, decoding: Decoding) -> None:
        for card in dict.fromkeys(self._engine.cards):
            check_settings(decoding, card)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._require_same_model()
        yield

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """In rounds: an engine also stops where we would not, as at a stop string while the model thinks."""
        written: dict[int, Ids] = dict.fromkeys(range(len(requests)), ())
        while written:
            going = list(written)
            calls = [self._continuation(requests[index], written[index], decoding, stop) for index in going]
            for place, reply in self._run(calls):
                before = written.pop(going[place])
                ids = before + reply.ids
                if reply.ended and ids[-1] not in stop.eos_ids and stop.eos_ids >= self.info.eos_ids:
                    ids = (*ids[:-1], min(stop.eos_ids))  # an end token that only the server's files name
                if (end := stop.first_end(ids, len(before))) or len(ids) == decoding.max_new_tokens:
                    yield going[place], ids[:end]
                else:
                    written[going[place]] = ids

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        for index, reply in self._run([ScoreCall(one.prompt, one.answer, self._reuse) for one in requests]):
            yield index, np.array(reply.logprobs)

    def likelihoods(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, tuple[float, bool]]]:
        """Each answer's log-probability, and whether greedy decoding would write it, as the harness asks."""
        for index, reply in self._run([ScoreCall(one.prompt, one.answer, self._reuse, True) for one in requests]):
            yield index, (sum(reply.logprobs), bool(np.greater_equal(reply.logprobs, reply.best_logprobs).all()))

    def _continuation(self, request: GenerateRequest, written: Ids, decoding: Decoding, stop: StopRule) -> GenerateCall:
        """After one stop string that was none, others are likely, so the answer goes on in growing pieces instead."""
        left = decoding.max_new_tokens - len(written)
        length = min(left, max(_LEAST_CONTINUATION, len(written))) if written and stop.stops else left
        seeded = decoding.samples and all(card.takes_seeds for card in self._engine.cards)
        sampling: dict[str, Any] = sampling_values(decoding)
        sampling["min_tokens"] = min(length, max(0, sampling["min_tokens"] - len(written)))
        seed, stops = request.seed + len(written) if seeded else None, () if written else stop.stops
        return GenerateCall(request.prompt + written, length, sampling, seed, sorted(stop.eos_ids), stops)

    def _run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        for call in calls:
            self._check_call(call)
        with closing(self._engine.run(calls)) as replies:
            for index, reply in replies:
                if self._engine.interruptions != self._interruptions:
                    self._require_same_model()
                if not all(0 <= token < self.info.embedding_size for token in reply.ids):
                    raise ServerError("The server wrote a token that this tokenizer lacks. Name the model's own.")
                yield index, reply
        self._require_same_model(" Its last values may be mixed: delete this run's cache, or use --overwrite.")

    def _check_call(self, call: Call) -> None:
        """An id outside the vocabulary would bring SGLang down."""
        ids = (*call.prompt, *(call.answer if isinstance(call, ScoreCall) else call.eos_ids))
        if not 0 <= min(ids) <= max(ids) < self.info.embedding_size:
            raise InputError(f"A token id is outside 0 to {self.info.embedding_size - 1}. Use this model's tokenizer.")
        length = len(call.prompt) + (len(call.answer) if isinstance(call, ScoreCall) else call.max_tokens)
        if length > (limit := min(card.context_length for card in self._engine.cards)):
            raise InputError(f"An input of {length:,} tokens is past the server's {limit:,}. Shorten it.")

    def _require_same_model(self, remedy: str = "") -> None:
        """A server that came back, or was given new weights, may hold another model."""
        if self._interruptions is None:
            return
        self._interruptions = self._engine.interruptions
        for replica in self._replicas:
            if not self._mark.agrees(Watermark.of(self._engine, replica, self._vocabulary).values):
                raise ServerError(
                    f"{self._engine.addresses[replica]} now gives other values than when this run began, so it holds "
                    f"another model. Serve the first one again, or start a new run.{remedy}"
                )
