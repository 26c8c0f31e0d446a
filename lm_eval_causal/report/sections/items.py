"""The report section that lists multiple-choice items, with each option's probability with and without the question."""

from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.core.records import Record, Variant, option_shares
from lm_eval_causal.report.render.elements import Element, Section
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.sections.common import SharedTexts, packed, unlogged
from lm_eval_causal.report.wording.checks import VARIANT_TITLES

_CAPTION = (
    "A bar is an option's share of the probability of all the options. "
    "The right option has a tick, and the model's choice is in bold."
)
_BLIND_CAPTION = "Without the question, the prompt keeps its template, its examples and any options that it shows."
_BLIND_ORDERS = {"blind": "Those that need no question first", "gain": "Those that need the question most first"}


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build the report section that lists multiple-choice items, stored as compressed data for JavaScript to render."""
    blocks: list[Element] = []
    rows = [row for row in board.logged if row.records[0].options]
    if rows:
        texts = SharedTexts()
        by_row = [(row.label, packed([_item(record, texts) for record in row.records])) for row in rows]
        records = [record for row in rows for record in row.records]
        has_blind = any(record.blind_logprobs_bits for record in records)
        orders = dict(_BLIND_ORDERS) if has_blind else {}
        orders["wrong"] = "Wrong answers first"
        if any(record.variants for record in records):
            orders["changed"] = "Those that change with order or format first"
        caption = f"{_CAPTION} {_BLIND_CAPTION if has_blind else 'These runs have no scores without the question.'}"
        values = {
            "noun": board.noun,
            "rows": by_row,
            "caption": caption,
            "orders": orders | {"listed": "As in the benchmark"},
        }
        blocks.append(render_template("list.html", kind="items", texts=packed(texts.as_list()), groups=(), **values))
    return [Section("Items", [*blocks, *unlogged(board, "the items")])]


def _item(record: Record, texts: SharedTexts) -> dict[str, Any]:
    """Describe one multiple-choice item for the report's JavaScript. Each string becomes its index in `texts`."""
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
        "variants": [_variant(name, variant) for name, variant in record.variants.items()],
    }


def _variant(name: str, variant: Variant) -> dict[str, Any]:
    shares, chosen = option_shares(variant["logprobs_bits"]), variant["chosen"]
    probability = round(shares[chosen], 3) if shares and chosen is not None else None
    title = VARIANT_TITLES.get((name, variant["change"]), name)
    return {"title": title, "order": variant["order"], "chosen": chosen, "probability": probability}


def _choice(probabilities: list[float] | None, chosen: int | None) -> dict[str, Any] | None:
    if probabilities is None:
        return None
    return {"probabilities": [round(probability, 3) for probability in probabilities], "chosen": chosen}
