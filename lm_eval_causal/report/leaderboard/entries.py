"""One row of a leaderboard: a model, system or checkpoint, with its runs under each pool seed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from lm_eval_causal.analysis.estimates import mean_over_seeds
from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.reference.overlap import CORPUS_SCORES
from lm_eval_causal.metrics.registry import KEYS
from lm_eval_causal.report.leaderboard.standing import Flaw, PoorBaseline, flaw_of, poor_baseline_of
from lm_eval_causal.report.render.text import RATING
from lm_eval_causal.scoring.summary import document_values
from lm_eval_causal.stats import means
from lm_eval_causal.stats.basics import numbered
from lm_eval_causal.stats.intervals import SHARE, UNBOUNDED, SampleMean, sample_mean
from lm_eval_causal.stats.means import Estimate, average
from lm_eval_causal.store.runs import Run


@dataclass(frozen=True)
class Document:
    """A document under one pool seed: its repeats, and the means of their values."""

    seed: int
    records: Sequence[Record]
    values: Mapping[str, float | None]

    @property
    def id(self) -> str:
        """Its name in the run."""
        return self.records[0].id

    @property
    def question(self) -> tuple[str | None, str]:
        """Its context and its question."""
        return self.records[0].context, self.records[0].question

    @property
    def level(self) -> int | None:
        """Its grade, in a graded task."""
        return self.records[0].level

    @property
    def cluster(self) -> tuple[str, str]:
        """A document that comes back under another seed is no new evidence, so it is at least its own cluster."""
        cluster = self.records[0].cluster
        return ("id", self.id) if cluster is None else ("cluster", cluster)

    def corpus_statistics(self, key: str) -> Sequence[float] | None:
        """Its part of the sums behind chrF or TER: the mean over those of its repeats that have one."""
        by_repeat = [getattr(record, f"{key}_stats") for record in self.records]
        known = [row for row in by_repeat if row]
        if len(known) > 1:
            return np.mean(known, axis=0).tolist()
        return known[0] if known else None


def mean_values(documents: Iterable[Document]) -> dict[str, float | None]:
    """Each key's mean over some documents."""
    rows = [document.values for document in documents]
    return dict(rows[0]) if len(rows) == 1 else {key: average(row.get(key) for row in rows) for key in rows[0]}


