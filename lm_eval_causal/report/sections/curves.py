"""Computes curves to plot from stored per-token metrics: by token position, by relative position in the answer,
and by the number of questions that each answer is scored under (the pool size).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lm_eval_causal.analysis.entries import Document
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.cci import growing_pool_traces, position_bands
from lm_eval_causal.stats.means import Estimate, column_means

_LEAST_SHARE = 0.1  # a position is plotted only if this share of the answers reaches it
_POOL_SIZES = (1, 2, 5, 10, 25, 50, 100, 250, 500)  # the paper's Table 3 has 5 to 50


def last_position(documents: Sequence[Document]) -> int:
    """Find the last token position to plot: the greatest length that enough of the answers reach."""
    lengths = sorted((max(r.answer_tokens for r in document.records) for document in documents), reverse=True)
    answered = sum(map(bool, lengths))
    return lengths[min(max(math.ceil(_LEAST_SHARE * answered), 2), answered) - 1] if answered else 0


def by_position(documents: Sequence[Document], trace: Callable[[Record], Sequence[float]]) -> Floats:
    """Collect per-token values as an array (answers, tokens), cut at the last plotted position and padded with NaN."""
    length = last_position(documents)
    records = [record for document in documents for record in document.records]
    table = np.full((len(records), length), np.nan)
    for row, values in zip(table, map(trace, records), strict=True):
        row[: len(values)] = values[:length]
    return table


def differences(table: Floats, order: int) -> Floats:
    """Take token-to-token differences within each answer, so that their mean does not jump where an answer ends."""
    return np.diff(table, order, prepend=np.full((len(table), order), np.nan))


def mean_of_repeats(documents: Sequence[Document], table: Floats) -> Floats:
    """Reduce a table with a row per sampled answer to a row per document, by averaging and ignoring NaN."""
    if len(table) == len(documents):
        return table
    starts = np.cumsum([0, *(len(document.records) for document in documents[:-1])])
    sums = np.add.reduceat(np.nan_to_num(table), starts)
    counts = np.add.reduceat(~np.isnan(table), starts, dtype=int)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def mean_intervals(documents: Sequence[Document], table: Floats) -> list[Estimate]:
    """Compute each column's mean and interval, for a table with a row per answer or per document."""
    return column_means(mean_of_repeats(documents, table), [document.cluster for document in documents])


def bands_for(documents: Sequence[Document]) -> int:
    """Choose how many equal bins to split each answer's tokens into, so that most answers have a token in every bin."""
    typical = np.percentile([document.records[0].answer_tokens for document in documents], 10)
    return 20 if typical > 40 else 10 if typical > 10 else 5


def band_centres(bands: int) -> list[float]:
    """Return the centres of `bands` equal bins of relative position in an answer, in percent."""
    return [100 * (band + 0.5) / bands for band in range(bands)]


def by_relative_position(documents: Sequence[Document], bands: int) -> list[Estimate]:
    """Compute the mean influence of an answer's earlier tokens (CCI) in each of `bands` equal slices of the answers."""
    table = [position_bands(np.asarray(r.cci_trace), bands) for document in documents for r in document.records]
    return mean_intervals(documents, np.array(table, dtype=float).reshape(-1, bands))


def pool_sizes(largest: int) -> list[int]:
    """List the pool sizes (how many questions an answer is scored under) to plot, up to `largest`, the run's own."""
    return [*(size for size in _POOL_SIZES if size < largest), largest]


def sub_pool_cci(record: Record, sizes: Sequence[int]) -> Floats:
    """Recompute the influence of an answer's earlier tokens (CCI) as if the answer were scored under fewer questions.
    For each of `sizes`, use the answer's own question and the next size - 1 questions of its stored pool.
    """
    if record.cci is None:
        return np.full(len(sizes), np.nan)
    pool = record.pool_logprobs_bits.take(record.own_index + np.arange(max(sizes)), axis=0, mode="wrap")
    return growing_pool_traces(pool)[np.subtract(sizes, 1), 1:].sum(axis=1) / (pool.shape[1] - 1)


def by_pool_size(documents: Sequence[Document], sizes: Sequence[int]) -> Floats:
    """Compute the influence of earlier answer tokens (CCI) for each document, at each pool size in `sizes`.
    The pool size is the number of questions that an answer is scored under.
    """
    return mean_of_repeats(documents, np.array([sub_pool_cci(r, sizes) for one in documents for r in one.records]))
