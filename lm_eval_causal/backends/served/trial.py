"""What an engine has to show before a run: our tokenizer, real log-probabilities, and a cache that changes nothing."""

import logging
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lm_eval_causal.backends.served.calls import NOT_LOGPROBS, Engine, Reply, ScoreCall, ServerError
from lm_eval_causal.backends.served.http import Down, Refused
from lm_eval_causal.backends.served.remote import RemoteEngine
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.prompts.vocabulary import SAMPLE_TEXT, Vocabulary

log = logging.getLogger(__name__)

_TEXT = (
    "The ferry left the harbour at seven, an hour late, with forty crates of lemons and a piano on deck. "
    "Nobody on the island had ordered a piano, so the captain asked the schoolteacher what to do."
)
_MARK_TOKENS = 32
_TRIAL_TOKENS = 560  # whose second half holds the end of a cache block, of any usual size
_TOLERANCE = {False: 0.003, True: 0.05}  # nats a token that rounding explains, without half precision and with it
_ROUTE_SLACK = 4  # shuffled tokens are unlikelier than text, and so are rounded more


@dataclass(frozen=True)
class Watermark:
    """A server does not show its weights, so a model is known by its names and by its values for one sentence.

    Those vary a little with the server's other work, and so cannot be hashed.
    """

    names: str  # a fingerprint
    values: Sequence[float]
    half_precision: bool

    @classmethod
    def of(cls, engine: Engine, replica: int, vocabulary: Vocabulary) -> Self:
        card, ids = engine.cards[replica], tuple(vocabulary.encode(_TEXT, wrapped=True))
        ids = ids[: min(_MARK_TOKENS + 1, card.context_length)]
        reply = _score(engine, replica, ScoreCall(ids[:1], ids[1:], best=True))
        # The likeliest of V tokens has at least 1/V. Logits that are above 0 have been refused already.
        if min(reply.best_logprobs) < -math.log(2 * len(vocabulary.tokenizer)):
            raise ServerError(f"{engine.addresses[replica]} gives values that are no log-probabilities. {NOT_LOGPROBS}")
        # vLLM does not name its dtype, but logits in half precision differ by whole multiples of 2^-10.
        gaps = np.subtract(reply.best_logprobs, reply.logprobs) * 1024
        coarse = gaps.any() and np.median(np.abs(gaps - gaps.round())[gaps > 0]) < 0.02
        half = bool(coarse) or card.dtype not in (None, "float32", "float")
        return cls(fingerprint(card.name, card.source, card.revision, card.dtype, card.variant), reply.logprobs, half)

    def __str__(self) -> str:
        thousandths = np.multiply(self.values, -1000).round().clip(0, 65535).astype(">u2")
        return f"served-{self.names}-{thousandths.tobytes().hex()}"

    def agrees(self, values: Sequence[float]) -> bool:
        if len(values) != len(self.values):
            return False
        ours, theirs = (np.maximum(one, -65.535) for one in (self.values, values))
        return bool(np.abs(ours - theirs).mean() <= _TOLERANCE[self.half_precision])

    def matches(self, written: str) -> bool:
        """Whether `written` is the `str` of this model's watermark."""
        names, _, digits = written.rpartition("-")
        if names != f"served-{self.names}":
            return False
        return self.agrees((np.frombuffer(bytes.fromhex(digits), ">u2") / -1000).tolist())


def require_same_tokenizer(engine: RemoteEngine, replica: int, vocabulary: Vocabulary) -> None:
    """By a text in several scripts, and by what ids from all over the vocabulary mean."""
    size, where = len(vocabulary.tokenizer), engine.addresses[replica]
    ids = sorted({*range(0, size, max(1, size // 100)), *sorted(vocabulary.special.values())[:100]})
    try:
        same = engine.tokenize(replica, SAMPLE_TEXT + _TEXT) == vocabulary.encode(SAMPLE_TEXT + _TEXT)
        same = same and _letters(engine.detokenize(replica, ids)) == _letters(vocabulary.decode(ids))
    except Refused as error:
        raise ServerError(
            f"{error} So {vocabulary.tokenizer.name_or_path} cannot be shown to be its tokenizer. It has to be the "
            "model's own, and the server has to offer /tokenize and /detokenize."
        ) from None
    if not same:
        raise ServerError(
            f"{where} has another tokenizer than {vocabulary.tokenizer.name_or_path}. "
            "Name the right one with tokenizer=NAME or --tokenizer."
        )


def can_reuse(engine: Engine, replica: int, vocabulary: Vocabulary, half_precision: bool) -> bool:
    """Whether scores from the prefix cache equal plain ones. Says so where they cannot be had."""
    card = engine.cards[replica]
    ids = tuple(random.Random(0).choices(vocabulary.encode(_TEXT), k=min(_TRIAL_TOKENS, card.context_length)))
    call = ScoreCall(ids[: len(ids) // 2], ids[len(ids) // 2 :])
    plain = _score(engine, replica, call)  # which also fills the cache
    try:
        cached = _score(engine, replica, call._replace(reuse=True))
    except Down:
        raise
    except ServerError as error:
        exact, reason = False, f"it refuses that (HTTP {error.status})" if isinstance(error, Refused) else str(error)
    else:
        difference = np.abs(np.subtract(cached.logprobs, plain.logprobs)).mean()
        exact = bool(difference <= _ROUTE_SLACK * _TOLERANCE[half_precision])
        reason = "it reused nothing in a trial" if exact else f"that changed a trial by {difference:.2g} nats a token"
    if not exact or cached.cached_tokens == 0:
        message = "%s cannot score from its prefix cache: %s. The values are exact, but each costs a whole prompt. %s"
        log.warning(message, engine.addresses[replica], reason.rstrip("."), card.reuse_remedy)
    return exact


def _score(engine: Engine, replica: int, call: ScoreCall) -> Reply:
    ((_, reply),) = engine.run([call], replica)
    return reply


def _letters(text: str) -> str:
    """Tokenizers' settings differ in the spaces that they write between tokens."""
    return "".join(text.split())
