"""vLLM's protocols: its OpenAI routes, and the token endpoint that can score from the prefix cache."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lm_eval_causal.backends.served.calls import (
    Call,
    Card,
    GenerateCall,
    Reply,
    ScoreCall,
    checked_generation,
    checked_logprobs,
    require_equal,
)

SETTINGS = frozenset({"do_sample", "temperature", "top_p", "top_k", "min_p", "min_new_tokens", "repetition_penalty"})


def sampling_params(call: Call) -> dict[str, Any]:
    if isinstance(call, GenerateCall):
        ends = {"max_tokens": call.max_tokens, "stop": list(call.stops), "stop_token_ids": list(call.eos_ids)}
        return {**call.sampling, **ends, "seed": call.seed}
    settings = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": int(call.best)}
    cached = {"prompt_logprob_start": len(call.prompt) - 1, "skip_reading_prefix_cache": False}
    return settings | cached if call.reuse else settings


def read_scores(call: ScoreCall, entries: Sequence[Any], cached_tokens: int | None) -> Reply:
    """`entries` has one item for each token that was sent: for the answer's, its value by its id as text."""
    require_equal("lengths", len(entries), len(call.prompt) + len(call.answer))
    scored = [entry or {} for entry in entries[len(call.prompt) :]]
    found = [entry.get(str(token)) for entry, token in zip(scored, call.answer, strict=True)]
    require_equal("token ids", None in found, False)
    best = [max(checked_logprobs([one["logprob"] for one in entry.values()])) for entry in scored if call.best]
    logprobs = checked_logprobs([one["logprob"] for one in found])  # type: ignore[index]
    return Reply(logprobs=logprobs, best_logprobs=best, cached_tokens=cached_tokens)


class VLLM:
    def __init__(self, listed: Mapping[str, Any], base: Mapping[str, Any], get: Callable[[str], Any]) -> None:
        """`listed` is the model's entry in /v1/models, and `base` that of its base model, if it is an adapter."""
        self.card = Card(
            engine=f"vLLM {get('/version')['version']}",
            name=listed["id"],
            source=listed["root"],
            tokenizer=base["root"],
            context_length=base["max_model_len"] - 1,  # it has to generate one token, even when scoring
            settings=SETTINGS,
            reuse_remedy="Start vLLM 0.35 or later with --enable-scale-out, and without --no-enable-prefix-caching.",
            base_model=None if listed is base else base["root"],
        )

    def request(self, call: Call) -> tuple[str, dict[str, Any]]:
        ids, settings = call.prompt + (call.answer if isinstance(call, ScoreCall) else ()), sampling_params(call)
        if isinstance(call, ScoreCall) and call.reuse:
            return "/inference/v1/generate", {"model": self.card.name, "token_ids": ids, "sampling_params": settings}
        return "/v1/completions", {"model": self.card.name, "prompt": ids, "return_token_ids": True, **settings}

    def read(self, call: Call, body: Any) -> Reply:
        if isinstance(call, ScoreCall) and call.reuse:
            details = (body.get("usage") or {}).get("prompt_tokens_details") or {}
            return read_scores(call, body["prompt_logprobs"], details.get("cached_tokens"))
        (choice,) = body["choices"]
        if isinstance(call, ScoreCall):
            require_equal("token ids", tuple(choice["prompt_token_ids"]), call.prompt + call.answer)
            return read_scores(call, choice["prompt_logprobs"], None)
        require_equal("token ids", tuple(choice["prompt_token_ids"]), call.prompt)
        count, by_string = body["usage"]["completion_tokens"], isinstance(choice["stop_reason"], str)
        return checked_generation(call, choice["token_ids"], count, choice["finish_reason"], by_string)
