"""Which given answers a person should read: those that look unsupported, or that ignore their question."""

from collections.abc import Sequence

from lm_eval_causal.analysis.findings.retrieval import has_answers_to_check
from lm_eval_causal.analysis.findings.written import HARDLY_ANY
from lm_eval_causal.core.records import Record
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.render.text import count, listed, name_of

UNDERLINE_LIMITS = (
    'This check can miss an error that is made of the passages\' own words, such as a dropped "not", and it can mark '
    "a mere paraphrase."
)
_MOST_IDS = 10


def ignoring_answers(records: Sequence[Record], share: str) -> list[Record]:
    """Those that are about as likely under other questions, or none, by the metric `share`. The lowest come first."""
    valued = [record for record in records if getattr(record, share) is not None]
    found = [record for record in valued if getattr(record, share) < HARDLY_ANY]
    return sorted(found, key=lambda record: getattr(record, share))


def unsupported_lines(board: Board) -> list[str]:
    """The opening of a retrieval log's verdict."""
    lines = []
    for row in board.logged:
        found = has_answers_to_check(row.records)
        ids, checked, not_checked = (found.details[name] for name in ("ids", "checked", "not_checked"))
        if found.answer == "yes":
            line = f"Check {len(ids)} of {count(checked, 'answer')}, in which the passages do not seem to "
            line += f"support some words: {ids_of(ids)}."
        else:
            line = f"In none of {count(checked, 'answer')} does a stretch look unsupported by the passages."
        if not_checked:
            line += f" {not_checked} more had no answer, or no passages that fit, to check."
        lines.append(f"{row.label}: {line}" if len(board.rows) > 1 else line)
    return [*lines, UNDERLINE_LIMITS] if lines else []


def ignoring_lines(board: Board) -> list[str]:
    """The opening of the verdict on given answers without passages. For many systems the ranking says more."""
    if len(board.rows) > 1 or not board.logged:
        return []
    records = [record for record in board.rows[0].records if getattr(record, board.share) is not None]
    ids = [record.id for record in ignoring_answers(records, board.share)]
    rule = f"{name_of(board.share)} under {HARDLY_ANY}"
    if ids:
        return [f"{len(ids)} of {count(len(records), 'answer')} seem to ignore their input ({rule}): {ids_of(ids)}."]
    return [f"None of {count(len(records), 'answer')} seems to ignore its input ({rule})."] if records else []


def ids_of(ids: Sequence[str]) -> str:
    """Name the first few answers."""
    return f"{'id' if len(ids) == 1 else 'ids'} {listed(ids, _MOST_IDS)}"
