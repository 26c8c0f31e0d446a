"""Fits a table to the terminal's width. It is split into several tables only if no narrower layout fits."""

import re
import textwrap
from dataclasses import replace

from lm_eval_causal.report.render.tables import FormattedColumn, Table, formatted_columns, split_to_width

Columns = list[FormattedColumn]

_GAP = 2  # characters between columns
_NARROWEST_TITLE = 6
_TEXT_WIDTHS = (28, 18, 10)  # the widths to wrap text columns to, tried in turn
_MOST_TO_TURN = 6  # the most rows that a table may have to be transposed


def fitted(table: Table, width: int) -> list[Columns]:
    """Find the most readable layout of a table within `width` characters. Returns the columns of each sub-table."""
    columns = formatted_columns(table)
    short_titles = [_with_short_title(column) for column in columns]
    turned = _turned(columns, table.keys) if len(table.rows) <= _MOST_TO_TURN else []
    wide, narrow, narrowest = _TEXT_WIDTHS
    forms = [columns, short_titles, _folded(short_titles, wide)]
    for most in (wide, narrow):
        forms += [
            _folded(form, most) for form in (list(map(_with_short_title, turned)), _stacked(columns), _stacked(turned))
        ]
    forms += [
        _folded(list(map(_with_short_title, _with_one_interval(columns))), narrow),
        _folded(_stacked(columns), narrowest),
    ]
    forms += [_folded(_stacked(_with_one_interval(columns)), most) for most in (narrow, narrowest)]
    fitting = (form for form in forms if form and sum(column.width + _GAP for column in form) - _GAP <= width)
    form = next(fitting, None)
    return [form] if form else split_to_width(_folded(_stacked(columns), narrow), table.keys, width, _GAP)


def _with_short_title(column: FormattedColumn) -> FormattedColumn:
    """Break a title that is wider than its cells into lines, between words or after an underscore."""
    words = re.sub(r"([_-])", r"\1 ", column.title)
    width = max(replace(column, title="").width, _NARROWEST_TITLE, *map(len, words.split()))
    lines = textwrap.wrap(words, width)
    return replace(column, title="\n".join(re.sub(r"([_-]) ", r"\1", line) for line in lines))


def _stacked(columns: Columns) -> Columns:
    """Narrow a table's columns by putting each confidence interval on a line below its value."""
    return [_with_short_title(replace(column, is_stacked=True)) for column in columns]


def _with_one_interval(columns: Columns) -> Columns:
    """Narrow a table by dropping confidence intervals from all columns but the first with any: the ranking metric's."""
    first = next((column for column in columns if column.widths[1]), None)
    return [
        column if column is first else replace(column, cells=[(value, "") for value, _ in column.cells])
        for column in columns
    ]


def _folded(columns: Columns, most_width: int) -> Columns:
    return [column if column.numeric else replace(column, most_width=most_width) for column in columns]


def _turned(columns: Columns, keys: int) -> Columns:
    """Transpose the table. Each row's name, from the first `keys` columns, becomes a column title."""
    titles = [" ".join(texts) for texts in zip(*(column.texts for column in columns[:keys]), strict=True)]
    names = FormattedColumn("", "", False, [(column.title, "") for column in columns[keys:]])
    is_numeric = all(column.numeric or column.width < _TEXT_WIDTHS[1] for column in columns[keys:])
    turned = [
        FormattedColumn("", title, is_numeric, [column.cells[row] for column in columns[keys:]])
        for row, title in enumerate(titles)
    ]
    return [names, *turned]
