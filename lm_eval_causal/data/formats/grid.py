"""Turns a grid of cells, from CSV or a sheet, into a table: finds the header, and skips what is not data."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, fold, repeated, tidy

log = logging.getLogger(__name__)

HEAD_ROWS = 30  # the header must be within this many rows of the top


class Line(NamedTuple):
    """One row of a CSV file or spreadsheet, with its location in the file for error messages."""

    place: str
    cells: list[Any]


class Header(NamedTuple):
    """A candidate header row: how many expected column names it has, its width and its position."""

    known_names: int
    width: int
    position: int


def blank(cell: Any) -> bool:
    """Whether a cell is empty, or holds only whitespace."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(lines: Sequence[Line], expected: frozenset[str]) -> Header:
    """Find a table's header: the line with the most `expected` column names, skipping a one-cell title above the table.

    An earlier line that is as wide and has any expected name wins, since a row of data may hold such words too.
    """
    candidates = []
    for position, line in enumerate(lines[:HEAD_ROWS]):
        names = [fold(str(cell)) for cell in line.cells if not blank(cell)]
        candidates.append(Header(len(expected.intersection(names)), len(names), position))
    if not candidates:
        return Header(0, 0, 0)
    usual_width = Counter(header.width for header in reversed(candidates)).most_common(1)[0][0]

    def lacks_first_name(header: Header) -> bool:
        """Whether the header's first cell is empty, as it is above the index column that pandas writes."""
        return blank(lines[header.position].cells[0])

    def merit(header: Header) -> tuple[int, bool, int]:
        is_wide = header.width >= min(usual_width, 2) or (lacks_first_name(header) and header.width + 1 == usual_width)
        return header.known_names, is_wide, -header.position

    best = max(candidates, key=merit)
    for earlier in candidates[: best.position]:
        width = earlier.width
        if lacks_first_name(earlier) and not lacks_first_name(best):
            width += 1
        if earlier.known_names and width >= max(best.width, 2):
            return earlier
    return best


def to_data_file(path: Path, lines: Sequence[Line], expected: frozenset[str]) -> DataFile:
    """Build a table from non-blank lines. Unnamed columns are called `column 3` and so on, or dropped if empty."""
    if not lines:
        return DataFile(path, [], [])
    start = find_header(lines, expected).position
    header = lines[start]
    body = lines[start + 1 :]
    if start:
        log.warning("%s: took %s as the header, and skipped what is above it.", path.name, header.place)
    repeats = [line.place for line in body if line.cells == header.cells]
    if repeats and len(header.cells) > 1:
        log.warning("%s, %s: skipped a repeat of the header (%d in all).", path.name, repeats[0], len(repeats))
        body = [line for line in body if line.cells != header.cells]

    names = {at: tidy(str(cell)) for at, cell in enumerate(header.cells) if not blank(cell)}
    if twice := repeated(names.values()):
        raise InputError(f"{path.name}, {header.place}: the header has {twice} more than once. Rename one.")
    for at in {at for line in body for at, cell in enumerate(line.cells) if at not in names and not blank(cell)}:
        name = f"column {at + 1}"
        names[at] = f"unnamed {name}" if name in names.values() else name
    order = sorted(names.items())
    rows = [{name: line.cells[at] if at < len(line.cells) else "" for at, name in order} for line in body]
    return DataFile(path, [name for _, name in order], rows, [line.place for line in body])
