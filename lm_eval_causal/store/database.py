"""A table of finished work in SQLite, which makes each update all or nothing."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError

_REMEDIES = {
    "SQLITE_BUSY": "Another run is writing there: wait, or choose another place.",
    "SQLITE_FULL": "Free some space on that disk, and run the same command again.",
    "SQLITE_IOERR": "Check that its disk has free space, and run the same command again.",
    "SQLITE_READONLY": "It or its folder is read-only: choose another place.",
    "SQLITE_CANTOPEN": "Its folder is read-only, or its path too long: choose another place.",
}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        remedy = _REMEDIES.get(name, "It is damaged: delete it to start again.")
        raise InputError(f"Cannot use {path} ({error}). {remedy}") from error


def table_names(path: Path, connection: sqlite3.Connection) -> list[str]:
    with explained(path):
        return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


class CacheTable:
    """A `Cache` of the pipeline."""

    def __init__(
        self,
        path: Path,
        connection: sqlite3.Connection,
        name: str,
        dump: Callable[[Any], Any],
        load: Callable[[Any], Any],
    ) -> None:
        self.path, self.connection, self._name, self._dump, self._load = path, connection, name, dump, load
        with explained(path), connection:
            # SQLite reads the missing end of a file as zeros, and would hand out half an entry.
            (pages,), (size,) = (connection.execute(f"PRAGMA {one}").fetchone() for one in ("page_count", "page_size"))
            if path.stat().st_size < pages * size:
                raise sqlite3.DatabaseError("it is cut short")
            connection.execute(f'CREATE TABLE IF NOT EXISTS "{name}" (key TEXT PRIMARY KEY, value BLOB)')

    def get(self, key: str) -> Any:
        with explained(self.path):
            row = self.connection.execute(f'SELECT value FROM "{self._name}" WHERE key = ?', (key,)).fetchone()
        return row and self._load(row[0])

    def update(self, entries: Mapping[str, Any]) -> None:
        rows = [(key, self._dump(value)) for key, value in entries.items()]
        with explained(self.path), self.connection:
            self.connection.executemany(f'REPLACE INTO "{self._name}" VALUES (?, ?)', rows)
