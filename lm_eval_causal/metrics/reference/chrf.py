"""chrF with sacreBLEU's defaults, split into statistics that add up over a corpus and their score."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

ORDER = 6
BETA = 2


def chrf_statistics(answer: str, references: Sequence[str]) -> tuple[float, ...]:
    """For each n-gram order, the answer's, the reference's and the shared count, against the best reference."""
    answer = "".join(answer.split())
    return max((_counts(answer, "".join(reference.split())) for reference in references), key=chrf_score)


def chrf_score(statistics: Sequence[float] | np.ndarray) -> float:
    """chrF from 0 to 100, from one answer's statistics or from their sum over a corpus."""
    counts = np.reshape(statistics, (ORDER, 3)).tolist()
    precision = recall = 0.0
    orders = 0
    for written, wanted, shared in counts:
        if written > 0 and wanted > 0:
            precision += shared / written
            recall += shared / wanted
            orders += 1
    if precision == 0:
        return 0.0
    precision, recall = precision / orders, recall / orders
    return 100 * ((1 + BETA**2) * precision * recall / (BETA**2 * precision + recall))


def _counts(answer: str, reference: str) -> tuple[float, ...]:
    counts: list[int] = []
    for n in range(1, ORDER + 1):
        written, wanted = _ngrams(answer, n), _ngrams(reference, n)
        shared = sum([min(written[gram], wanted[gram]) for gram in written.keys() & wanted.keys()])
        counts += [written.total() if wanted else 0, wanted.total(), shared]
    return tuple(counts)


def _ngrams(text: str, n: int) -> Counter[str]:
    return Counter([text[start : start + n] for start in range(len(text) - n + 1)])
