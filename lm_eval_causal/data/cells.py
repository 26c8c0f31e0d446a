"""Converts the cells of a user's data file to strings, reference answers and numeric ratings."""

import math
import re
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, quoted
from lm_eval_causal.data.formats.limits import check_text

_ASCII_FORMS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_NO_RATING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_DECIMAL = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def text(value: Any, where: str) -> str:
    """Convert a cell to text: numbers as they were typed, "" for an empty cell, and `\\n` for every line break."""
    if isinstance(value, list) and len(value) <= 1:
        return text(value[0] if value else None, where)
    if isinstance(value, list | tuple):
        raise InputError(f"{where}: expected text but found a list. Put one text there, or use another column.")
    if isinstance(value, dict):
        raise InputError(
            f"{where}: expected text but found an object with the keys {quoted(map(str, value))}. "
            "Put one text there, or name one key in the column's flag, as COLUMN.KEY."
        )
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    try:
        result = value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        raise InputError(f"{where}: expected text but found bytes that are not UTF-8. Store it as text.") from None
    check_text(result, where)
    return result.replace("\r\n", "\n").replace("\r", "\n")


def texts(value: Any, where: str) -> tuple[str, ...]:
    """Read the reference answers in a cell: a string, a list, or SQuAD's `{"text": [...]}`. Empty ones are dropped."""
    if isinstance(value, dict) and "text" in value:
        return texts(value["text"], where)
    if isinstance(value, (list, tuple)):
        return tuple(one for item in value for one in texts(item, where))
    one = text(value, where)
    return (one,) if one.strip() else ()


def has_words(cell: Any) -> bool:
    """Whether a cell holds real text, rather than a number, a boolean or a placeholder such as "n/a"."""
    if isinstance(cell, list | dict):
        return any(map(has_words, cell.values() if isinstance(cell, dict) else cell))
    return (
        isinstance(cell, str)
        and _plain(cell) not in (*_NO_RATING, "true", "false")
        and not _DECIMAL.fullmatch(_plain(cell))
    )


def _plain(cell: str) -> str:
    """Normalise a cell: strip and lowercase it, and convert full-width digits and the Unicode minus to ASCII."""
    return cell.translate(_ASCII_FORMS).strip().lower()


def read_ratings(table: DataFile, column: str) -> list[float | None]:
    """Parse a column of numeric ratings. `1,250` means 1.25 only if other cells, such as `3,5`, show decimal commas."""
    cells = [row[column] for row in table.rows]
    spelled = [_plain(cell) if isinstance(cell, str) else "" for cell in cells]
    decimal_commas = any("," in one and not _MAYBE_THOUSANDS.fullmatch(one) for one in spelled)
    decimal_points = any("." in one for one in spelled)
    values: list[float | None] = []
    for index, (cell, spelling) in enumerate(zip(cells, spelled, strict=True)):
        where = f"{table.where(index)}, column {column!r}"
        if not isinstance(cell, (str, int, float)):
            cell = spelling = text(cell, where)
        if not isinstance(cell, str):
            value = float(cell)
        elif spelling in _NO_RATING:
            value = math.nan
        elif spelling in ("true", "false"):
            value = float(spelling == "true")
        elif not _DECIMAL.fullmatch(spelling):
            raise InputError(f"{where}: {quoted([cell])} is not a number. Write one such as 3.5, or leave it empty.")
        elif "," in spelling and (decimal_points or not decimal_commas):
            raise InputError(
                f"{where}: the comma in {quoted([cell])} is ambiguous in this column. "
                "Write all its numbers with a decimal point and no thousands separator."
            )
        else:
            value = float(spelling.replace(",", "."))
        if math.isinf(value):
            raise InputError(f"{where}: a rating must be finite. Correct it, or leave it empty.")
        values.append(None if math.isnan(value) else value)
    return values
