"""What an inference engine is asked, what it answers, and the checks that every answer has to pass."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from lm_eval_causal.backends.base import Ids
from lm_eval_causal.core.errors import ModelError

_MINUS_INFINITY = -9999  # as vLLM writes it in JSON
_ROUNDING = 1e-3  # how far above 0 a certain token's value may come
NOT_LOGPROBS = "vLLM gives logits under --logprobs-mode raw_logits or processed_logits: start it without that."


class ServerError(ModelError):
    """A server cannot be reached, cannot do the job, or gave a reply that cannot be right."""


class ScoreCall(NamedTuple):
    prompt: Ids
    answer: Ids
    reuse: bool = False  # whether the prompt may come from the engine's prefix cache
    best: bool = False  # whether to ask for the likeliest token's value at each place too


class GenerateCall(NamedTuple):
    prompt: Ids
    max_tokens: int
    sampling: Mapping[str, Any]  # under vLLM's names, with none left to the engine's defaults
    seed: int | None
    eos_ids: Sequence[int]
    stops: Sequence[str]


Call = ScoreCall | GenerateCall


class Reply(NamedTuple):
    ids: Ids = ()  # generated, with the token that ended them
    ended: bool = False  # whether that was an end token, rather than a stop string or the length
    logprobs: Sequence[float] = ()
    best_logprobs: Sequence[float] = ()
    cached_tokens: int | None = None  # None where the engine does not say


@dataclass(frozen=True)
class Card:
    """What an engine says of itself and its model."""

    engine: str  # such as "SGLang 1.0.1"
    name: str
    source: str  # the name on the hub, or the folder, that its weights came from
    tokenizer: str
    context_length: int  # the most tokens of a prompt and its answer
    settings: frozenset[str]  # of transformers' `generate`, that it can honour
    reuse_remedy: str  # how to turn its prefix cache on
    takes_seeds: bool = True
    dtype: str | None = None
    revision: str | None = None
    base_model: str | None = None  # of an adapter
    variant: str = ""  # whatever else tells its weights from others of that name


class Engine(Protocol):
    """One or more replicas of a model."""

    @property
    def cards(self) -> Sequence[Card]: ...

    @property
    def addresses(self) -> Sequence[str]:
        """Of each replica, fit for a message."""

    @property
    def batch_size(self) -> int: ...

    @property
    def interruptions(self) -> int | None:
        """How often a connection has broken. None for an engine in this process, whose model cannot be swapped."""

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, Reply], None, None]:
        """Replies as they come, each with the index of its call."""


class BadReply(Exception):
    """The message completes "Its reply ..."."""


def require_equal(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise BadReply(f"has other {what} than the request")


def checked_logprobs(values: Sequence[Any]) -> list[float]:
    for value in values:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise BadReply(f"has {value!r:.20} in place of a log-probability")
        if not math.isfinite(value) or value <= _MINUS_INFINITY:
            raise BadReply(f"has {value} as a log-probability. Half precision is the usual cause")
        if value > _ROUNDING:
            raise BadReply(f"has {value:.3g}, which is no log-probability. {NOT_LOGPROBS[:-1]}")
    return [min(float(value), 0.0) for value in values]


def checked_generation(call: GenerateCall, ids: Sequence[Any], count: int, finish: Any, by_string: bool) -> Reply:
    """`count` is the number of tokens that the engine says it wrote, and `finish` its reason to end."""
    if finish not in ("stop", "length"):
        raise BadReply(f"ends for the reason {finish!r:.40}")
    if not 0 < len(ids) == count <= call.max_tokens or not all(type(token) is int for token in ids):
        raise BadReply(f"has {len(ids)} token ids, counts {count}, and should have 1 to {call.max_tokens}")
    if (ended := finish == "stop" and not by_string) and count <= call.sampling["min_tokens"]:
        raise BadReply("ends before min_new_tokens, which it does not honour")
    return Reply(tuple(ids), ended=ended)
