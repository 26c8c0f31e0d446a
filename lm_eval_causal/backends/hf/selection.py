"""Whether a fast path is exact for the model at hand, and up to what length."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from lm_eval_causal.backends.hf.attention import Unsupported
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.identity import decoder_start
from lm_eval_causal.backends.hf.independence import require_tokens_independent
from lm_eval_causal.backends.hf.plain import PlainPath
from lm_eval_causal.backends.hf.seq2seq import Seq2SeqPath
from lm_eval_causal.core.errors import ModelError

# Lengths past which a model changes how it attends, in ways that a short trial cannot show.
_LIMITS = ("attention_chunk_size", "window_size", "attention_window", "keep_window_size", "index_topk", "block_size")
_TRIAL_BUDGET = 6  # so that the trial's prompt takes two passes


@dataclass(frozen=True)
class FastPathSupport:
    max_tokens: float  # the most tokens of prompt and answer that the fast path takes; 0 where it takes none
    reason: str = ""


def fast_path(plain: PlainPath, budget: int) -> DecoderPath | Seq2SeqPath:
    if plain.model.config.is_encoder_decoder:
        return Seq2SeqPath(plain.model, plain.head)
    return DecoderPath(plain.model, plain.head, budget)


def check_fast_path(plain: PlainPath) -> FastPathSupport:
    try:
        fast = fast_path(plain, _TRIAL_BUDGET)
        config = plain.model.config.get_text_config(decoder=True)
        if isinstance(fast, DecoderPath) and len(fast.specs) < getattr(config, "num_hidden_layers", 1):
            raise Unsupported("not all of its layers use transformers' attention interface")
        if isinstance(fast, DecoderPath):
            require_tokens_independent(plain.model, plain.head)
        _compare(plain, fast)
    except Unsupported as reason:
        _require_causal(plain)
        return FastPathSupport(0, str(reason))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a model can fail in any way under an attention that it does not expect
        _require_causal(plain)
        return FastPathSupport(0, f"a trial raised {type(error).__name__}: {error}")
    return _length_limit(config, isinstance(fast, DecoderPath) and any(spec.window for spec in fast.specs))


def _require_causal(plain: PlainPath) -> None:
    """An encoder such as BERT loads as a language model too, and would see the very token that it is to predict."""
    if plain.model.config.is_encoder_decoder:
        return
    first, second = (plain.states((5, 6), (), [[(7, *[token] * 6, 0)]])[0][:2].float() for token in (8, 9))
    if (first - second).norm() > 20 * torch.finfo(plain.model.dtype).eps ** 0.75 * first.norm():
        raise ModelError(
            f"{type(plain.model).__name__} sees the tokens that come later, so it has no probability for an answer. "
            "Use a causal or an encoder-decoder language model."
        )


def _compare(plain: PlainPath, fast: DecoderPath | Seq2SeqPath) -> None:
    """The paths' difference must be small beside the effect of another prompt, whatever the model's scale."""
    vocabulary = min(plain.model.get_input_embeddings().num_embeddings, 2000)
    ids = tuple(torch.randint(vocabulary // 4, vocabulary, (32,), generator=torch.Generator().manual_seed(0)).tolist())
    prompt, other, batches = ids[:11], ids[11:20], [[ids[20:25], ids[25:28]], [ids[28:]]]
    targets = torch.tensor(ids[20:])
    start = decoder_start(plain.model) if isinstance(fast, Seq2SeqPath) else ()
    trials = (plain, prompt), (fast, prompt), (plain, other)
    states = [found for path, tokens in trials for found in path.states(tokens, start, batches)]
    expected, got, elsewhere = plain.head.logprobs(torch.cat(states), targets.repeat(3)).chunk(3)
    error, effect = (got - expected).abs().mean(), (elsewhere - expected).abs().mean()
    exact = plain.model.dtype.itemsize >= 4 and not torch.is_autocast_enabled(plain.model.device.type)
    if error > (0.01 * effect + 1e-5 if exact else 0.5 * effect + 0.02):
        raise Unsupported(f"a trial differed from a plain forward pass by {error:.2g} nats a token")


def _length_limit(config: Any, window_is_handled: bool) -> FastPathSupport:
    limits = {name: getattr(config, name, None) for name in _LIMITS}
    if not window_is_handled:
        limits["sliding_window"] = getattr(config, "sliding_window", None)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):  # their frequencies depend on the whole length
        limits["rope scaling"] = rope.get("original_max_position_embeddings", config.max_position_embeddings)
    lengths = {name: min(value) if isinstance(value, list) else value for name, value in limits.items() if value}
    if not lengths:
        return FastPathSupport(math.inf)
    name = min(lengths, key=lengths.__getitem__)
    return FastPathSupport(lengths[name], f"its {name} takes effect past {lengths[name]} tokens")
