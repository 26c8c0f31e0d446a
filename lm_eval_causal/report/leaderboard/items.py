"""The table of items: each multiple-choice document, with every model's result, real and blind."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.analysis.table import Model, models_of
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.blind_audit import BLIND
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.text.phrases import count, shortened

_IN_TERMINAL = 20  # rows


def items_table(boards: Sequence[Board]) -> Table:
    """Those that most models answer without the question come first."""
    boards = [board for board in boards if board.kind == "choice" and board.logged]
    models = models_of(boards)
    rows = [row for board in boards for row in _rows(board, models)]
    rows.sort(key=lambda row: (-(row["right_blind"] or 0), -row["right"]))

    columns = [Column("task", "Task"), Column("id", "Id"), Column("doc_id"), Column("context")]
    columns += [Column("question", "Question"), Column("options", "Options"), Column("right_answer", "Right answer")]
    counts = [Column("right", "Models right", "count"), Column("right_blind", "Right without the question", "count")]
    by_model = [Column(key, key, "count") for model in models for key in _keys(model)]
    notes = ["A model's column holds 1 where it is right. Blind means without the question."]
    if not rows:
        notes = ["It needs multiple-choice tasks that were run with --log_samples."]
    table = Table("items", count(len(rows), "item"), [*columns, *counts, *by_model], rows, 2, notes)
    brief = replace(
        table,
        columns=[Column("id", "Id"), *counts, Column("question", "Question")],
        rows=[row | {"question": shortened(row["question"])} for row in rows[:_IN_TERMINAL]],
        keys=1,
        notes=[f"The first {_IN_TERMINAL} at most. --output items.csv has all, with their options and each model."],
    )
    return replace(table, brief=brief)


def _keys(model: Model) -> tuple[str, str]:
    return model.label, f"{model.label} blind"


def is_right(record: Record, blind: bool = False) -> int | None:
    """1 or 0, by the task's own accuracy. None where that is not known."""
    keys = [BLIND.of(name) if blind else name for name in ("acc", "acc_norm")]
    value = next((record.scores[key] for key in keys if record.scores.get(key) is not None), None)
    return None if value is None else round(value)


def _rows(board: Board, models: Sequence[Model]) -> list[dict[str, Any]]:
    runs = {model: entry.run for model in models if (entry := model.entries.get(board)) and entry.run.records}
    keys = dict(zip(runs, item_keys([Items([run]) for run in runs.values()]), strict=True))
    rows: dict[Hashable, dict[str, Any]] = {}
    # Our runs know an item's question and options better, so the first of those describes it.
    for model in sorted(runs, key=lambda model: runs[model].kind == "plain"):
        for key, (record, *_) in zip(keys[model], runs[model].documents, strict=True):
            row = rows.get(key.item) or rows.setdefault(key.item, _about(board, record))
            row["right_answer"] = row["right_answer"] or _right_answer(record)
            real = is_right(record)
            blind = is_right(record, blind=True)
            row |= dict(zip(_keys(model), (real, blind), strict=True))
            row["right"] += real or 0
            if blind is not None:
                row["right_blind"] = (row["right_blind"] or 0) + blind
    return list(rows.values())


def _right_answer(record: Record) -> str:
    options = record.options or []
    return " | ".join(options[index] for index in record.right_options or ())


def _about(board: Board, record: Record) -> dict[str, Any]:
    return {
        "task": board.title,
        "id": record.id,
        "doc_id": record.doc_id,
        "context": record.context,
        "question": record.question,
        "options": " | ".join(record.options or ()),
        "right_answer": _right_answer(record),
        "right": 0,
        "right_blind": None,
    }
