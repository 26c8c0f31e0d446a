"""A key-value cache of model results in an SQLite table, where each update is atomic."""

import io
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from lm_eval_causal.core.errors import InputError

SAMPLE_KEY = "sample"  # the cache entry that identifies a served model

_DAMAGED = "It is damaged: delete it to start again."
_REMEDIES = {
    "SQLITE_BUSY": "Another run is writing there: wait, or choose another place.",
    "SQLITE_FULL": "Free some space on that disk, and run the same command again.",
    "SQLITE_IOERR": "Check that its disk has free space, and run the same command again.",
    "SQLITE_READONLY": "It or its folder is read-only: choose another place.",
    "SQLITE_CANTOPEN": "Its folder is read-only, or its path too long: choose another place.",
}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn an SQLite error into an `InputError` that names the file at `path` and the remedy."""
    try:
        yield
    except sqlite3.Error as error:
        extended_name = getattr(error, "sqlite_errorname", "")  # such as SQLITE_IOERR_WRITE
        name = "_".join(extended_name.split("_")[:2])
        raise InputError(f"Cannot use {path} ({error}). {_REMEDIES.get(name, _DAMAGED)}") from error


def table_names(path: Path, connection: sqlite3.Connection) -> list[str]:
    """Return the names of the tables in an SQLite file. `path` is only for error messages."""
    with explained(path):
        return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing, so it builds only numbers, text and containers, and cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def load_plain_pickle(path: Path, data: bytes) -> Any:
    """Unpickle one entry of the harness's cache at `path` without running code, since the file may be untrusted."""
    try:
        return _PlainUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # a damaged pickle can raise nearly any kind
        raise InputError(
            f"{path} has an entry that is not plain data ({error}), and nothing of it was run. "
            "Delete the file to start again."
        ) from error


@dataclass(eq=False)
class CacheTable:
    """One SQLite key-value table that caches model results. The table is created if it does not exist.

    Args:
        path: The SQLite file.
        connection: An open connection to it.
        name: The table's name.
        dump: Turns a value into the text or bytes to store.
        load: The inverse of `dump`.
    """

    path: Path
    connection: sqlite3.Connection
    name: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]

    def __post_init__(self) -> None:
        with explained(self.path), self.connection:
            self._require_whole_file()
            self.connection.execute(f'CREATE TABLE IF NOT EXISTS "{self.name}" (key TEXT PRIMARY KEY, value BLOB)')

    def get(self, key: str) -> Any:
        """The value of `key`, or None."""
        with explained(self.path):
            row = self.connection.execute(f'SELECT value FROM "{self.name}" WHERE key = ?', (key,)).fetchone()
        return None if row is None else self.load(row[0])

    def update(self, entries: Mapping[str, Any]) -> None:
        """Store all the entries in one transaction."""
        rows = [(key, self.dump(value)) for key, value in entries.items()]
        with explained(self.path), self.connection:
            self.connection.executemany(f'REPLACE INTO "{self.name}" VALUES (?, ?)', rows)

    def _require_whole_file(self) -> None:
        """Raise if the SQLite file is truncated. SQLite would read the missing end as zeros, giving half an entry."""
        page_count = self.connection.execute("PRAGMA page_count").fetchone()[0]
        page_size = self.connection.execute("PRAGMA page_size").fetchone()[0]
        if self.path.stat().st_size < page_count * page_size:
            raise sqlite3.DatabaseError("it is cut short")
