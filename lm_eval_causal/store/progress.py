"""The folder of a `score` run while it is under way: whose it is, and the work finished so far."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.store.files import dumps, read_json
from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE
from lm_eval_causal.store.migrations import require_known_format

PROGRESS_FILE = "progress.sqlite"
_IDENTITY = "identity"


class Progress:
    """A `Cache` of the pipeline. SQLite makes each update all or nothing, and keeps a second process out."""

    def __init__(self, folder: Path, connection: sqlite3.Connection, overwrite: bool) -> None:
        self._folder, self._connection, self._overwrite = folder, connection, overwrite

    def get(self, key: str) -> Any:
        row = self._connection.execute("SELECT value FROM work WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def update(self, entries: Mapping[str, Any]) -> None:
        with self._connection:
            rows = [(key, dumps(value)) for key, value in entries.items()]
            self._connection.executemany("REPLACE INTO work VALUES (?, ?)", rows)

    def has_work(self) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM work WHERE key != ?", (_IDENTITY,)).fetchone())

    def holds_finished(self, identity: Mapping[str, Any]) -> bool:
        """Whether the folder holds this very run, finished. Refuses one that holds another.

        `identity` may be partial, so that most conflicts are found before the model loads.
        """
        if self._overwrite:
            return False
        summary, records = self._folder / SUMMARY_FILE, self._folder / ROW_FILES["causal"]
        stored = self.get(_IDENTITY) if self.has_work() else None
        finished = stored is None and summary.exists()
        if stored is None and (finished or records.exists()):
            content = read_json(summary) if finished else None
            stored = content.get(_IDENTITY, {}) if isinstance(content, dict) else {}
        if stored is not None and (differs := [key for key in identity if stored.get(key) != identity[key]]):
            raise InputError(
                f"{self._folder} holds another run, which differs in its {', '.join(differs)}. "
                "Choose another --output, or pass --overwrite to replace it."
            )
        return finished and records.exists()

    def begin(self, identity: Mapping[str, Any]) -> None:
        """Keep earlier work only if it is this run's."""
        if self.get(_IDENTITY) != identity:
            with self._connection:
                self._connection.execute("DELETE FROM work")
            self.update({_IDENTITY: identity})


@contextmanager
def progress_in(folder: Path, overwrite: bool) -> Iterator[Progress]:
    """The file goes once the run is stored, or if it fails with nothing to keep."""
    path, keep = folder / PROGRESS_FILE, True
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, value TEXT); COMMIT;"
            )
            require_known_format(connection.execute("PRAGMA user_version").fetchone()[0] or FORMAT_VERSION, path)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            progress = Progress(folder, connection, overwrite)
            try:
                yield progress
            except BaseException:
                keep = progress.has_work()
                raise
            keep = False
    except sqlite3.Error as error:
        remedy = "Another run is writing there: wait, or choose another --output."
        if "locked" not in str(error):
            remedy = "Make room, or delete that file to start again."
        raise InputError(f"Cannot use {path} ({error}). {remedy}") from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --output folder.") from error
    finally:
        if not keep:
            path.unlink(missing_ok=True)
