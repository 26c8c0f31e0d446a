"""Our own generation loop, with continuous batching and speculative decoding.

Each answer has a slot in the KV cache, and a finished answer's slot goes to the next prompt. A greedy answer is
drafted from its own context (`drafts.py`), and one step checks the whole draft.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest, NotFinite
from lm_eval_causal.backends.hf.attention import AttentionOverride
from lm_eval_causal.backends.hf.batching import Feed
from lm_eval_causal.backends.hf.devices import steps_between_reads, to_device
from lm_eval_causal.backends.hf.drafts import Drafter, Guess, as_text, guess
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.sampling import RepetitionPenalty, Sampler
from lm_eval_causal.backends.hf.slots import AttentionCall, Slots
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.prompts.stopping import StopRule

_BUDGET_PER_STEP_TOKEN = 64  # a step holds all the logits of each of its tokens, so it takes few tokens
# Cost model for speculative decoding: a step takes as long as verifying 2 draft tokens per sequence, plus 20.
_ANSWER_COST = 2
_STEP_COST = 20


class FastPath(Protocol):
    """What the generation loop needs from a model runner: the model, its LM head, and replaceable attention."""

    model: Any
    head: Head
    attention: AttentionOverride

    def attention_calls(self, length: int) -> list[AttentionCall]:
        """Describe the settings and key/value shapes of each decoder attention call, for up to `length` tokens."""

    def step_inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        """Build the model's keyword arguments for one decoding step, from tokens (N, 1) and their positions (N, 1)."""


class Generated(NamedTuple):
    """A finished answer."""

    request: int  # its index
    slot: int  # which holds its keys and values, less those of its last token, until another prompt takes it
    ids: Ids
    logprobs: list[float]  # of each token under its own prompt, before any sampling setting


class _Token(NamedTuple):
    id: int
    logprob: float


