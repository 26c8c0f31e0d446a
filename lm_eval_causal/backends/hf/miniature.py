"""Checks our prefix-sharing attention on a tiny random model, where half-precision rounding cannot hide a bug.

In a real model in bfloat16, rounding grows from layer to layer until it is as large as the error of a wrong mask. So
the fast path also runs a miniature: one layer of random weights in float32, whose attention alone has the real model's
device, dtype, head sizes and kinds of mask. Its values have to equal those of attention as the textbook writes it.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.modeling_outputs import CausalLMOutput
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.hf.attention import Unsupported
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.devices import steps_between_reads
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.plain import PlainPath
from lm_eval_causal.backends.hf.seq2seq import Seq2SeqPath
from lm_eval_causal.backends.hf.slots import AttentionCall
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.prompts.stopping import StopRule

_VOCABULARY = 32
_POSITIONS = 64
_WIDTH = 16
_QUERY_HEADS = 4
_KEY_HEADS = 2
_WINDOW = 6  # in place of the real one, which no short trial would reach
_SOFTCAP = 2.0  # likewise
_PASS_TOKENS = 14
_BUDGET = 1024  # tokens, which leaves room for drafts
_LEAST_TOLERANCE = 0.01  # in nats, for any one token. It allows for float32 products in TensorFloat-32
_ROUNDING_STEPS = 6  # of the attention's dtype, as the tolerance where that is larger. Rounding alone gives up to 2


class _Kind(NamedTuple):
    """The settings of a real attention layer (mask type, head sizes, dtype, device) that a tiny test model copies."""

    causal: bool
    has_window: bool
    has_softcap: bool
    has_bias: bool
    has_sinks: bool
    key_size: int
    value_size: int
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, call: AttentionCall) -> "_Kind":
        spec, key, value = call
        return cls(
            causal=spec.causal,
            has_window=spec.window is not None,
            has_softcap=spec.softcap is not None,
            has_bias=spec.bias is not None,
            has_sinks=spec.sinks is not None,
            key_size=key.shape[3],
            value_size=value.shape[3],
            dtype=value.dtype,
            device=value.device,
        )


def require_exact_attention(fast: DecoderPath | Seq2SeqPath) -> None:
    """Raise `Unsupported` unless our attention matches ordinary forward passes on a tiny imitation of the model."""
    kinds = list(dict.fromkeys(map(_Kind.of, fast.attention_calls(1))))
    device = fast.head.device
    model = _Miniature(kinds, isinstance(fast, Seq2SeqPath), device)
    head = Head(model)
    tolerance = max(_LEAST_TOLERANCE, *(_ROUNDING_STEPS * torch.finfo(kind.dtype).eps for kind in kinds))
    with torch.autocast(device.type, enabled=False):
        for work, error in _errors(type(fast)(model, head, _PASS_TOKENS), PlainPath(model, head)):
            if not error <= tolerance:  # which holds for NaN too
                raise Unsupported(f"a trial of {work} on this device was off by {error:.2g} nats")


def _errors(fast: DecoderPath | Seq2SeqPath, plain: PlainPath) -> Iterator[tuple[str, float]]:
    """Yield each test's name, and the largest log-probability difference between our attention and ordinary passes."""
    ids: Ids = tuple(range(_VOCABULARY))
    start = (0,) if isinstance(fast, Seq2SeqPath) else ()

    def scoring_error(*pairs: tuple[Ids, Ids]) -> float:
        requests = [ScoreRequest(prompt, answer, start) for prompt, answer in pairs]
        expected = dict(plain.score(requests))
        return float(np.max([np.abs(found - expected[index]).max() for index, found in fast.score(requests)]))

    if fast.can_generate:
        # The first prompt repeats, to test speculative drafts. The second is short, to test padding and prefix sharing.
        shared = () if start else ids[:4]
        prompts = [shared + ids[20:24] * 3, shared + ids[30:]]
        decoding = Decoding(max_new_tokens=steps_between_reads(fast.head.device) + 3)
        requests = [GenerateRequest(prompt, start=start) for prompt in prompts]
        for answer in fast.generate(requests, decoding, cast(StopRule, _NeverStops()), _BUDGET, len(shared)):
            ((_, written_and_best),) = plain.score([ScoreRequest(prompts[answer.request], answer.ids, start)])
            yield "generation", float(np.abs(written_and_best - answer.logprobs).max())
        yield "scoring after generation", scoring_error((prompts[0], ids[: _WINDOW + 3]))

    # Test prefix reuse across forward passes: `prompt` is too long for one, and `other_prompt` shares part of it.
    prompt = ids[: _PASS_TOKENS + 1]
    other_prompt = ids[: _PASS_TOKENS - 4] + ids[20:26]
    yield "scoring", scoring_error((prompt, ids[25:29]), (prompt, ids[29:]), (other_prompt, ids[9:12]))


class _NeverStops:
    """A stop rule that never ends generation, so that test answers run to their length limit."""

    def reached(self, ids: Sequence[int]) -> bool:
        return False


