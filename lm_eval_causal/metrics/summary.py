"""A run's results table: each metric's mean and standard error, and some counts and correlations.

The harness tasks and the `score` command both build their tables here, so a metric name means the same in both.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.cci import BANDS, position_bands, rises
from lm_eval_causal.metrics.flags import Documents
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE, has_unlikely_answer
from lm_eval_causal.metrics.reference.overlap import CORPUS_SCORES
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.stats.coefficient import Method
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.stats.means import Estimate, average, corpus, mean

Column = Sequence[float | None]  # a value for each document


@dataclass(frozen=True)
class Layout:
    """Which optional rows a results table has, besides the means of the metrics."""

    correlate: Sequence[tuple[str, str]] = ()  # pairs of metric names
    levels: Sequence[int] = ()  # the levels of a graded task: adds means for each level, and their trends
    bands: bool = False  # contextual causal influence (CCI) by relative position in the answer
    thinking: bool = False  # the count of answers whose thinking is unfinished
    context: bool = False  # the context's metrics, and the count of contexts that were cut
    reasoning: bool = False  # the reasoning-step metrics, and the counts of answers that lack them

    @classmethod
    def for_records(cls, records: Sequence[Record], final_answer: str | None = None) -> Self:
        """Choose the optional table rows that apply to these records and to the `final_answer` setting."""
        return cls(
            thinking=any(record.unfinished_thinking for record in records),
            context=any(record.context is not None for record in records),
            reasoning=bool(final_answer) or any(record.thinking_span or record.answer_curve for record in records),
        )


def document_values(repeats: Sequence[Record]) -> dict[str, float | None]:
    """Return a document's metrics and scores, each averaged over the answers sampled for that document."""
    rows = [record.values() for record in repeats]
    if len(rows) == 1:
        return rows[0]
    return {key: average(row.get(key) for row in rows) for key in rows[0]}


def summarize(documents: Documents, layout: Layout, skip: Collection[str] = ()) -> dict[str, float | None]:
    """Build the results table, by metric name. `KEY_stderr` follows each mean, and an undefined value is None.

    Args:
        documents: The records of each document, one for each repeat.
        layout: What else the table holds.
        skip: Scores that somebody else aggregates, as the harness does a task's own metrics.
    """
    table = _Table(documents)
    score_keys = dict.fromkeys(key for repeats in documents for key in repeats[0].scores if key not in skip)
    for key, declared in CAUSAL_KEYS.items():
        if declared.needs is None or getattr(layout, declared.needs):
            table.add_mean(key, table.column(key))
    for key in score_keys:
        if key in CORPUS_SCORES:
            table.add_corpus_score(key)
        else:
            table.add_mean(key, table.column(key))
    table.add_counts(layout)
    for x, y in layout.correlate:
        table.add_correlation(f"pearson_{x}_{y}", "pearson", table.column(x), table.column(y))
        table.add_correlation(f"spearman_{x}_{y}", "spearman", table.column(x), table.column(y))
    if layout.levels:
        table.add_levels(layout.levels)
    if layout.bands:
        table.add_bands()
    return table.values | {"documents": len(documents)}


class _Table:
    """Builds a results table in `values`. Standard errors and intervals account for clusters of documents."""

    def __init__(self, documents: Documents) -> None:
        self.values: dict[str, float | None] = {}
        self._documents = documents
        self._columns: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(documents))
        for number, repeats in enumerate(documents):
            for key, value in document_values(repeats).items():
                self._columns[key][number] = value
        self._clusters = [repeats[0].cluster or number for number, repeats in enumerate(documents)]

    def column(self, key: str) -> Column:
        return self._columns[key]

    def add_mean(self, key: str, column: Column) -> None:
        self._add_estimate(key, mean(column, self._clusters))

    def add_corpus_score(self, key: str) -> None:
        """Add corpus-level chrF or TER, computed from the documents' summed statistics rather than as a mean."""
        statistics = []
        for repeats in self._documents:
            rows = [getattr(record, f"{key}_stats") for record in repeats if record.scores[key] is not None]
            statistics.append(tuple(np.mean(rows, axis=0)) if rows else None)
        self._add_estimate(key, corpus(statistics, CORPUS_SCORES[key], self._clusters))

    def add_counts(self, layout: Layout) -> None:
        firsts = [repeats[0] for repeats in self._documents]
        records = [record for repeats in self._documents for record in repeats]
        self.values["pool_size"] = max(len(record.pool_ids) for record in firsts)
        self.values["empty_answers"] = sum(not record.answer_tokens for record in records)
        self.values["truncated_prompts"] = sum(record.truncated_prompt for record in firsts)
        if layout.context:
            self.values["truncated_contexts"] = sum(record.truncated_context for record in firsts)
        if layout.reasoning:
            self.values[WITHOUT_CURVE] = sum(record.answer_curve is None for record in records)
            self.values[UNLIKELY] = sum(map(has_unlikely_answer, records))
        if layout.thinking:
            self.values["unfinished_thinking"] = sum(record.unfinished_thinking for record in records)

    def add_correlation(self, key: str, method: Method, x: Column, y: Column, control: Column | None = None) -> None:
        found = correlate(x, y, method, clusters=self._clusters, control=control)
        self.values |= {key: found.r, f"{key}_lo": found.lo, f"{key}_hi": found.hi}

    def add_levels(self, levels: Sequence[int]) -> None:
        own_levels = [repeats[0].level for repeats in self._documents]
        for key in (key.name for key in CAUSAL_KEYS.values() if key.by_level):
            for level in levels:
                pairs = zip(self.column(key), own_levels, strict=True)
                self.add_mean(f"{key}_level{level}", [value if own == level else None for value, own in pairs])
        lengths = self.column("answer_tokens")
        for key in ("cci", "qaci"):
            self.add_correlation(f"spearman_{key}_level", "spearman", self.column(key), own_levels)
            self.add_correlation(f"partial_spearman_{key}_level", "spearman", self.column(key), own_levels, lengths)

    def add_bands(self) -> None:
        traces = [[np.asarray(record.cci_trace) for record in repeats] for repeats in self._documents]
        bands = [[position_bands(trace) for trace in repeats] for repeats in traces]
        for band in range(BANDS):
            key = f"cci_band_{100 * band // BANDS}_{100 * (band + 1) // BANDS}"
            self.add_mean(key, [average(means[band] for means in repeats) for repeats in bands])
        self.add_mean("cci_rising", [average(map(rises, repeats)) for repeats in traces])

    def _add_estimate(self, key: str, estimate: Estimate) -> None:
        self.values[key] = estimate.value
        self.values[f"{key}_stderr"] = estimate.stderr
