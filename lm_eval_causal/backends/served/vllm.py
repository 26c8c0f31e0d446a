"""vLLM's protocols: its OpenAI routes, and the token endpoint that can score from the prefix cache."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lm_eval_causal.backends.served.calls import (
    BadReply,
    Call,
    EngineReply,
    GenerateCall,
    ModelCard,
    ScoreCall,
    checked_generation,
    checked_logprobs,
    require_equal,
    sent_ids,
)

SETTINGS = frozenset({"do_sample", "temperature", "top_p", "top_k", "min_p", "min_new_tokens", "repetition_penalty"})
# vLLM's limit on stop strings per request. Dropping the rest is safe, as we also cut answers at stop strings ourselves.
_MOST_STOP_STRINGS = 4


def sampling_params(call: Call) -> dict[str, Any]:
    """Convert a call to the fields of vLLM's `SamplingParams`."""
    if isinstance(call, GenerateCall):
        return {
            **call.sampling,
            "max_tokens": call.max_tokens,
            "stop": list(call.stops[:_MOST_STOP_STRINGS]),
            "stop_token_ids": list(call.eos_ids),
            "seed": call.seed,
        }
    params = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": 1 if call.best else 0}
    if call.reuse:
        params["prompt_logprob_start"] = len(call.prompt) - 1
        params["skip_reading_prefix_cache"] = False
    return params


def read_scores(call: ScoreCall, entries: Sequence[Any], cached_tokens: int | None) -> EngineReply:
    """Validate and parse vLLM's `prompt_logprobs`: one entry per token sent, such as {"42": {"logprob": -1.5}}."""
    require_equal("lengths", len(entries), len(call.prompt) + len(call.answer))
    logprobs = []
    best_logprobs = []
    for token, entry in zip(call.answer, entries[len(call.prompt) :], strict=True):
        if not entry or str(token) not in entry:
            raise BadReply("has other token ids than the request")
        logprobs.append(entry[str(token)]["logprob"])
        if call.best:
            best_logprobs.append(max(checked_logprobs([candidate["logprob"] for candidate in entry.values()])))
    return EngineReply(logprobs=checked_logprobs(logprobs), best_logprobs=best_logprobs, cached_tokens=cached_tokens)


class VLLM:
    """Builds vLLM's HTTP requests, and parses its replies. `listed` and `base` are the /v1/models entries of the model
    and its base model, and `get` fetches JSON from the server.
    """

    def __init__(self, listed: Mapping[str, Any], base: Mapping[str, Any], get: Callable[[str], Any]) -> None:
        self.card = ModelCard(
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
        """Build the HTTP path and body for a call."""
        ids = sent_ids(call)
        params = sampling_params(call)
        if _needs_token_endpoint(call):
            return "/inference/v1/generate", {"model": self.card.name, "token_ids": ids, "sampling_params": params}
        return "/v1/completions", {"model": self.card.name, "prompt": ids, "return_token_ids": True, **params}

    def read(self, call: Call, body: Any) -> EngineReply:
        """Validate the server's JSON reply to `call`, and parse it."""
        if isinstance(call, ScoreCall) and _needs_token_endpoint(call):
            usage = body.get("usage") or {}
            details = usage.get("prompt_tokens_details") or {}
            return read_scores(call, body["prompt_logprobs"], details.get("cached_tokens"))
        (choice,) = body["choices"]
        require_equal("token ids", tuple(choice["prompt_token_ids"]), sent_ids(call))
        if isinstance(call, ScoreCall):
            return read_scores(call, choice["prompt_logprobs"], None)
        count = body["usage"]["completion_tokens"]
        by_string = isinstance(choice["stop_reason"], str)
        return checked_generation(call, choice["token_ids"], count, choice["finish_reason"], by_string)


def _needs_token_endpoint(call: Call) -> bool:
    """Whether a call scores from the prefix cache, which /v1/completions cannot do."""
    return isinstance(call, ScoreCall) and call.reuse
