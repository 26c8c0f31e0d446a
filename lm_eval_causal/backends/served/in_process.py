"""vLLM in this process, behind the same interface as a server."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from lm_eval_causal.backends.served.calls import (
    BadReply,
    Call,
    Card,
    GenerateCall,
    Reply,
    ServerError,
    checked_generation,
    require_equal,
)
from lm_eval_causal.backends.served.schedule import Schedule
from lm_eval_causal.backends.served.vllm import read_scores, sampling_params

# (each request's ids, each one's arguments for SamplingParams) -> vLLM's outputs
Generate = Callable[[list[list[int]], list[dict[str, Any]]], Sequence[Any]]

_PROMPTS, _CALLS = 128, 1024  # at a time: enough to fill a GPU, and few enough for its cache to keep the prompts
_ALL = 10**9


class InProcessEngine:
    """`reloads`: every use of `generate` loads the model anew, so that it has to get all the work at once."""

    interruptions = None

    def __init__(self, card: Card, generate: Generate, reloads: bool = False) -> None:
        self.cards, self.addresses, self._generate, self._reloads = [card], ["vLLM"], generate, reloads
        self.batch_size = _ALL if reloads else _PROMPTS

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, Reply], None, None]:
        reuse = not self._reloads and all(getattr(call, "reuse", True) for call in calls)
        schedule = Schedule([call.prompt for call in calls], [0] * len(calls), reuse)
        while wave := schedule.take(_ALL if self._reloads else _CALLS):
            ids = [[*calls[index].prompt, *getattr(calls[index], "answer", ())] for index in wave]
            outputs = self._generate(ids, [sampling_params(calls[index]) for index in wave])
            for index, sent, output in zip(wave, ids, outputs, strict=True):
                schedule.finish(index)
                try:
                    require_equal("token ids", list(output.prompt_token_ids), sent)
                    reply = _read(calls[index], output)
                except BadReply as fault:
                    raise ServerError(f"vLLM cannot be trusted with these arguments: its reply {fault}.") from None
                yield index, reply


def _read(call: Call, output: Any) -> Reply:
    if isinstance(call, GenerateCall):
        (one,) = output.outputs
        by_string = isinstance(one.stop_reason, str)
        return checked_generation(call, one.token_ids, len(one.token_ids), one.finish_reason, by_string)
    entries = [
        entry and {str(token): {"logprob": value.logprob} for token, value in entry.items()}
        for entry in output.prompt_logprobs or ()
    ]
    return read_scores(call, entries, output.num_cached_tokens)
