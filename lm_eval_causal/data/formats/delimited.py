"""Reads CSV, TSV, and plain text with one question per line."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, zip_longest
from pathlib import Path

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, InputError
from lm_eval_causal.data.formats.data_file import DataFile, fold
from lm_eval_causal.data.formats.grid import HEAD_ROWS, Header, Line, blank, find_header, to_data_file
from lm_eval_causal.data.formats.limits import too_long

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"  # a character that never occurs in text, for files of one column
_MAX_LINE_CHARS = 32 * MAX_FIELD_CHARS
_NO_FIELD_LIMIT = 2**31 - 1  # for the csv module. Our own limit is checked once the rows are read
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)  # Excel's way to declare the delimiter
_TEXT_AFTER_QUOTES = re.compile(r'"[^"]+"[^"]')  # as in `"Alas" means?`, which no CSV writer produces
_ESCAPED_QUOTES = re.compile(r'"(?:[^"]*+"")++[^"]*+"')  # a quoted cell with doubled quotes, as CSV writers produce
_QUOTING = 'Put such a cell in double quotes, and write a quote inside it twice ("").'


class _BadQuotes(InputError):
    """A row breaks CSV's rules for quotes."""

    def __init__(self, path: Path, line: int) -> None:
        super().__init__(
            f"{path.name}, line {line}: a quote is not closed, or text follows its end. "
            f"{_QUOTING} If the file was cut off, copy it again."
        )
        self.place = f"line {line}"


