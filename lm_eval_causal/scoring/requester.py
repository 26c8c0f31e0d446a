"""Sending a job's requests to the back end: each once, through the cache, and with a progress bar."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from lm_eval_causal.backends.base import Backend, GenerateRequest, NotFinite, ScoreRequest, naming_requests
from lm_eval_causal.core.decoding import FORCED_TOKENS, Decoding
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.hf_stopping import HFStopRule
from lm_eval_causal.prompts.stopping import StopRule, open_thinking
from lm_eval_causal.scoring.cache import WITH_BEST, Cache, Request, cached
from lm_eval_causal.scoring.prompting import Prepared, Prompter
from lm_eval_causal.text.thinking import Answer, Markers


class GenerationRequests:
    """Builds the back end's generation request, stop rule and length limit for each example, under `decoding`."""

    def __init__(self, prompter: Prompter, decoding: Decoding) -> None:
        self._prompter = prompter
        self._user_decoding = decoding
        self._stop_rules: dict[tuple[Markers | None, int], StopRule] = {}
        # Drop the EOS and forced first tokens from the settings: the stop rule and the decoder's prefix apply them.
        self._start = prompter.start
        self.decoding = decoding.without("eos_token_id", *(FORCED_TOKENS if prompter.start else ()))
        if isinstance(decoding, HFDecoding):  # `hf` has the model write a forced token, which counts in its length
            self._start = prompter.start[:1]
            self.decoding = decoding.without("eos_token_id", "decoder_start_token_id")

    def request(self, prepared: Prepared) -> GenerateRequest:
        """Build an example's generation request. Each sampled answer has its own seed, so batching cannot change it."""
        example = prepared.example
        seed = 0
        if self.decoding.samples:
            seed = int(
                fingerprint(self.decoding.seed, example.question.id, example.draw, example.repeat, digits=15), 16
            )
        return GenerateRequest(prepared.continued or prepared.own.ids, seed, self._start)

    def stop_rule(self, prepared: Prepared) -> StopRule:
        """Return the stopping criteria for an example, which depend on whether its prompt opens a thinking block."""
        codec = self._prompter.codec
        decoding = self._user_decoding
        opened = None if prepared.continued else open_thinking(codec, decoding, prepared.own)
        encoder_tokens = self._encoder_tokens(prepared)
        if (opened, encoder_tokens) not in self._stop_rules:
            if isinstance(decoding, HFDecoding):
                rule: StopRule = HFStopRule(codec, decoding, opened, self._prompter.start, encoder_tokens)
            else:
                rule = StopRule(codec, decoding, opened)
            self._stop_rules[opened, encoder_tokens] = rule
        return self._stop_rules[opened, encoder_tokens]

    def length_limit(self, prepared: Prepared) -> int:
        """Return the maximum number of tokens to generate for the example."""
        if prepared.continued:
            return prepared.room
        if not isinstance(self.decoding, HFDecoding):
            return self.decoding.max_new_tokens
        limit = self.decoding.most_tokens(self._encoder_tokens(prepared))
        # Cap the limit at the model's context length, which the harness's `hf` model would let an answer exceed.
        info = self._prompter.codec.info
        positions = info.decoder_length if info.seq2seq else info.description.context_length
        if positions is None or limit <= self.decoding.max_new_tokens:
            return limit
        given_tokens = len(self._start or prepared.own.ids)
        return max(self.decoding.max_new_tokens, min(limit, positions - given_tokens - 1))

    def cache_settings(self, stop: StopRule, length_limit: int | None = None) -> tuple[Any, ...]:
        """Return the generation settings to hash into an answer's cache key. `hf`-style decoding gets separate keys."""
        decoding = replace(self.decoding, seed=0, max_new_tokens=length_limit or self.decoding.max_new_tokens)
        return asdict(decoding), sorted(stop.eos_ids), *stop.waits_for

    def _encoder_tokens(self, prepared: Prepared) -> int:
        """Return the encoder input's length if the generation limit depends on it (as in the `hf` model), else 0."""
        return len(prepared.own.ids) if self._start and isinstance(self.decoding, HFDecoding) else 0


class Requester:
    """Sends requests to the back end through the cache. Each call advances the progress bar by its `progress` value."""

    def __init__(self, backend: Backend, cache: Cache | None, bar: tqdm) -> None:
        self._backend = backend
        self._cache = cache
        self._bar = bar

    def generate(self, chunk: Sequence[Prepared], requests: GenerationRequests, progress: float) -> list[Answer]:
        """Generate an answer for each example in `chunk`, trimmed at its stop string or end token."""
        endings = [(requests.stop_rule(prepared), requests.length_limit(prepared)) for prepared in chunk]
        by_ending: dict[tuple[StopRule, int], dict[GenerateRequest, str]] = defaultdict(dict)
        for prepared, ending in zip(chunk, endings, strict=True):
            by_ending[ending][requests.request(prepared)] = prepared.example.id
        answers = {}
        for (stop, limit), documents in by_ending.items():
            decoding = replace(requests.decoding, max_new_tokens=limit)
            generate = partial(self._backend.generate, decoding=decoding, stop=stop)
            generated = self._compute(
                generate, documents, progress / len(by_ending), requests.cache_settings(stop, limit)
            )
            for request, ids in generated.items():
                answers[stop, request] = stop.trim(ids.tolist())._replace(ending=stop.ending(ids.tolist(), limit))
        return [answers[stop, requests.request(prepared)] for prepared, (stop, _) in zip(chunk, endings, strict=True)]

    def score(self, documents: Mapping[ScoreRequest, str], progress: float) -> dict[ScoreRequest, Floats]:
        """Return each request's token log-probabilities. `documents` maps requests to document ids, for errors."""
        return self._compute(self._backend.score, documents, progress)

    def score_with_best(self, documents: Mapping[ScoreRequest, str], progress: float) -> dict[ScoreRequest, Floats]:
        """Like `score`, but also return the top token's log-probability at each position, to compute is_greedy."""
        return self._compute(self._backend.score_with_best, documents, progress, WITH_BEST)

    def _compute(
        self,
        compute: Callable[[Sequence[Request]], Iterator[tuple[int, Any]]],
        documents: Mapping[Request, str],
        progress: float,
        cache_settings: Any = None,
    ) -> dict[Request, np.ndarray]:
        requests = list(documents)
        results = {}
        with (
            naming_requests(lambda index: f"document {documents[requests[index]]!r}"),
            closing(cached(self._cache, compute, requests, cache_settings)) as finished,
        ):
            for index, result in finished:
                if not np.isfinite(result).all():
                    raise NotFinite(index)
                results[requests[index]] = np.asarray(result)
                self._bar.update(0.999 * progress / len(requests))  # rounding must not run past the total
        return results
