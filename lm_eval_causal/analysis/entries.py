"""`Entry`, a leaderboard row: a model, system or checkpoint on one task, with a value for each item and metric."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.analysis.standing import Flaw, PoorBaseline, flaw_of, poor_baseline_of
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.keys import SHARE, Key
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.flags import CLUSTERED_STDERR, EFFECTIVE_CLUSTERS, STDERR_UNITS
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE
from lm_eval_causal.metrics.reference.overlap import CORPUS_SCORES
from lm_eval_causal.metrics.summary import document_values
from lm_eval_causal.stats.basics import numbered
from lm_eval_causal.stats.intervals import SampleMean, sample_mean
from lm_eval_causal.stats.means import Estimate, average, corpus
from lm_eval_causal.store.keys import is_binomial
from lm_eval_causal.store.runs import Run

RATING = "rating_"  # prefixed to a user's rating column, whose name could otherwise clash with one of our metrics
_COUNTS_IN_TABLE = ("truncated_prompts", "truncated_contexts", "empty_answers", WITHOUT_CURVE, UNLIKELY)


@dataclass(frozen=True)
class Document:
    """One document's results in one run: a record for each repeated answer, and each metric's mean over the repeats."""

    seed: int
    records: Sequence[Record]
    values: Mapping[str, float | None]

    @property
    def id(self) -> str:
        """The document's id in its run."""
        return self.records[0].id

    @property
    def level(self) -> int | None:
        """The document's level of difficulty or length, in a task that has levels."""
        return self.records[0].level

    @property
    def cluster(self) -> tuple[str, str]:
        """The group of correlated documents that this document belongs to, for cluster-robust standard errors.
        The default is the document's id, so that its reruns under other seeds are not counted as independent.
        """
        cluster = self.records[0].cluster
        return ("id", self.id) if cluster is None else ("cluster", cluster)

    def corpus_statistics(self, key: str) -> Sequence[float] | None:
        """Return the document's sufficient statistics for chrF or TER, averaged over the repeated answers with any."""
        by_repeat = [getattr(record, f"{key}_stats") for record in self.records]
        known = [row for row in by_repeat if row]
        if len(known) > 1:
            return np.mean(known, axis=0).tolist()
        return known[0] if known else None


def mean_values(documents: Iterable[Document]) -> dict[str, float | None]:
    """Average each metric over the documents."""
    rows = [document.values for document in documents]
    return dict(rows[0]) if len(rows) == 1 else {key: average(row.get(key) for row in rows) for key in rows[0]}


def columns_of(points: Sequence[Mapping[str, float | None]]) -> Callable[[str], Floats]:
    """Return a cached function that maps a metric name to an array of its value in each dict of `points`, or NaN."""
    return cache(lambda key: np.array([point.get(key) for point in points], dtype=float))


def _documents(run: Run) -> list[Document]:
    documents = []
    for records in run.documents:
        ratings = {RATING + name: average(r.ratings.get(name) for r in records) for name in records[0].ratings}
        values = {"level": records[0].level, **document_values(records), **ratings}
        documents.append(Document(run.pool_seed, records, values))
    return documents


