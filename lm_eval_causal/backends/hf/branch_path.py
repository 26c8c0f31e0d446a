"""Collects a decoder-only model's log-probabilities and hidden states from forward passes that a subclass runs."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lm_eval_causal.backends.base import LastToken, ScoreRequest, SpanRequest, SpanStates, StateRequest
from lm_eval_causal.backends.hf.blocks import Blocks
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.head import HEAD_TOKENS, Head
from lm_eval_causal.backends.hf.prefix_tree import Branch, Output
from lm_eval_causal.core.records import Floats


class Step(NamedTuple):
    """A planned forward pass. Call its `run` before taking the next planned pass from the iterator."""

    shape: tuple[int, int]  # of its input: sequences and tokens. The rows of `outputs` count through both
    outputs: Sequence[Output]
    run: Callable[[], Tensor]  # returns the head's input (rows, width)


class BranchPath(ABC):
    """Base class that turns requests into token sequences, and collects each one's results across forward passes."""

    head: Head

    @abstractmethod
    def steps(self, branches: Sequence[Branch]) -> Iterator[Step]:
        """Yield the forward passes whose hidden states are needed, and run those that only fill the KV cache."""

    def score(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, Floats]]:
        """Yield each request's index and an array (2, tokens): the answer tokens' and top-1 tokens' log-probabilities.
        An answer's last token is never input, so a one-token answer costs no more than its prompt.
        """
        branches = [Branch(prompt + answer[:-1], len(prompt) - 1) for prompt, answer, _ in requests]
        pieces: dict[int, list[Floats]] = defaultdict(list)  # of the answers that span several passes
        for states, outputs in _gathered(self.steps(branches)):
            rows: list[int] = []
            targets: list[int] = []
            for output in outputs:
                rows += output.rows
                targets += requests[output.branch].answer[output.offset : output.offset + len(output.rows)]
            values = self.head.logprobs(states, targets, rows)
            start = 0
            for output in outputs:
                pieces[output.branch].append(values[:, start : start + len(output.rows)])
                start += len(output.rows)
                if output.is_last:
                    yield output.branch, np.concatenate(pieces.pop(output.branch), axis=1)

    def hidden_states(self, requests: Sequence[StateRequest], blocks: Blocks) -> Iterator[tuple[int, LastToken]]:
        """Yield each request's index, last-token hidden states and next-token distribution. Requests that edit one
        prompt's hidden state in different ways share the computation of all earlier tokens.
        """
        branches = [Branch(prompt, len(prompt) - 1, own_last_token=edit is not None) for prompt, edit in requests]
        for step in self.steps(branches):
            indices = [output.branch for output in step.outputs]
            rows = [output.rows[0] for output in step.outputs]
            with blocks.recording(step.shape, rows, [requests[index].edit for index in indices]) as recorded:
                final_states = step.run()
            distributions = self.head.distributions(final_states[to_device(rows, final_states.device)])
            for index, states, logprobs in zip(indices, recorded.by_token(), distributions, strict=True):
                yield index, LastToken(states, logprobs)

    def span_states(self, requests: Sequence[SpanRequest], blocks: Blocks) -> Iterator[tuple[int, SpanStates]]:
        """Yield each request's index, its answer's log-probabilities, and the mean hidden states of its token span. The
        span or the answer may be split over several forward passes.
        """
        branches = [Branch(request.fed, min(request.start, len(request.prompt) - 1)) for request in requests]
        logprobs: dict[int, list[float]] = defaultdict(list)
        sums: dict[int, Any] = defaultdict(float)
        for step in self.steps(branches):
            spans = []
            scored = []  # each answer token that this pass predicts: its request, the predicting row and its id
            for output in step.outputs:
                prompt, answer, start, end = requests[output.branch]
                row_at = dict(enumerate(output.rows, branches[output.branch].first_output + output.offset))
                spans.append([row_at[position] for position in range(start, end) if position in row_at])
                for position, token in enumerate(answer, len(prompt) - 1):
                    if position in row_at:
                        scored.append((output.branch, row_at[position], token))
            with blocks.summing(step.shape, spans) as recorded:
                final_states = step.run()
            if scored:
                indices, rows, targets = zip(*scored, strict=True)
                for index, logprob in zip(indices, self.head.logprobs(final_states, targets, rows)[0], strict=True):
                    logprobs[index].append(logprob)
            for output, states in zip(step.outputs, recorded.by_token(), strict=True):
                index = output.branch
                sums[index] += states
                if output.is_last:
                    mean = sums.pop(index) / (requests[index].end - requests[index].start)
                    yield index, SpanStates(np.array(logprobs.pop(index)), mean)


def _gathered(steps: Iterable[Step]) -> Iterator[tuple[Tensor, list[Output]]]:
    """Run the forward passes, and pool the needed final hidden states of several, to apply the LM head in one call.
    Yields each pooled tensor, with records of which of its rows belong to which sequence.
    """
    states: list[Tensor] = []
    outputs: list[Output] = []
    for step in steps:
        wanted = sorted({row for output in step.outputs for row in output.rows})
        new_row = {row: index for index, row in enumerate(wanted, sum(map(len, states)))}
        outputs += [output._replace(rows=[new_row[row] for row in output.rows]) for output in step.outputs]
        all_states = step.run()
        states.append(all_states[to_device(wanted, all_states.device)])
        if sum(map(len, states)) >= HEAD_TOKENS:
            yield torch.cat(states), outputs
            states = []
            outputs = []
    if states:
        yield torch.cat(states), outputs
