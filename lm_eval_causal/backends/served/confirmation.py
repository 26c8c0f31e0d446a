"""Confirming that a server still holds the model that a run began with, by scoring some requests again.

A server can be restarted or given new weights at any time, and the new model may differ from the old one only on the
requests of this run. So replies are held back until a later check has confirmed them.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

from lm_eval_causal.backends.served.calls import (
    Call,
    EngineReply,
    GenerateCall,
    InferenceEngine,
    ScoreCall,
    ServerError,
    run_in_order,
)
from lm_eval_causal.backends.served.sampling import is_plain_greedy
from lm_eval_causal.core.fingerprints import logprobs_agree, means_agree, noise_between
from lm_eval_causal.core.questions import Ids

CHECK_SECONDS = 10  # the longest that replies are held back
_FIRST_CHECK = 64  # replies; each later check waits for as many as were confirmed before, or for CHECK_SECONDS
_SAMPLE_SIZE = 32  # requests that are stored, and that are scored again after an outage
_ROUTINE_SIZE = 4  # the fewest requests of each kind, confirmed and held back, that any other check scores again
_REPLIES_PER_REPEAT = 16  # a check of many replies scores one request of each kind again for this many of them
_MOST_STRETCHES = 16  # periods between outages that one check samples separately
_PROMPT_TAIL = 16  # tokens of a prompt that are scored before anything is generated from it
_LOAD_SLACK = 4  # widens the tolerance for values that were computed under a different server load


@dataclass(frozen=True)
class Observation:
    """A request, and the log-probabilities that the model gave for it."""

    prompt: Ids
    answer: Ids
    logprobs: Sequence[float]


@dataclass(frozen=True)
class _HeldReply(Observation):
    """A server's reply that is withheld until rescoring confirms that the server's model has not changed."""

    call_index: int
    call: Call
    reply: EngineReply
    outages: int | None  # the number of outages so far, when it came


Sampled = TypeVar("Sampled", bound=Observation)


def choose_sample(requests: Sequence[Sampled], size: int) -> list[Sampled]:
    """Choose up to `size` requests that cover as many distinct tokens as possible, the most informative first.

    A model that differs only for a few tokens is then noticed too. Where several requests hold a token, the earliest is
    taken, because it is the likeliest to come from before a change of model.
    """
    seen_prompts: set[Ids] = set()
    read_tokens: set[int] = set()
    scored_tokens: set[int] = set()
    gains = []
    for request in requests:
        known = len(read_tokens) + len(scored_tokens)
        if request.prompt not in seen_prompts:
            seen_prompts.add(request.prompt)
            read_tokens.update(request.prompt)
        read_tokens.update(request.answer[:-1])  # the last token is scored, but no value depends on reading it
        scored_tokens.update(request.answer)
        gains.append(len(read_tokens) + len(scored_tokens) - known)
    # Requests that cover no new token fill the rest of the sample, taken at even intervals through the list.
    step = max(1, len(requests) // size)
    ranking = sorted(range(len(requests)), key=lambda index: (-gains[index], index % step))
    return [requests[index] for index in ranking[:size]]


@dataclass(eq=False)
class ModelGuard:
    """Sends requests to an engine, and releases replies only after checking that its model has not been swapped.

    Args:
        engine: What answers the calls.
        sentence: The model's values for a short sentence, which every check asks each replica for.
        mixed_text: Its values for the longer text of its fingerprint, which are asked for after an outage.
        half_precision: Whether the model computes in 16 bits or fewer.
        noise: The noise measured on the server so far, as `core.fingerprints` defines it.
        reuse: Whether scoring may use the prefix cache.
        vocabulary_size: The number of valid token ids.
    """

    engine: InferenceEngine
    sentence: Observation
    mixed_text: Observation
    half_precision: bool
    noise: float
    reuse: bool
    vocabulary_size: int

    def __post_init__(self) -> None:
        self._outages_at_last_check = self.engine.outages
        self._confirmed_count = 0
        self._this_run: list[Observation] = []
        self._earlier_runs: list[Observation] = []

    def start_run(self) -> None:
        """Start a new run, so that its requests get their own share of those rescored to detect a model swap."""
        self._remember_earlier(self._this_run)
        self._this_run = []

    def sample(self) -> list[Observation]:
        """Return verified requests and their log-probabilities, to be rescored later to recognise this model."""
        return self._this_run + self._earlier_runs

    def reproduces(self, stored: Sequence[Observation]) -> bool:
        """Whether every replica reproduces the `stored` log-probabilities. If so, later model checks use them too."""
        if not all(self._agrees(stored, replica) for replica in range(len(self.engine.cards))):
            return False
        self._remember_earlier(stored)
        return True

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, EngineReply]]:
        """Yield each request's index and reply once the model is verified unchanged. An error drops unverified ones."""
        if self.engine.outages is None:
            yield from self._run_unchecked(calls)
            return
        prompt_values = self._observe_prompts(calls)
        held: list[_HeldReply] = []
        checked_at = time.monotonic()
        with closing(self._replies(calls)) as replies:
            for index, reply in replies:
                call = calls[index]
                answer = call.answer if isinstance(call, ScoreCall) else reply.ids
                held.append(_HeldReply(call.prompt, answer, reply.logprobs, index, call, reply, self.engine.outages))
                enough_replies = len(held) >= max(_FIRST_CHECK, self._confirmed_count)
                if enough_replies or time.monotonic() - checked_at > CHECK_SECONDS:
                    yield from self._confirm(held, prompt_values)
                    held = []
                    checked_at = time.monotonic()
        if held:
            yield from self._confirm(held, prompt_values)

    def _replies(self, calls: Sequence[Call]) -> Generator[tuple[int, EngineReply], None, None]:
        """Yield the engine's replies after validating their token ids, which may be sent back to it for rescoring."""
        with closing(self.engine.run(calls)) as replies:
            for index, reply in replies:
                if not all(0 <= token < self.vocabulary_size for token in reply.ids):
                    raise ServerError("The server wrote a token that this tokenizer lacks. Name the model's own.")
                yield index, reply

    def _run_unchecked(self, calls: Sequence[Call]) -> Iterator[tuple[int, EngineReply]]:
        """Run requests on an in-process engine, whose model cannot be swapped, so no reply is held back. Some scores
        are still recorded, for a later process to recognise the model by.
        """
        scored = []
        for index, reply in self._replies(calls):
            call = calls[index]
            if isinstance(call, ScoreCall):
                scored.append(Observation(call.prompt, call.answer, reply.logprobs))
            yield index, reply
        self._remember(scored)

    def _observe_prompts(self, calls: Sequence[Call]) -> list[Observation]:
        """Score the ends of some prompts before generating, as reference values for detecting a model swap later."""
        unscored = []
        for call in calls:
            if isinstance(call, GenerateCall) and len(call.prompt) > 1:
                split = max(1, len(call.prompt) - _PROMPT_TAIL)
                unscored.append(Observation(call.prompt[:split], call.prompt[split:], ()))
        return self._score(choose_sample(unscored, _ROUTINE_SIZE))

    def _confirm(self, held: Sequence[_HeldReply], prompt_values: list[Observation]) -> list[tuple[int, EngineReply]]:
        """Rescore some requests, then release the `held` replies. Raises `ServerError` if the model has changed."""
        after_outage = self.engine.outages != self._outages_at_last_check
        self._outages_at_last_check = self.engine.outages
        scored = [one for one in held if isinstance(one.call, ScoreCall)]
        generated = [one for one in held if isinstance(one.call, GenerateCall)]

        # Score some generated answers before checking for a model swap, so that the check vouches for those scores too.
        free_places = max(_ROUTINE_SIZE, _SAMPLE_SIZE - len(self._this_run))
        answer_values = self._score(choose_sample(generated, free_places))
        if after_outage:
            self._require_greedy(_choose_between_outages(generated))
            to_repeat = [*self.sample(), *_choose_between_outages(scored)]
            self._require_same([self.mixed_text, *prompt_values, *to_repeat], on_every_replica=True)
        else:
            size = min(_SAMPLE_SIZE, max(_ROUTINE_SIZE, len(held) // _REPLIES_PER_REPEAT))
            to_repeat = [*self.sample()[:size], *choose_sample(scored, size)]
            self._require_same(prompt_values + to_repeat, on_every_replica=False, stayed_up=True)
            self._require_same([self.sentence], on_every_replica=True, stayed_up=True)

        self._remember([*scored, *answer_values])
        self._confirmed_count += len(held)
        return [(one.call_index, one.reply) for one in held]

    def _require_same(
        self, observations: Sequence[Observation], on_every_replica: bool, stayed_up: bool = False
    ) -> None:
        """Raise unless rescoring reproduces `observations`: on every replica, or on the one that cached each prompt."""
        replicas: Sequence[int | None] = range(len(self.engine.cards)) if on_every_replica else [None]
        for replica in replicas:
            if not self._agrees(observations, replica, stayed_up):
                raise self._changed_model(replica)

    def _require_greedy(self, generated: Sequence[_HeldReply]) -> None:
        """Raise unless each token of a greedy answer is the likeliest one under the model that is served now."""
        greedy = [one for one in generated if isinstance(one.call, GenerateCall) and is_plain_greedy(one.call.sampling)]
        calls = [ScoreCall(one.prompt, one.answer, self.reuse, best=True) for one in greedy]
        replies = run_in_order(self.engine, calls)
        written = [value for reply in replies for value in reply.logprobs]
        likeliest = [value for reply in replies for value in reply.best_logprobs]
        if not logprobs_agree(written, likeliest, self.half_precision, _LOAD_SLACK, self.noise):
            raise self._changed_model(None)

    def _agrees(self, observations: Sequence[Observation], replica: int | None, stayed_up: bool = False) -> bool:
        """Whether rescoring reproduces the observed log-probabilities. `stayed_up`: no server outage came between."""
        expected = _all_logprobs(observations)
        found = _all_logprobs(self._score(observations, replica))
        if logprobs_agree(expected, found, self.half_precision, noise=self.noise):
            return True

        # To tell a swapped model from batch-dependent noise, rescore twice more: only noise changes the values again.
        # The first rescoring (`found`) is left out of the noise estimate, as the model may have been swapped during it.
        without_cache = _all_logprobs(self._score(observations, replica, plainly=True))
        one_at_a_time = _all_logprobs([self._score([one], replica)[0] for one in observations])
        self.noise = max(self.noise, noise_between(without_cache, one_at_a_time))
        repeats = (found, without_cache, one_at_a_time)
        if any(logprobs_agree(expected, repeat, self.half_precision, noise=self.noise) for repeat in repeats):
            return True

        # A small mismatch may come from past server load. Accept it if the fixed reference text still scores as before.
        if not (stayed_up and self.half_precision and logprobs_agree(expected, found, True, _LOAD_SLACK)):
            return False
        (mixed_text,) = self._score([self.mixed_text], replica, plainly=True)
        return means_agree(self.mixed_text.logprobs, mixed_text.logprobs, self.half_precision, self.noise)

    def _score(
        self, requests: Sequence[Observation], replica: int | None = None, plainly: bool = False
    ) -> list[Observation]:
        """Score the requests again on the current model. `plainly` bypasses the prefix cache."""
        calls = [ScoreCall(one.prompt, one.answer, self.reuse and not plainly) for one in requests]
        replies = run_in_order(self.engine, calls, replica)
        return [replace(one, logprobs=reply.logprobs) for one, reply in zip(requests, replies, strict=True)]

    def _remember(self, observations: list[Observation]) -> None:
        self._this_run = choose_sample(_distinct(self._this_run + observations), _SAMPLE_SIZE)

    def _remember_earlier(self, observations: Sequence[Observation]) -> None:
        self._earlier_runs = choose_sample(_distinct([*observations, *self._earlier_runs]), _SAMPLE_SIZE)

    def _changed_model(self, replica: int | None) -> ServerError:
        if replica is None and len(self.engine.addresses) > 1:
            server = "One of the servers"
        else:
            server = self.engine.addresses[replica or 0]
        return ServerError(
            f"{server} now gives other values than earlier in this run, so it holds another model. "
            "Serve the first one again, or start a new run."
        )


def _choose_between_outages(held: Sequence[_HeldReply]) -> list[_HeldReply]:
    """Sample replies from each period between server outages, since a restart may have changed the model."""
    stretches = [list(replies) for _, replies in groupby(held, key=lambda one: one.outages)][:_MOST_STRETCHES]
    return [one for stretch in stretches for one in choose_sample(stretch, 2 * _SAMPLE_SIZE // len(stretches))]


def _distinct(observations: Sequence[Observation]) -> list[Observation]:
    """Remove duplicate requests, keeping the first observation of each."""
    by_request: dict[tuple[Ids, Ids], Observation] = {}
    for one in observations:
        by_request.setdefault((one.prompt, one.answer), one)
    return list(by_request.values())


def _all_logprobs(observations: Sequence[Observation]) -> list[float]:
    return [value for one in observations for value in one.logprobs]
