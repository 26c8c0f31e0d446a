"""SGLang's native protocol."""

from collections.abc import Callable, Mapping
from typing import Any

from lm_eval_causal.backends.served.calls import (
    Call,
    Card,
    GenerateCall,
    Reply,
    ServerError,
    checked_generation,
    checked_logprobs,
    require_equal,
)

# Its repetition penalty leaves the prompt out, unlike that of transformers.
_SETTINGS = frozenset({"do_sample", "temperature", "top_p", "top_k", "min_p", "min_new_tokens"})


class SGLang:
    def __init__(self, listed: Mapping[str, Any], base: Mapping[str, Any], get: Callable[[str], Any]) -> None:
        """`listed` is the model's entry in /v1/models, and `base` that of its base model, if it is an adapter."""
        model, server = get("/model_info"), get("/server_info")
        if not model["is_generation"]:
            raise ServerError(f"{listed['id']} is served as an embedding model. Serve a language model.")
        self._adapter = {} if listed is base else {"lora_path": listed["id"]}
        self.card = Card(
            engine=f"SGLang {server['version']}",
            name=listed["id"],
            source=listed["root"] if self._adapter else model["model_path"],
            tokenizer=model["tokenizer_path"],
            context_length=server["max_req_input_len"] - 1,
            settings=_SETTINGS,
            reuse_remedy="Start it without --disable-radix-cache.",
            takes_seeds=bool(server.get("enable_deterministic_inference")),
            dtype=None if server["dtype"] == "auto" else server["dtype"],
            revision=server.get("revision"),
            base_model=model["model_path"] if self._adapter else None,
            variant=f"{server.get('quantization')} {model.get('weight_version')}",
        )

    def request(self, call: Call) -> tuple[str, dict[str, Any]]:
        if isinstance(call, GenerateCall):
            settings = dict(call.sampling)
            settings["min_new_tokens"], settings["max_new_tokens"] = settings.pop("min_tokens"), call.max_tokens
            settings |= {"stop": list(call.stops), "stop_token_ids": list(call.eos_ids)}
            settings |= {} if call.seed is None else {"sampling_seed": call.seed}
            return "/generate", {"input_ids": call.prompt, "sampling_params": settings, **self._adapter}
        return "/generate", {
            "input_ids": call.prompt + call.answer,
            "sampling_params": {"max_new_tokens": 0, "temperature": 0},
            "return_logprob": True,
            # It computes all that lies past this place. The entry for the place itself is null.
            "logprob_start_len": len(call.prompt) - 1 if call.reuse else 0,
            "top_logprobs_num": int(call.best),
            **self._adapter,
        }

    def read(self, call: Call, body: Any) -> Reply:
        meta = body["meta_info"]
        if isinstance(call, GenerateCall):
            require_equal("lengths", meta["prompt_tokens"], len(call.prompt))
            finish = meta["finish_reason"]
            by_string = isinstance(finish.get("matched"), str)
            return checked_generation(call, body["output_ids"], meta["completion_tokens"], finish["type"], by_string)
        entries, count = meta["input_token_logprobs"], len(call.answer)
        require_equal("lengths", meta["prompt_tokens"], len(call.prompt) + count)
        scored = (call.prompt[-1:] if call.reuse else call.prompt) + call.answer
        require_equal("token ids", tuple(entry[1] for entry in entries), scored)
        best = [top[0][0] for top in meta["input_top_logprobs"][-count:]] if call.best else []
        require_equal("lengths", len(best), count * call.best)
        return Reply(
            logprobs=checked_logprobs([entry[0] for entry in entries[-count:]]),
            best_logprobs=checked_logprobs(best),
            cached_tokens=meta.get("cached_tokens"),
        )