class _Miniature(nn.Module):
    """A tiny one-layer random model, with one attention of each of `kinds` in parallel, and a transformers-like API."""

    def __init__(self, kinds: Sequence[_Kind], is_encoder_decoder: bool, device: torch.device) -> None:
        super().__init__()
        self.config = PreTrainedConfig()
        self.config.is_encoder_decoder = is_encoder_decoder
        generator = torch.Generator().manual_seed(0)

        def random(rows: int, columns: int, scale: float) -> Tensor:
            return (scale * torch.randn(rows, columns, generator=generator, dtype=torch.float32, device="cpu")).to(
                device
            )

        self.embeddings = nn.Embedding.from_pretrained(random(_VOCABULARY, _WIDTH, 1))
        self.head = nn.Linear(_WIDTH, _VOCABULARY, bias=False, device="meta")
        self.head.weight = nn.Parameter(random(_VOCABULARY, _WIDTH, _WIDTH**-0.5), requires_grad=False)
        has_relative_positions = any(kind.has_bias for kind in kinds)
        self._positions = random(_POSITIONS, _WIDTH, 0 if has_relative_positions else 1)
        self._bias_by_distance = random(_QUERY_HEADS, _POSITIONS, 1)
        self._sinks = torch.linspace(-1, 2, _QUERY_HEADS, dtype=torch.float32)
        self._weights = {}  # of queries, keys, values and the output
        for kind in kinds:
            sizes = _QUERY_HEADS * kind.key_size, _KEY_HEADS * kind.key_size, _KEY_HEADS * kind.value_size
            outputs = _QUERY_HEADS * kind.value_size
            projections = [random(_WIDTH, size, _WIDTH**-0.5) for size in sizes]
            self._weights[kind] = [*projections, random(outputs, _WIDTH, (outputs * len(kinds)) ** -0.5)]

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings

    def get_output_embeddings(self) -> nn.Module:
        return self.head

    def get_encoder(self) -> Any:
        return self._encode

    def forward(
        self,
        input_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        **_: Any,
    ) -> CausalLMOutput:
        states = self._embed(input_ids if decoder_input_ids is None else decoder_input_ids, position_ids)
        encoded = states if decoder_input_ids is None else (encoder_outputs or self._encode(input_ids))[0]
        attended = sum(self._attend(kind, states, states if kind.causal else encoded) for kind in self._weights)
        return CausalLMOutput(logits=self.head(attended))

    def _encode(self, input_ids: Tensor | None) -> tuple[Tensor]:
        states = self._embed(input_ids, None)
        kind = next(kind for kind in self._weights if kind.causal)
        return (states + self._attend(kind, states, states, sees_ahead=True),)

    def _embed(self, ids: Tensor | None, positions: Tensor | None) -> Tensor:
        states = self.embeddings(ids)
        return states + (self._positions[: states.shape[1]] if positions is None else self._positions[positions])

    def _attend(self, kind: _Kind, states: Tensor, source: Tensor, sees_ahead: bool = False) -> Tensor:
        def project(inputs: Tensor, weight: Tensor, heads: int) -> Tensor:
            return (inputs @ weight).to(kind.device, kind.dtype).unflatten(2, (heads, -1)).transpose(1, 2)

        of_queries, of_keys, of_values, of_output = self._weights[kind]
        bias = None
        if kind.has_bias:
            distances = _distances(states.shape[1], source.shape[1], states.device)
            bias = self._bias_by_distance[None, :, distances].to(kind.device, kind.dtype)
        attention = ALL_ATTENTION_FUNCTIONS.get(self.config._attn_implementation, _textbook_attention)
        output, _ = attention(
            self,
            project(states, of_queries, _QUERY_HEADS),
            project(source, of_keys, _KEY_HEADS),
            project(source, of_values, _KEY_HEADS),
            None,
            scaling=kind.key_size**-0.5,
            is_causal=kind.causal and not sees_ahead,
            sliding_window=_WINDOW if kind.has_window and not sees_ahead else None,
            softcap=_SOFTCAP if kind.has_softcap else None,
            position_bias=bias,
            s_aux=self._sinks.to(kind.device, kind.dtype) if kind.has_sinks else None,
        )
        return output.flatten(2).to(of_output) @ of_output


def _distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """Return a matrix (queries, keys) of each query's position minus each key's position."""
    return torch.arange(queries, device=device)[:, None] - torch.arange(keys, device=device)


def _textbook_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A naive float32 reference attention, which shares no code with the optimised attention that it checks."""
    key, value = (part.float().repeat_interleave(_QUERY_HEADS // _KEY_HEADS, 1) for part in (key, value))
    scores = query.float() @ key.mT * options["scaling"]
    if options["softcap"]:
        scores = (scores / options["softcap"]).tanh() * options["softcap"]
    if options["position_bias"] is not None:
        scores = scores + options["position_bias"]
    if options["is_causal"]:
        distances = _distances(query.shape[2], key.shape[2], query.device)
        hidden = (distances < 0) | (distances >= (options["sliding_window"] or _POSITIONS))
        scores = scores.masked_fill(hidden, -torch.inf)
    if options["s_aux"] is not None:
        scores = torch.cat([scores, options["s_aux"].float()[:, None, None].expand(*scores.shape[:3], 1)], -1)
    return (scores.softmax(-1)[..., : key.shape[2]] @ value).transpose(1, 2), None
