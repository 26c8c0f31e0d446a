"""The finding about answers that come with reasoning: whether their final answers need it."""

from collections.abc import Sequence

from lm_eval_causal.analysis.findings.claims import answer_of, finding
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.records import Record
from lm_eval_causal.stats.intervals import SampleMean

_HARDLY_ANY = 0.1  # of `reasoning_dependence`


def needs_reasoning(dependence: SampleMean, records: Sequence[Record]) -> Finding:
    """Decide whether the final answers depend on their steps. Its counts leave out answers that have no dependence."""
    measured = [record for record in records if record.reasoning_dependence is not None]
    details = {
        "measured": len(measured),
        "settled_at_once": [record.id for record in measured if record.settled_step == 0],
        "settled_when_stated": sum(record.settled_step == record.stated_step for record in measured),
    }
    answer = answer_of(dependence.is_above(_HARDLY_ANY), dependence.is_below(_HARDLY_ANY))
    return finding("needs_reasoning", answer, dependence, details)
