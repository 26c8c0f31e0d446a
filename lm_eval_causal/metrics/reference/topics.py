"""A topic model fitted only on a task's contexts or questions, so that it is identical for every evaluated model."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex

from lm_eval_causal.text.words import is_japanese, split_words

log = logging.getLogger(__name__)

TOPICS = 20
SAMPLE_SIZE = 1000
MAX_SOURCE_CHARS = 4000
MAX_TERMS = 10_000

_HAN_CHARACTER = regex.compile(r"\p{Han}")


class TopicModel:
    """Seeded latent Dirichlet allocation, fitted on a sample of a task's contexts or questions."""

    def __init__(self, sources: Sequence[str]) -> None:
        """Fit the model on `sources`, which are the task's contexts or questions."""
        from sklearn.decomposition import LatentDirichletAllocation
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

        sample = sample_sources(sources)
        self._stop_words = ENGLISH_STOP_WORDS
        self._japanese = is_japanese(*sample)
        self._lda = None
        vocabulary = self._most_widespread_terms(sample)
        if not vocabulary:
            log.warning("The sources hold no words to fit a topic model on, so topic_js is null.")
            return
        self._counter = CountVectorizer(analyzer=self._terms, vocabulary=vocabulary)
        self._lda = LatentDirichletAllocation(TOPICS, max_iter=10, random_state=0)
        self._lda.fit(self._counter.transform(sample))

    def mixtures(self, sentences: Sequence[str]) -> list[np.ndarray | None]:
        """Infer each sentence's topic distribution. It is None if the sentence has no known term."""
        if self._lda is None:
            return [None] * len(sentences)
        counts = self._counter.transform(sentences)
        mixtures = self._lda.transform(counts)
        known_terms = counts.getnnz(axis=1)
        return [mixture if known else None for mixture, known in zip(mixtures, known_terms, strict=True)]

    def _most_widespread_terms(self, sample: Sequence[str]) -> list[str]:
        """Choose the topic model's vocabulary: the terms that occur in the most sampled texts.

        Ties are broken by spelling. CountVectorizer's own limit leaves them to a sort that varies by processor.
        """
        frequency = Counter(term for source in sample for term in set(self._terms(source)))
        return sorted(frequency, key=lambda term: (-frequency[term], term))[:MAX_TERMS]

    def _terms(self, text: str) -> list[str]:
        """Split a text into topic-model terms: words of 2+ letters except English stop words, plus Han terms.

        In Japanese, a Han character that stands alone is a word. In Chinese, adjacent pairs stand in for words.
        """
        words = split_words(text, self._japanese)
        terms = [word for word in words if len(word) > 1 and word not in self._stop_words]
        if self._japanese:
            return terms + [word for word in words if _HAN_CHARACTER.fullmatch(word)]
        for first, second in pairwise(words):
            if _HAN_CHARACTER.fullmatch(first) and _HAN_CHARACTER.fullmatch(second):
                terms.append(first + second)
        return terms


def sample_sources(sources: Sequence[str]) -> list[str]:
    """Take an evenly spaced sample of the distinct texts, and truncate each. The input order does not matter."""
    distinct = sorted(set(sources))
    size = min(len(distinct), SAMPLE_SIZE)
    return [distinct[number * len(distinct) // size][:MAX_SOURCE_CHARS] for number in range(size)]
