"""The request ("call") and reply types for an inference engine, and the validation of its replies."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.questions import Ids

_MINUS_INFINITY = -9999  # as vLLM writes it in JSON
_ROUNDING = 1e-3  # how far above 0 the log-probability of a certain token may come
LOGITS_REMEDY = "vLLM gives logits under --logprobs-mode raw_logits or processed_logits: start it without that"


class ServerError(ModelError):
    """A server cannot be reached, cannot do the job, or gave a reply that cannot be right."""


class BadReply(Exception):
    """An engine's reply is malformed or impossible. The message completes the sentence "Its reply ..."."""


class ScoreCall(NamedTuple):
    """Asks for the log-probability of each token of `answer`, after `prompt`."""

    prompt: Ids
    answer: Ids
    reuse: bool = False  # whether the prompt may come from the engine's prefix cache
    best: bool = False  # whether to ask for the likeliest token's log-probability at each position too


class GenerateCall(NamedTuple):
    """Asks for at most `max_tokens` tokens after `prompt`."""

    prompt: Ids
    max_tokens: int
    sampling: Mapping[str, Any]  # under vLLM's names, with none left to the engine's defaults
    seed: int | None
    eos_ids: Sequence[int]
    stops: Sequence[str]


Call = ScoreCall | GenerateCall


class EngineReply(NamedTuple):
    """An inference engine's reply: token ids for a generation request, or log-probabilities for a scoring request."""

    ids: Ids = ()  # the generated tokens, with the one that ended them
    ended: bool = False  # whether that was an end token, rather than a stop string or the length limit
    logprobs: Sequence[float] = ()
    best_logprobs: Sequence[float] = ()  # empty unless the call asked for them
    cached_tokens: int | None = None  # how many came from the prefix cache; None where the engine does not say


@dataclass(frozen=True)
class ModelCard:
    """What an inference engine reports about itself and its model."""

    engine: str  # such as "SGLang 1.0.1"
    name: str  # the name that the model is served under
    source: str  # the name on the hub, or the folder, that its weights came from; for an adapter, the adapter's
    tokenizer: str
    context_length: int  # the most tokens of a prompt and its answer
    settings: frozenset[str]  # the settings of transformers' `generate` that it supports
    reuse_remedy: str  # how to turn its prefix cache on
    takes_seeds: bool = True
    dtype: str | None = None
    revision: str | None = None
    base_model: str | None = None  # of an adapter
    variant: str = ""  # anything else that identifies the weights, such as quantization


class InferenceEngine(Protocol):
    """One or more replicas of a model, run by SGLang or vLLM."""

    @property
    def cards(self) -> Sequence[ModelCard]:
        """What each replica reports about itself: its engine, model name, context length and supported settings."""

    @property
    def addresses(self) -> Sequence[str]:
        """Each replica's name, for messages."""

    @property
    def batch_size(self) -> int:
        """The number of concurrent answers that keeps the engine busy."""

    @property
    def outages(self) -> int | None:
        """How often a server was unavailable so far. None for an engine in this process, whose model cannot change."""

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, EngineReply], None, None]:
        """Yield each request's index and reply as it arrives. Requests go to `replica`, or are spread over all."""


def run_in_order(engine: InferenceEngine, calls: Sequence[Call], replica: int | None = None) -> list[EngineReply]:
    """Send the requests `calls` to the engine, and return their replies in the same order."""
    replies = dict(engine.run(calls, replica))
    return [replies[index] for index in range(len(calls))]


def sent_ids(call: Call) -> Ids:
    """Return the token ids that a call sends to the engine."""
    return call.prompt + call.answer if isinstance(call, ScoreCall) else call.prompt


def total_tokens(call: Call) -> int:
    """The most tokens that the engine reads and writes for this call."""
    return len(call.prompt) + (len(call.answer) if isinstance(call, ScoreCall) else call.max_tokens)


def may_reuse_prefix(call: Call) -> bool:
    """Whether the call's prompt may come from the prefix cache, which is always so for generation."""
    return call.reuse if isinstance(call, ScoreCall) else True


def require_equal(what: str, found: Any, expected: Any) -> None:
    """Raise `BadReply` if a value `found` in a reply differs from the request's. `what` names it in the message."""
    if found != expected:
        raise BadReply(f"has other {what} than the request")


def checked_logprobs(values: Sequence[Any]) -> list[float]:
    """Convert a reply's `values` to log-probabilities. Raises `BadReply` for any that is not a valid one."""
    for value in values:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise BadReply(f"has {value!r:.20} in place of a log-probability")
        if not math.isfinite(value) or value <= _MINUS_INFINITY:
            raise BadReply(f"has {value} as a log-probability. Half precision is the usual cause")
        if value > _ROUNDING:
            raise BadReply(f"has {value:.3g}, which is not a log-probability. {LOGITS_REMEDY}")
    return [min(float(value), 0.0) for value in values]


def checked_generation(call: GenerateCall, ids: Sequence[Any], count: int, finish: Any, by_string: bool) -> EngineReply:
    """Validate and wrap an engine's generated tokens. Raises `BadReply` if they are cut off or break `call`'s limits.

    Args:
        call: What was asked.
        ids: The tokens that came back.
        count: How many the engine says it wrote.
        finish: The engine's reason to end.
        by_string: Whether it ended at a stop string.
    """
    if finish not in ("stop", "length"):
        raise BadReply(f"ends for the reason {finish!r:.40}")
    if len(ids) != count or not 0 < count <= call.max_tokens or not all(type(token) is int for token in ids):
        raise BadReply(f"has {len(ids)} token ids, counts {count}, and should have 1 to {call.max_tokens}")
    at_end_token = finish == "stop" and not by_string
    if at_end_token and count <= call.sampling["min_tokens"]:
        raise BadReply("ends before min_new_tokens, which it does not honour")
    return EngineReply(tuple(ids), ended=at_end_token)
