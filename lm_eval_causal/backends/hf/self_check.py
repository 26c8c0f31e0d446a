"""Tests which optimisations (batching, prefix sharing) match a model's ordinary forward passes, and to what length."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.backends.hf.attention import Unsupported
from lm_eval_causal.backends.hf.batched import CHUNK_SIZES, BatchedPath, ModelCache
from lm_eval_causal.backends.hf.branch_path import BranchPath
from lm_eval_causal.backends.hf.configs import layer_configs
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.backends.hf.devices import to_device
from lm_eval_causal.backends.hf.forks import BatchLimits
from lm_eval_causal.backends.hf.generation import without_own_defaults
from lm_eval_causal.backends.hf.identity import decoder_start
from lm_eval_causal.backends.hf.independence import compare_places, require_tokens_independent
from lm_eval_causal.backends.hf.memory import OutOfMemory, bytes_per_token, explaining_memory
from lm_eval_causal.backends.hf.miniature import require_exact_attention
from lm_eval_causal.backends.hf.plain import PlainPath
from lm_eval_causal.backends.hf.precision import compute_dtype
from lm_eval_causal.backends.hf.seq2seq import Seq2SeqPath
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.questions import Ids

log = logging.getLogger(__name__)

# Config fields that give a length past which a model's attention changes, which a test on short inputs would miss.
_LENGTH_SETTINGS = (
    "attention_chunk_size",
    "window_size",
    "attention_window",
    "keep_window_size",
    "index_topk",
    "block_size",
)
_TRIAL_PASS_TOKENS = 14  # so that answers share a pass, and one spans two
_NEGLIGIBLE = 1e-5  # nats a token
_HEADROOM = 1.25  # places are tested this far past the longest request, so that growing inputs repeat few tests


class Sharing(IntEnum):
    """Levels of optimisation, from one forward pass per sequence, through batching, to our prefix-sharing attention."""

    NONE = 0  # a forward pass for each distinct sequence
    BATCHES = 1  # padded batches
    CACHE = 2  # padded batches that continue copies of the model's cache
    ATTENTION = 3  # the fast path


@dataclass(frozen=True)
class Support:
    """The highest level of batching or prefix sharing that tested exact for a model, and its length limits."""

    sharing: Sharing
    max_tokens: float = math.inf  # the most tokens of prompt and answer with which requests share that much
    reason: str = ""  # why longer requests, or all, share no prefixes
    row_tokens: int = 0  # as in `BatchLimits`
    pass_tokens: int | None = None  # the most in one pass, for a model that treats later places in another way
    tested_tokens: int = 0  # up to which the places of a pass have been compared
    counts_places: bool = False  # whether the model numbers them itself


def make_fast_path(plain: PlainPath, pass_tokens: int) -> DecoderPath | Seq2SeqPath:
    """Build the prefix-sharing runner for `plain.model`, with at most `pass_tokens` tokens in one forward pass."""
    if plain.model.config.is_encoder_decoder:
        return Seq2SeqPath(plain.model, plain.head, pass_tokens)
    return DecoderPath(plain.model, plain.head, pass_tokens)


def check_model(plain: PlainPath) -> Support:
    """Find the best exact optimisation (prefix sharing, batching or none). A non-causal model raises `ModelError`."""
    outcome = _attempt(_try_fast_path, plain)
    if isinstance(outcome, Support):
        return outcome
    log.info("This model does not take the fast path, because %s.", outcome)
    _require_causal(plain)
    if plain.model.config.is_encoder_decoder:
        return Support(Sharing.NONE, reason=outcome)
    with_batches = _attempt(_try_batches, plain)
    if not isinstance(with_batches, Support):
        return Support(Sharing.NONE, reason=f"{outcome}, and {with_batches}")
    with_cache = _attempt(_try_cache, plain)
    return (
        with_cache if isinstance(with_cache, Support) else replace(with_batches, reason=f"{outcome}, and {with_cache}")
    )


def _attempt(trial: Callable[[PlainPath], Support], plain: PlainPath) -> Support | str:
    """Run `trial`, a test of one optimisation, and return its result, or else the reason why it failed as a string."""
    try:
        with explaining_memory("a few tokens"):
            return trial(plain)
    except Unsupported as reason:
        return str(reason)
    except OutOfMemory:
        raise
    except Exception as error:  # a model can fail in any way under inputs that it does not expect
        return f"a trial raised {type(error).__name__}: {error}"


def _try_fast_path(plain: PlainPath) -> Support:
    fast = make_fast_path(plain, _TRIAL_PASS_TOKENS)
    if isinstance(fast, DecoderPath):
        if len(fast.calls) < len(layer_configs(plain.model)):
            raise Unsupported("not all of its layers use transformers' attention interface")
        require_tokens_independent(plain.model, plain.head)
    _require_same_values(plain, fast, "the fast path")
    require_exact_attention(fast)
    window_is_handled = isinstance(fast, DecoderPath) and any(call.spec.window for call in fast.calls)
    return Support(Sharing.ATTENTION, *_length_limit(plain.model, window_is_handled))


def _try_cache(plain: PlainPath) -> Support:
    """Test that sharing prefixes by copying the model's KV cache is exact, with two prompts that each have several
    answers, split over several batches.
    """
    path = BatchedPath(plain.head, BatchLimits(budget=1024, pass_tokens=24, pass_cost=1))
    ids = _trial_ids(plain)
    _, cache = path.forward([ids[:2]], keeps_cache=True)
    assert cache
    _require_cache_is_read(path, cache)
    _require_same_values(plain, path, "its cache", prompts=2)
    state_tokens = sum(tensor.nbytes for tensor in cache.tensors()) // bytes_per_token(plain.model)
    row_tokens = state_tokens + CHUNK_SIZES[-1]
    return Support(Sharing.CACHE, *_length_limit(plain.model, window_is_handled=True), row_tokens)


def _try_batches(plain: PlainPath) -> Support:
    path = BatchedPath(plain.head, BatchLimits(budget=1024, pass_tokens=1024, pass_cost=1024, forks=False))
    _require_same_values(plain, path, "padded batches")
    return Support(Sharing.BATCHES, *_length_limit(plain.model, window_is_handled=True), CHUNK_SIZES[-1])


def _require_cache_is_read(path: BatchedPath, cache: ModelCache) -> None:
    """Check that the model reads every tensor in its cache: a NaN put there must reach the output, despite rounding.

    The first Mamba, for one, reads its recurrent state only when it is fed a single token.
    """
    shapes = [tensor.shape for tensor in cache.tensors()]
    for index, shape in enumerate(shapes):
        if shapes[:index].count(shape) < 2:  # a layer may have two states of one shape, and later layers repeat it
            poisoned = cache.select(to_device([0], path.head.device))
            poisoned.tensors()[index].fill_(torch.nan)
            states, _ = path.forward([(5, 6)], poisoned)
            if not states.isnan().any():
                raise Unsupported("it ignores a part of its cache when it reads several tokens")


def check_full_pass(support: Support, fast: DecoderPath, lengths: list[int]) -> Support:
    """Check, unless already done, that a token's index in a full-length packed input does not change its results.

    A model that numbers the places itself is also tested as far as the longest of the requests' `lengths`, even past
    the token budget. A plain pass has that request's tokens at places which the fast path may never use.
    """
    longest = max((length for length in lengths if length <= support.max_tokens), default=0)
    tokens = fast.pass_tokens
    if support.counts_places and longest > max(tokens, support.tested_tokens):
        tokens = int(longest * _HEADROOM)
    if support.pass_tokens is not None or tokens <= support.tested_tokens:
        return support
    limit, counts_places = compare_places(fast.model, fast.head, tokens)
    support = replace(support, pass_tokens=limit, tested_tokens=tokens, counts_places=counts_places)
    if limit is not None and limit < support.max_tokens:
        return replace(support, max_tokens=limit, reason=f"it treats a token by its place past {limit} tokens")
    return support


def padded_length(plain: PlainPath) -> float:
    """The longest prompt plus answer, in tokens, for which `generate` is exact in a padded batch. 0 if it never is."""
    if plain.model.config.is_encoder_decoder:
        return 0
    ids = _trial_ids(plain)
    config = GenerationConfig(max_new_tokens=2, pad_token_id=0, return_dict_in_generate=True, output_logits=True)

    def logprobs(*prompts: Ids) -> np.ndarray:
        """Return the first prompt's next-token log-probabilities for two decoding steps, to test the KV cache too."""
        inputs = plain.left_padded(prompts) | {"prefix_allowed_tokens_fn": lambda *_: [ids[0]]}
        steps = plain.model.generate(**inputs, generation_config=config).logits
        return torch.stack([step[0].float().log_softmax(-1) for step in steps]).cpu().numpy()

    try:
        with without_own_defaults(plain.model):
            alone = logprobs(ids[:3])
            beside_a_longer_one = logprobs(ids[:3], ids[3:20])
            of_another_prompt = logprobs(ids[20:23])
    except Exception:  # a model can fail in any way on a batch, and then generates one answer at a time
        return 0
    if not _differs_by_rounding(plain, beside_a_longer_one, alone, lambda: of_another_prompt):
        return 0
    return _length_limit(plain.model, window_is_handled=True)[0]


