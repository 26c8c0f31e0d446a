"""Excel workbooks (.xlsx)."""

import logging
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, quoted
from lm_eval_causal.data.formats.displayed import displayed
from lm_eval_causal.data.formats.grid import HEAD_ROWS, Line, blank, find_header, to_data_file
from lm_eval_causal.data.formats.limits import check_unpacked_size, unpacked_limit

log = logging.getLogger(__name__)

_MAX_EMPTY_CELLS = 20_000_000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')


def read_workbook(path: Path, expected: frozenset[str]) -> DataFile:
    """Read a workbook's visible sheet whose header has the most `expected` column names. Ties go to the first."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that we do not read
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(path, book.worksheets, expected)
            rows = dict(_rows(path, sheet))
            markup = archive.read(sheet._worksheet_path)  # the streaming reader hides merges and formulas
            if re.search(rb"<(\w+:)?f[ >]", markup):
                _refuse_uncomputed(path, sheet, load_workbook(file, read_only=True, keep_links=False)[sheet.title])
            _spread_merged(rows, markup)
            # A workbook stores a repeated text only once, so check the size of the expanded cells too.
            check_unpacked_size(path, sum(len(str(cell)) for cells in rows.values() for cell in cells))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged file
        raise InputError(
            f"{path.name} is not a readable Excel workbook ({type(error).__name__}). Save it again as .xlsx or CSV."
        ) from error
    prefix = f"sheet {sheet.title!r}, " if len(book.worksheets) > 1 else ""
    return to_data_file(path, [Line(f"{prefix}row {number}", cells) for number, cells in rows.items()], expected)


def _choose_sheet(path: Path, sheets: list[Any], expected: frozenset[str]) -> Any:
    known_names = {}
    for sheet in sheets:
        if sheet.sheet_state == "visible":
            head = [Line("", cells) for _, cells in islice(_rows(path, sheet), HEAD_ROWS)]
            if head:
                known_names[sheet] = find_header(head, expected).known_names
    chosen = max(known_names, key=known_names.__getitem__, default=sheets[0])
    if others := [sheet.title for sheet in known_names if sheet is not chosen]:
        log.warning(
            "%s: read the sheet %r, not %s. To read another, save it as a file of its own.",
            path.name,
            chosen.title,
            quoted(others),
        )
    return chosen


def _rows(path: Path, sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    empty = 0
    characters = 0
    limit = unpacked_limit(path)
    for number, row in enumerate(sheet.iter_rows(), 1):
        filled = {at: cell for at, cell in enumerate(row) if cell.value is not None and not blank(cell.value)}
        empty += len(row) - len(filled) + 4 * (not row)
        if empty > _MAX_EMPTY_CELLS:
            raise InputError(
                f"{path.name}: over {_MAX_EMPTY_CELLS:,} empty cells by row {number}. Copy the data to a new workbook."
            )
        characters += sum(len(cell.value) for cell in filled.values() if isinstance(cell.value, str))
        if characters > limit:
            check_unpacked_size(path, characters)
        if filled:
            yield number, [displayed(cell.value, cell.number_format) for cell in row[: max(filled) + 1]]


def _refuse_uncomputed(path: Path, values: Any, formulas: Any) -> None:
    """Raise `InputError` for a formula with no cached result, as scripts write them, since it would read as empty."""
    formulas.reset_dimensions()
    for value_row, formula_row in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        for value, formula in zip(value_row, formula_row, strict=True):
            if formula.data_type == "f" and value.value is None and value.data_type != "str":
                raise InputError(
                    f"{path.name}, cell {formula.coordinate}: a formula with no stored result. "
                    "Open the file in a spreadsheet program and save it, or store the cell as text."
                )


def _spread_merged(rows: dict[int, list[Any]], markup: bytes) -> None:
    """Copy a vertically merged cell, such as one question beside several answers, into each of its rows."""
    from openpyxl.utils import column_index_from_string

    numbers = list(rows)
    for letters, top, bottom in _MERGED.findall(markup):
        at = column_index_from_string(letters.decode()) - 1
        if at < len(source := rows.get(int(top), [])):
            for number in numbers[bisect_right(numbers, int(top)) : bisect_right(numbers, int(bottom))]:
                rows[number] += [""] * (at + 1 - len(rows[number]))
                rows[number][at] = source[at]
