"""The tables that the `score` command prints when it has finished."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.written import ignoring_answers, unsupported_answers
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.ranking import board_tests
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.reasoning import has_unlikely_answer
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.metrics.unsupported import flag_threshold
from lm_eval_causal.report.leaderboard.correlations import with_ratings
from lm_eval_causal.report.leaderboard.tables import ranking_table
from lm_eval_causal.report.render.reasoning import least_dependent_first
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.underline import underlined_texts
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import shortened

_MOST_TO_CHECK = 20  # the most suspect answers that are listed
_LOWEST = 5  # how many of the lowest-scoring answers are listed if none is suspect


def summary_tables(run: Run) -> list[Table]:
    """Build the tables that the `score` command prints. The conclusions come last, to stay in view in a terminal."""
    whole = boards_of(run.by_system())[0]
    board = whole.on_shared_documents()
    ranking = ranking_table(board, board_tests(board))
    closing = Table("verdict", "Verdict", [], [], findings=ranking.findings)
    return [replace(ranking, findings=()), *with_ratings(whole), answers_to_check(whole), closing]


def answers_to_check(board: Board) -> Table:
    """Tabulate the answers that a person should review: those with words that their retrieved passages do not support,
    or, in runs without passages, those that depend least on their reasoning or their input.
    """
    records = [record for row in board.rows for record in row.records]
    if any(record.unsupported is not None for record in records):
        found, threshold = unsupported_answers(records), flag_threshold(records)
        rows = [
            _row(record, "unsupported", " … ".join(underlined_texts(record, threshold)))
            for record in found[:_MOST_TO_CHECK]
        ]
        return _list("Answers to check", "unsupported", "Words that the passages do not seem to support", rows, found)
    if "reasoning_gain" in board.keys:
        found = [record for record in least_dependent_first(records) if not has_unlikely_answer(record)][:_LOWEST]
        rows = [_row(record, "reasoning_dependence", record.question) for record in found]
        return _list(
            "The answers that depend least on their reasoning", "reasoning_dependence", "Question", rows, found
        )
    found = ignoring_answers(records, board.share)
    title = "Answers that suit other inputs too"
    if not found:
        valued = [record for record in records if getattr(record, board.share) is not None]
        found = sorted(valued, key=lambda record: getattr(record, board.share))[:_LOWEST]
        title = "The answers that depend least on their question"
    rows = [_row(record, board.share, record.answer) for record in found[:_MOST_TO_CHECK]]
    return _list(title, board.share, "Answer", rows, found)


def _row(record: Record, key: str, text: str) -> dict[str, Any]:
    return {"id": record.id, "system": record.system, "value": getattr(record, key), "text": shortened(text, 100)}


def _list(title: str, key: str, text_title: str, rows: Sequence[dict[str, Any]], found: Sequence[Record]) -> Table:
    columns = [Column("id", "Id"), Column("system", "System"), Column("value", CAUSAL_KEYS[key].label, "number", 2)]
    notes = [f"The first {len(rows)} of {len(found):,}. The report has all."] if len(rows) < len(found) else []
    return Table("answers", title, [*columns, Column("text", text_title)], rows, notes=notes)
