"""SGLang's native protocol."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from lm_eval_causal.backends.served.calls import (
    Call,
    EngineReply,
    GenerateCall,
    ModelCard,
    ScoreCall,
    ServerError,
    checked_generation,
    checked_logprobs,
    require_equal,
)
from lm_eval_causal.backends.served.sampling import GREEDY

# The supported generation settings. Not repetition_penalty: SGLang's skips prompt tokens, unlike transformers'.
_SETTINGS = frozenset({"do_sample", "temperature", "top_p", "top_k", "min_p", "min_new_tokens"})
# The value that disables each sampling parameter. Unlisted ones, such as regex and logit_bias, are disabled by null.
_NEUTRAL_VALUES = {
    **GREEDY,
    "min_new_tokens": 0,
    "no_stop_trim": False,
    "skip_special_tokens": True,
    "spaces_between_special_tokens": True,
}


class SGLang:
    """Builds SGLang's HTTP requests for scoring and generation, and parses its replies.

    Args:
        listed: The model's entry in /v1/models.
        base: The entry of its base model if it is an adapter, and otherwise `listed` itself.
        get: Fetches the JSON at a path of the server.
    """

    def __init__(self, listed: Mapping[str, Any], base: Mapping[str, Any], get: Callable[[str], Any]) -> None:
        model = get("/model_info")
        server = get("/server_info")
        if not model["is_generation"]:
            raise ServerError(f"{listed['id']} is served as an embedding model. Serve a language model.")
        is_adapter = listed is not base
        self._adapter_fields = {"lora_path": listed["id"]} if is_adapter else {}
        # SGLang fills omitted parameters from --preferred-sampling-params, so send a neutral value for each of those.
        preferred = model.get("preferred_sampling_params") or server.get("preferred_sampling_params") or {}
        if isinstance(preferred, str):
            preferred = json.loads(preferred)
        self._overrides = {name: _NEUTRAL_VALUES.get(name) for name in preferred}
        self.card = ModelCard(
            engine=f"SGLang {server['version']}",
            name=listed["id"],
            source=listed["root"] if is_adapter else model["model_path"],
            tokenizer=model["tokenizer_path"],
            context_length=server["max_req_input_len"] - 1,
            settings=_SETTINGS,
            reuse_remedy="Start it without --disable-radix-cache.",
            takes_seeds=bool(server.get("enable_deterministic_inference")),
            dtype=None if server["dtype"] == "auto" else server["dtype"],
            revision=server.get("revision"),
            base_model=model["model_path"] if is_adapter else None,
            variant=f"{server.get('quantization')} {model.get('weight_version')}",
        )

    def request(self, call: Call) -> tuple[str, dict[str, Any]]:
        """Build the HTTP path and body for a call."""
        body = self._generation_body(call) if isinstance(call, GenerateCall) else self._scoring_body(call)
        return "/generate", body | self._adapter_fields

    def read(self, call: Call, body: Any) -> EngineReply:
        """Validate the server's JSON reply to `call`, and parse it."""
        meta = body["meta_info"]
        if isinstance(call, ScoreCall):
            return _read_scores(call, meta)
        require_equal("lengths", meta["prompt_tokens"], len(call.prompt))
        finish = meta["finish_reason"]
        by_string = isinstance(finish.get("matched"), str)
        return checked_generation(call, body["output_ids"], meta["completion_tokens"], finish["type"], by_string)

    def _generation_body(self, call: GenerateCall) -> dict[str, Any]:
        params = {**self._overrides, **call.sampling}
        params["min_new_tokens"] = params.pop("min_tokens")
        params["max_new_tokens"] = call.max_tokens
        params["stop"] = list(call.stops)
        params["stop_token_ids"] = list(call.eos_ids)
        if call.seed is not None:
            params["sampling_seed"] = call.seed
        return {"input_ids": call.prompt, "sampling_params": params}

    def _scoring_body(self, call: ScoreCall) -> dict[str, Any]:
        return {
            "input_ids": call.prompt + call.answer,
            "sampling_params": {**self._overrides, "max_new_tokens": 0, "temperature": 0},
            "return_logprob": True,
            "logprob_start_len": _first_entry(call),
            "top_logprobs_num": 1 if call.best else 0,
        }


def _first_entry(call: ScoreCall) -> int:
    """Choose SGLang's `logprob_start_len`. The token there gets a null log-probability, and later ones real values."""
    return len(call.prompt) - 1 if call.reuse else 0


def _read_scores(call: ScoreCall, meta: Mapping[str, Any]) -> EngineReply:
    """Parse the log-probabilities of a scoring reply. Each entry is [log-probability, token id, text]."""
    sent = call.prompt + call.answer
    answer_length = len(call.answer)
    entries = meta["input_token_logprobs"]
    require_equal("lengths", meta["prompt_tokens"], len(sent))
    require_equal("token ids", tuple(entry[1] for entry in entries), sent[_first_entry(call) :])
    best_logprobs = []
    if call.best:
        best_logprobs = [top_entries[0][0] for top_entries in meta["input_top_logprobs"][-answer_length:]]
        require_equal("lengths", len(best_logprobs), answer_length)
    return EngineReply(
        logprobs=checked_logprobs([entry[0] for entry in entries[-answer_length:]]),
        best_logprobs=checked_logprobs(best_logprobs),
        cached_tokens=meta.get("cached_tokens"),
    )
