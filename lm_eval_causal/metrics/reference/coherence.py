"""Three coherence baselines from the contextual causal influence (CCI) paper: similarity of adjacent sentences."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from lm_eval_causal.metrics.reference.embeddings import ENGLISH_MODEL, MULTILINGUAL_MODEL, Embedder
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.metrics.reference.topics import TopicModel, sample_sources
from lm_eval_causal.text.language import is_english
from lm_eval_causal.text.sentences import split_sentences
from lm_eval_causal.text.words import is_japanese, split_words

log = logging.getLogger(__name__)

_MIN_ENGLISH_SHARE = 0.9


class Coherence:
    """Scores answers' coherence. Its embedding and topic models are fixed, so answers do not affect each other."""

    def __init__(self, sources: Sequence[str], embedding_model: str | None = None) -> None:
        """Load the sentence encoder, and fit the topic model on one task's contexts or questions.

        Args:
            sources: The task's contexts or questions, on which the topic model is fitted.
            embedding_model: A sentence-transformers model. None leaves the choice to `default_embedding_model`.
        """
        self._embedder = Embedder(embedding_model or default_embedding_model(sources))
        self._topics = TopicModel(sources)
        self._reported_unreadable = False

    def score(self, answer: str) -> dict[str, float | None]:
        """Average `cosine`, `jaccard` and `topic_js` over adjacent sentences. Each is None if none can be compared."""
        sentences = split_sentences(answer)
        if len(sentences) < 2:
            return dict.fromkeys(COHERENCE_KEYS)
        return {
            "cosine": _mean(self._cosines(sentences)),
            "jaccard": _mean(_jaccard_indices(sentences)),
            "topic_js": _mean(self._topic_divergences(sentences)),
        }

    def _cosines(self, sentences: Sequence[str]) -> list[float]:
        """Return the embedding cosine of each two adjacent sentences, or [] if the encoder lacks their language."""
        if self._can_embed(" ".join(sentences)):
            vectors = self._embedder.embed(sentences)
            return [float(np.clip(first @ second, -1, 1)) for first, second in pairwise(vectors)]
        if not self._reported_unreadable:
            self._reported_unreadable = True
            log.warning(
                "Some answers are in a language that %s does not know, so their cosine is null. "
                "The option embedding_model names another encoder.",
                self._embedder.name,
            )
        return []

    def _can_embed(self, text: str) -> bool:
        # Detect the language directly: the English encoder splits German or Russian into known subwords, never [UNK].
        if self._embedder.name == ENGLISH_MODEL and not is_english(text):
            return False
        return self._embedder.knows_tokens_of(text)

    def _topic_divergences(self, sentences: Sequence[str]) -> list[float]:
        """Return the Jensen-Shannon divergence of adjacent sentences' topics, skipping sentences with no known word."""
        pairs = pairwise(self._topics.mixtures(sentences))
        return [jensen_shannon_bits(p, q) for p, q in pairs if p is not None and q is not None]


def default_embedding_model(sources: Sequence[str]) -> str:
    """Pick the English sentence encoder if at least 90% of the task's texts are English, else the multilingual one."""
    sample = sample_sources(sources)
    english = [source for source in sample if is_english(source)]
    return ENGLISH_MODEL if len(english) >= _MIN_ENGLISH_SHARE * len(sample) else MULTILINGUAL_MODEL


def jensen_shannon_bits(p: np.ndarray, q: np.ndarray) -> float:
    """The Jensen-Shannon divergence in bits, from 0 to 1, of the distributions `p` and `q`, which hold no zeros."""
    middle = (p + q) / 2
    divergence = float(p @ np.log2(p / middle) + q @ np.log2(q / middle)) / 2
    return max(0.0, divergence)


def _jaccard_indices(sentences: Sequence[str]) -> list[float]:
    """Compute the Jaccard index of the words of each pair of adjacent sentences."""
    japanese = is_japanese(*sentences)
    word_sets = [set(split_words(sentence, japanese)) for sentence in sentences]
    return [len(first & second) / len(first | second) for first, second in pairwise(word_sets) if first or second]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
