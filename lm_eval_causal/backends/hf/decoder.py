"""The fast path for decoder-only models: a prompt's keys and values are computed once, and serve every answer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from lm_eval_causal.backends.base import GenerateRequest, Ids, NotFinite
from lm_eval_causal.backends.hf.attention import Attend, AttentionOverride, Unsupported
from lm_eval_causal.backends.hf.batching import shared_length
from lm_eval_causal.backends.hf.devices import padded, sent, steps_between_reads, unpadded
from lm_eval_causal.backends.hf.head import Head, StopPass
from lm_eval_causal.backends.hf.kernels import AttentionSpec, attend, attend_to_self, attend_to_shared, mask
from lm_eval_causal.backends.hf.sampling import Sampler
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.stopping import StopRule

Layers = list[tuple[Tensor, Tensor]]  # keys and values (B, H, S, D) of each layer

_NOT_FINITE = -1  # in place of a token
_PASS_COST = 40  # tokens that take as long as starting another pass


class DecoderPath:
    """A prompt's last token opens each answer, so the rest of it is needed for keys and values alone."""

    def __init__(self, model: Any, head: Head, budget: int) -> None:
        self._budget = budget  # the most tokens of a prompt in one pass
        self._latest: tuple[Ids, Layers] | None = None  # inside `chained`, the last prompt
        self.model, self.head, self.attention = model, head, AttentionOverride(model)
        self.specs: list[AttentionSpec] = []
        self._shapes: list[tuple[Tensor, Tensor]] = []  # each layer's keys and values for one token
        self._generated: dict[Ids, Layers] = {}  # of the last batch's prompts, which are scored next

        def survey(_: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            if not spec.causal or spec.bias is not None:
                raise Unsupported("its attention is not plainly causal")
            self.specs.append(spec)
            self._shapes.append((key, value))
            return attend_to_self(query, key, value, spec).output

        with self.attention.using(survey):
            head.states(**self._inputs([(0,)], [0]))

    def holds(self, prompt: Ids) -> bool:
        return prompt in self._generated

    @contextmanager
    def chained(self) -> Iterator[None]:
        """Meanwhile, each prompt takes over the keys and values of what it shares with the one before."""
        self._latest = (), []
        try:
            yield
        finally:
            self._latest = None

    def states(self, prompt: Ids, start: Ids, batches: Sequence[Sequence[Ids]]) -> Iterator[Tensor]:
        if [len(answers) for answers in batches] == [1] and self._one_pass_is_faster(prompt, batches[0][0]):
            yield self._in_one_pass(prompt, batches[0][0])
            return
        layers = self._generated.pop(prompt, None) or self._prefill(prompt)

        def attention(layer: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            own = attend_to_self(query, key, value, spec)
            return own.merge(attend_to_shared(query, *layers[layer], spec)) if len(prompt) > 1 else own.output

        for answers in batches:
            rows = [prompt[-1:] + answer[:-1] for answer in answers]
            with self.attention.using(attention):
                states = self.head.states(**self._inputs(rows, [len(prompt) - 1] * len(rows)))
            yield unpadded(states, list(map(len, rows)))

    def generate(self, requests: Sequence[GenerateRequest], decoding: Decoding, stop: StopRule) -> list[list[int]]:
        """Keys and values go into buffers made once, with the prompts aligned at their ends."""
        prompts, device = [request.prompt for request in requests], self.head.device
        end = max(map(len, prompts)) - 1  # the buffers' column for the next token
        gaps, length = [end + 1 - len(prompt) for prompt in prompts], end + decoding.max_new_tokens
        buffers = self._fill_buffers(prompts, gaps, length)
        padding = (torch.arange(length, device=device) < sent(gaps, device)[:, None])[:, None, None]
        sampler = Sampler(decoding, [request.seed for request in requests], device) if decoding.samples else None
        answers: list[list[int]] = [[] for _ in prompts]
        going = list(range(len(prompts)))

        def attention(layer: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
            """Finished rows stay in the buffers, to be scored. Their queries are zero."""
            (keys, values), rows = buffers[layer], places.to(query.device)
            keys[:, :, end].index_copy_(0, rows, key[:, :, 0])
            values[:, :, end].index_copy_(0, rows, value[:, :, 0])
            queries = query.new_zeros(len(keys), *query.shape[1:]).index_copy_(0, rows, query)
            seen = slice(max(0, end + 1 - spec.window) if spec.window else 0, end + 1)
            bias = mask(padding[..., seen].to(query.device), query)
            return attend(queries, keys[:, :, seen], values[:, :, seen], spec, bias).output.index_select(0, rows)

        while going and end < length:
            places, steps = sent(going, device), []
            last = [((answers[row] or prompts[row])[-1],) for row in going]
            inputs = self._inputs(last, [end - gaps[row] for row in going])
            for _ in range(min(steps_between_reads(device), length - end)):
                with self.attention.using(attention):
                    logits = self.model(**inputs, use_cache=False).logits[:, -1].to(device)
                finite = logits.amax(-1).isfinite()
                tokens = sampler.draw(logits.where(finite[:, None], 0), going) if sampler else logits.argmax(-1)
                steps.append(tokens.where(finite, _NOT_FINITE))
                inputs, end = {"input_ids": tokens[:, None], "position_ids": inputs["position_ids"] + 1}, end + 1
            written = zip(going, torch.stack(steps, 1).tolist(), strict=True)
            going = [row for row, new in written if _goes_on(row, answers[row], new, stop)]
        return answers

    def _inputs(self, rows: Sequence[Ids], first_positions: Sequence[int]) -> dict[str, Tensor]:
        ids = padded(rows, self.head.device)
        offsets = torch.arange(ids.shape[1], device=ids.device)
        return {"input_ids": ids, "position_ids": sent(first_positions, ids.device)[:, None] + offsets}

    def _reusable(self, prompt: Ids) -> int:
        return shared_length(self._latest[0], prompt[:-1]) if self._latest else 0

    def _take_over(self, prompt: Ids) -> tuple[Layers, int]:
        """The keys and values that `prompt` shares with the one before, and how many tokens they cover."""
        if not self._latest:
            return [], 0
        done = self._reusable(prompt)
        layers = [(key[:, :, :done], value[:, :, :done]) for key, value in self._latest[1]] if done else []
        self._latest = prompt[:-1], layers  # which lets go of each layer of the one before as it is extended
        return layers, done

    def _one_pass_is_faster(self, prompt: Ids, answer: Ids) -> bool:
        """It saves a pass, but takes the prompt's new tokens through the last layer too."""
        new = len(prompt) - 1 - self._reusable(prompt)
        return not self.holds(prompt) and new <= min(self._budget - len(answer), _PASS_COST * len(self.specs))

    def _in_one_pass(self, prompt: Ids, answer: Ids) -> Tensor:
        layers, done = self._take_over(prompt)
        with self.attention.using(_extending(layers, done)):
            return self.head.states(**self._inputs([prompt[done:] + answer[:-1]], [done]))[0, -len(answer) :]

    def _prefill(self, prompt: Ids) -> Layers:
        (layers, done), tokens = self._take_over(prompt), prompt[:-1]
        for start in range(done, len(tokens), self._budget):
            # Nothing reads the last layer's output at a prompt position.
            with self.attention.using(_extending(layers, start, stop_at=len(self.specs) - 1)), suppress(StopPass):
                self.model(**self._inputs([tokens[start : start + self._budget]], [start]), use_cache=False)
        return layers

    def _fill_buffers(self, prompts: Sequence[Ids], gaps: Sequence[int], length: int) -> Layers:
        def buffer(like: Tensor) -> Tensor:
            return like.new_zeros(len(prompts), like.shape[1], length, like.shape[3])

        self._generated.clear()
        buffers = [(buffer(key), buffer(value)) for key, value in self._shapes]
        for row, (prompt, gap) in enumerate(zip(prompts, gaps, strict=True)):
            place = slice(row, row + 1), slice(None), slice(gap, gap + len(prompt) - 1)
            self._generated[prompt] = [
                (keys[place].copy_(key), values[place].copy_(value))
                for (keys, values), (key, value) in zip(buffers, self._prefill(prompt), strict=False)
            ]
        return buffers


def _extending(layers: Layers, start: int, stop_at: int | None = None) -> Attend:
    """Attention that adds its keys and values to those of the `start` tokens in `layers`."""

    def attention(layer: int, query: Tensor, key: Tensor, value: Tensor, spec: AttentionSpec) -> Tensor:
        key, value = key.contiguous(), value.contiguous()
        if start:
            earlier = layers[layer]
            layers[layer] = torch.cat([earlier[0], key], 2), torch.cat([earlier[1], value], 2)
        else:
            layers.append((key, value))
        if layer == stop_at:
            raise StopPass
        own = attend_to_self(query, key, value, spec)
        return own.merge(attend_to_shared(query, *earlier, spec)) if start else own.output

    return attention


def _goes_on(row: int, answer: list[int], tokens: Sequence[int], stop: StopRule) -> bool:
    """Add `tokens` to `answer`, as far as it goes."""
    for token in tokens:
        if token == _NOT_FINITE:
            raise NotFinite(row)
        answer.append(token)
        if stop.reached(answer):
            return False
    return True