def read_lines(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    """Read a .txt file as one question per line, or as a table if it has a header, as a spreadsheet's export does."""
    delimiter, header = _find_delimiter(path, text, expected)
    has_tabs = delimiter == "\t" and header.width > 1
    if header.known_names >= 2 or (has_tabs and header.known_names == 1):
        return read_delimited(path, text, expected)

    questions = {f"line {number}": line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    places = list(questions)
    if places and fold(questions[places[0]]) in expected:
        log.warning("%s: took %s as a header, not as a question.", path.name, places[0])
        places = places[1:]
    return DataFile(path, ["question"], [{"question": questions[place]} for place in places], places)


def read_delimited(path: Path, text: str, expected: frozenset[str]) -> DataFile:
    """Read a CSV or TSV file. The delimiter is detected, unless the file declares one in a `sep=` line."""
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _MAX_LINE_CHARS:
            raise too_long(f"{path.name}, line {number}")
    declaration = _SEP_LINE.match(text)
    if declaration:
        delimiter = declaration[1]
        text = text[declaration.end() - 1 :]  # its line break stays, so that lines keep their numbers
    else:
        delimiter, _ = _find_delimiter(path, text, expected)

    head = _first_lines(path, text, delimiter)
    if not head:
        return DataFile(path, [], [])
    names = head[find_header(head, expected).position].cells
    if len(names) == 1:  # with a single column, commas are part of the text
        delimiter = _NO_DELIMITER
    try:
        lines = list(_parse(path, text, delimiter, padded=_is_padded(names)))
    except _BadQuotes as error:
        lines = list(_parse(path, text, delimiter, quoted=False))
        if not _was_written_unquoted(lines[find_header(lines, expected).position :], names, delimiter, error):
            raise
        log.info("%s was written without CSV's quoting, so its quotes are text.", path.name)

    if lines:
        header, *body = lines[find_header(lines, expected).position :]
        _check_last_row(path, header, body, ends_in_line_break=text.endswith("\n"))
        _check_widths(path, header, body, delimiter)
    return to_data_file(path, lines, expected)


def _is_padded(names: list[str]) -> bool:
    """Whether a CSV header has spaces at each delimiter, as in `id, question`, so that all cells should be stripped."""
    return len(names) > 1 and all(left.endswith(" ") or right.startswith(" ") for left, right in pairwise(names))


def _was_written_unquoted(lines: list[Line], names: list[str], delimiter: str, error: _BadQuotes) -> bool:
    """Whether a file with invalid CSV quoting uses quotes only as plain text, as TSV and one-column files often do.

    The alternative is a quoted file that is damaged or cut off. `lines` are its header and rows, read without quoting.
    """
    if delimiter not in ("\t", _NO_DELIMITER) or names[0] not in lines[0].cells:
        return False
    if any(len(line.cells) != len(names) for line in lines):
        return False
    cells = [cell for line in lines for cell in line.cells]
    if any(_ESCAPED_QUOTES.fullmatch(cell) for cell in cells):
        return False
    if any(_TEXT_AFTER_QUOTES.match(cell) for cell in cells):
        return True
    # An unclosed quote is plain text only if complete rows follow it. Otherwise the file may have been truncated.
    return delimiter == "\t" and error.place != lines[-1].place


def _parse(
    path: Path, text: str, delimiter: str, *, quoted: bool = True, strict: bool = True, padded: bool = False
) -> Iterator[Line]:
    """Parse delimited text, and yield the rows that are not blank.

    Args:
        path: The file, for messages.
        text: Its content.
        delimiter: The character between cells.
        quoted: Whether double quotes enclose cells. Otherwise they are text.
        strict: Whether a misplaced quote is an error.
        padded: Whether spaces around a cell are layout, to be removed.
    """
    if padded:
        text = _without_spaces_around_quotes(text, delimiter)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, quotechar='"' if quoted else None)
    while True:
        number = reader.line_num + 1
        earlier_limit = csv.field_size_limit(_NO_FIELD_LIMIT)  # a global of the csv module, so it is restored
        try:
            cells = next(reader, None)
        except csv.Error:
            raise _BadQuotes(path, number) from None
        finally:
            csv.field_size_limit(earlier_limit)
        if cells is None:
            return
        if padded:
            cells = [cell.strip(" ") for cell in cells]
        if "".join(cells).strip():
            yield Line(f"line {number}", cells)


def _without_spaces_around_quotes(text: str, delimiter: str) -> str:
    """Remove the spaces around quoted cells, because the csv module cannot skip spaces after a closing quote."""
    within_cell = rf"[^{re.escape(delimiter)}\n]"
    quoted_cell = r'"[^"]*(?:""[^"]*)*"'
    return re.sub(rf"(?<!{within_cell}) *({quoted_cell}) *(?!{within_cell})", r"\1", text)


def _first_lines(path: Path, text: str, delimiter: str) -> list[Line]:
    """Parse a file's first lines, to look for the header. Quoting errors are ignored, as the delimiter may be wrong."""
    end_of_data = len(text.rstrip(_DELIMITERS + " \n"))
    text = text[: end_of_data + 4096]  # spreadsheets can end in a million empty rows
    lines: list[Line] = []
    with suppress(_BadQuotes):
        lines.extend(islice(_parse(path, text, delimiter, strict=False), HEAD_ROWS))
    return lines


def _find_delimiter(path: Path, text: str, expected: frozenset[str]) -> tuple[str, Header]:
    """Pick the delimiter that reveals the most expected column names, else the most rows of equal width."""
    headers = {}
    merits = {}
    for delimiter in _DELIMITERS:
        head = _first_lines(path, text, delimiter)
        header = find_header(head, expected)
        widths = [len(line.cells) for line in head[header.position :]]
        even_rows = widths.count(widths[0]) if widths and widths[0] > 1 else 0
        headers[delimiter] = header
        merits[delimiter] = (header.known_names, even_rows, header.width)
    best = max(_DELIMITERS, key=lambda delimiter: merits[delimiter])
    return best, headers[best]


def _named_width(header: Line) -> int:
    """Count a header's cells up to the last non-empty one, since spreadsheets may write trailing empty cells."""
    return max(number for number, cell in enumerate(header.cells, 1) if not blank(cell))


def _check_last_row(path: Path, header: Line, body: list[Line], ends_in_line_break: bool) -> None:
    """Refuse a last row that looks cut off, since its missing cells would be read as empty."""
    if not body:
        return
    *earlier, last = body
    width = _named_width(header)
    if len(last.cells) < width:
        writer_omits_empty_cells = any(len(line.cells) < width for line in earlier)
        is_cut = not (ends_in_line_break and writer_omits_empty_cells)
    else:
        column_has_gaps = any(len(line.cells) < width or blank(line.cells[width - 1]) for line in earlier)
        ends_at_delimiter = len(last.cells) == width and last.cells[-1] == ""
        is_cut = ends_at_delimiter and not ends_in_line_break and not column_has_gaps
    if is_cut:
        raise InputError(
            f"{path.name}, {last.place}: the last row stops before its {header.cells[width - 1].strip()!r} cell, so "
            f"the file may have been cut off. Copy it again, or give the row all {width} cells and a line break. "
            f"Or does a cell hold a line break? {_QUOTING}"
        )


def _check_widths(path: Path, header: Line, body: list[Line], delimiter: str) -> None:
    """Raise `InputError` for rows with more cells than the header, or that a stray line break has split.
    Other short rows only get a warning, since their writer may have omitted trailing empty cells.
    """
    width = len(header.cells)
    named_width = _named_width(header)
    short_rows = []
    for line, next_line in zip_longest(body, body[1:]):
        count = len(line.cells)
        noun = "cell" if count == 1 else "cells"
        fault = f"{path.name}, {line.place}: {count} {noun}, but the header has {named_width}."
        if "".join(line.cells[width:]).strip():
            raise InputError(f"{fault} Does a cell hold {delimiter!r}? {_QUOTING}")
        if count >= named_width:
            continue
        continues_on_next_line = next_line is not None and count + len(next_line.cells) - 1 == width
        if count == 1 or continues_on_next_line:
            raise InputError(f"{fault} Remove the line if it is not data. Or does a cell hold a line break? {_QUOTING}")
        short_rows.append(fault)
    if short_rows:
        log.warning("%s Its last cells are empty (%d such rows).", short_rows[0], len(short_rows))
