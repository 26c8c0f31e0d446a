"""Findings about written answers, generated or given: whether they depend on their input, or copy it."""

from lm_eval_causal.analysis.estimates import Counts
from lm_eval_causal.analysis.findings.claims import answer_of, finding, nearly_always
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.copied import MOSTLY_COPIED
from lm_eval_causal.stats.basics import Labels, Numbers
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.stats.intervals import SampleMean

HARDLY_ANY = 0.05  # of the pool share

_HALF = 0.5
_TRACKS_LENGTH = 0.8  # Spearman's rho
_FEWEST_TO_TELL = 10  # documents, for a correlation


def depends_on_input(share: SampleMean) -> Finding:
    """Decide from the pool share whether the answers depend on their input. No means that it is below `HARDLY_ANY`."""
    return finding("depends_on_input", answer_of(share.is_above(HARDLY_ANY), share.is_below(HARDLY_ANY)), share)


def copies_input(copied: SampleMean) -> Finding:
    """Decide from `copied_share` whether the answers mostly copy their input."""
    is_shown = (copied.value or 0) >= MOSTLY_COPIED and copied.is_above(_HALF)
    return finding("copies_input", answer_of(is_shown, copied.is_below(_HALF)), copied)


def gives_one_answer(counts: Counts, clusters: int) -> Finding:
    """Decide whether nearly all the distinct questions, which lie in so many clusters, get the same answer."""
    return nearly_always("gives_one_answer", counts.get("alike_answers", 0), counts.get("questions", 0), clusters)


def tracks_length(values: Numbers, lengths: Numbers, clusters: Labels | None = None) -> Finding:
    """Decide whether a metric mostly follows the answers' lengths, up or down, by Spearman's correlation."""
    found = correlate(values, lengths, "spearman", clusters=clusters)
    if found.r is None or found.n < _FEWEST_TO_TELL:
        return Finding("tracks_length", "unclear", found.r)
    if found.lo is None or found.hi is None:
        return Finding("tracks_length", answer_of(abs(found.r) == 1, False), found.r)
    is_shown = abs(found.r) >= _TRACKS_LENGTH and (found.lo > _HALF or found.hi < -_HALF)
    is_refuted = found.lo > -_HALF and found.hi < _HALF
    return Finding("tracks_length", answer_of(is_shown, is_refuted), found.r, found.lo, found.hi)
