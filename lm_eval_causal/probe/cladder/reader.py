"""Asks a model yes-or-no questions, and reads its answer and its hidden states at the last prompt token."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp

from lm_eval_causal.backends.base import LastToken, StateRequest, States
from lm_eval_causal.core.description import ModelDescription
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.probe.cladder.items import ProbeItem
from lm_eval_causal.probe.cladder.wording import BinaryQuestion
from lm_eval_causal.probe.states import naming_items, state_backend
from lm_eval_causal.scoring.cache import Cache, cached
from lm_eval_causal.scoring.model import LanguageModel

log = logging.getLogger(__name__)

_OUTPUT_VALUES = 3  # a cached array starts with the log-odds of Yes, both answers' probability, and the entropy


class AnswerTokens(NamedTuple):
    """The tokens that count as Yes, and those that count as No."""

    yes: Ids
    no: Ids

    def logprobs(self, logprobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probabilities of Yes and No, summed over spellings. The last axis is the vocabulary."""
        yes, no = (logsumexp(logprobs[..., list(tokens)].astype(np.float64), axis=-1) for tokens in self)
        return yes, no


class EncodedQuestion(NamedTuple):
    """A tokenized question, with the token ids that count as each of its two answers."""

    ids: Ids
    answers: AnswerTokens
    name: str  # its item's id


@dataclass(frozen=True)
class Readings:
    """The model's hidden states and next-token statistics, with one row for each prompt."""

    states: States  # (prompts, layers, width); without layers where they were not asked for
    margin: np.ndarray  # the log-odds of Yes against No, in nats
    mass: np.ndarray  # the probability that the next token is either answer
    entropy_bits: np.ndarray  # of the next token, over the whole vocabulary


