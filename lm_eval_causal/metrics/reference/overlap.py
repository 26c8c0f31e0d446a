"""Computes ROUGE-L, chrF and TER for one answer, plus the counts that sum to corpus-level chrF and TER."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import regex
from rapidfuzz.distance import LCSseq

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.metrics.reference.packing import pack
from lm_eval_causal.metrics.reference.ter.edits import ter_score, ter_statistics
from lm_eval_causal.text.words import is_japanese, split_words, stems

_HAN = regex.compile(r"\p{Han}")
_CHINESE_SHARE = 0.2  # low enough for "iPhone 15 Pro Max版", high enough for English that quotes a Chinese name


@dataclass(frozen=True)
class Overlap:
    """How much one answer overlaps with its references.

    Attributes:
        rougeL: ROUGE-L, from 0 to 100.
        chrf: chrF, from 0 to 100.
        ter: Edits per 100 reference words. Lower is better, and it can exceed 100.
        chrf_stats: The counts of character n-grams. `chrf_score` of their sum is the corpus score.
        ter_stats: The edits and the references' mean length. `ter_score` of their sum is the corpus score.
    """

    rougeL: float
    chrf: float
    ter: float
    chrf_stats: tuple[float, ...]
    ter_stats: tuple[float, ...]


def overlap(answer: str, references: Sequence[str], *, chinese: bool | None = None) -> Overlap:
    """Score an answer against its references.

    Args:
        answer: The text to score.
        references: One or more right answers.
        chinese: Whether TER counts each Han character as a word. None decides from the references alone, so that
            every model's answer to a document is tokenized alike.
    """
    check_references(references)
    if chinese is None:
        chinese = _is_chinese(" ".join(references))
    chrf_stats = _chrf_statistics(answer, references)
    ter_stats = ter_statistics(answer, references, chinese=chinese)
    return Overlap(
        rougeL=rouge_l(answer, references),
        chrf=chrf_score(chrf_stats),
        ter=ter_score(ter_stats),
        chrf_stats=chrf_stats,
        ter_stats=ter_stats,
    )


def _is_chinese(text: str) -> bool:
    """Whether at least a fifth of the text's words are Han characters, and it is not Japanese."""
    if is_japanese(text):
        return False
    characters = len(_HAN.findall(text))
    return characters > 0 and characters >= _CHINESE_SHARE * len(split_words(text))


def _chrf_statistics(answer: str, references: Sequence[str]) -> tuple[float, ...]:
    """Return sacreBLEU's character n-gram counts. Texts are NFC-normalised first, so that é is one character."""
    answers = [unicodedata.normalize("NFC", answer)]
    reference_sets = [[unicodedata.normalize("NFC", reference)] for reference in references]
    (statistics,) = sacrebleu_metric("chrf")._extract_corpus_statistics(answers, reference_sets)
    return tuple(statistics)


@cache
def sacrebleu_metric(name: str) -> Any:
    """Create one of sacreBLEU's metrics on first use, since the library is slow to import."""
    from sacrebleu.metrics import BLEU, CHRF, TER

    makers: dict[str, Callable[[], Any]] = {
        "bleu": BLEU,
        "sentence bleu": partial(BLEU, effective_order=True),
        "chrf": CHRF,
        "chrf++": partial(CHRF, word_order=2),
        "ter": TER,
    }
    return makers[name]()


def chrf_score(statistics: Sequence[float] | np.ndarray) -> float:
    """chrF from 0 to 100, from one answer's statistics or from their sum over a corpus."""
    return sacrebleu_metric("chrf")._compute_f_score(np.asarray(statistics).tolist())


CORPUS_SCORES = {"chrf": chrf_score, "ter": ter_score}  # from statistics that are summed over answers


def check_references(references: Sequence[str]) -> None:
    """Raise unless `references` is a non-empty list. A bare string would be read as one reference per character."""
    if isinstance(references, str) or len(references) == 0:
        raise InputError("An answer needs a list of one or more references. Write a single one as [reference].")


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
