"""vLLM in this process, behind the same interface as a server."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from lm_eval_causal.backends.served.calls import (
    BadReply,
    Call,
    EngineReply,
    GenerateCall,
    ModelCard,
    ServerError,
    checked_generation,
    may_reuse_prefix,
    require_equal,
    sent_ids,
)
from lm_eval_causal.backends.served.schedule import Schedule
from lm_eval_causal.backends.served.vllm import read_scores, sampling_params

# A function that runs vLLM on a batch: (each request's token ids, each one's SamplingParams arguments) -> outputs.
Generate = Callable[[list[list[int]], list[dict[str, Any]]], Sequence[Any]]

# Batch sizes: large enough to fill a GPU, and small enough for vLLM's prefix cache to keep the prompts.
_BATCH_PROMPTS = 128
_BATCH_CALLS = 1024
_UNLIMITED = 10**9


class InProcessEngine:
    """An `InferenceEngine` that calls vLLM directly.

    Args:
        card: The model's description.
        generate: Runs one batch.
        reloads: Whether each use of `generate` loads the model anew. It then gets all the calls at once.
    """

    outages = None

    def __init__(self, card: ModelCard, generate: Generate, reloads: bool = False) -> None:
        self.cards = [card]
        self.addresses = ["vLLM"]
        self.batch_size = _UNLIMITED if reloads else _BATCH_PROMPTS
        self._generate = generate
        self._reloads = reloads

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, EngineReply], None, None]:
        reuse = not self._reloads and all(map(may_reuse_prefix, calls))
        schedule = Schedule([call.prompt for call in calls], [0] * len(calls), reuse)
        while batch := schedule.take(_UNLIMITED if self._reloads else _BATCH_CALLS):
            ids = [list(sent_ids(calls[index])) for index in batch]
            outputs = self._generate(ids, [sampling_params(calls[index]) for index in batch])
            for index, output in zip(batch, outputs, strict=True):
                schedule.finish(index)
                try:
                    reply = _read(calls[index], output)
                except BadReply as fault:
                    raise ServerError(f"vLLM cannot be trusted with these arguments: its reply {fault}.") from None
                yield index, reply


def _read(call: Call, output: Any) -> EngineReply:
    """Validate vLLM's `RequestOutput`, and convert it to a reply."""
    require_equal("token ids", tuple(output.prompt_token_ids), sent_ids(call))
    if isinstance(call, GenerateCall):
        (completion,) = output.outputs
        ids = completion.token_ids
        by_string = isinstance(completion.stop_reason, str)
        return checked_generation(call, ids, len(ids), completion.finish_reason, by_string)
    entries = [_as_json(entry) for entry in output.prompt_logprobs or ()]
    return read_scores(call, entries, output.num_cached_tokens)


def _as_json(entry: Any) -> dict[str, Any] | None:
    """Convert vLLM's log-probabilities for one token position to the JSON form that its HTTP server sends."""
    if not entry:
        return None
    return {str(token): {"logprob": value.logprob} for token, value in entry.items()}