class Reader:
    """Asks a model yes-or-no questions, and reads its hidden states and answers. Its back end must be running.

    Args:
        model: A model whose back end gives hidden states.
        chat: Whether to put each question into the model's chat template.
        system: A system prompt.
        cache: Stores the states and answers, so that an interrupted run can resume.
    """

    def __init__(
        self, model: LanguageModel, chat: bool = False, system: str | None = None, cache: Cache | None = None
    ) -> None:
        self.backend = state_backend(model)
        self.layer_count = self.backend.layer_count()
        self._codec = model.codec(None, thinking_off_by_default=False)
        self._chat = chat
        self._system = system
        self._cache = cache
        self._answer_tokens: dict[tuple[str, str], AnswerTokens] = {}

    def frame(self, text: str) -> str:
        """Wrap a question in the full prompt. Thinking is off by default, so that the next token is the answer."""
        if not self._chat:
            return f"{self._system}\n\n{text}\nAnswer:" if self._system else f"{text}\nAnswer:"
        opening = [{"role": "system", "content": self._system}] if self._system else []
        return self._codec.chat.render([*opening, {"role": "user", "content": text}], enable_thinking=False)

    def describe(self) -> ModelDescription:
        """Describe the model, including whether it is prompted through its chat template."""
        template = fingerprint(self.frame("?"), digits=8) if self._chat else None
        return replace(self._codec.describe("chat" if self._chat else "base"), chat_template=template)

    def prompts(
        self, items: Sequence[ProbeItem], questions: Sequence[BinaryQuestion] | None = None
    ) -> list[EncodedQuestion]:
        """Tokenize each item's prompt: its own text or, if `questions` is given, its reworded question there."""
        questions = questions or [BinaryQuestion(item.text) for item in items]
        return [self._encode(item.id, question) for item, question in zip(items, questions, strict=True)]

    def read(self, prompts: Sequence[EncodedQuestion], title: str, *, keep_states: bool = True) -> Readings:
        """Run the model on each prompt. `title` is that of the progress bar."""

        def compute(missing: Sequence[EncodedQuestion]) -> Iterator[tuple[int, States]]:
            requests = [StateRequest(prompt.ids) for prompt in missing]
            for index, last_token in self.backend.hidden_states(requests):
                yield index, _as_reading(last_token, missing[index].answers, keep_states)

        table = np.empty((len(prompts), _OUTPUT_VALUES), dtype=np.float32)
        readings = cached(self._cache, compute, prompts, ("last token", keep_states))
        names = [prompt.name for prompt in prompts]
        with progress_bar(title, len(prompts), "prompts") as bar, naming_items(names), closing(readings):
            for index, reading in readings:
                if table.shape[1] != len(reading):  # the width of the states is known only now
                    table = np.empty((len(prompts), len(reading)), dtype=np.float32)
                table[index] = reading
                bar.update()
        margin, mass, entropy_bits = table[:, :_OUTPUT_VALUES].astype(np.float64).T
        states = table[:, _OUTPUT_VALUES:]
        width = states.shape[1] // self.layer_count
        return Readings(states.reshape(len(prompts), self.layer_count, width), margin, mass, entropy_bits)

    def _encode(self, name: str, question: BinaryQuestion) -> EncodedQuestion:
        opening = self.frame(self._codec.vocabulary.protect(question.text))
        if question.lead:
            ids, answers = self._up_to_the_names(opening, question)
        else:
            ids = self._codec.encode_prompt(opening)
            answers = self._spellings(question.answers)
        limit = self._codec.info.description.context_length
        if limit is not None and len(ids) > limit:
            raise InputError(
                f"The item {quoted([name])} takes {len(ids):,} tokens, and the model takes {limit:,}. "
                "Shorten it: cutting it here could remove the evidence."
            )
        return EncodedQuestion(tuple(ids), answers, name)

    def _up_to_the_names(self, opening: str, question: BinaryQuestion) -> tuple[list[int], AnswerTokens]:
        """Tokenize the prompt and the reply's start, up to where the two candidate answers (variable names) diverge."""
        begun = opening + ("" if opening[-1:].isspace() else " ") + question.lead
        replies = [f"{begun} {self._codec.vocabulary.protect(name)}." for name in question.answers]
        first, second = map(self._codec.encode_prompt, replies)
        for position, (one, other) in enumerate(zip(first, second, strict=False)):
            if one != other:
                return first[:position], AnswerTokens((one,), (other,))
        raise _indistinguishable(question.answers)

    def _spellings(self, words: tuple[str, str]) -> AnswerTokens:
        """Find each answer word's single-token spellings. If there are none, use the spellings' first tokens."""
        if words in self._answer_tokens:
            return self._answer_tokens[words]
        tokenizer = self._codec.tokenizer
        encoded = [
            [tokenizer.encode(one, add_special_tokens=False) for one in _usual_spellings(word)] for word in words
        ]
        yes, no = ({ids[0] for ids in spellings if len(ids) == 1} for spellings in encoded)
        if not (yes - no and no - yes):
            log.warning(
                "This tokenizer has no single tokens for %s, so their first tokens are compared.", quoted(words)
            )
            yes, no = ({ids[0] for ids in spellings if ids} for spellings in encoded)
        if not (yes - no and no - yes):
            raise _indistinguishable(words)
        self._answer_tokens[words] = AnswerTokens(tuple(sorted(yes - no)), tuple(sorted(no - yes)))
        return self._answer_tokens[words]


def _as_reading(last_token: LastToken, answers: AnswerTokens, keep_states: bool) -> States:
    """Pack the log-odds of Yes, P(Yes) + P(No), the next-token entropy and the hidden states into one flat array."""
    yes, no = answers.logprobs(last_token.logprobs)
    entropy_bits = entr(np.exp(last_token.logprobs)).sum() / np.log(2)
    output = np.array([yes - no, np.exp(yes) + np.exp(no), entropy_bits], dtype=np.float32)
    return np.concatenate([output, last_token.states.ravel()]) if keep_states else output


def _indistinguishable(words: tuple[str, str]) -> ModelError:
    return ModelError(f"The tokenizer cannot tell {quoted(words)} apart. Use a model that can read them.")


def _usual_spellings(word: str) -> list[str]:
    cases = {word} if len(word) == 1 else {word, word.lower(), word.upper()}  # "a" is an article, not an option
    return [space + case for case in cases for space in ("", " ")]
