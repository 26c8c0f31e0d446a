"""CCI (contextual causal influence): how much an answer depends on its own earlier words, averaged over questions."""

import numpy as np

from lm_eval_causal.core.keys import NON_NEGATIVE, Key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values

KEYS = (
    Key(
        "cci",
        "CCI",
        "bits",
        "Contextual causal influence: in effect, how surprising the answer's earlier words are, averaged along it. It "
        "grows with length, and measures neither coherence nor quality.",
        column=10,
        by_level=True,
        bounds=NON_NEGATIVE,
    ),
    Key(
        "pmi",
        "PMI",
        "bits",
        "The surprise of an answer's earlier words: CCI without the average over the pool.",
        bounds=NON_NEGATIVE,
    ),
    Key("cci_minus_pmi", "CCI-PMI", "bits", column=11),
)
BANDS = 5


def queries(case: Case) -> Queries:
    return {"pool": case.answer_under(*case.pool)}


def compute(case: Case, bits: Bits) -> Values:
    pool = np.array(bits["pool"])
    cci_by_token = cci_trace(pool)
    pmi_by_token = pmi_trace(pool[case.record.own_index])
    cci = trace_mean(cci_by_token)
    pmi = trace_mean(pmi_by_token)
    return {
        "cci": cci,
        "pmi": pmi,
        "cci_minus_pmi": None if cci is None or pmi is None else cci - pmi,
        "cci_trace": cci_by_token.tolist(),
        "pmi_trace": pmi_by_token.tolist(),
        "pool_logprobs_bits": pool,
    }


def cci_trace(pool_bits: Floats) -> Floats:
    """Compute contextual causal influence (CCI) per token, from an answer's (M prompts, T tokens) log-probabilities."""
    # CCI is a ratio of two means over the same M prompts, so sums are used and the factor 1/M cancels.
    token = np.logaddexp2.reduce(pool_bits, axis=0)
    sequence = np.logaddexp2.reduce(np.cumsum(pool_bits, axis=1), axis=0)
    return token - sequence


def growing_pool_traces(pool_bits: Floats) -> Floats:
    """Return an (M prompts, T tokens) array whose row k is `cci_trace` computed from only the first k + 1 prompts."""
    return np.logaddexp2.accumulate(pool_bits) - np.logaddexp2.accumulate(pool_bits.cumsum(axis=1))


def pmi_trace(own_bits: Floats) -> Floats:
    """Return, for each answer token, the total surprisal of the answer tokens before it, under the real prompt."""
    return own_bits - np.cumsum(own_bits)


def trace_mean(trace: Floats) -> float | None:
    """Average a per-token CCI or PMI score (dependence on earlier tokens), skipping the first token, which is 0."""
    return float(trace[1:].mean()) if len(trace) > 1 else None


def position_bands(trace: Floats, bands: int = BANDS) -> list[float | None]:
    """Average per-token scores within `bands` equal-width bins of position in the answer. An empty bin gives None.

    Token t of T stands at (t - 1) / (T - 1). The first token is left out, as in `trace_mean`.
    """
    if len(trace) < 2:
        return [None] * bands
    band = np.minimum(np.arange(1, len(trace)) * bands // (len(trace) - 1), bands - 1)
    sums = np.bincount(band, trace[1:], bands).tolist()
    sizes = np.bincount(band, minlength=bands).tolist()
    return [total / size if size else None for total, size in zip(sums, sizes, strict=True)]


def rises(trace: Floats) -> bool | None:
    """Whether per-token scores rise along the answer, by least-squares slope from token 2 on. None under 3 tokens."""
    if len(trace) < 3:
        return None
    return bool(np.arange(1 - len(trace) / 2, len(trace) / 2) @ trace[1:] > 0)  # positions less their mean