@dataclass
class _Unfinished:
    """A sequence that is being decoded."""

    request: int
    feed: Feed  # of the latest token alone
    context: str  # the prompt and the answer so far, as `as_text` writes them
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class GenerationLoop:
    """Generates the answers to `requests` by continuous batching, with one KV-cache slot for each running sequence.

    Args:
        path: Runs the model.
        prefill: Stores the keys and values that precede each request's answer, in the slot that is its key.
        requests: The prompts.
        decoding: The generation settings.
        budget: The most tokens in the slots and the shared prefix together.
        shared: The length of the prefix that `prefill` stores once for all the prompts.
    """

    def __init__(
        self,
        path: FastPath,
        prefill: Callable[[Mapping[int, GenerateRequest], Slots], None],
        requests: Sequence[GenerateRequest],
        decoding: Decoding,
        budget: int,
        shared: int = 0,
    ) -> None:
        self._path = path
        self._prefill = prefill
        self._requests = requests
        self._shared = shared
        self._max_new_tokens = decoding.max_new_tokens
        self._device = path.head.device
        self._step_tokens = budget // _BUDGET_PER_STEP_TOKEN

        longest_prompt = max(len(request.prompt) for request in requests) - shared
        self._slot_count = min(len(requests), max(1, (budget - shared) // (longest_prompt + decoding.max_new_tokens)))
        given_tokens = len(requests[0].start) or longest_prompt  # that the decoder reads before the answer
        slot_length = given_tokens - 1 + decoding.max_new_tokens
        self._slots = Slots(
            path.attention_calls(slot_length), self._slot_count, slot_length, max(longest_prompt, given_tokens)
        )

        seeds = [request.seed for request in requests]
        self._sampler = Sampler(decoding, seeds, self._device) if decoding.samples else None
        self._repetition_penalty = decoding.settings.get("repetition_penalty")
        # Speculate only for greedy decoding on a CPU: drafting reads each step's tokens, which would stall a GPU.
        can_draft = steps_between_reads(self._device) == 1 and not decoding.samples
        self._drafter = Drafter() if can_draft else None

    def run(self, stop: StopRule) -> Iterator[Generated]:
        """Yield each answer as it reaches `stop` or the length limit."""
        waiting = deque(range(len(self._requests)))
        by_slot: dict[int, _Unfinished] = {}
        while waiting or by_slot:
            free = [slot for slot in range(self._slot_count) if slot not in by_slot]
            admitted = {slot: waiting.popleft() for slot in free[: len(waiting)]}
            if admitted:
                self._prefill({slot: self._requests[index] for slot, index in admitted.items()}, self._slots)
                by_slot |= {slot: self._begin(index, slot) for slot, index in admitted.items()}
            answers = [by_slot[slot] for slot in sorted(by_slot)]
            guesses = [guess(answer.context) if self._drafter else Guess((), 0) for answer in answers]
            drafts = [self._draft(answer, one, len(answers)) for answer, one in zip(answers, guesses, strict=True)]
            for answer, guessed, tokens in zip(answers, guesses, self._advance(answers, drafts), strict=True):
                if self._drafter:
                    self._drafter.learn(guessed, [token.id for token in tokens])
                has_ended = self._append(answer, tokens, stop)
                if has_ended:
                    del by_slot[answer.feed.slot]
                    yield Generated(answer.request, answer.feed.slot, tuple(answer.ids), answer.logprobs)

    def _begin(self, index: int, slot: int) -> _Unfinished:
        """Create the decoding state of request `index`, whose prompt is already prefilled into KV-cache slot `slot`."""
        request = self._requests[index]
        if request.start:
            feed = Feed(slot, position=len(request.start) - 1, count=1, encoded=len(request.prompt))
        else:
            feed = Feed(slot, position=len(request.prompt) - 1 - self._shared, count=1, encoded=0)
        return _Unfinished(index, feed, as_text(request.prompt + request.start))

    def _draft(self, answer: _Unfinished, guessed: Guess, batch_size: int) -> Ids:
        """Choose the draft tokens for speculative decoding. Small batches gain more, so they get longer drafts."""
        if not self._drafter:
            return ()
        room = min(self._max_new_tokens - len(answer.ids) - 1, self._step_tokens // batch_size)
        return self._drafter.draft(guessed, least_chance=1 / (_ANSWER_COST + _STEP_COST / batch_size))[:room]

    def _advance(self, answers: Sequence[_Unfinished], drafts: Sequence[Ids]) -> Iterator[list[_Token]]:
        """Yield each answer's next tokens, from one speculative decoding step (CPU) or several plain steps (GPU)."""
        fed_ids: list[int] = []
        feeds = []
        for answer, draft in zip(answers, drafts, strict=True):
            fed_ids += [ord(answer.context[-1]), *draft]
            feeds.append(replace(answer.feed, count=1 + len(draft)))
        room = min(self._max_new_tokens - len(answer.ids) for answer in answers)

        tokens = to_device(fed_ids, self._device)
        penalty = self._penalty(answers, drafts)
        steps = []
        for _ in range(min(steps_between_reads(self._device), room)):
            tokens, logprobs = self._step(tokens, feeds, [answer.request for answer in answers], penalty)
            steps.append(torch.stack([tokens.float(), logprobs], 1))  # float32 holds any token's id exactly
            feeds = [replace(feed, position=feed.position + 1) for feed in feeds]

        by_fed_token = iter(torch.stack(steps, 1).tolist())  # the one read from the device
        for draft in drafts:
            written = []
            for results in islice(by_fed_token, 1 + len(draft)):
                written += [_Token(int(token), logprob) for token, logprob in results]
            yield _while_the_draft_holds(written, draft)

    def _penalty(self, answers: Sequence[_Unfinished], drafts: Sequence[Ids]) -> RepetitionPenalty | None:
        """Build the repetition penalty for these answers. As in transformers, an encoder's input is not penalised."""
        if self._repetition_penalty is None:
            return None
        sequences = []
        for answer in answers:
            request = self._requests[answer.request]
            sequences.append((*(request.start or request.prompt), *answer.ids))
        return RepetitionPenalty(self._repetition_penalty, sequences, drafts, self._device)

    def _step(
        self, tokens: Tensor, feeds: Sequence[Feed], requests: Sequence[int], penalty: RepetitionPenalty | None
    ) -> tuple[Tensor, Tensor]:
        """Run one decoding step, and return the next tokens and their log-probabilities (NaN for invalid logits)."""
        positions, attention = self._slots.step(feeds, self._device)
        with self._path.attention.using(attention):
            inputs = self._path.step_inputs(tokens[:, None], positions[:, None])
            logits = self._path.model(**inputs, use_cache=False).logits[:, -1].to(self._device)
        logprobs = logits.float().log_softmax(-1)
        if penalty:
            logits = penalty.apply(logits, tokens)
        if self._sampler:
            is_broken = logprobs[:, :1].isnan()  # sampling from NaN would end the CUDA context
            next_tokens = self._sampler.draw(logits.masked_fill_(is_broken, 0), requests)
        else:
            next_tokens = logits.argmax(-1)
        return next_tokens, logprobs.gather(1, next_tokens[:, None])[:, 0].clamp(max=0)

    def _append(self, answer: _Unfinished, tokens: Sequence[_Token], stop: StopRule) -> bool:
        """Append `tokens` to an answer until it meets `stop` or the length limit. Returns whether it has ended."""
        for token in tokens:
            if math.isnan(token.logprob):
                raise NotFinite(answer.request)
            answer.ids.append(token.id)
            answer.logprobs.append(token.logprob)
            if len(answer.ids) == self._max_new_tokens or stop.reached(answer.ids):
                return True
        answer.context += as_text([token.id for token in tokens])
        answer.feed = replace(answer.feed, position=answer.feed.position + len(tokens))
        return False


def _while_the_draft_holds(written: list[_Token], draft: Ids) -> list[_Token]:
    """Verify a speculative draft: keep the model's tokens up to and including the first that differs from `draft`."""
    for position, drafted in enumerate(draft):
        if written[position].id != drafted:
            return written[: position + 1]
    return written
