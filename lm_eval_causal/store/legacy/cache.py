"""Migrates caches in file format 1, which stored an answer's scores under all its prompts as a single entry."""

from __future__ import annotations

import json
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from lm_eval_causal.core.decoding import END_TOKENS
from lm_eval_causal.core.hashing import cache_keys, fingerprint
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.questions import Ids

if TYPE_CHECKING:
    from lm_eval_causal.scoring.cache import Cache
    from lm_eval_causal.scoring.job import Job
    from lm_eval_causal.scoring.prompting import Prepared, Prompter
    from lm_eval_causal.scoring.requester import GenerationRequests

_OPTIONS = ("pool_size", "pool_seed", "baseline", "max_prompt_tokens")


def migrate_cache(cache: Cache, job: Job, prompter: Prompter, generation: GenerationRequests) -> None:
    """Copy an evaluation's still valid results from their old (format 1) cache keys to the current cache keys."""
    if isinstance(job.decoding, HFDecoding):  # format 1 did not decode as `hf` does
        return
    # Do not reuse old results if forced first tokens or custom EOS tokens are set: format 1 scored them differently.
    if prompter.start != prompter.codec.info.decoder_start or job.decoding.settings.keys() & END_TOKENS:
        return
    converted: dict[str, Any] = {}
    for example in job.examples:
        if example.choices:  # format 1 had no multiple choice
            continue
        prepared = prompter.prepare(example)
        prompts = tuple(prompt.ids for prompt in (*prepared.pool, prepared.baseline))
        entry = cache.get(_format1_key(job, prepared, prompts))
        if not entry:
            continue
        if example.is_generated:
            stop = generation.stop_rule(prepared)
            ids = [*entry["ids"], *sorted(stop.eos_ids)[:1]]
            answer = stop.trim(ids)
            if answer.split is not None or answer.text != entry["text"]:  # format 1 let a stop string end the thinking
                continue
            (key,) = cache_keys([generation.request(prepared)], generation.cache_settings(stop))
            converted[key] = ids
        requests = [(prompt, tuple(entry["ids"]), prompter.start) for prompt in prompts]
        converted.update(zip(cache_keys(requests, None), entry["nats"], strict=True))
    if converted:
        cache.update(converted)


def _format1_key(job: Job, prepared: Prepared, prompts: tuple[Ids, ...]) -> str:
    example = prepared.example
    options = {name: getattr(job.settings, name) for name in _OPTIONS}
    if job.task_prompt_limit:  # format 1 kept a task's own limit among the options
        options["max_prompt_tokens"] = job.task_prompt_limit
    eos_ids = sorted({*prepared.codec.info.eos_ids, prepared.codec.tokenizer.eos_token_id} - {None})
    decoding = (asdict(job.decoding), eos_ids) if example.is_generated else None
    pool_key = _pool_key(prompts, json.dumps([options, decoding], default=str))
    given_text = example.given.shown if example.given else None
    given_ids = prepared.given.ids if prepared.given else None
    return fingerprint(pool_key, example.question.id, given_text, given_ids, example.repeat, example.draw, digits=32)


@lru_cache(1)
def _pool_key(prompts: tuple[Ids, ...], settings: str) -> str:
    return fingerprint(1, prompts, *json.loads(settings), digits=32)
