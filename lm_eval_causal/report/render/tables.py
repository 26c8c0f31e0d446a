"""A table as plain data, which the terminal, the exports and the HTML report each draw in their own way."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rich.cells import cell_len

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import decimals_for, fixed, printable
from lm_eval_causal.stats.means import Estimate

MISSING = "–"
_LOPSIDED = 0.03  # ± is not used if an interval's two arms differ by more than this share of its width


@dataclass(frozen=True)
class Column:
    """A table column. Style "mean" shows an interval as "value ±error", and "range" as "value [low, high]"."""

    key: str
    title: str | None = None  # None hides the column, except in CSV and JSON
    style: Literal["text", "count", "number", "p", "mean", "range"] = "text"
    decimals: int | None = None  # None chooses them from the values
    higher_is_better: bool | None = None  # where it is given, LaTeX sets the best value in bold


@dataclass(frozen=True)
class Table:
    """A table whose rows are dicts from column key to cell. An entry such as `acc_link` makes the cell `acc` a link."""

    kind: str  # what --table selects; tables of one kind are stacked in a CSV file
    title: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    keys: int = 1  # how many leading columns identify a row; they are repeated if a wide table is split
    notes: Sequence[str] = ()
    about: Mapping[str, str] = field(default_factory=dict)  # the task and the signature
    brief: "Table | None" = None  # a shorter form, for the terminal
    findings: Sequence[Finding] = ()  # printed above the rows, except for warnings, which go below
    chosen: bool = False  # whether the user named the columns, so that none may be left out
    is_list: bool = False  # whether a terminal prints each row as the lines under "item", not as a grid


@dataclass(frozen=True)
class FormattedColumn:
    """A column formatted as text. Each cell is a value and a suffix, such as its interval, which is shown dimmed."""

    key: str
    title: str
    numeric: bool
    cells: list[tuple[str, str]]
    is_stacked: bool = False  # whether the suffix goes on a line below the value
    most_width: int | None = None  # text that is wider than this is wrapped

    @property
    def texts(self) -> list[str]:
        return [f"{value} {rest}".rstrip() for value, rest in self.cells]

    @property
    def widths(self) -> tuple[int, int]:
        values, rests = ([cell_len(cell[part]) for cell in self.cells] for part in (0, 1))
        return max(values, default=0), max(rests, default=0)

    @property
    def width(self) -> int:
        value, rest = self.widths
        cells = max(value, rest) if self.is_stacked else value + rest + bool(rest)
        return min(max(cells, *map(cell_len, self.title.split("\n"))), self.most_width or sys.maxsize)


def for_reading(tables: Sequence[Table]) -> list[Table]:
    """Prepare tables for display: drop those with no rows or findings, and print each footnote only the first time."""
    seen: set[str] = set()
    shown = []
    for table in tables:
        if table.rows or table.findings:
            shown.append(replace(table, notes=[note for note in table.notes if note not in seen]))
            seen.update(table.notes)
    return shown


def formatted_columns(table: Table) -> list[FormattedColumn]:
    """Format the table's visible columns as text: those that have a title and are not empty."""
    shown = []
    for index, column in enumerate(table.columns):
        cells = [row.get(column.key) for row in table.rows]
        values = [cell.value if isinstance(cell, Estimate) else cell for cell in cells]
        if column.title is None or (index >= table.keys and not table.chosen and set(values) <= {None}):
            continue
        numeric = column.style != "text"
        decimals = column.decimals
        if decimals is None:
            decimals = decimals_for(map(_reach, cells)) if numeric else 0
        style = "range" if column.style == "mean" and any(map(_is_lopsided, cells)) else column.style
        texts = [_cell(cell, style, decimals) for cell in cells]
        for place, row in enumerate(table.rows):
            if (covered := row.get(f"{column.key}_n")) and covered < row.get("answers", 0):
                texts[place] = texts[place][0], f"{texts[place][1]} n={covered}".lstrip()
        shown.append(FormattedColumn(column.key, printable(column.title), numeric, texts))
    return shown


def _is_lopsided(cell: Any) -> bool:
    """Whether an interval is too asymmetric to show with ±, as for an accuracy near 0 or 1."""
    if not isinstance(cell, Estimate) or cell.value is None or cell.lo is None or cell.hi is None:
        return False
    return abs(cell.hi + cell.lo - 2 * cell.value) > _LOPSIDED * (cell.hi - cell.lo)


def _reach(cell: Any) -> float | None:
    """Return the largest absolute value among a cell's number and its interval's ends, for choosing decimal places."""
    if not isinstance(cell, Estimate):
        return cell
    return max((abs(end) for end in (cell.value, cell.lo, cell.hi) if end is not None), default=None)


def _cell(cell: Any, style: str, decimals: int) -> tuple[str, str]:
    value = cell.value if isinstance(cell, Estimate) else cell
    if value is None:
        return MISSING, ""
    if style in ("text", "count"):
        return printable(str(value)), ""
    if isinstance(cell, int):
        return f"{cell:,}", ""
    if style == "p":
        return "<0.001" if value < 0.001 else fixed(value, 3), ""
    if not isinstance(cell, Estimate) or cell.lo is None or cell.hi is None or cell.lo == cell.hi:
        return fixed(value, decimals), ""
    if style == "mean":
        return fixed(value, decimals), f"±{fixed((cell.hi - cell.lo) / 2, decimals)}"
    return fixed(value, decimals), f"[{fixed(cell.lo, decimals)}, {fixed(cell.hi, decimals)}]"


def split_to_width(
    columns: Sequence[FormattedColumn],
    keys: int,
    width: int,
    gap: int = 2,
    width_of: Callable[[FormattedColumn], int] = lambda column: column.width,
) -> list[list[FormattedColumn]]:
    """Split a table into sub-tables of at most `width` characters. Each repeats the first `keys` columns."""
    # Cap the row-name columns at 3/5 of the width, wrapping long names, so each sub-table has room for data columns.
    start = min(sum(width_of(column) + gap for column in columns[:keys]), width * 3 // 5) - gap
    cut = [list(columns[:keys])]
    used = start
    for column in columns[keys:]:
        # If the last column holds text, it can wrap in the remaining width, and needs no sub-table of its own.
        folds = not column.numeric and column is columns[-1] and used < width * 3 // 5
        if used + gap + width_of(column) > width and len(cut[-1]) > keys and not folds:
            cut.append(list(columns[:keys]))
            used = start
        cut[-1].append(column)
        used += gap + width_of(column)
    return cut


def flat_rows(table: Table) -> list[dict[str, Any]]:
    """Flatten a table's rows for export, unrounded. A value with an interval becomes `KEY`, `KEY_lo`, `KEY_hi`."""
    rows = []
    for row in table.rows:
        flat: dict[str, Any] = {}
        for column in table.columns:
            cell = row.get(column.key)
            if column.style in ("mean", "range"):
                cell = cell if isinstance(cell, Estimate) else Estimate(cell)
                flat |= {column.key: cell.value, f"{column.key}_lo": cell.lo, f"{column.key}_hi": cell.hi}
            else:
                flat[column.key] = cell
        rows.append(flat)
    return rows
