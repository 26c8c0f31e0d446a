"""Checks that cached results came from the current model, so that another model's results are never reused.

A local model is identified by a hash of its weights. A served one is identified by a sample of the stored
requests, which has to score the same again.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from lm_eval_causal.backends.base import Backend, SampleChecked
from lm_eval_causal.core.description import Signature
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.store.database import SAMPLE_KEY


def storage_name(backend: Backend, fingerprint: str, samples: Mapping[str, Any]) -> str:
    """Return the name under which this model's cached results are stored.

    Args:
        backend: The model.
        fingerprint: Its fingerprint, which is the name where it is a hash of the weights.
        samples: The stored sample of requests and scores for each existing name. A served model gets the first name it
            reproduces the scores of, or else a new one.
    """
    if not isinstance(backend, SampleChecked):
        return fingerprint
    for name, sample in samples.items():
        if backend.reproduces(sample):
            return name
    return f"served-{uuid.uuid4().hex[:12]}"


def sample_of(backend: Backend) -> dict[str, Any] | None:
    """Return the scored requests kept for recognising a model behind a server. None for a local (hashed) model."""
    return backend.sample() if isinstance(backend, SampleChecked) else None


def with_sample(cache: Cache, backend: Backend) -> Cache:
    """Wrap `cache` so that each write also stores a few scored requests, used later to recognise a server's model."""
    return _CacheWithSample(cache, backend) if isinstance(backend, SampleChecked) else cache


def model_settings(codec: Codec) -> Signature:
    """Collect the model settings, besides weights and vocabulary, that affect a run's results."""
    info = codec.info
    return Signature.of(
        {
            "context_length": info.description.context_length,
            "end_tokens": sorted({*info.eos_ids, codec.tokenizer.eos_token_id} - {None}),
            "start_tokens": [info.bos_id, codec.tokenizer.bos_token_id, *info.decoder_start],
            "tokens_around_a_prompt": codec.vocabulary.encode("", wrapped=True),
        }
    )


class _CacheWithSample:
    """A cache that writes results atomically with a few scored requests, used later to recognise a server's model."""

    def __init__(self, cache: Cache, backend: SampleChecked) -> None:
        self._cache = cache
        self._backend = backend
        self._stored_sample: dict[str, Any] | None = None

    def get(self, key: str, /) -> Any:
        return self._cache.get(key)

    def update(self, entries: dict[str, Any], /) -> None:
        sample = self._backend.sample()
        if sample != self._stored_sample:
            entries = {**entries, SAMPLE_KEY: sample}
        self._cache.update(entries)
        self._stored_sample = sample
