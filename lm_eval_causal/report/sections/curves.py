"""Curves from the stored traces and pool matrices: by position, by relative position and by pool size."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.cci import cci_trace, position_bands, trace_mean
from lm_eval_causal.report.leaderboard.entries import Document
from lm_eval_causal.stats.means import Estimate, average, mean

_LEAST_SHARE = 0.1  # of the answers must reach a position: beyond, the mean is that of a few long ones
_POOL_SIZES = (1, 2, 5, 10, 25, 50, 100, 250, 500)  # the paper's Table 3 has 5 to 50


def last_position(documents: Sequence[Document]) -> int:
    lengths = sorted((max(r.answer_tokens for r in document.records) for document in documents), reverse=True)
    answered = sum(map(bool, lengths))
    return lengths[min(max(math.ceil(_LEAST_SHARE * answered), 2), answered) - 1] if answered else 0


def by_position(documents: Sequence[Document], trace: Callable[[Record], Floats], order: int = 0) -> list[Estimate]:
    """The mean of a trace, or of its first or second difference, at tokens 1 to `last_position`.

    Differences are taken within each answer, so that an answer that ends puts no step into them.
    """
    length = last_position(documents)
    sums, counts = np.zeros((2, len(documents), length))
    for index, document in enumerate(documents):
        for record in document.records:
            values = np.diff(trace(record)[:length], order)
            sums[index, order : order + len(values)] += values
            counts[index, order : order + len(values)] += 1
    table = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    return mean_intervals(documents, table)


def mean_intervals(documents: Sequence[Document], table: Floats) -> list[Estimate]:
    """Of each column of a (documents, columns) table, in which NaN is missing."""
    clusters = [document.cluster for document in documents]
    return [mean(column, clusters) for column in table.T]


def bands_for(documents: Sequence[Document]) -> int:
    """As fine as leaves most answers a token in every band."""
    typical = np.percentile([document.records[0].answer_tokens for document in documents], 10)
    return 20 if typical > 40 else 10 if typical > 10 else 5


def band_centres(bands: int) -> list[float]:
    return [100 * (band + 0.5) / bands for band in range(bands)]


def by_relative_position(documents: Sequence[Document], bands: int) -> list[Estimate]:
    table = []
    for document in documents:
        repeats = [position_bands(np.asarray(record.cci_trace), bands) for record in document.records]
        table.append([average(band) for band in zip(*repeats, strict=True)])
    return mean_intervals(documents, np.array(table, dtype=float).reshape(-1, bands))


def pool_sizes(largest: int) -> list[int]:
    return [*(size for size in _POOL_SIZES if size < largest), largest]


def sub_pool_cci(record: Record, size: int) -> float | None:
    """CCI under the answer's own question and the next `size` - 1 of its pool, whose order is already random."""
    if record.cci is None:
        return None
    members = (record.own_index + np.arange(size)) % len(record.pool_logprobs_bits)
    return trace_mean(cci_trace(record.pool_logprobs_bits[members]))


def by_pool_size(documents: Sequence[Document], sizes: Sequence[int]) -> Floats:
    """Each document's CCI at each size."""
    table = [[average(sub_pool_cci(record, size) for record in d.records) for size in sizes] for d in documents]
    return np.array(table, dtype=float)
