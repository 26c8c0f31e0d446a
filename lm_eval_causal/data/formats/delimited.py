"""CSV, TSV, and plain text with a question a line."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, InputError
from lm_eval_causal.data.formats.data_file import DataFile, fold, too_long
from lm_eval_causal.data.formats.grid import HEAD_ROWS, Header, Line, blank, find_header, to_data_file

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_MAX_LINE_CHARS = 32 * MAX_FIELD_CHARS
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)  # Excel's way to declare the delimiter
_QUOTING = 'Put such a cell in double quotes, and write a quote inside it twice ("").'


def read_lines(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    """A question a line, unless the text starts with a header: spreadsheets save tab-separated text as .txt."""
    delimiter, header = _sniff(path, text, expected)
    if header.known_names >= (1 if delimiter == "\t" and header.width > 1 else 2):
        return read_delimited(path, text, expected)
    lines = [(f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and fold(lines[0][1]) in expected:
        log.warning("%s: took %s as a header, not as a question.", path.name, lines.pop(0)[0])
    return DataFile(path, ["question"], [{"question": line} for _, line in lines], [place for place, _ in lines])


def read_delimited(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _MAX_LINE_CHARS:
            raise too_long(f"{path.name}, line {number}")
    if declared := _SEP_LINE.match(text):
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:
        delimiter, _ = _sniff(path, text, expected)
    head = _head(path, text, delimiter)
    if not head:
        list(_parse(path, text, delimiter))  # raises, if the first line is the fault
        return DataFile(path, [], [])
    start = find_header(head, expected).position
    names = head[start].cells
    if len(names) == 1:  # then a comma in a question is only a comma
        delimiter = _NO_DELIMITER
    # "a, b" in the header says that the spaces in the rows are layout too
    padded = len(names) > 1 and all(left.endswith(" ") or right.startswith(" ") for left, right in pairwise(names))
    try:
        lines = list(_parse(path, text, delimiter, padded=padded))
    except _BadQuotes:
        # TSV and single columns are often written with no quoting at all
        if delimiter not in ("\t", _NO_DELIMITER):
            raise
        lines = list(_parse(path, text, delimiter, quoted=False))
        if names[0] not in lines[start].cells or any(len(line.cells) != len(names) for line in lines[start:]):
            raise
        log.warning("%s does not follow CSV's rules for quotes, so its quotes were kept as text.", path.name)
    if lines:
        _check_widths(path, lines[find_header(lines, expected).position :], delimiter)
    return to_data_file(path, lines, expected)


class _BadQuotes(InputError):
    pass


def _parse(
    path: Path, text: str, delimiter: str, *, quoted: bool = True, strict: bool = True, padded: bool = False
) -> Iterator[Line]:
    if padded:  # csv allows spaces before an opening quote, but not after a closing one
        cell = rf'(?<![^{re.escape(delimiter)}\n]) *("[^"]*(?:""[^"]*)*") *(?![^{re.escape(delimiter)}\n])'
        text = re.sub(cell, r"\1", text)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=strict)
    while True:
        first = reader.line_num + 1
        limit = csv.field_size_limit(MAX_FIELD_CHARS)  # a global of the csv module, so it is put back
        try:
            cells = next(reader, None)
        except csv.Error as error:
            where = f"{path.name}, line {first}"
            if "field limit" not in str(error):
                raise _BadQuotes(f"{where}: a quote is not closed, or text follows its end. {_QUOTING}") from None
            hint = " Or is a quote on that line not closed?" if reader.line_num > first else ""
            raise InputError(f"{too_long(where)}{hint}") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        if "".join(cells).strip():
            yield Line(f"line {first}", [cell.strip(" ") for cell in cells] if padded else cells)


def _head(path: Path, text: str, delimiter: str) -> list[Line]:
    """The first lines, read leniently: faults are reported once the delimiter is settled."""
    lines: list[Line] = []
    text = text[: len(text.rstrip(_DELIMITERS + " \n")) + 4096]  # spreadsheets can end in a million empty rows
    with suppress(InputError):
        lines.extend(islice(_parse(path, text, delimiter, strict=False), HEAD_ROWS))
    return lines


def _sniff(path: Path, text: str, expected: frozenset[str]) -> tuple[str, Header]:
    """The delimiter that reveals the most expected names, else the one that gives rows of equal width."""
    trials = []
    for delimiter in _DELIMITERS:
        head = _head(path, text, delimiter)
        header = find_header(head, expected)
        widths = [len(line.cells) for line in head[header.position :]]
        even = widths.count(widths[0]) if header.width > 1 else 0
        trials.append(((header.known_names, even, header.width), delimiter, header))
    return max(trials, key=lambda trial: trial[0])[1:]


def _check_widths(path: Path, lines: list[Line], delimiter: str) -> None:
    """A row that is too wide has shifted cells. A short one may only have left out its empty end."""
    header, *body = lines
    width = len(header.cells)
    named = max(at for at, cell in enumerate(header.cells, 1) if not blank(cell))
    short = []
    for line, following in zip(body, [*body[1:], None], strict=False):
        count = len(line.cells)
        fault = f"{path.name}, {line.place}: {count} cell{'s' * (count > 1)}, but the header has {named}."
        if "".join(line.cells[width:]).strip():
            raise InputError(f"{fault} Does a cell hold {delimiter!r}? {_QUOTING}")
        if count < named:
            if count == 1 or (following and count + len(following.cells) - 1 == width):
                raise InputError(
                    f"{fault} Remove the line if it is no data. Or does a cell hold a line break? {_QUOTING}"
                )
            short.append(fault)
    if short:
        log.warning("%s Read the missing cells as empty (%d such rows).", short[0], len(short))
