"""Renders tables as LaTeX that needs only the `booktabs` package. Text from users' data is escaped."""

import re
from collections.abc import Iterator, Sequence

from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.report.render.tables import MISSING, FormattedColumn, Table, formatted_columns, split_to_width
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.wording.verdict import verdict_of
from lm_eval_causal.text.phrases import listed

_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after a LaTeX line break, these would be read as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--"}
)
_WIDTH = 84  # characters of \footnotesize that fit an article's line
_GAP = 3  # characters between two columns
_MOST_COLUMNS = 16  # in one tabular, whatever their width
_RANKINGS = ("ranking", "matrix")


def as_latex(tables: Sequence[Table]) -> str:
    """Write the tables as LaTeX for `booktabs`, with their notes as comments."""
    lines = [r"% Needs \usepackage{booktabs}"]
    names = (re.sub(r"[^a-z0-9]+", "-", f"{one.about.get('task', '')}-{one.kind}".lower()).strip("-") for one in tables)
    for table, label in zip(tables, numbered(names), strict=True):
        pieces, remarks = _pieces(table)
        verdict = verdict_of(table.findings)
        remarks += [*table.about.values(), *verdict.statements, *table.notes]
        remarks += (f"Warning: {warning}" for warning in verdict.warnings)
        # TeX reads ^^M as the end of a line, which would end the comment.
        lines += ["", *(f"% {printable(remark).replace('^^', '^ ^')}" for remark in remarks)]
        if not table.rows:
            continue
        key = r". Means with 95\% intervals; the best in bold." if table.kind in _RANKINGS else ""
        lines += [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{_escaped(table.title)}{key}}}"]
        lines += [rf"\label{{tab:{label}}}", *(line for piece in pieces for line in _tabular(table, piece))]
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _pieces(table: Table) -> tuple[list[list[FormattedColumn]], list[str]]:
    """Split a table's columns into sub-tables that fit the page width, and return them with any LaTeX comments to add.
    A ranking table is never split, but may have columns dropped.
    """
    columns = [column for column in formatted_columns(table) if column.key != "significantly_above"]
    first, *others = split_to_width(columns, table.keys, _WIDTH, _GAP)
    if table.kind not in _RANKINGS or not others or len(columns) > _MOST_COLUMNS:
        return [first, *others], []
    if table.chosen:
        return [columns], ["This may be wider than an article's line: use table*, or fewer --columns."]
    left_out = [column.key for column in columns[len(first) :]]
    return [first], [f"Left out for width: {listed(left_out, most=len(left_out))}. Choose with --columns."]


def _tabular(table: Table, columns: Sequence[FormattedColumn]) -> Iterator[str]:
    yield r"\par\medskip"
    yield rf"\begin{{tabular}}{{{''.join('r' if column.numeric else 'l' for column in columns)}}}"
    yield from (r"\toprule", " & ".join(_escaped(column.title) for column in columns) + r" \\", r"\midrule")
    yield from (" & ".join(row) + r" \\" for row in zip(*(_cells(table, one) for one in columns), strict=True))
    yield from (r"\bottomrule", r"\end{tabular}")


def _cells(table: Table, column: FormattedColumn) -> Iterator[str]:
    """Format a column's cells as LaTeX, with the best value in bold.
    Values that are equal after rounding are all bold, and unranked rows never are.
    """
    higher = next(one.higher_is_better for one in table.columns if one.key == column.key)
    competes = [
        bool(row.get("rank", table.kind == "matrix")) and cell[0] != MISSING
        for row, cell in zip(table.rows, column.cells, strict=True)
    ]
    values = [value for (value, _), counts in zip(column.cells, competes, strict=True) if counts and higher is not None]
    best = (max if higher else min)(values, key=float) if len(values) > 1 else None
    for (value, rest), counts in zip(column.cells, competes, strict=True):
        text = _escaped(value, column.numeric)
        text = rf"\textbf{{{text}}}" if counts and value == best else text
        yield f"{text} {_escaped(rest, column.numeric)}".rstrip()


def _escaped(text: str, numeric: bool = False) -> str:
    text = printable(text).translate(_ESCAPES)
    return text.replace("-", "$-$") if numeric and text != "--" else text
