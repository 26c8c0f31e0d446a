"""The paired values of one metric, taken from the two rows of a board and verified against what their runs report."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lm_eval_causal.analysis.gate.paired import Paired
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.aggregations import MEAN, REFERENCE_AGGREGATIONS, Aggregation
from lm_eval_causal.report.leaderboard.entries import Document, Entry
from lm_eval_causal.report.render.text import RATING
from lm_eval_causal.stats.means import average
from lm_eval_causal.store.sample_metrics import aggregation_of, require_reported

Pair = tuple[list[Document], list[Document]]  # what BASE and NEW have for one item


class Change(NamedTuple):
    """One document's value in both runs."""

    record: Record  # in NEW
    base: float
    new: float


class Values(NamedTuple):
    """What two runs hold of one metric."""

    paired: Paired | None  # None where no document has a value in both
    changes: Sequence[Change]  # the documents of `paired`
    lost: int  # the documents that have a value in BASE, and none in NEW


def values_of(rows: Sequence[Entry], pairs: Sequence[Pair], key: str, sign: int) -> Values:
    """Pair the metric `key` of the rows BASE and NEW.

    Raises:
        InputError: A run's samples do not give the value that it reports.
    """
    runs = [run for row in rows for run in row.runs]
    if all(key in run.metric_parts for run in runs):
        aggregation = aggregation_of(key, [run.metric_parts[key] for run in runs])
        statistics = _from_parts(rows, pairs, key, aggregation)
    elif key in REFERENCE_AGGREGATIONS and all(_has_statistics(row, key) for row in rows):
        aggregation = REFERENCE_AGGREGATIONS[key]
        statistics = _from_references(pairs, key, sign)
    else:
        aggregation = MEAN
        statistics = _from_records(pairs, key, sign, has_tokens=all(run.kind == "causal" for run in runs))
    if aggregation is MEAN:
        for row in rows:
            _require_reported_mean(row, key)

    in_base, in_new = ~np.isnan(statistics).any(axis=2)
    in_both = in_base & in_new
    lost = int((in_base & ~in_new).sum())
    if not in_both.any():
        return Values(None, (), lost)
    base, new = statistics[:, in_both]
    kept = [pair for pair, is_kept in zip(pairs, in_both, strict=True) if is_kept]
    shown = zip(kept, aggregation.by_document(base), aggregation.by_document(new), strict=True)
    changes = [Change(pair[1][0].records[0], before, after) for pair, before, after in shown]
    return Values(Paired.of_statistics(aggregation, base, new, _clusters(kept)), changes, lost)


def count_emptied(pairs: Sequence[Pair]) -> int:
    """Count the documents with more empty answers in NEW than in BASE. Both runs must be ours, with their tokens."""
    return sum(_empty_share(after) > _empty_share(before) for before, after in pairs)


def _clusters(pairs: Sequence[Pair]) -> list[Hashable]:
    """BASE's clusters, or NEW's where BASE is a plain run that has none."""
    side = int(pairs[0][0][0].records[0].cluster is None)
    return [pair[side][0].cluster for pair in pairs]


# Each of the next three returns an array (2, pairs, statistics), with NaN where a document has no value.


def _from_parts(rows: Sequence[Entry], pairs: Sequence[Pair], key: str, aggregation: Aggregation) -> np.ndarray:
    """For a task's own metric. Both runs' parts are converted together, so that their labels are numbered alike."""
    parts = []
    places = []
    for side, row in enumerate(rows):
        by_seed = {run.pool_seed: run.metric_parts[key].by_doc_id for run in row.runs}
        for number, pair in enumerate(pairs):
            for document in pair[side]:
                if (part := by_seed[document.seed].get(document.records[0].doc_id)) is not None:
                    parts.append(part)
                    places.append(side * len(pairs) + number)
    if not parts:
        return np.full((2, len(pairs), 1), np.nan)
    statistics = aggregation.statistics(parts)
    sums = np.zeros((2 * len(pairs), statistics.shape[1]))
    np.add.at(sums, places, statistics)
    counts = np.bincount(places, minlength=len(sums))[:, None]
    return (sums / np.where(counts, counts, np.nan)).reshape(2, len(pairs), -1)


def _from_references(pairs: Sequence[Pair], key: str, sign: int) -> np.ndarray:
    """For our chrF and TER. An answer that became empty is never better than the one that it replaces."""
    found = [[_mean_statistics(pair[side], key) for pair in pairs] for side in (0, 1)]
    width = max(len(row) for side in found for row in side)
    base, new = (np.array([row or [np.nan] * width for row in side]) for side in found)
    scores = REFERENCE_AGGREGATIONS[key].scores
    for number, (before, after) in enumerate(pairs):
        if not found[0][number] or _empty_share(after) <= _empty_share(before):
            continue
        if not found[1][number] or sign * scores(new[[number]])[0] > sign * scores(base[[number]])[0]:
            new[number] = base[number]
    return np.stack([base, new])


def _from_records(pairs: Sequence[Pair], key: str, sign: int, has_tokens: bool) -> np.ndarray:
    """For a mean. An empty answer is never better than the other run's answer.

    It has its own value, or else 0. Where that would be no loss, it gets the worst value in either run.
    """
    seen = (_value(record, key) for pair in pairs for side in pair for record in _records(side))
    worst = sign * min((sign * value for value in seen if value is not None), default=0)

    def value(pair: Pair, side: int) -> float | None:
        found = []
        for record in _records(pair[side]):
            own = _value(record, key)
            if has_tokens and not record.answer_tokens:
                other = average(_value(one, key) for one in _records(pair[1 - side]) if one.answer_tokens)
                if other is not None:
                    own = own or 0.0
                    own = own if sign * own < sign * other else worst
            found.append(own)
        return average(found)

    return np.array([[value(pair, side) for pair in pairs] for side in (0, 1)], dtype=float)[:, :, None]


def _require_reported_mean(row: Entry, key: str) -> None:
    """Verify each stored run whose records and table both hold the metric."""
    for run in row.runs:
        rebuilt = average(document.values.get(key) for document in row.documents if document.seed == run.pool_seed)
        if run.path and run.kind == "causal" and rebuilt is not None and key in run.metrics:
            file = run.metric_parts[key].file if key in run.metric_parts else run.path
            require_reported(key, rebuilt, run.metrics[key], file)


def _has_statistics(row: Entry, key: str) -> bool:
    return any(document.corpus_statistics(key) for document in row.documents)


def _mean_statistics(documents: Sequence[Document], key: str) -> list[float]:
    known = [row for document in documents if (row := document.corpus_statistics(key))]
    return np.mean(known, axis=0).tolist() if known else []


def _records(documents: Sequence[Document]) -> list[Record]:
    return [record for document in documents for record in document.records]


def _empty_share(documents: Sequence[Document]) -> float:
    return average(not record.answer_tokens for record in _records(documents)) or 0


def _value(record: Record, key: str) -> float | None:
    if key.startswith(RATING):
        return record.ratings.get(key.removeprefix(RATING))
    return getattr(record, key) if key in SCALAR_KEYS else record.scores.get(key)
