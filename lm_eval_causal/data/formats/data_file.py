"""`DataFile`, the table that every format is read into, and the checks that all formats share."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.rows import Logged

_WORD_GAP = re.compile(r"(?<=[a-z])[ _-](?=[a-z])")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


class Number(float):
    """A float that keeps its source text, so that the cell `1.50` is 1.5 as a number and still "1.50" as a string."""

    text: str

    def __new__(cls, value: float, text: str = "") -> Self:
        number = super().__new__(cls, value)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class DataFile:
    """A file's rows, each with every column. A cell is text, a number, a list, an object, or None if absent."""

    path: Path
    columns: list[str]
    rows: list[dict[str, Any]]
    places: list[str] = field(default_factory=list, repr=False)
    logged: list[Logged] = field(default_factory=list, repr=False)  # one for each row, if the file is harness samples
    has_lists: bool = False  # whether its format can hold a list in a cell

    def where(self, index: int) -> str:
        """Describe the location of `rows[index]`, as in "answers.csv, line 7"."""
        return f"{self.path.name}, {self.places[index] if self.places else f'row {index + 1}'}"

    def cell(self, index: int, column: str) -> tuple[Any, str]:
        """Return a cell, and its location for error messages."""
        return self.rows[index][column], f"{self.where(index)}, column {column!r}"

    def cells(self, column: str) -> list[tuple[Any, str]]:
        """Return each cell of a column, with its location for error messages."""
        return [self.cell(index, column) for index in range(len(self.rows))]

    def matching(self, names: Iterable[str]) -> list[str]:
        """Return the columns that are among `names`, ignoring letter case and word separators."""
        folded = set(map(fold, names))
        return [column for column in self.columns if fold(column) in folded]

    def require_unique(self, ids: Iterable[tuple[str, Any]], remedy: str) -> None:
        """Raise `InputError` if two rows of one group share an id. `ids` holds an (id, group) tuple for each row."""
        seen: dict[tuple[str, Any], int] = {}
        for index, key in enumerate(ids):
            if (first := seen.setdefault(key, index)) != index:
                raise InputError(
                    f"{self.where(index)}: the id {quoted(key[:1])} is also at {self.where(first)}. {remedy}"
                )


def tidy(name: str) -> str:
    """Remove extra whitespace and invisible characters from a column's name, so that it can be typed in a flag."""
    return " ".join(name.translate(_INVISIBLE).split())


def fold(name: str) -> str:
    """Normalise a column name for comparison: `actual_output`, `actualOutput` and `Actual Output` become equal."""
    return _WORD_GAP.sub("", tidy(name).casefold())


def quoted(names: Iterable[str], most: int = 12) -> str:
    """Quote and shorten names for a message. Quoting keeps control characters from reaching the terminal."""
    shown = [repr(name if len(name) <= 40 else name[:40] + "...") for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def repeated(names: Iterable[str]) -> str:
    """Format the names that occur more than once, for an error message. Returns "" if there are none."""
    return quoted(name for name, count in Counter(names).items() if count > 1)