@dataclass(eq=False)
class Entry:
    """A leaderboard row: the results of one model, system or checkpoint on one task."""

    label: str
    runs: Sequence[Run]  # one for each pool seed

    @property
    def run(self) -> Run:
        """The leaderboard row's first run, from which the settings common to all the row's runs are read."""
        return self.runs[0]

    @property
    def point(self) -> TrainingPoint:
        """The training run, step and epoch of this leaderboard row, which must be a training checkpoint."""
        assert self.run.training
        return self.run.training

    @property
    def size(self) -> int:
        """The number of documents in each of this leaderboard row's runs (there is one run per seed)."""
        return int(self.run.metrics.get("documents") or 0)

    @cached_property
    def flaw(self) -> Flaw | None:
        """The flaw, such as broken answers, that keeps the row from being ranked, or None. One flawed run is enough."""
        flaws = [flaw for flaw in map(flaw_of, self.runs) if flaw]
        return flaws[0] if flaws else None

    @cached_property
    def poor_baseline(self) -> PoorBaseline | None:
        """Evidence that, without the question, the model predicts the answers worse than uniform guessing, or None.
        Such a row gets no rank by metrics that are measured against the no-question prompt.
        """
        baselines = [baseline for baseline in map(poor_baseline_of, self.runs) if baseline]
        return baselines[0] if baselines else None

    @cached_property
    def documents(self) -> list[Document]:
        """The documents of all the row's runs whose samples were logged."""
        return [document for run in self.runs for document in _documents(run)]

    @cached_property
    def items(self) -> Items:
        """This leaderboard row's documents, as an `Items` object that can match them with another row's documents."""
        return Items(self.runs)

    @cached_property
    def clusters(self) -> np.ndarray:
        """The cluster id of each document, as an integer."""
        return numbered([document.cluster for document in self.documents])

    @cached_property
    def column(self) -> Callable[[str], Floats]:
        """A function that maps a metric name to an array of that metric's value in each of the row's documents."""
        return columns_of([document.values for document in self.documents])

    @cached_property
    def point_column(self) -> Callable[[str], Floats]:
        """A function that maps a metric name to an array of that metric's per-document values, averaged over seeds."""
        return self.column if len(self.runs) == 1 else columns_of([point.values for point in self.points])

    @cached_property
    def records(self) -> list[Record]:
        """The per-answer records of all the row's runs."""
        return [record for run in self.runs for record in run.records or ()]

    @cached_property
    def points(self) -> list[Document]:
        """The row's distinct documents, each averaged over seeds, so that correlations count a document only once."""
        if len(self.runs) == 1:
            return self.documents
        same = defaultdict(list)
        for key, document in zip(*item_keys([self.items]), self.documents, strict=True):
            same[key.item].append(document)
        return [Document(0, [r for d in group for r in d.records], mean_values(group)) for group in same.values()]

    @cached_property
    def keys(self) -> dict[str, Key]:
        """The row's metrics by name: those of its runs, followed by the user's rating columns."""
        keys = {name: key for run in self.runs for name, key in run.keys.items()}
        for name in dict.fromkeys(name for record in self.records for name in record.ratings):
            key = Key(RATING + name, f"{name} (rated)", role="rating", higher_is_better=True)
            is_binary = {document.values.get(key.name) for document in self.documents} <= {0, 1, None}
            keys[key.name] = replace(key, bounds=SHARE, is_outcome=True) if is_binary else key
        return keys

    @cached_property
    def counts(self) -> Counter[str]:
        """Tallies, such as the number of empty answers, from `Run.counts` and the results tables, summed over seeds."""
        counts: Counter[str] = Counter()
        for run in self.runs:
            counts.update(
                {name: int(run.metrics[name] or 0) for name in _COUNTS_IN_TABLE if name in run.metrics} | {**run.counts}
            )
        return counts

    def by_seed(self, key: str) -> list[float]:
        """List the value of the metric `key` in each of the row's runs that has one. There is one run per seed."""
        if key in self.keys and self.keys[key].role == "rating":
            seeds = [run.pool_seed for run in self.runs]
            values = [average(d.values.get(key) for d in self.documents if d.seed == seed) for seed in seeds]
        else:
            values = [run.metrics.get(key) for run in self.runs]
        return [value for value in values if value is not None and math.isfinite(value)]

    def value(self, key: str) -> float | None:
        """Return the mean of the metric `key` over the leaderboard row's runs, which differ only in their seed."""
        return average(self.by_seed(key))

    def spread(self, key: str) -> float | None:
        """Return the standard deviation of the metric `key` between the row's seeds. None with fewer than two seeds."""
        values = self.by_seed(key)
        return statistics.stdev(values) if len(values) > 1 else None

    def estimate(self, key: str) -> Estimate:
        """Return the reported value of the metric `key`, averaged over seeds, with a 95% interval over documents."""
        if self.run.probe:
            return self.run.probe.estimates.get(key, Estimate(None))
        return self.mean(key).estimate()

    def mean(self, name: str) -> SampleMean:
        """Compute a metric's mean and standard error, for intervals and tests. The mean is None if not recorded."""
        key = self.keys.get(name)
        if key is None or self.value(name) is None:
            return SampleMean(None)
        is_ours = key.role not in ("task", "control") and self.run.answers != "chosen"
        if not is_ours or not all(run.records for run in self.runs):
            # Average the seeds' standard errors rather than pool them: runs under different seeds may share documents.
            means = [_stored_mean(key, run) for run in self.runs if run.metrics.get(name) is not None]
            found = replace(min(means, key=lambda one: one.clusters), stderr=average(one.stderr for one in means))
        else:
            found = sample_mean(self.column(name), self.clusters, key.bounds, key.is_outcome)
            if name in CORPUS_SCORES:
                parts = [document.corpus_statistics(name) for document in self.documents]
                found = replace(found, stderr=corpus(parts, CORPUS_SCORES[name], self.clusters).stderr)
        return replace(found, value=self.value(name))


def _stored_mean(key: Key, run: Run) -> SampleMean:
    """Read a metric's mean from a run's stored results, so that logging samples or not makes no difference to it."""
    counts = run.counts
    value, stderr = run.metrics[key.name], run.metrics.get(f"{key.name}_stderr")
    n = counts.get(key.name) or int(run.metrics.get("documents") or 0)
    clusters = counts.get(f"{key.name}_clusters") or n
    if stderr is not None and key.role == "task" and key.name + CLUSTERED_STDERR in counts:
        stderr = counts[key.name + CLUSTERED_STDERR] / STDERR_UNITS
    elif stderr is not None and key.role == "task" and is_binomial(value, stderr, n):
        # The harness's standard error assumes independent documents. Widen it as if related ones scored alike.
        stderr *= math.sqrt(n / clusters)
    return SampleMean(
        value, stderr, n, min(clusters, counts.get(EFFECTIVE_CLUSTERS, clusters)), key.bounds, key.is_outcome
    )
