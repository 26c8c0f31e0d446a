"""Making a table fit a terminal. It is cut into pieces only where no narrower form of it fits."""

import re
import textwrap
from dataclasses import replace

from lm_eval_causal.report.render.tables import FormattedColumn, Table, formatted_columns, split_to_width

Columns = list[FormattedColumn]

_GAP = 2  # characters between columns
_NARROWEST_TITLE = 8
_NARROWEST_TEXT = (28, 18)  # to which names and prose are folded, first a little and then more
_MOST_TO_TURN = 6  # rows, which become columns


def fitted(table: Table, width: int) -> list[Columns]:
    """Find the most readable form of a table that is at most `width` characters wide. Returns its pieces."""
    columns = formatted_columns(table)
    short_titles = [_with_short_title(column) for column in columns]
    stacked = [_with_short_title(replace(column, is_stacked=True)) for column in columns]
    turned = _turned(columns, table.keys) if len(table.rows) <= _MOST_TO_TURN else []
    forms = [columns, short_titles, _folded(short_titles, _NARROWEST_TEXT[0])]
    forms += [form for most in _NARROWEST_TEXT for form in (_folded(turned, most), _folded(stacked, most))]
    fitting = (form for form in forms if form and sum(column.width + _GAP for column in form) - _GAP <= width)
    form = next(fitting, None)
    return [form] if form else split_to_width(_folded(stacked, _NARROWEST_TEXT[-1]), table.keys, width, _GAP)


def _with_short_title(column: FormattedColumn) -> FormattedColumn:
    """Break a title that is wider than its cells into lines, between words or after an underscore."""
    width = max(replace(column, title="").width, _NARROWEST_TITLE, *map(len, re.split(r"[ _-]", column.title)))
    lines = textwrap.wrap(column.title.replace("_", "_ "), width + 1)
    return replace(column, title="\n".join(line.replace("_ ", "_") for line in lines))


def _folded(columns: Columns, most_width: int) -> Columns:
    return [column if column.numeric else replace(column, most_width=most_width) for column in columns]


def _turned(columns: Columns, keys: int) -> Columns:
    """Swap the rows and the columns. Each row's name becomes a title."""
    titles = [" ".join(texts) for texts in zip(*(column.texts for column in columns[:keys]), strict=True)]
    names = FormattedColumn("", "", False, [(column.title, "") for column in columns[keys:]])
    is_numeric = all(column.numeric or column.width < _NARROWEST_TEXT[-1] for column in columns[keys:])
    turned = [
        FormattedColumn("", title, is_numeric, [column.cells[row] for column in columns[keys:]])
        for row, title in enumerate(titles)
    ]
    return [names, *map(_with_short_title, turned)]
