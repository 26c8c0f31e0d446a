"""ROUGE-L: rouge-score's stemmed value on English, extended to the scripts that rouge-score drops."""

from collections.abc import Sequence

from rapidfuzz.distance import LCSseq

from lm_eval_causal.metrics.reference.words import pack, stems


def rouge_l(answer: str, references: Sequence[str]) -> float:
    """The best F1 over the references, from 0 to 100."""
    words = stems(answer)
    return max(_f1(words, stems(reference)) for reference in references)


def _f1(answer: list[str], reference: list[str]) -> float:
    common = LCSseq.similarity(*pack(answer, reference))
    return 200 * common / (len(answer) + len(reference)) if common else 0.0
