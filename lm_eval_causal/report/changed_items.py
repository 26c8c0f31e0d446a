"""The table of the items whose answers changed most between two models."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval_causal.analysis.gate.movement import ItemChange, most_changed_first
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.outcomes import REGRADING
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.text.phrases import count, shortened


def changed_items_table(by_task: Mapping[str, Sequence[ItemChange]], labels: tuple[str, str], most: int) -> Table:
    """Tabulate up to `most` items whose answers differ most between two models, with each choice's probability."""
    changes = sorted(
        ((task, one) for task, own in by_task.items() for one in own), key=lambda pair: most_changed_first(pair[1])
    )
    rows: list[dict[str, Any]] = []
    for task, (base, new, kl_bits, _) in changes[:most]:
        right = [_name(new, option) for option in new.right_options or ()] or new.references[:1]
        row = {
            "task": task,
            "id": new.id,
            "question": new.question,
            "right": " | ".join(right),
            "kl_options_bits": kl_bits,
        }
        for side, record in (("base", base), ("new", new)):
            shares = record.option_probabilities
            share = shares[record.chosen_option] if shares and record.chosen_option is not None else None
            row |= {f"{side}_choice": _choice(record), f"{side}_probability": share}
            row[side] = shortened(_choice(record), 40) + ("" if share is None else f" ({share:.0%})")
        rows.append(row)
    columns = [Column("task", "Task" if len(by_task) > 1 else None), Column("id", "Id"), Column("question", "Question")]
    columns += [Column("right", "Right answer"), Column("base", labels[0]), Column("new", labels[1])]
    columns += [Column(f"{side}_{name}") for side in ("base", "new") for name in ("choice", "probability")]
    columns.append(Column("kl_options_bits", "KL", "number", 2))
    title = (
        f"The {len(rows)} of {len(changes):,} changed answers that moved most"
        if len(changes) > most
        else count(len(rows), "changed answer")
    )
    rows = [row | {"question": shortened(row["question"], 200)} for row in rows]
    brief = Table(
        "changed",
        title,
        [Column("item", "Item")],
        [{"item": _in_lines(row, labels, len(by_task) > 1)} for row in rows],
        is_list=True,
    )
    return Table("changed", title, columns, rows, brief=brief)


def _in_lines(row: Mapping[str, Any], labels: tuple[str, str], with_task: bool) -> list[str]:
    """Format an item that two models answered differently as two lines, for a terminal too narrow for a table."""
    name = f"{row['task']} {row['id']}" if with_task else row["id"]
    answers = f"{labels[0]}: {row['base']}. {labels[1]}: {row['new']}. Right: {shortened(row['right'], 40)}."
    return [shortened(f"{name}: {row['question']}", 78), answers]


def _name(record: Record, option: int) -> str:
    text = (record.options or [])[option].strip()
    return f"{record.option_labels[option].strip()} {text}" if record.option_labels else text


def _choice(record: Record) -> str:
    if record.chosen_option is not None:
        return _name(record, record.chosen_option)
    return record.stated_answer or (record.extracted if REGRADING in record.left_out else None) or "no answer"
