"""The items in each of the four cells."""

from lm_eval_causal.report.probe.tables import CELLS
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.store.predictions import cell_of
from lm_eval_causal.store.probe_results import ProbeResults
from lm_eval_causal.text.phrases import count, shortened

_MOST_ITEMS = 50  # of each cell
_COLUMNS = [
    Column("id", "Id"),
    Column("question", "Question"),
    Column("right", "Right answer"),
    Column("probe", "The probe's"),
    Column("output", "The output's"),
]


def cell_tables(label: str, results: ProbeResults) -> list[Table]:
    """A table for each cell that holds any of one model's test items."""
    tables = []
    for cell, title in CELLS.items():
        items = [item for item in results.predictions or () if item.arm == "test" and cell_of(item) == cell]
        rows = []
        for item in items[:_MOST_ITEMS]:
            answers = {who: shortened(item.answer_of(who), 150) for who in ("right", "probe", "output")}
            rows.append({"id": shortened(item.id, 24), "question": shortened(item.question, 600), **answers})
        notes = [f"The first {_MOST_ITEMS}. The run's to_pandas() has all."] if len(items) > len(rows) else []
        if rows:
            heading = f"{label}, {title.lower()}: {count(len(items), 'item')}"
            tables.append(Table("probe_items", heading, _COLUMNS, rows, notes=notes))
    return tables
