"""ROUGE-L: rouge-score's stemmed value on English, extended to the scripts that rouge-score drops."""

from collections.abc import Sequence

from rapidfuzz.distance import LCSseq

from lm_eval_causal.metrics.reference.packing import pack
from lm_eval_causal.text.words import is_japanese, stems


def rouge_l(answer: str, references: Sequence[str]) -> float:
    """The F1 of the longest common subsequence of word stems, from 0 to 100.

    Args:
        answer: The text to score.
        references: One or more right answers. The one that gives the best score counts.
    """
    japanese = is_japanese(*references)
    answer_stems = stems(answer, japanese)
    return max(_f1(answer_stems, stems(reference, japanese)) for reference in references)


def _f1(answer: list[str], reference: list[str]) -> float:
    common = LCSseq.similarity(*pack(answer, reference))
    if common == 0:
        return 0.0
    return 200 * common / (len(answer) + len(reference))
