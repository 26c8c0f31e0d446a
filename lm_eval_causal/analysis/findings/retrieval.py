"""The finding about a retrieval log: which of its answers have words that their passages do not seem to support."""

from collections.abc import Sequence

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.unsupported import needs_checking


def unsupported_answers(records: Sequence[Record]) -> list[Record]:
    """Select the answers that have an unsupported stretch, the least supported first."""
    return sorted(filter(needs_checking, records), key=lambda record: -(record.unsupported or 0))


def has_answers_to_check(records: Sequence[Record]) -> Finding:
    """List the answers that a person should read. The answer is never no, since the check can miss an error."""
    checked = [record for record in records if record.unsupported is not None]
    ids = [record.id for record in unsupported_answers(checked)]
    details = {"ids": ids, "checked": len(checked), "not_checked": len(records) - len(checked)}
    return Finding("has_answers_to_check", "yes" if ids else "unclear", details=details)
