"""The causal metrics, from an answer's log-probabilities. Everything here is in bits, and float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

METRIC_VERSION = 1  # stands in every signature; it rises when a definition changes

SCALAR_KEYS = (
    "cci",
    "pmi",
    "cci_minus_pmi",
    "qaci",
    "qaci_per_token",
    "qaci_share",
    "logp_with_question_bits",
    "logp_without_question_bits",
    "answer_tokens",
)
TRACE_KEYS = ("cci_trace", "pmi_trace", "qaci_trace")
BANDS = 5


def to_bits(nats: ArrayLike) -> Floats:
    return np.asarray(nats, dtype=np.float64) / np.log(2)


def cci_trace(pool_bits: Floats) -> Floats:
    """CCI at each token, from the (M, T) log-probabilities of one answer under its pool's prompts."""
    # Both means run over the same M prompts, so their 1/M cancels.
    token = np.logaddexp2.reduce(pool_bits, axis=0)
    sequence = np.logaddexp2.reduce(np.cumsum(pool_bits, axis=1), axis=0)
    return token - sequence


def pmi_trace(own_bits: Floats) -> Floats:
    """The surprise of the tokens before each token: CCI without the adjustment for the question."""
    return own_bits - np.cumsum(own_bits)


def traces(pool_bits: Floats, own_index: int, baseline_bits: Floats) -> dict[str, Floats]:
    own = pool_bits[own_index]
    return {"cci_trace": cci_trace(pool_bits), "pmi_trace": pmi_trace(own), "qaci_trace": own - baseline_bits}


def trace_mean(trace: Floats) -> float | None:
    """The mean of a CCI or PMI trace without its first token, where both are 0 by construction."""
    return float(trace[1:].mean()) if len(trace) > 1 else None


def scalars(pool_bits: Floats, own_index: int, baseline_bits: Floats) -> dict[str, float | None]:
    """Each of `SCALAR_KEYS`. An empty answer has a length and nothing else."""
    own = pool_bits[own_index]
    if not len(own):
        return {**dict.fromkeys(SCALAR_KEYS), "answer_tokens": 0}
    cci, pmi = trace_mean(cci_trace(pool_bits)), trace_mean(pmi_trace(own))
    qaci, without = float((own - baseline_bits).sum()), float(baseline_bits.sum())
    return {
        "cci": cci,
        "pmi": pmi,
        "cci_minus_pmi": None if cci is None or pmi is None else cci - pmi,
        "qaci": qaci,
        "qaci_per_token": qaci / len(own),
        "qaci_share": qaci / -without if without else None,
        "logp_with_question_bits": float(own.sum()),
        "logp_without_question_bits": without,
        "answer_tokens": len(own),
    }


def position_bands(trace: Floats, bands: int = BANDS) -> list[float | None]:
    """Means of a CCI or PMI trace in equal bands of relative position; None where a band holds no token.

    Token t of T stands at (t - 1) / (T - 1). The first token is left out, as in `trace_mean`.
    """
    if len(trace) < 2:
        return [None] * bands
    band = np.minimum(np.arange(1, len(trace)) * bands // (len(trace) - 1), bands - 1)
    return [float(trace[1:][band == b].mean()) if (band == b).any() else None for b in range(bands)]


def rises(trace: Floats) -> bool | None:
    """Whether a CCI trace's least-squares slope, without the first token, is positive. It takes three tokens."""
    if len(trace) < 3:
        return None
    position = np.arange(len(trace) - 1)
    return bool((position - position.mean()) @ trace[1:] > 0)
