"""The official exact match and F1 of CMRC 2018."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lm_eval_causal.metrics.reference.overlap import check_references
from lm_eval_causal.metrics.reference.packing import pack

_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_HAN_CHARACTER_OR_OTHER_TEXT = re.compile("([\u4e00-\u9fa5])|([^\u4e00-\u9fa5]+)")


def cmrc_scores(prediction: str, references: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1 from 0 to 1, each the best over the references.

    Args:
        prediction: The model's answer.
        references: One or more right answers.
    """
    check_references(references)
    prediction = _normalise(prediction)
    normalised_references = {_normalise(reference) for reference in references}
    exact_match = 1.0 if prediction in normalised_references else 0.0
    prediction_tokens = _tokens(prediction)
    f1 = max(_f1(prediction_tokens, _tokens(reference)) for reference in normalised_references)
    return exact_match, f1


def _normalise(text: str) -> str:
    return text.lower().strip().translate(_PUNCTUATION)


def _tokens(text: str) -> list[str]:
    """Split a text into single Han characters, and NLTK's words for the text between them."""
    from nltk.tokenize import NLTKWordTokenizer

    tokens: list[str] = []
    for character, other_text in _HAN_CHARACTER_OR_OTHER_TEXT.findall(text):
        tokens += [character] if character else NLTKWordTokenizer().tokenize(other_text)
    return tokens


def _f1(prediction: list[str], reference: list[str]) -> float:
    """Compute F1 from the longest contiguous run of tokens that the prediction and the reference share."""
    shorter, longer = sorted(pack(prediction, reference), key=len)
    longest_run = 0
    for end in range(1, len(shorter) + 1):
        # Each added token extends the longest shared run by at most 1, so test only a run of that length.
        candidate = shorter[end - longest_run - 1 : end]
        if candidate in longer:
            longest_run += 1
    if longest_run == 0:
        return 0.0
    return 2 * longest_run / (len(shorter) + len(longer))
