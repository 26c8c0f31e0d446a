"""The items of a multiple-choice task: each option's probability with the question and without it."""

from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.core.records import Record
from lm_eval_causal.report.render.elements import Element, Section
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.sections.common import SharedTexts, packed, unlogged


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build the list of items. The page holds them compressed, and its script lists them."""
    blocks: list[Element] = []
    rows = [row for row in board.logged if row.records[0].options]
    if rows:
        texts = SharedTexts()
        by_row = [(row.label, packed([_item(record, texts) for record in row.records])) for row in rows]
        has_blind = any(row.records[0].blind_logprobs_bits for row in rows)
        values = {"noun": board.noun, "rows": by_row, "has_blind": has_blind}
        blocks.append(render_template("items.html", texts=packed(texts.as_list()), **values))
    return [Section("Items", [*blocks, *unlogged(board, "the items")])]


def _item(record: Record, texts: SharedTexts) -> dict[str, Any]:
    """Each text is its index in `texts`."""
    return {
        "id": record.id,
        "docId": record.doc_id,
        "question": texts.index(record.question),
        "context": texts.index(record.context) if record.context else None,
        "options": [texts.index(option) for option in record.options or ()],
        "labels": record.option_labels,
        "right": record.right_options or [],
        "real": _choice(record.option_probabilities, record.chosen_option),
        "blind": _choice(record.blind_probabilities, record.blind_option),
    }


def _choice(probabilities: list[float] | None, chosen: int | None) -> dict[str, Any] | None:
    if probabilities is None:
        return None
    return {"probabilities": [round(probability, 3) for probability in probabilities], "chosen": chosen}