def columns_of(points: Sequence[Mapping[str, float | None]]) -> Callable[[str], Floats]:
    """For any key, the points' values with NaN for none. Each key's are gathered once."""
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
    """A row of a leaderboard."""

    label: str
    runs: Sequence[Run]  # one for each pool seed

    @property
    def run(self) -> Run:
        """For what the row's runs have in common."""
        return self.runs[0]

    @property
    def point(self) -> TrainingPoint:
        """For an entry that is a checkpoint."""
        assert self.run.training
        return self.run.training

    @property
    def size(self) -> int:
        """The number of documents in each of its runs."""
        return int(self.run.metrics.get("documents") or 0)

    @property
    def answers(self) -> int:
        """Over all the seeds and repeats."""
        return self.count("answers") or self.size * len(self.runs)

    @cached_property
    def flaw(self) -> Flaw | None:
        """Why the row has no rank under any metric, if that is so. One flawed run is enough."""
        flaws = [flaw for flaw in map(flaw_of, self.runs) if flaw]
        return flaws[0] if flaws else None

    @cached_property
    def poor_baseline(self) -> PoorBaseline | None:
        """Why the row has no rank under the metrics that use the baseline, if that is so."""
        baselines = [baseline for baseline in map(poor_baseline_of, self.runs) if baseline]
        return baselines[0] if baselines else None

    @cached_property
    def documents(self) -> list[Document]:
        """Of every seed whose samples were logged."""
        return [document for run in self.runs for document in _documents(run)]

    @cached_property
    def items(self) -> Items:
        """Its `documents`, ready to be matched with another row's."""
        return Items(self.runs)

    @cached_property
    def clusters(self) -> np.ndarray:
        """The number of each document's cluster."""
        return numbered([document.cluster for document in self.documents])

    @cached_property
    def column(self) -> Callable[[str], Floats]:
        """For any key, its value in each of `documents`."""
        return columns_of([document.values for document in self.documents])

    @cached_property
    def point_column(self) -> Callable[[str], Floats]:
        """For any key, its value in each of `points`."""
        return self.column if len(self.runs) == 1 else columns_of([point.values for point in self.points])

    @cached_property
    def records(self) -> list[Record]:
        """Of all its runs."""
        return [record for run in self.runs for record in run.records or ()]

    @cached_property
    def points(self) -> list[Document]:
        """Each document once, averaged over the seeds that hold it, so that a correlation's n counts documents."""
        if len(self.runs) == 1:
            return self.documents
        same = defaultdict(list)
        for key, document in zip(*item_keys([self.items]), self.documents, strict=True):
            same[key.item].append(document)
        return [Document(0, [r for d in group for r in d.records], mean_values(group)) for group in same.values()]

    @cached_property
    def scores(self) -> list[str]:
        """The keys of the reference metrics, a foreign task's own among them."""
        return list(dict.fromkeys(key for run in self.runs for key in run.higher_is_better))

    @cached_property
    def ratings(self) -> list[str]:
        """The keys of the user's own numbers."""
        return list(dict.fromkeys(RATING + name for record in self.records for name in record.ratings))

    def by_seed(self, key: str) -> list[float]:
        """The value of `key` in each run that has one."""
        if key in self.ratings:
            seeds = [run.pool_seed for run in self.runs]
            values = [average(d.values.get(key) for d in self.documents if d.seed == seed) for seed in seeds]
        else:
            values = [run.metrics.get(key) for run in self.runs]
        return [value for value in values if value is not None and math.isfinite(value)]

    def value(self, key: str) -> float | None:
        """The mean over the pool seeds."""
        return average(self.by_seed(key))

    def spread(self, key: str) -> float | None:
        """The standard deviation over the pool seeds."""
        values = self.by_seed(key)
        return statistics.stdev(values) if len(values) > 1 else None

    def count(self, name: str) -> int | None:
        """One of `Run.counts`, over all the seeds; None where a run does not say."""
        counts = [run.counts.get(name) for run in self.runs]
        return None if None in counts else sum(filter(None, counts))

    def cluster_count(self, key: str) -> int | None:
        """The clusters behind the mean of `key`, under the seed that has the fewest. None where a run does not say."""
        counts = [run.counts[f"{key}_clusters"] for run in self.runs if f"{key}_clusters" in run.counts]
        return min(counts) if len(counts) == len(self.runs) else None

    def total(self, key: str) -> int:
        """The sum over the pool seeds of a count in the runs' tables."""
        return int(sum(self.by_seed(key)))

    def estimate(self, key: str) -> Estimate:
        """The mean over the seeds of what each run reported, with a 95% interval over documents."""
        if self.run.probe:
            return self.run.probe.estimates.get(key, Estimate(None))
        return self.sample_mean(key).estimate()

    def sample_mean(self, key: str) -> SampleMean:
        """The mean behind `estimate`, on which findings are tested."""
        if key in self.ratings:
            column = self.column(key)
            bounds = SHARE if np.isin(column[~np.isnan(column)], (0, 1)).all() else UNBOUNDED
            return replace(sample_mean(column, self.clusters, bounds, bounds == SHARE), value=self.value(key))
        found = mean_over_seeds(key, self.runs)
        is_ours = key in KEYS and self.run.kind == "causal" and not self.run.answers_chosen
        if not is_ours or not all(run.records for run in self.runs):
            return found
        pooled = self._pooled(key)  # the seeds may hold different documents
        clusters = sample_mean(self.column(key), self.clusters).clusters
        return replace(found, stderr=pooled.stderr, n=pooled.n, clusters=clusters) if pooled.n else found

    def _pooled(self, key: str) -> means.Estimate:
        if key in CORPUS_SCORES:
            parts = [document.corpus_statistics(key) for document in self.documents]
            return means.corpus(parts, CORPUS_SCORES[key], self.clusters)
        return means.mean(self.column(key), self.clusters)


def paired_documents(first: Entry, second: Entry) -> list[tuple[list[Document], list[Document]]]:
    """What each of two rows has for every item that they share, under one pool seed."""
    sides: list[dict[Hashable, list[Document]]] = []
    for row, keys in zip((first, second), item_keys([first.items, second.items]), strict=True):
        sides.append({})
        for key, document in zip(keys, row.documents, strict=True):
            sides[-1].setdefault(key, []).append(document)
    ours, theirs = sides
    return [(ours[key], theirs[key]) for key in ours if key in theirs]


def are_aligned(first: Entry, second: Entry) -> bool:
    """Whether two rows hold the same items in the same order, each once, so that their columns are pairs."""
    ours, theirs = item_keys([first.items, second.items])
    return ours == theirs and len(set(ours)) == len(ours)