def _trial_ids(plain: PlainPath) -> Ids:
    size = min(plain.model.get_input_embeddings().num_embeddings, 2000)
    return tuple(torch.randint(size // 4, size, (32,), generator=torch.Generator().manual_seed(0)).tolist())


def _differs_by_rounding(
    plain: PlainPath, found: np.ndarray, expected: np.ndarray, unrelated: Callable[[], np.ndarray]
) -> bool:
    """Whether `found` and `expected` log-probabilities differ only by rounding: by far less than the effect of changing
    the prompt, whose values `unrelated` gives.
    """
    finite = np.isfinite(expected)
    if not np.array_equal(np.isfinite(found), finite):
        return False
    if not finite.any():  # a broken model is reported when it scores
        return True
    error = np.abs(found[finite] - expected[finite]).mean()
    if error <= _NEGLIGIBLE:
        return True
    effect = np.abs(unrelated()[finite] - expected[finite]).mean()
    if compute_dtype(plain.model).itemsize >= 4:
        return not error > 0.01 * effect + _NEGLIGIBLE
    return not error > 0.5 * effect + 0.02


def _require_causal(plain: PlainPath) -> None:
    """Refuse a bidirectional model. BERT loads as a language model too, but sees the token that it is to predict."""
    if plain.model.config.is_encoder_decoder:
        return

    def early_states(later_token: int) -> torch.Tensor:
        return plain.answer_states(ScoreRequest((5, 6), (7, *[later_token] * 6, 0)))[:2].float()

    first = early_states(8)
    second = early_states(9)
    if (first - second).norm() > 20 * torch.finfo(compute_dtype(plain.model)).eps ** 0.75 * first.norm():
        raise ModelError(
            f"{type(plain.model).__name__} sees the tokens that come later, so it has no probability for an answer. "
            "Use a causal or an encoder-decoder language model."
        )


def _require_same_values(plain: PlainPath, path: BranchPath | Seq2SeqPath, what: str, prompts: int = 1) -> None:
    ids = _trial_ids(plain)
    start = decoder_start(plain.model) if isinstance(path, Seq2SeqPath) else ()
    answers = ids[20:25], ids[25:28], ids[28:]

    def logprobs(scorer: PlainPath | BranchPath | Seq2SeqPath, text: Ids) -> np.ndarray:
        requests = [
            ScoreRequest(prompt, answer, start) for prompt in (text, text[::-1])[:prompts] for answer in answers
        ]
        results = dict(scorer.score(requests))
        return np.concatenate([results[index][0] for index in range(len(requests))])

    expected = logprobs(plain, ids[:11])
    found = logprobs(path, ids[:11])
    if not _differs_by_rounding(plain, found, expected, unrelated=lambda: logprobs(plain, ids[11:20])):
        error = np.abs(found - expected).mean()
        raise Unsupported(f"a trial of {what} differed from a plain forward pass by {error:.2g} nats a token")


def _length_limit(model: Any, window_is_handled: bool) -> tuple[float, str]:
    """Return the shortest length past which the config changes attention (a window, RoPE scaling), and the reason."""
    names = _LENGTH_SETTINGS if window_is_handled else (*_LENGTH_SETTINGS, "sliding_window")
    limits = []
    for config in {id(layer): layer for layer in layer_configs(model)}.values():
        for name in names:
            setting = getattr(config, name, None)
            limits += [(length, name) for length in (setting if isinstance(setting, list) else [setting]) if length]
        parameters = getattr(config, "rope_parameters", None) or {}
        for rope in (parameters, *parameters.values()):  # they may be given for each type of layer
            if isinstance(rope, dict) and rope.get("rope_type") in ("dynamic", "longrope"):
                # Dynamic RoPE and LongRoPE change their frequencies once the input exceeds the original context length.
                length = rope.get("original_max_position_embeddings") or config.max_position_embeddings
                limits.append((length, "rope scaling"))
    if not limits:
        return math.inf, ""
    length, name = min(limits)
    return length, f"its {name} takes effect past {length} tokens"
