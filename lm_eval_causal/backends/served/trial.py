"""Checks an engine before a run: same tokenizer, real log-probabilities, and a prefix cache that changes no value."""

import logging
import math
import random

import numpy as np

from lm_eval_causal.backends.served.calls import (
    LOGITS_REMEDY,
    EngineReply,
    InferenceEngine,
    ScoreCall,
    ServerError,
    run_in_order,
)
from lm_eval_causal.backends.served.confirmation import Observation
from lm_eval_causal.backends.served.http import Down, Refused
from lm_eval_causal.backends.served.remote import RemoteEngine
from lm_eval_causal.core.fingerprints import logprobs_agree, noise_between
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.prompts.vocabulary import SAMPLE_TEXT, Vocabulary

log = logging.getLogger(__name__)

_PROSE = (
    "The ferry left the harbour at seven, an hour late, with forty crates of lemons and a piano on deck. "
    "Nobody on the island had ordered a piano, so the captain asked the schoolteacher what to do."
)
# A text whose scores identify the model. It mixes digits, code and scripts, to reveal fine-tuning on any one of them.
_MIXED_TEXT = (
    "Question: What is 1234 + 5678 - 90?\nAnswer: 6822.\n"
    "def area(r):\n    return {'x': [3.14 * r ** 2]}\n"
    f"{SAMPLE_TEXT} Où est la gare ? 今天天气很好。\n{_PROSE}"
)
_SENTENCE_TOKENS = 33
_FINGERPRINT_TOKENS = 257
_NOISE_REPEATS = 2
_TRIAL_TOKENS = 560  # long enough for its second half to cross a KV cache block of any usual size
# How far prefix caching may move log-probabilities, in nats per token. The test's random tokens round worse than text.
_REUSE_TOLERANCE = 0.012
_REUSE_TOLERANCE_IN_HALF_PRECISION = 0.2
_REUSE_TOLERANCE_OVER_NOISE = 4


def observe_sentence(engine: InferenceEngine, vocabulary: Vocabulary) -> tuple[Observation, bool]:
    """Score a short fixed sentence. Returns its log-probabilities, and whether the model computes in half precision."""
    ids = _first_tokens(engine, vocabulary, _PROSE, _SENTENCE_TOKENS)
    reply = _score(engine, 0, ScoreCall(ids[:1], ids[1:], best=True))
    # Detect raw logits: among V tokens, the top probability is at least 1/V. Positive values were rejected earlier.
    if min(reply.best_logprobs) < -math.log(2 * len(vocabulary.tokenizer)):
        raise ServerError(f"{engine.addresses[0]} gives values that are not log-probabilities. {LOGITS_REMEDY}.")
    half_precision = engine.cards[0].dtype not in (None, "float32", "float") or _has_coarse_logits(reply)
    return Observation(ids[:1], ids[1:], reply.logprobs), half_precision


def observe_mixed_text(
    engine: InferenceEngine, vocabulary: Vocabulary, half_precision: bool
) -> tuple[Observation, float]:
    """Score a fixed text that identifies the model, alone and batched. Returns its log-probabilities and their noise.

    Raises `ServerError` unless all replicas give the same values.
    """
    ids = _first_tokens(engine, vocabulary, _MIXED_TEXT, _FINGERPRINT_TOKENS)
    call = ScoreCall(ids[:1], ids[1:])
    by_replica = []
    noise = 0.0
    for replica in range(len(engine.cards)):
        by_replica.append(_score(engine, replica, call).logprobs)
        for repeat in run_in_order(engine, [call] * _NOISE_REPEATS, replica):
            noise = max(noise, noise_between(by_replica[-1], repeat.logprobs))
    for replica, logprobs in enumerate(by_replica):
        if not logprobs_agree(by_replica[0], logprobs, half_precision, noise=noise):
            raise ServerError(
                f"{engine.addresses[replica]} gives other values than the first. Servers that share a run need "
                "the same model in the same dtype."
            )
    return Observation(call.prompt, call.answer, by_replica[0]), noise


