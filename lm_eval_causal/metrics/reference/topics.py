"""A topic model of a task's sources. It never sees an answer, so it is the same for every model under test."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lm_eval_causal.metrics.reference.words import split_words

log = logging.getLogger(__name__)

TOPICS = 20
MAX_SOURCES = 1000
MAX_SOURCE_CHARS = 4000
MAX_TERMS = 10_000


class TopicModel:
    """Seeded latent Dirichlet allocation, fitted on an evenly spaced sample of the distinct sources in sorted order."""

    def __init__(self, sources: Sequence[str]) -> None:
        from sklearn.decomposition import LatentDirichletAllocation
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

        self._stop_words = ENGLISH_STOP_WORDS
        distinct = sorted(set(sources))
        size = min(len(distinct), MAX_SOURCES)
        sample = [distinct[number * len(distinct) // size][:MAX_SOURCE_CHARS] for number in range(size)]
        # Ties are broken by spelling: CountVectorizer's own cut leaves them to a sort that varies by processor.
        spread = Counter(term for source in sample for term in set(self._terms(source)))
        vocabulary = sorted(spread, key=lambda term: (-spread[term], term))[:MAX_TERMS]
        self._lda = None
        if not vocabulary:
            log.warning("The sources hold no words to fit a topic model on, so topic_js is null.")
            return
        self._counter = CountVectorizer(analyzer=self._terms, vocabulary=vocabulary)
        self._lda = LatentDirichletAllocation(TOPICS, max_iter=10, random_state=0).fit(self._counter.transform(sample))

    def mixtures(self, sentences: Sequence[str]) -> list[np.ndarray | None]:
        """Each sentence's distribution over topics; None where it has no known term, and so would get the prior."""
        if self._lda is None:
            return [None] * len(sentences)
        counts = self._counter.transform(sentences)
        known = np.diff(counts.indptr)
        return [mixture if terms else None for mixture, terms in zip(self._lda.transform(counts), known, strict=True)]

    def _terms(self, text: str) -> list[str]:
        """Content words. Where a script has no spaces, pairs of adjacent characters stand in for words."""
        words = split_words(text)
        pairs = [a + b for a, b in pairwise(words) if len(a) == len(b) == 1 and not (a.isascii() or b.isascii())]
        return [word for word in words if len(word) > 1 and word not in self._stop_words] + pairs
