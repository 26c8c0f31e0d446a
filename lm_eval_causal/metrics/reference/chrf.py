"""sacreBLEU's chrF, split into statistics that add up over a corpus, and their score."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np


@cache
def _chrf() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF()


def chrf_statistics(answer: str, references: Sequence[str]) -> tuple[float, ...]:
    """For each n-gram order, the answer's, the reference's and the shared count, against the best reference."""
    return tuple(_chrf()._extract_corpus_statistics([answer], [[reference] for reference in references])[0])


def chrf_score(statistics: Sequence[float] | np.ndarray) -> float:
    """chrF from 0 to 100, from one answer's statistics or from their sum over a corpus."""
    return _chrf()._compute_f_score(np.asarray(statistics).tolist())
