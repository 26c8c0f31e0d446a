"""The conventional metrics, wrapped as `Metric` objects. They use only the answer's text, and never query the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from lm_eval_causal.core.keys import Key
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values
from lm_eval_causal.metrics.reference.cmrc import cmrc_scores
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS, COHERENCE_KEYS, OVERLAP_KEYS, REFERENCE_KEYS
from lm_eval_causal.metrics.reference.overlap import overlap


def _declared(names: Sequence[str]) -> tuple[Key, ...]:
    return tuple(key for key in REFERENCE_KEYS if key.name in names)


class _FromText:
    def queries(self, case: Case) -> Queries:
        return {}


@dataclass(frozen=True)
class OverlapMetric(_FromText):
    """ROUGE-L, chrF and TER against the references."""

    chinese: bool | None = None  # whether TER counts characters. None leaves it to each example's references

    KEYS = _declared(OVERLAP_KEYS)

    def compute(self, case: Case, bits: Bits) -> Values:
        references = case.example.references
        if references is None:
            return {}
        if not references:
            return dict.fromkeys(OVERLAP_KEYS)
        found = overlap(case.record.visible_answer, references, chinese=self.chinese)
        return vars(found) | {"chrf_stats": list(found.chrf_stats), "ter_stats": list(found.ter_stats)}


class CmrcMetric(_FromText):
    """CMRC 2018's exact match and F1, in percent."""

    KEYS = _declared(CMRC_KEYS)

    def compute(self, case: Case, bits: Bits) -> Values:
        references = case.example.references
        if references is None:
            return {}
        if not references:
            return dict.fromkeys(CMRC_KEYS)
        exact_match, f1 = cmrc_scores(case.record.visible_answer, references)
        return {"em": 100 * exact_match, "f1": 100 * f1}


class CoherenceMetric(_FromText):
    """Scores how coherent an answer's sentences are, with a sentence encoder and a topic model fitted on `sources`."""

    KEYS = _declared(COHERENCE_KEYS)

    def __init__(self, sources: Sequence[str], embedding_model: str | None) -> None:
        from lm_eval_causal.metrics.reference.coherence import Coherence  # slow to import

        self._coherence = Coherence(sources, embedding_model)

    def compute(self, case: Case, bits: Bits) -> Values:
        return dict(self._coherence.score(case.record.visible_answer))
