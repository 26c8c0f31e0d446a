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
    """A change to the hidden state of a prompt's last token, as it leaves the block with index `layer`."""

    layer: int
    change: Callable[[States], States]


class StateRequest(NamedTuple):
    """Asks for the hidden states of the last token of `prompt`, after any `edit`."""

    prompt: Ids
    edit: Edit | None = None


class LastToken(NamedTuple):
    """The hidden states and the next-token distribution at a prompt's last token."""

    states: States  # (layers, width): the output of each block
    logprobs: States  # (vocabulary,): the natural-log probability of each next token


class SpanRequest(NamedTuple):
    """As a `ScoreRequest`, but it also asks for the mean state of the tokens `start` to `end` of both together."""

    prompt: Ids
    answer: Ids
    start: int
    end: int

    @property
    def fed(self) -> Ids:
        """The tokens that the model has to read. The answer's last is among them only where its state is wanted."""
        return (self.prompt + self.answer)[: max(self.end, len(self.prompt) + len(self.answer) - 1)]


class SpanStates(NamedTuple):
    """The reply to a `SpanRequest`."""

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
        """The token budget. A batch grows beyond `batch_size` while its prompts and answers fit into it."""

    def fingerprint(self) -> str:
        """Identify the model, by a hash of its weights unless the back end is a `SampleChecked`."""

    def check(self, decoding: Decoding) -> None:
        """Raise `InputError` for generation settings that the back end cannot apply."""

    def running(self) -> AbstractContextManager[object]:
        """The methods below are called inside this block, and the weights do not change during it. Blocks may nest."""

    def generate(
        self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule
    ) -> Iterator[tuple[int, Ids]]:
        """The tokens that follow each prompt, up to where `stop` is first reached."""

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """The natural-log probability of each answer token. The back end finds what the requests share."""

    def score_with_best(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """An array (2, tokens): what `score` gives, and the log-probability of the likeliest token at each place."""


@runtime_checkable
class StateBackend(Backend, Protocol):
    """A back end that can also read and edit hidden states, as the probe needs. A server cannot."""

    def layer_count(self) -> int:
        """The number of blocks. Raises `ModelError` for a model whose states cannot be read."""

    def hidden_states(self, requests: Sequence[StateRequest]) -> Iterator[tuple[int, LastToken]]:
        """The states of each prompt's last token, and the distribution of the next one."""

    def span_states(self, requests: Sequence[SpanRequest]) -> Iterator[tuple[int, SpanStates]]:
        """Each answer's log-probabilities and a span's mean states, both from the same pass."""

    def logit_lens(self, states: States) -> States:
        """The logits (rows, vocabulary) for states (rows, width), as if the last block had returned them."""


@runtime_checkable
class SampleChecked(Protocol):
    """A back end that cannot hash its weights, such as a server.

    Its values are stored with a sample of their requests, and are reused only if that sample scores the same again.
    """

    def sample(self) -> dict[str, Any]:
        """Return some answered requests with their log-probabilities, as plain JSON."""

    def reproduces(self, sample: Any) -> bool:
        """Whether the model gives the values of a stored sample now. If so, add it to the current sample."""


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
    """Map the index of a `NotFinite` error from the subset at `indices` back to the full list of requests."""
    try:
        yield
    except NotFinite as error:
        raise NotFinite(indices[error.index]) from None
