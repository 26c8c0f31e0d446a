"""Exports tables as CSV, JSON, Markdown and LaTeX. A user's text is escaped, so it is never read as code."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.report.render.latex import as_latex
from lm_eval_causal.report.render.tables import FormattedColumn, Table, flat_rows, for_reading, formatted_columns
from lm_eval_causal.report.render.text import UNPRINTABLE, printable
from lm_eval_causal.report.wording.verdict import verdict_of
from lm_eval_causal.store.files import dumps

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#$]")


def as_csv(tables: Sequence[Table]) -> str:
    """Write all the tables' rows as one CSV with a single header. The tables should therefore have matching columns."""
    rows = [row | dict(table.about) for table in tables for row in flat_rows(table)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    # Quote all text, against formula injection: a spreadsheet that splits at semicolons could find a formula in a cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([map(_inert, names), *([_inert(row.get(name)) for name in names] for row in rows)])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def as_json(tables: Sequence[Table]) -> str:
    """Write the tables as JSON: a list with an object for each table, at full precision."""
    described = []
    for table in tables:
        verdict = verdict_of(table.findings, math.inf)
        described.append(
            {"kind": table.kind, "title": table.title, **table.about, "rows": flat_rows(table)}
            | {"findings": list(map(asdict, table.findings)), "verdict": verdict.statements}
            | {"notes": list(table.notes), "warnings": verdict.warnings}
        )
    lines = dumps({"format_version": FORMAT_VERSION, "tables": described}, indent=2).split("\n")
    return "".join(UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n" for line in lines)


def as_markdown(tables: Sequence[Table]) -> str:
    """Write the tables as Markdown, with their verdicts and notes. Users' text is escaped."""

    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(text))

    def cells(column: FormattedColumn) -> list[str]:
        if column.numeric:
            return [escaped(column.title), "---:", *column.texts]
        return [escaped(column.title), "---", *map(escaped, column.texts)]

    blocks = []
    about = None
    for table in for_reading(tables):
        blocks.append(f"{'##' if table.about != about else '###'} {escaped(table.title)}")
        if table.about != about and "signature" in table.about:
            blocks.append(f"Signature: {escaped(table.about['signature'])}")
        about = table.about
        verdict = verdict_of(table.findings)
        blocks += map(escaped, verdict.statements)
        if table.rows:
            blocks.append(
                "\n".join(f"| {' | '.join(line)} |" for line in zip(*map(cells, formatted_columns(table)), strict=True))
            )
        blocks += map(escaped, table.notes)
        blocks += (f"> **Warning:** {escaped(warning)}" for warning in verdict.warnings)
    return "\n\n".join(blocks) + "\n"


EXPORTS: dict[str, Callable[[Sequence[Table]], str]] = {
    "csv": as_csv,
    "json": as_json,
    "markdown": as_markdown,
    "latex": as_latex,
}
