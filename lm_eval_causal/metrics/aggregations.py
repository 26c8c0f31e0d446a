"""The harness's metric aggregations (mean, F1, BLEU...), computed from per-document statistics that can be summed.

The harness logs each document's input to a metric (its "part"): a number, a log-likelihood with a length, a gold and a
predicted label, or references and an answer. Sums of statistics give the metric for any subset of documents cheaply,
which is what a paired test needs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from lm_eval_causal.metrics.reference.overlap import CORPUS_SCORES, sacrebleu_metric

_MOST_LABELS = 200
_LARGEST_EXPONENT = 700  # exp() overflows a little above this


@dataclass(frozen=True)
class Aggregation:
    """An aggregation, such as mean or F1, that turns the harness's logged per-document values into a metric.

    Attributes:
        statistics: Turns parts into an array (documents, statistics). It raises TypeError, ValueError or LookupError
            for parts of another shape. A document without a value gets NaN.
        scores: Turns an array (sums, statistics) into a score for each sum.
        is_exponential: Whether the metric is exp() of the score. A perplexity is too skewed to be tested as it is.
        alone: Turns each document's statistics into a value to show for it. None uses `scores`.
    """

    statistics: Callable[[Sequence[Any]], np.ndarray]
    scores: Callable[[np.ndarray], np.ndarray]
    is_exponential: bool = False
    alone: Callable[[np.ndarray], np.ndarray] | None = None

    def in_own_units(self, score: float) -> float:
        """Convert an aggregated score to the value that the harness reports: exp(score) for a perplexity."""
        return math.exp(min(score, _LARGEST_EXPONENT)) if self.is_exponential else score

    def by_document(self, statistics: np.ndarray) -> list[float]:
        """Compute each document's own metric value for display, from a (documents, statistics) array."""
        if self is MEAN:
            return statistics[:, 0].tolist()
        return [self.in_own_units(score) for score in (self.alone or self.scores)(statistics).tolist()]

    def value(self, parts: Sequence[Any]) -> float:
        """Compute the corpus-level metric from `parts`, the values that the harness logged for the documents."""
        total = np.nansum(self.statistics(parts), axis=0, keepdims=True)
        return self.in_own_units(float(self.scores(total)[0]))


def as_number(part: Any) -> float:
    """Read a logged number. Some releases of the harness log NumPy's numbers and booleans as text."""
    if part is None:
        return math.nan
    return float(part == "True") if part in ("True", "False") else float(part)


def _with_count(values: Sequence[float]) -> np.ndarray:
    column = np.array(values, dtype=float)
    return np.column_stack([column, np.where(np.isnan(column), np.nan, 1.0)])


def _numbers(parts: Sequence[Any]) -> np.ndarray:
    return _with_count([as_number(part) for part in parts])


def _lists_of_numbers(parts: Sequence[Any]) -> np.ndarray:
    """Sum and count each document's scores, for a pooled mean such as IFEval's accuracy over instructions."""
    return np.array([(sum(map(as_number, _as_list(part))), len(part)) for part in parts], dtype=float)


def _weighted(parts: Sequence[Any]) -> np.ndarray:
    return np.array([(float(value), float(weight)) for value, weight in map(_as_list, parts)])


def _squared_errors(parts: Sequence[Any]) -> np.ndarray:
    errors = []
    for right, logged in map(_as_list, parts):
        # The harness logs an array as NumPy prints it.
        probabilities = np.array(logged.strip("[]").split() if isinstance(logged, str) else logged, dtype=float)
        probabilities[int(right)] -= 1
        errors.append(float(probabilities @ probabilities))
    return _with_count(errors)


