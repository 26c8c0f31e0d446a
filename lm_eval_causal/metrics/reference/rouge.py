"""ROUGE-L: rouge-score's stemmed value on English, extended to the scripts that rouge-score drops."""

from collections.abc import Sequence
from functools import lru_cache

from rapidfuzz.distance import LCSseq

from lm_eval_causal.metrics.reference.words import pack, split_words


def rouge_l(answer: str, references: Sequence[str]) -> float:
    """The best F1 over the references, from 0 to 100."""
    words = _stems(answer)
    return max(_f1(words, _stems(reference)) for reference in references)


def _stems(text: str) -> list[str]:
    return [_stem(word) if len(word) > 3 and word.isascii() else word for word in split_words(text)]


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer().stem(word)


def _f1(answer: list[str], reference: list[str]) -> float:
    common = LCSseq.similarity(*pack(answer, reference))
    return 200 * common / (len(answer) + len(reference)) if common else 0.0
