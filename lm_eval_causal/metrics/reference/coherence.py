"""The paper's three baselines for CCI: how alike an answer's adjacent sentences are."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from lm_eval_causal.metrics.reference.embeddings import Embedder
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.metrics.reference.sentences import split_sentences
from lm_eval_causal.metrics.reference.topics import TopicModel
from lm_eval_causal.metrics.reference.words import split_words

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Coherence:
    """Loads the embedding model and fits the topic model once; `score` then depends on the answer alone."""

    def __init__(self, sources: Sequence[str], embedding_model: str = DEFAULT_EMBEDDING_MODEL) -> None:
        self._embedder = Embedder(embedding_model)
        self._topics = TopicModel(sources)

    def score(self, answer: str) -> dict[str, float | None]:
        """Means over adjacent sentences. `topic_js` skips the pairs with a sentence that has no known term."""
        sentences = split_sentences(answer)
        if len(sentences) < 2:
            return dict.fromkeys(COHERENCE_KEYS)
        words = [set(split_words(sentence)) for sentence in sentences]
        mixtures = self._topics.mixtures(sentences)
        values = (
            [float(np.clip(a @ b, -1, 1)) for a, b in pairwise(self._embedder.embed(sentences))],
            [len(a & b) / len(a | b) for a, b in pairwise(words) if a or b],
            [jensen_shannon_bits(p, q) for p, q in pairwise(mixtures) if p is not None and q is not None],
        )
        return {key: fmean(pairs) if pairs else None for key, pairs in zip(COHERENCE_KEYS, values, strict=True)}


def jensen_shannon_bits(p: np.ndarray, q: np.ndarray) -> float:
    """The divergence, from 0 to 1, of two distributions without zeros."""
    middle = (p + q) / 2
    return max(0.0, float(p @ np.log2(p / middle) + q @ np.log2(q / middle)) / 2)
