"""The interface between the pipeline and whatever runs a model. A back end sees token ids only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.questions import Ids as Ids
from lm_eval_causal.core.records import Floats
from lm_eval_causal.prompts.stopping import StopRule

States = NDArray[np.float32]


class ScoreRequest(NamedTuple):
    """Asks for the log-probability of each token of `answer`, after `prompt`."""

    prompt: Ids
    answer: Ids  # never empty
    start: Ids = ()  # what the decoder of an encoder-decoder model is fed before the answer; empty for other models


class GenerateRequest(NamedTuple):
    """Asks for the tokens that follow `prompt`."""

    prompt: Ids
    seed: int = 0  # of this answer's own random stream
    start: Ids = ()  # as in `ScoreRequest`


class Edit(NamedTuple):
    """A function that changes the hidden state of a prompt's last token, at the output of transformer block `layer`."""

    layer: int
    change: Callable[[States], States]


class StateRequest(NamedTuple):
    """Asks for the hidden states of the last token of `prompt`, optionally with one layer's state changed by `edit`."""

    prompt: Ids
    edit: Edit | None = None


class LastToken(NamedTuple):
    """The hidden states and the next-token distribution at a prompt's last token."""

    states: States  # (layers, width): the output of each block
    logprobs: States  # (vocabulary,): the natural-log probability of each next token


class SpanRequest(NamedTuple):
    """Asks for `answer`'s log-probabilities, and the mean hidden state of the tokens `(prompt + answer)[start:end]`."""

    prompt: Ids
    answer: Ids
    start: int
    end: int

    @property
    def fed(self) -> Ids:
        """The model's input: prompt + answer, less the last token unless that token's hidden state is requested."""
        return (self.prompt + self.answer)[: max(self.end, len(self.prompt) + len(self.answer) - 1)]


class SpanStates(NamedTuple):
    """An answer's token log-probabilities, and each layer's hidden state averaged over a requested span of tokens."""

    logprobs: Floats  # (answer tokens,)
    states: States  # (layers, width)


class Backend(Protocol):
    """Runs a model. Results come as they finish, in any order, each with the index of its request.

    No result holds NaN, or an infinite log-probability of an answer's token. Such a value is an error.
    """

    @property
    def info(self) -> ModelInfo:
        """The model's description, limits and special tokens."""

    @property
    def batch_size(self) -> int:
        """The fewest answers in a batch that keep the back end busy."""

    @property
    def batch_tokens(self) -> int:
        """The token budget: a batch may exceed `batch_size` answers while its prompts and answers fit in this many."""

    def fingerprint(self) -> str:
        """Identify the model: by a hash of its weights or, for a server, by its name and its scores on a fixed text."""

    def check(self, decoding: Decoding) -> None:
        """Raise `InputError` for generation settings that the back end cannot apply."""

    def running(self) -> AbstractContextManager[object]:
        """A context manager to hold while generating or scoring. The weights must not change inside it. It may nest."""

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """Yield each request's index and generated token ids, which end where the rule `stop` is first met."""

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Yield each request's index and the natural-log probability of each answer token. Prefixes may be shared."""

    def score_with_best(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Yield each request's index and log-probabilities (2, tokens): of its answer, and of the top-1 tokens."""


@runtime_checkable
class StateBackend(Backend, Protocol):
    """A back end that can also read and edit hidden states, as the probe needs. A server cannot."""

    def layer_count(self) -> int:
        """The number of transformer blocks. Raises `ModelError` for a model whose hidden states cannot be read."""

    def hidden_states(self, requests: Sequence[StateRequest]) -> Iterator[tuple[int, LastToken]]:
        """Yield each request's index, with its last prompt token's hidden states and the next-token distribution."""

    def span_states(self, requests: Sequence[SpanRequest]) -> Iterator[tuple[int, SpanStates]]:
        """Yield each request's index, its answer's log-probabilities, and the mean hidden states of its token span."""

    def logit_lens(self, states: States) -> States:
        """Compute logits (N, vocabulary) from hidden states (N, width), as if the last block had returned them."""


@runtime_checkable
class SampleChecked(Protocol):
    """A back end that cannot hash its weights, such as a server.

    Its values are stored with a sample of their requests, and are reused only if that sample scores the same again.
    """

    def sample(self) -> dict[str, Any]:
        """Return some already scored requests and their log-probabilities as JSON, to recognise the model by later."""

    def reproduces(self, sample: Any) -> bool:
        """Whether the model still gives the log-probabilities stored in `sample`. If so, keep them for later checks."""


class NotFinite(ModelError):
    """The model gave NaN or infinity. `index` identifies the request, so that a caller can name its document."""

    def __init__(self, index: int, where: str = "") -> None:
        self.index = index
        super().__init__(
            f"The model gave a NaN or infinite log-probability for {where or f'input {index}'}. "
            "If it runs in half precision, load it with dtype float32. Otherwise its weights are damaged, as after "
            "a training that diverged: use an earlier checkpoint."
        )


@contextmanager
def working_on_subset(indices: Sequence[int]) -> Iterator[None]:
    """In this block, convert a `NotFinite` error's request index `i` to `indices[i]`, its index in the full list."""
    try:
        yield
    except NotFinite as error:
        raise NotFinite(indices[error.index]) from None


@contextmanager
def naming_requests(name_of: Callable[[int], str]) -> Iterator[None]:
    """In this block, make a `NotFinite` error say which request failed. `name_of` takes the request's index."""
    try:
        yield
    except NotFinite as error:
        raise NotFinite(error.index, name_of(error.index)) from None


def naming_prompts(prompts: Sequence[str]) -> AbstractContextManager[None]:
    """In this block, make a `NotFinite` error quote the end of the failed request's prompt."""
    return naming_requests(lambda index: f"the prompt that ends with {prompts[index][-60:]!r}")