def require_same_tokenizer(engine: RemoteEngine, replica: int, vocabulary: Vocabulary) -> None:
    """Compare our tokenizer with the server's, on a text in several scripts and on ids from all over the vocabulary."""
    name = vocabulary.tokenizer.name_or_path
    size = len(vocabulary.tokenizer)
    spread_ids = range(0, size, max(1, size // 100))
    special_ids = sorted(vocabulary.special.values())[:100]
    ids = sorted({*spread_ids, *special_ids})
    text = SAMPLE_TEXT + _PROSE
    try:
        same = engine.tokenize(replica, text) == vocabulary.encode(text)
        if same:  # otherwise the ids may lie outside the server's vocabulary
            same = _without_spaces(engine.detokenize(replica, ids)) == _without_spaces(vocabulary.decode(ids))
    except Refused as error:
        raise ServerError(
            f"{error} So {name} cannot be shown to be its tokenizer. It has to be the "
            "model's own, and the server has to offer /tokenize and /detokenize."
        ) from None
    if not same:
        raise ServerError(
            f"{engine.addresses[replica]} has another tokenizer than {name}. "
            "Name the right one with tokenizer=NAME or --tokenizer."
        )


def can_reuse(
    engine: InferenceEngine, replica: int, vocabulary: Vocabulary, half_precision: bool, noise: float
) -> bool:
    """Whether log-probabilities computed with the prefix cache match uncached ones. Warns if the cache is unusable."""
    length = min(_TRIAL_TOKENS, engine.cards[replica].context_length)
    ids = tuple(random.Random(0).choices(vocabulary.encode(_PROSE), k=length))
    call = ScoreCall(ids[: length // 2], ids[length // 2 :])
    plain = _score(engine, replica, call)  # this also fills the cache
    try:
        cached = _score(engine, replica, call._replace(reuse=True))
    except Down:
        raise
    except ServerError as error:
        reason = f"it refuses that (HTTP {error.status})" if isinstance(error, Refused) else str(error).rstrip(".")
        _warn_of_no_reuse(engine, replica, reason)
        return False
    difference = np.abs(np.subtract(cached.logprobs, plain.logprobs)).mean()
    rounding = _REUSE_TOLERANCE_IN_HALF_PRECISION if half_precision else _REUSE_TOLERANCE
    if difference > max(rounding, _REUSE_TOLERANCE_OVER_NOISE * noise):
        _warn_of_no_reuse(engine, replica, f"that changed a trial by {difference:.2g} nats a token")
        return False
    if cached.cached_tokens == 0:
        _warn_of_no_reuse(engine, replica, "it reused nothing in a trial")
    return True


def _warn_of_no_reuse(engine: InferenceEngine, replica: int, reason: str) -> None:
    log.warning(
        "%s cannot score from its prefix cache: %s. The values are exact, but each costs a whole prompt. %s",
        engine.addresses[replica],
        reason,
        engine.cards[replica].reuse_remedy,
    )


def _has_coarse_logits(reply: EngineReply) -> bool:
    """Detect half precision, which vLLM does not report: its logits differ by whole multiples of 2^-10."""
    gaps = np.subtract(reply.best_logprobs, reply.logprobs) * 1024
    gaps = gaps[gaps > 0]
    if len(gaps) == 0:
        return False
    return bool(np.median(np.abs(gaps - gaps.round())) < 0.02)


def _first_tokens(engine: InferenceEngine, vocabulary: Vocabulary, text: str, count: int) -> Ids:
    """Tokenize `text`, and cut it to `count` tokens or to the replicas' shortest context length."""
    limit = min(card.context_length for card in engine.cards)
    return tuple(vocabulary.encode(text, wrapped=True))[: min(count, limit)]


def _score(engine: InferenceEngine, replica: int, call: ScoreCall) -> EngineReply:
    return run_in_order(engine, [call], replica)[0]


def _without_spaces(text: str) -> str:
    """Remove all whitespace, since tokenizers differ in the spaces that they write between tokens."""
    return "".join(text.split())
