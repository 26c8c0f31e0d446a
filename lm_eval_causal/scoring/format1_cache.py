"""Reading the caches and unfinished runs of format 1, which kept one entry for each answer and its whole pool."""

import json
from dataclasses import asdict
from functools import lru_cache

import numpy as np

from lm_eval_causal.backends.base import Ids
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.prompting import Prepared

_OPTIONS = ("pool_size", "pool_seed", "baseline", "max_prompt_tokens")


def format1_entry(
    cache: Cache | None, codec: Codec, job: Job, prepared: Prepared
) -> tuple[Ids, str, dict[Ids, Floats]] | None:
    """The answer's ids and text, and its log-probabilities under each prompt, if format 1 stored them."""
    if cache is None:
        return None
    item, prompts = prepared.item, tuple(prompt.ids for prompt in (*prepared.pool, prepared.baseline))
    options = {name: getattr(job.options, name) for name in _OPTIONS}
    decoding = (asdict(job.decoding), sorted(codec.eos_ids)) if item.answer is None else None
    shared = _block_key(prompts, json.dumps([options, decoding], default=str))
    entry = cache.get(
        fingerprint(shared, item.question.id, item.answer, prepared.given, item.repeat, item.draw, digits=32)
    )
    return entry and (tuple(entry["ids"]), entry["text"], dict(zip(prompts, np.array(entry["nats"]), strict=True)))


@lru_cache(1)
def _block_key(prompts: tuple[Ids, ...], settings: str) -> str:
    return fingerprint(1, prompts, *json.loads(settings), digits=32)
