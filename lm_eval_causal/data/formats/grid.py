"""A grid of cells, from CSV or a sheet, to a table: find the header, and pass over what is not data."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, fold, repeated, tidy

log = logging.getLogger(__name__)

HEAD_ROWS = 30  # how far down a header is looked for


class Line(NamedTuple):
    place: str
    cells: list[Any]


class Header(NamedTuple):
    """A candidate for the header."""

    known_names: int
    width: int
    position: int


def blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(lines: Sequence[Line], expected: frozenset[str]) -> Header:
    """The line with the most expected names, but not a lone cell above a wider table.

    An earlier line that is as wide and has any of them is the header all the same: a row of data may hold such words.
    """
    filled = [[fold(str(cell)) for cell in line.cells if not blank(cell)] for line in lines[:HEAD_ROWS]]
    candidates = [Header(len(expected.intersection(cells)), len(cells), at) for at, cells in enumerate(filled)]
    if not candidates:
        return Header(0, 0, 0)
    usual = Counter(header.width for header in reversed(candidates)).most_common(1)[0][0]
    best = max(candidates, key=lambda header: (header.known_names, header.width >= min(usual, 2), -header.position))
    unnamed_index = [blank(line.cells[0]) and not blank(lines[best.position].cells[0]) for line in lines[:HEAD_ROWS]]
    wide = (one for one in candidates if one.width + unnamed_index[one.position] >= max(best.width, 2))
    return next((one for one in wide if one.known_names and one.position < best.position), best)


def to_data_file(path: Path, lines: Sequence[Line], expected: frozenset[str]) -> DataFile:
    """`lines` holds no blank line. Columns without a name are called `column 3` and so on, or dropped if empty."""
    if not lines:
        return DataFile(path, [], [])
    start = find_header(lines, expected).position
    header, body = lines[start], lines[start + 1 :]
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
