"""Which column of a user's file is what, and its cells as questions, answers, references and ratings."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats import DataFile, read_file
from lm_eval_causal.data.formats.data_file import check_text, listed

log = logging.getLogger(__name__)

USUAL_NAMES = {
    "question": ("question", "prompt", "source", "article"),
    "answer": ("answer", "response", "summary", "output"),
    "id": ("id",),
    "context": ("context", "passage"),
    "reference": ("reference", "references", "highlights", "target"),
    "system": ("system",),
}
_SINGLE_ROLES = ("question", "answer", "id", "context", "system")
_ASCII_FORMS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_NO_RATING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_DECIMAL = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_PRINTED_LIST = re.compile(r"""\[['"]|\{['"](text|answer_start)['"]:""")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Row:
    """`answer` is None when the file has no answer column, and "" when its cell is empty."""

    id: str
    question: str
    context: str | None
    answer: str | None
    references: tuple[str, ...]
    system: str | None
    ratings: dict[str, float | None]


@dataclass(frozen=True)
class Columns:
    """The names given by the --*-column flags. A role without one is looked for under its usual names."""

    question: str | None = None
    answer: str | None = None
    id: str | None = None
    context: str | None = None
    references: tuple[str, ...] = ()
    system: str | None = None
    ratings: tuple[str, ...] = ()

    def by_role(self) -> dict[str, Sequence[str]]:
        single = {role: getattr(self, role) for role in _SINGLE_ROLES}
        named = {role: () if name is None else (name,) for role, name in single.items()}
        return {**named, "reference": self.references, "rating": self.ratings}


def read_rows(path: str | Path, columns: Columns = Columns(), *, encoding: str | None = None) -> list[Row]:
    """Read a file to score. Ratings are keyed by the names in `columns.ratings`, as given."""
    named = columns.by_role()
    expected = [name for names in (*named.values(), *USUAL_NAMES.values()) for name in names]
    table = read_file(path, encoding=encoding, expected=expected)
    roles = _assign(table, named)
    _announce(table, roles)
    for column in roles["reference"]:
        warn_of_printed_lists(table, column)
    ratings = {name: _ratings(table, column) for name, column in zip(columns.ratings, roles["rating"], strict=True)}
    rows = [
        _row(table, index, roles, {name: values[index] for name, values in ratings.items()})
        for index in range(len(table.rows))
    ]
    remedy = "An id may repeat only across systems: name their column with --system-column, or give --id-column."
    table.require_unique(((row.id, row.system) for row in rows), remedy)
    return rows


def text(value: Any, where: str) -> str:
    """A cell as text: numbers as they were typed, "" for an empty cell, and `\\n` for every line break."""
    if isinstance(value, list) and len(value) <= 1:
        return text(value[0] if value else None, where)
    if isinstance(value, (list, tuple, dict)):
        kind = "an object" if isinstance(value, dict) else "a list"
        raise InputError(f"{where}: expected text but found {kind}. Put one text there, or use another column.")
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
    """A cell as references: one text, a list of them, or SQuAD's `{"text": [...]}`. Blank ones are left out."""
    if isinstance(value, dict) and "text" in value:
        return texts(value["text"], where)
    if isinstance(value, (list, tuple)):
        return tuple(one for item in value for one in texts(item, where))
    one = text(value, where)
    return (one,) if one.strip() else ()


def warn_of_printed_lists(table: DataFile, column: str) -> None:
    """Exporting to CSV prints a list of references as one text. It may also be a true text, so it is left alone."""
    for index, row in enumerate(table.rows):
        if isinstance(row[column], str) and _PRINTED_LIST.match(row[column]):
            log.warning(
                "%s, column %r: this looks like a list, but is read as one reference. Lists need JSON or Parquet.",
                table.where(index),
                column,
            )
            return


def _assign(table: DataFile, named: dict[str, Sequence[str]]) -> dict[str, list[str]]:
    """Flags come first, and what they name is not looked at again: `--reference-column summary` is then no answer."""
    roles = {role: [_named_column(table, name, role) for name in names] for role, names in named.items()}
    free = _unused(table, roles)
    for role, usual in USUAL_NAMES.items():
        roles[role] = roles[role] or [column for column in table.matching(usual) if column in free]
        if len(roles[role]) > 1 and role != "reference":
            raise InputError(
                f"{table.path.name}: {listed(roles[role])} could each be the {role}. Choose with --{role}-column."
            )
    if not roles["question"]:
        raise InputError(
            f"{table.path.name} has no question column ({', '.join(USUAL_NAMES['question'])}), only "
            f"{listed(table.columns)}. Name one with --question-column, or add a header if the file has none."
        )
    return roles


def _unused(table: DataFile, roles: dict[str, list[str]]) -> list[str]:
    return [column for column in table.columns if not any(column in taken for taken in roles.values())]


def _named_column(table: DataFile, name: str, role: str) -> str:
    found = [name] if name in table.columns else table.matching([name])
    if len(found) != 1:
        raise InputError(
            f"--{role}-column: {table.path.name} has no column {name!r}. Choose from {listed(found or table.columns)}."
        )
    return found[0]


def _announce(table: DataFile, roles: dict[str, list[str]]) -> None:
    used = "; ".join(f"{role} from {listed(columns)}" for role, columns in roles.items() if columns)
    log.info("%s: %d rows; %s.", table.path.name, len(table.rows), used)
    if not roles["answer"]:
        unused = _unused(table, roles)
        hint = f" Unused columns: {listed(unused)}. If one holds answers, name it with --answer-column."
        log.warning("%s has no answer column, so answers are generated.%s", table.path.name, hint if unused else "")


def _row(table: DataFile, index: int, roles: dict[str, list[str]], ratings: dict[str, float | None]) -> Row:
    found = {role: text(*table.cell(index, column)) for role in _SINGLE_ROLES for column in roles[role]}
    for role in ("question", "id", "system"):
        if role in found and not found[role].strip():
            raise InputError(
                f"{table.cell(index, roles[role][0])[1]}: the {role} is empty. Fill it in, or remove the row."
            )
    answer = found.get("answer")
    return Row(
        id=found.get("id", str(index + 1)).strip(),
        question=found["question"],
        context=found["context"] if found.get("context", "").strip() else None,
        answer="" if answer is not None and not answer.strip() else answer,
        references=tuple(one for column in roles["reference"] for one in texts(*table.cell(index, column))),
        system=found["system"].strip() if "system" in found else None,
        ratings=ratings,
    )


def _plain(cell: str) -> str:
    """Without the full-width digits and the true minus sign that keyboards and word processors put in."""
    return cell.translate(_ASCII_FORMS).strip().lower()


def _ratings(table: DataFile, column: str) -> list[float | None]:
    """The whole column decides what a comma means: `1,250` is a decimal only beside the likes of `3,5`."""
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
            raise InputError(f"{where}: {listed([cell])} is not a number. Write one such as 3.5, or leave it empty.")
        elif "," in spelling and (decimal_points or not decimal_commas):
            raise InputError(
                f"{where}: the comma in {listed([cell])} is ambiguous in this column. "
                "Write all its numbers with a decimal point and no thousands separator."
            )
        else:
            value = float(spelling.replace(",", "."))
        if math.isinf(value):
            raise InputError(f"{where}: a rating must be finite. Correct it, or leave it empty.")
        values.append(None if math.isnan(value) else value)
    return values
