"""The table of items: each multiple-choice document, with every model's result with and without the question."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.soundness import DISPUTED, suspect_keys
from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.analysis.table import Cell, Model, models_of, parts_of
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.blind_audit import BLIND
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.text.phrases import count, shortened

_IN_TERMINAL = 20  # the most rows that a terminal shows
_STYLES: Sequence[Any] = ("count", "count", "text")  # the styles of each model's three columns


def items_table(boards: Sequence[Board]) -> Table:
    """Tabulate every item's results. The items that most models get right without the question come first."""
    boards = [board for board in boards if any(record.options for row in board.logged for record in row.records[:50])]
    models = models_of(boards)
    suspects = {
        record: one.share
        for part in parts_of(boards)
        for one in chain(*suspect_keys([Cell(model, part) for model in models]).values())
        for record in one.records
    }
    rows = [row for board in boards for row in _rows(board, models, suspects)]
    rows.sort(key=lambda row: (-(row["right_blind"] or 0), -row["right"]))

    columns = [Column("task", "Task"), Column("id", "Id"), Column("doc_id"), Column("context")]
    columns += [Column("question", "Question"), Column("options", "Options"), Column("right_answer", "Right answer")]
    counts = [Column("right", "Models right", "count"), Column("right_blind", "Right without the question", "count")]
    flaws = [Column("duplicate_of", "Duplicate of"), Column("suspect_key", "Suspect key", "number", 2)]
    by_model = [Column(key, key, style) for model in models for key, style in zip(_keys(model), _STYLES, strict=True)]
    notes = [
        "A model's column holds 1 where it is right. Blind means without the question.",
        "Suspect key: of the models that are clearly above chance, the largest share that agree on a wrong option.",
    ]
    if not rows:
        notes = ["It needs multiple-choice tasks that were run with --log_samples."]
    table = Table("items", count(len(rows), "item"), [*columns, *counts, *flaws, *by_model], rows, 2, notes)
    brief = replace(
        table,
        columns=[
            Column("id", "Id"),
            Column("right", "Right", "count"),
            Column("right_blind", "Blind", "count"),
            *flaws,
            Column("question", "Question"),
        ],
        rows=[row | {"question": shortened(row["question"])} for row in sorted(rows, key=_flaws_first)[:_IN_TERMINAL]],
        keys=1,
        notes=[
            f"At most {_IN_TERMINAL}, with duplicates and disputed keys first. "
            "Right and Blind count the models that are right with and without the question. "
            "--output items.csv has all, with their options and each model's choice."
        ],
    )
    return replace(table, brief=brief)


def _flaws_first(row: Mapping[str, Any]) -> tuple[bool, float]:
    share = row["suspect_key"] or 0
    return not row["duplicate_of"], -share if share >= DISPUTED else 0


def _keys(model: Model) -> tuple[str, str, str]:
    return model.label, f"{model.label} blind", f"{model.label} choice"


def is_right(record: Record, blind: bool = False) -> int | None:
    """Return 1 if the task graded an answer right, 0 if wrong, or None. `blind` uses the no-question prompt's grade."""
    keys = [BLIND.of(name) if blind else name for name in ("acc", "acc_norm", "exact_match")]
    value = next((record.scores[key] for key in keys if record.scores.get(key) is not None), None)
    return None if value is None else round(value)


def _rows(board: Board, models: Sequence[Model], suspects: Mapping[Record, float]) -> list[dict[str, Any]]:
    runs = {model: entry.run for model in models if (entry := model.entries.get(board)) and entry.run.records}
    keys = dict(zip(runs, item_keys([Items([run]) for run in runs.values()]), strict=True))
    rows: dict[Hashable, dict[str, Any]] = {}
    # Take an item's text from a `_causal` task's run if any: plain harness logs record questions and options less well.
    for model in sorted(runs, key=lambda model: runs[model].kind == "plain"):
        for key, (record, *_) in zip(keys[model], runs[model].documents, strict=True):
            row = rows.get(key.item) or rows.setdefault(key.item, _about(board, record))
            row["right_answer"] = row["right_answer"] or _right_answer(record)
            real = is_right(record)
            blind = is_right(record, blind=True)
            row |= dict(zip(_keys(model), (real, blind, _choice(record)), strict=True))
            row["duplicate_of"] = row["duplicate_of"] or runs[model].duplicate_of.get(record.id)
            row["suspect_key"] = suspects.get(record, row["suspect_key"])
            row["right"] += real or 0
            if blind is not None:
                row["right_blind"] = (row["right_blind"] or 0) + blind
    return list(rows.values())


def _choice(record: Record) -> str | None:
    """Return the text of the option that the model chose, formatted to match the table's `right_answer` column."""
    return None if record.chosen_option is None else (record.options or [])[record.chosen_option]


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
        "duplicate_of": None,
        "suspect_key": None,
        "right": 0,
        "right_blind": None,
    }
