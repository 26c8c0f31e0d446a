"""Pairs a metric's per-document values in a baseline run and a new run, and checks them against the reported means."""

from collections.abc import Sequence
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.gate.paired import Paired
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.aggregations import MEAN, REFERENCE_AGGREGATIONS, Aggregation
from lm_eval_causal.stats.means import average
from lm_eval_causal.store.sample_metrics import aggregation_of, require_reported


class Change(NamedTuple):
    """One document's value of a metric in the baseline run and in the new run."""

    record: Record  # the document's record in NEW
    base: float
    new: float


class Values(NamedTuple):
    """One metric's per-document values in the baseline run (BASE) and the new run (NEW), matched by document."""

    paired: Paired | None  # None where no document has a value in both
    changes: Sequence[Change]  # the documents of `paired`
    lost: int  # how many documents have a value in BASE, but none in NEW


def values_of(pairs: Pairs, key: str, sign: int) -> Values:
    """Match up the per-document values of the metric `key` in the baseline run and the new run.

    Raises:
        InputError: A run's samples do not give the value that it reports.
    """
    runs = [run for row in pairs.entries for run in row.runs]
    aggregation = MEAN
    if all(key in run.metric_parts for run in runs):
        aggregation = aggregation_of(key, [run.metric_parts[key] for run in runs])
        statistics = _from_parts(pairs, key, aggregation)
    else:
        if key in REFERENCE_AGGREGATIONS and all(_has_statistics(row, key) for row in pairs.entries):
            aggregation = REFERENCE_AGGREGATIONS[key]
            statistics = _gathered(
                pairs, [one.corpus_statistics(key) for row in pairs.entries for one in row.documents]
            )
        else:
            statistics = pairs.values(key)[:, :, None]
        if all(run.kind == "causal" for run in runs):
            # Ordinary metrics already count empty answers, so penalise a document only if all its repeats are empty.
            empty = _empty_shares(pairs)
            _penalise_empty_answers(statistics, empty if key in SCALAR_KEYS else np.floor(empty), aggregation, sign)
    if aggregation is MEAN:
        for row in pairs.entries:
            _require_reported_mean(row, key)

    in_base, in_new = ~np.isnan(statistics).any(axis=2)
    in_both = in_base & in_new
    lost = int((in_base & ~in_new).sum())
    if not in_both.any():
        return Values(None, (), lost)
    base, new = statistics[:, in_both]
    shown = zip(
        compress(pairs.documents, in_both), aggregation.by_document(base), aggregation.by_document(new), strict=True
    )
    changes = [Change(pair[1][0].records[0], before, after) for pair, before, after in shown]
    return Values(Paired.of_statistics(aggregation, base, new, pairs.clusters[in_both].tolist()), changes, lost)


def count_emptied(pairs: Pairs) -> int:
    """Count the documents with more empty answers in the new run than in the baseline run.
    This needs the answers' token counts, which only this package's tasks store.
    """
    return int(np.less(*_empty_shares(pairs)).sum())


def _empty_shares(pairs: Pairs) -> np.ndarray:
    documents = [document for row in pairs.entries for document in row.documents]
    return _gathered(pairs, [[fmean(not record.answer_tokens for record in one.records)] for one in documents])[:, :, 0]


def _gathered(pairs: Pairs, rows: Sequence[Any]) -> np.ndarray:
    """Arrange per-document statistics, listed for the baseline run and then the new run, as one array.
    Its shape is (2 runs, matched documents, statistics), and None becomes NaN.
    """
    width = next((len(row) for row in rows if row is not None), 1)
    table = np.array([[np.nan] * width if row is None else row for row in rows])
    return pairs.gather(np.split(table, [len(pairs.entries[0].documents)]))


def _from_parts(pairs: Pairs, key: str, aggregation: Aggregation) -> np.ndarray:
    """Match up two runs' per-document statistics for a harness task's own metric, from the logged samples.
    The runs are converted in one call, so that a class label gets one id in both.
    """
    runs = [run for row in pairs.entries for run in row.runs]
    parts = [run.metric_parts[key].by_doc_id.get(repeats[0].doc_id) for run in runs for repeats in run.documents]
    known = [part for part in parts if part is not None]
    statistics = iter(aggregation.statistics(known) if known else ())
    return _gathered(pairs, [None if part is None else next(statistics) for part in parts])


def _penalise_empty_answers(statistics: np.ndarray, empty: np.ndarray, aggregation: Aggregation, sign: int) -> None:
    """Edit two runs' per-document `statistics` so that an empty answer never outscores the other run's answer.

    In a mean, an empty answer keeps its value, or else gets 0. If that is not a loss, it gets the worst value in
    either run. In a corpus score it then gets the other run's statistics.
    """
    worst = sign * np.nanmin(sign * statistics, initial=np.inf)
    for side, number in zip(*np.nonzero(empty > empty[::-1]), strict=True):
        own, other = statistics[side, number], statistics[1 - side, number]
        if np.isnan(other).any():
            continue
        if aggregation is MEAN:
            # A document's mean leaves out its empty repeated answers, so mix in a penalty value for those repeats.
            emptied = 0.0 if sign * 0.0 < sign * other[0] else worst
            if np.isnan(own[0]) or empty[side, number] < 1:
                own[0] = (1 - empty[side, number]) * np.nan_to_num(own[0]) + empty[side, number] * emptied
            elif sign * own[0] >= sign * other[0]:
                own[0] = worst
        elif side and (np.isnan(own).any() or sign * np.subtract(*aggregation.scores(np.stack([own, other]))) > 0):
            own[:] = other


def _require_reported_mean(row: Entry, key: str) -> None:
    """Raise `InputError` if the mean of a stored run's per-document values differs from the mean that it reports."""
    for run in row.runs:
        rebuilt = average(document.values.get(key) for document in row.documents if document.seed == run.pool_seed)
        if run.path and run.kind == "causal" and rebuilt is not None and key in run.metrics:
            file = run.metric_parts[key].file if key in run.metric_parts else run.path
            require_reported(key, rebuilt, run.metrics[key], file)


def _has_statistics(row: Entry, key: str) -> bool:
    return any(document.corpus_statistics(key) for document in row.documents)
