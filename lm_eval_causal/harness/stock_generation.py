"""Runs standard `generate_until` requests on our back end, giving the `hf` model's responses at batch size 1."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.backends.base import GenerateRequest, naming_prompts
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.hf_stopping import HFStopRule


def stock_decoding(lm: Any, gen_kwargs: Mapping[str, Any]) -> HFDecoding:
    """Merge a request's generation settings with the model's defaults, as `hf` does."""
    return lm.hf_decoding(Decoding.read(gen_kwargs, lm.max_gen_toks, think_end=lm.think_end_token), gen_kwargs)


def generate_until(lm: Any, requests: Sequence[Any], progress: bool) -> list[str]:
    """Generate the model's response to each request, whose `args` are (prompt, generation settings)."""
    by_settings: dict[str, dict[int, str]] = defaultdict(dict)
    for index, request in enumerate(requests):
        by_settings[fingerprint(request.args[1])][index] = request.args[0]
    texts = {}
    with lm.causal_backend.running(), progress_bar("Generating", len(requests), "answers", disable=not progress) as bar:
        for prompts in by_settings.values():
            decoding = stock_decoding(lm, requests[min(prompts)].args[1])
            for index, text in _responses(lm, prompts, decoding):
                if lm.causal_cache is not None:
                    lm.causal_cache.update({})  # first store the scored requests that identify a served model
                lm.cache_hook.add_partial("generate_until", requests[index].args, text)
                texts[index] = text
                bar.update()
    return [texts[index] for index in range(len(requests))]


def _responses(lm: Any, prompts: Mapping[int, str], decoding: HFDecoding) -> Iterator[tuple[int, str]]:
    """Yield the index and generated response of each prompt. As in `hf`, long prompts are left-truncated."""
    backend = lm.causal_backend
    codec = Codec(lm.causal_tokenizer, backend.info, lm.chat_template_args, lm.add_bos_token, verbatim=True)
    encode = codec.encode_cut_prompt if getattr(lm, "truncation", False) else codec.encode_prompt
    stop = HFStopRule(codec, decoding)
    decoding = decoding.without("eos_token_id")  # the stop rule holds the end tokens
    backend.check(decoding)
    room = lm.max_length - decoding.max_new_tokens
    if room < 1:
        raise InputError(f"max_gen_toks leaves no room in the model's {lm.max_length:,} tokens. Lower it.")

    by_limit: dict[int, dict[int, GenerateRequest]] = defaultdict(dict)
    for index, prompt in prompts.items():
        ids = tuple(encode(prompt)[-room:])
        limit = min(decoding.most_tokens(0), lm.max_length - len(ids))  # the model's own limit may be the longer one
        by_limit[limit][index] = GenerateRequest(ids, int(fingerprint(lm.seed, index, digits=15), 16))
    for limit, requests in by_limit.items():
        indices = list(requests)
        limited = replace(decoding, max_new_tokens=limit)
        with naming_prompts([prompts[index] for index in indices]):
            for position, ids in backend.generate(list(requests.values()), limited, stop):
                yield indices[position], stop.response(ids)