def _as_list(part: Any) -> Sequence[Any]:
    if not isinstance(part, list | tuple):
        raise TypeError(f"{part!r} is not a list")
    return part


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the denominator is 0, as scikit-learn does."""
    return np.divide(numerators, denominators, out=np.zeros(np.shape(numerators)), where=denominators != 0)


def _ratio(sums: np.ndarray, factor: float = 1.0) -> np.ndarray:
    return factor * _divide(sums[:, 0], sums[:, 1])


def _label_counts(parts: Sequence[Any]) -> np.ndarray:
    """Count true positives, gold labels and predictions for each label. The positive label, 1, comes first."""
    numbers = {"1": 0}
    pairs = [[numbers.setdefault(_label(one), len(numbers)) for one in _as_list(part)] for part in parts]
    if len(numbers) > _MOST_LABELS or any(len(pair) != 2 for pair in pairs):
        raise ValueError("The parts are not pairs of labels.")
    right, predicted = np.eye(len(numbers))[np.array(pairs).T]
    return np.hstack([right * predicted, right, predicted])


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, int | float) else str(value)


def _f1_by_label(sums: np.ndarray) -> np.ndarray:
    hits, right, predicted = np.hsplit(sums, 3)
    return _divide(2 * hits, right + predicted)


def _binary_f1(sums: np.ndarray) -> np.ndarray:
    return _f1_by_label(sums)[:, 0]


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    _, right, predicted = np.hsplit(sums, 3)
    return _divide(_f1_by_label(sums).sum(axis=1), (right + predicted > 0).sum(axis=1))


def _weighted_f1(sums: np.ndarray) -> np.ndarray:
    _, right, _ = np.hsplit(sums, 3)
    return _divide((_f1_by_label(sums) * right).sum(axis=1), right.sum(axis=1))


def _accuracy(sums: np.ndarray) -> np.ndarray:
    hits, right, _ = np.hsplit(sums, 3)
    return _divide(hits.sum(axis=1), right.sum(axis=1))


def _matthews(sums: np.ndarray) -> np.ndarray:
    hits, right, predicted = np.hsplit(sums, 3)
    total = right.sum(axis=1)
    covariance = hits.sum(axis=1) * total - (right * predicted).sum(axis=1)
    variances = (total**2 - (right**2).sum(axis=1)) * (total**2 - (predicted**2).sum(axis=1))
    return _divide(covariance, np.sqrt(variances.clip(0)))


def _text_statistics(name: str, parts: Sequence[Any]) -> np.ndarray:
    """Compute sacreBLEU's statistics. As in the harness, each document keeps only as many references as all have."""
    pairs = [[[text] if isinstance(text, str) else _as_list(text) for text in _as_list(part)] for part in parts]
    count = min(len(references) for references, _ in pairs)
    return np.array([_segment(name, answers[0], tuple(references[:count])) for references, answers in pairs], float)


@cache  # TER is slow, and a segment is needed once to verify its run and once to test it
def _segment(name: str, answer: str, references: tuple[str, ...]) -> list[float]:
    return sacrebleu_metric(name)._extract_corpus_statistics([answer], [[reference] for reference in references])[0]


def _text_scores(name: str, sums: np.ndarray) -> np.ndarray:
    return np.array([sacrebleu_metric(name)._compute_score_from_stats(row).score for row in sums.tolist()])


def _of_texts(name: str, alone: str | None = None) -> Aggregation:
    shown = partial(_text_scores, alone or name)
    return Aggregation(partial(_text_statistics, name), partial(_text_scores, name), alone=shown)


MEAN = Aggregation(_numbers, _ratio)

# Aggregations by their harness names. A task's custom function is matched to one of these by comparing results.
AGGREGATIONS = {
    "mean": MEAN,
    "nanmean": MEAN,
    "perplexity": Aggregation(_numbers, partial(_ratio, factor=-1.0), is_exponential=True),
    "weighted_perplexity": Aggregation(_weighted, partial(_ratio, factor=-1.0), is_exponential=True),
    "bits_per_byte": Aggregation(_weighted, partial(_ratio, factor=-1 / math.log(2))),
    "brier_score": Aggregation(_squared_errors, _ratio),
    "micro F1": Aggregation(_label_counts, _accuracy),
    "macro F1": Aggregation(_label_counts, _macro_f1, alone=_accuracy),
    "weighted F1": Aggregation(_label_counts, _weighted_f1, alone=_accuracy),
    "f1": Aggregation(_label_counts, _binary_f1, alone=_accuracy),
    "matthews_corrcoef": Aggregation(_label_counts, _matthews, alone=_accuracy),
    "mean of lists": Aggregation(_lists_of_numbers, _ratio),
    "bleu": _of_texts("bleu", alone="sentence bleu"),
    "chrf": _of_texts("chrf"),
    "chrf++": _of_texts("chrf++"),
    "ter": _of_texts("ter"),
}

# Corpus-level chrF and TER for our own reference metrics, computed from the statistics stored in each record.
REFERENCE_AGGREGATIONS = {
    key: Aggregation(np.array, partial(np.apply_along_axis, score, 1)) for key, score in CORPUS_SCORES.items()
}


def sentence_score(name: str, part: Sequence[Any]) -> float:
    """Compute sentence-level BLEU, chrF or TER for one document. BLEU is smoothed, or most documents would score 0."""
    return AGGREGATIONS[name].by_document(AGGREGATIONS[name].statistics([part]))[0]
