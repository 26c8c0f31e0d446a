"""Report sections on items to review: disputed answer keys, duplicates, and the items on which models differ most."""

from dataclasses import replace

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.findings.soundness import disputed, suspect_keys
from lm_eval_causal.analysis.gate.movement import Moves, marking_accuracy
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.analysis.table import cells_of
from lm_eval_causal.report.changed_items import changed_items_table
from lm_eval_causal.report.render.elements import Element, Folded, Section
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import shortened

_MOST_ROWS = 100
_MOST_CHANGES = 20
_MOST_COMPARISONS = 5


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build report sections for duplicate or possibly mislabelled items, and for items that models answer differently.
    A section that would be empty is left out.
    """
    if not board.logged:
        return []
    suspects: list[Element] = [
        table for table in (_disputed_keys(board), _duplicates(board.logged[0].run)) if table.rows
    ]
    first, *others = board.logged
    accuracy = marking_accuracy(board.keys.values())
    changes = [
        changed_items_table(
            {board.title: Moves(Pairs(first, row)).changes(accuracy)}, (first.label, row.label), _MOST_CHANGES
        )
        for row in others[:_MOST_COMPARISONS]
    ]
    folded = [
        Folded(replace(table, title=f"{row.label} against {first.label}: {table.title.lower()}"))
        for row, table in zip(others, changes, strict=False)
        if table.rows
    ]
    return [
        Section(title, blocks) for title, blocks in (("Suspect items", suspects), ("Changed answers", folded)) if blocks
    ]


def _disputed_keys(board: Board) -> Table:
    found = disputed(suspect_keys(cells_of(board)).get(board, ()))
    rows = []
    for (record, *_), option, share in found[:_MOST_ROWS]:
        options = record.options or []
        row = {
            "id": record.id,
            "question": shortened(record.question, 300),
            "share": share,
            "chosen": options[option or 0],
        }
        rows.append(row | {"key": " | ".join(options[right] for right in record.right_options or ())})
    columns = [
        Column("id", "Id"),
        Column("question", "Question"),
        Column("key", "The key"),
        Column("chosen", "The models' choice"),
    ]
    notes = ["Nearly all the models that beat chance agree on another option. It is a list to check, not a verdict."]
    return Table(
        "suspects",
        _title("Disputed keys", len(found)),
        [*columns, Column("share", "Agree", "number", 2)],
        rows,
        1,
        notes,
    )


def _duplicates(run: Run) -> Table:
    questions = {repeats[0].id: repeats[0].question for repeats in run.documents}
    pairs = list(run.duplicate_of.items())
    rows = [
        {"id": id_, "of": earlier, "question": shortened(questions[id_], 300)} for id_, earlier in pairs[:_MOST_ROWS]
    ]
    columns = [Column("id", "Id"), Column("of", "Duplicate of"), Column("question", "Question")]
    return Table("duplicates", _title("Duplicates", len(pairs)), columns, rows)


def _title(name: str, items: int) -> str:
    return f"{name}: {items:,}" + (f", of which the first {_MOST_ROWS} are listed" if items > _MOST_ROWS else "")
